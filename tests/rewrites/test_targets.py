"""One file for several targets."""

from collections import Counter
from dataclasses import replace

import pytest

from onnx_partition import analyze, rewrite
from onnx_partition.model.io.files import read_model
from onnx_partition.report.console import plain
from onnx_partition.report.rewrite import rewrite_lines
from onnx_partition.rewrites.score import NO_GAIN, Score
from onnx_partition.rewrites.state import State
from onnx_partition.verify import checker
from onnx_partition.verify.check import Check
from onnx_partition.verify.deployed import _with_device
from tests.report.models import CONV22, case
from tests.rewrites.drawing import parse

THREE = ["dml", "openvino", "webgpu"]


def told(result):
    return " ".join(plain(rewrite_lines(result)).split())


@pytest.mark.parametrize("targets", [THREE, THREE[::-1]])
@pytest.mark.parametrize(
    "name", ["branch", "loop", "stft", "shape_scale", "reshape_allowzero", "cubic_resize"]
)
def test_no_target_loses_and_one_that_could_do_better_is_told(name, targets):
    result = rewrite(case(name), targets=targets, check=False)
    for spec, own in result.targets.items():
        after, alone = Score.of(own.after), Score.of(rewrite(case(name), None, spec, check=False).after)
        assert not after.harm(Score.of(own.before))
        assert bool(own.conflict) == alone.gains_on(after)
    assert not rewrite(result.to_proto(), targets=targets, check=False).changes


def test_a_later_target_is_cured_and_each_has_a_row(tmp_path):
    result = rewrite(CONV22, tmp_path / "out.onnx", targets=["openvino", "cuda@1.23"])
    rows = result.to_dict()["targets"]
    assert [(row["spec"], row["before"]["crossings"], row["after"]["crossings"]) for row in rows] == [
        ("openvino", 0, 0),
        ("cuda@1.23", 2, 0),
    ]
    assert result.check.status == "matches" and result.targets["cuda@1.23"].files == result.files
    assert "Cured on cuda@1.23." in told(result) and "CUDA 1.23* cured 2 -> 0" in told(result)


def test_a_conflict_names_the_rewrite_and_the_target_that_it_would_harm():
    text = told(rewrite(case("shape_scale"), targets=["dml", "openvino"]))
    assert "a file for each would do better" in text
    assert "dml: size-on-device would help it, but on openvino it raises the clusters from 1 to 2" in text
    assert "A file of its own would have 0 copies, not 1" in text


def test_a_failure_on_any_target_is_the_headline():
    result = rewrite(case("reshape_allowzero"), targets=["cuda", "dml"], only="gelu")
    assert "on 2 targets Fails on dml." in told(result)


def test_one_target_gives_the_document_of_its_providers():
    one, listed = rewrite(CONV22, targets=["dml"], check=False), rewrite(CONV22, None, "dml", check=False)
    assert one.to_dict() == listed.to_dict() and list(one.targets) == ["dml"] and not listed.targets


def test_a_list_of_providers_says_who_gets_no_node():
    assert "OpenVINO gets no node" in told(rewrite(CONV22, None, "dml,openvino", check=False))


def test_the_check_tries_each_device_once(monkeypatch):
    tried = []
    monkeypatch.setattr(checker, "check_on_device", lambda check, _, on: tried.append(on.title) or check)
    rewrite(CONV22, targets=["cpu", "dml@1.23", "dml@1.24", "openvino:gpu"])
    assert tried == ["DirectML", "OpenVINO GPU"]


def test_a_device_that_matches_does_not_hide_one_that_differs():
    check = replace(Check("matches", ""), device="A", device_status="differs")
    assert _with_device(check, "B", "matches") == check
    assert _with_device(check, "B", "differs").device == "A and B"
    assert _with_device(check, "B", "fails") == replace(check, device="B", device_status="fails")


QUANTISED = """(float[1,1,4,4] x) => (float[1,1,4,4] y) <uint8[1,1,1,1] w = {3}, uint8 zero = {1}> {
    q, scale, point = DynamicQuantizeLinear(x)
    c = ConvInteger(q, w, point, zero)
    f = Cast <to = 1> (c)
    y = Mul(f, scale)
}"""


def test_a_zero_point_is_lifted_for_openvino_at_no_cost_to_webgpu():
    result = rewrite(parse(QUANTISED), targets=THREE)
    assert [change.rewrite for change in result.changes] == ["lift-scalars"]
    assert not any(own.after.errors or own.conflict for own in result.targets.values())


def test_a_failure_whose_cure_harms_another_target_stays_and_the_way_out_works():
    targets = ["openvino", "cuda"]
    result = rewrite(parse(QUANTISED), targets=targets, check=False)
    assert result.after.errors and "rewrite for openvino first" in result.conflict
    first = rewrite(parse(QUANTISED), None, "openvino", check=False).to_proto()
    assert not rewrite(first, targets=targets, check=False).after.errors


def test_a_target_that_fails_anyway_does_not_keep_another_failing():
    result = rewrite(case("matmul_integer_no_rank"), targets=["dml", "openvino"], check=False)
    assert [(bool(own.before.errors), bool(own.after.errors)) for own in result.targets.values()] == [
        (True, False),
        (True, True),
    ]


def scored(*figures, floor=()):
    """A state on two targets whose scores have these figures."""
    analysis = analyze(CONV22, "cpu")
    state = State.of(read_model(CONV22), [analysis, analysis])
    state = State(state.model, state.analyses, [each.machine for each in state.ratings], floor=floor)
    for rating, own in zip(state.ratings, figures, strict=True):
        rating.score = replace(rating.score, **own)
    return state


@pytest.mark.parametrize(
    ("first", "second", "objection"),
    [
        ({"copies": 0}, {"copies": 2}, ""),
        ({"copies": 0}, {"copies": 5}, ""),
        ({"copies": 0}, {"copies": 6}, "on cpu it raises the copies from 2 to 6"),
        ({"copies": 9}, {"copies": 4}, "on cpu it raises the copies from 2 to 4"),
        ({"copies": 0}, {"errors": Counter(["x"])}, "on cpu it adds the error x"),
        (
            {"copies": 10, "cpu_nodes": 0},
            {"copies": 2, "cpu_nodes": 99},
            NO_GAIN,
        ),
    ],
)
def test_a_target_gives_back_only_what_it_gained_and_only_for_more(first, second, objection):
    floor = scored({"copies": 10}, {"copies": 5}).ratings
    now = scored({"copies": 10}, {"copies": 2}, floor=floor)
    assert scored(first, second, floor=floor).objection(now) == objection


def test_three_targets_are_listed_as_in_a_sentence():
    result = rewrite(CONV22, targets=["dml", "dml@1.23", "cuda@1.23"], check=False)
    assert "Cured on dml, dml@1.23 and cuda@1.23." in told(result)
