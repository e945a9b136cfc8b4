import json
from pathlib import Path

import jsonschema
import numpy as np
import onnx
import pytest

from onnx_partition import analyze
from onnx_partition.cli.main import main
from onnx_partition.model.cache import CacheTensor, find_cache
from onnx_partition.splitting.advice import advise
from tests.analysis.decoders import WIDTH, grouped, merged, model, plain
from tests.cli.test_analyze import SCHEMA, closed
from tests.rewrites.drawing import run

ROW = WIDTH * 4


@pytest.fixture
def command(tmp_path, capsys):
    def told(proto, *options, verb="analyze"):
        onnx.save(proto, tmp_path / "m.onnx")
        assert main([verb, str(tmp_path / "m.onnx"), *map(str, options)]) == 0
        return " ".join(capsys.readouterr().out.split())

    return told


@pytest.mark.parametrize(
    ("proto", "tensors"),
    [
        (plain(), [("past_key", "present_key", 2)]),
        (plain("memory", "later"), [("memory", "later", 2)]),
        (plain(cached="?", new="?"), [("past_key", "present_key", 2)]),
        (plain(cached="16"), [("past_key", "present_key", None)]),
        (merged(), [("past_0", "present_0", 2)]),
        (grouped(), [("a", "d", 2), ("c", "e", 2)]),
    ],
)
def test_a_cache_is_recognised_by_the_graph_or_by_its_names(proto, tensors):
    assert find_cache(proto).tensors == tuple(CacheTensor(*each) for each in tensors)


@pytest.mark.parametrize(
    "text",
    [
        # No attention; a join that nothing attends to; a streaming model's state; a past that is not read.
        "(float[1, n, 4] past, float[1, 1, 4] x) => (float[1, m, 4] present, float[1, m, 4] y)"
        " { present = Concat <axis = 1> (past, x) y = Relu(present) }",
        "(float[1, n, 4] a, float[1, 1, 4] x) => (float[1, m, 4] b, float[1, 1, 4] y)"
        " { b = Concat <axis = 1> (a, x) y = Softmax(x) }",
        "(float[1, 8, 4] cache_in) => (float[1, 8, 4] cache_out, float[1, 8, 4] y)"
        " { cache_out = Relu(cache_in) y = Softmax(cache_in) }",
        "(float[1, n, 4] past, float[1, 1, 4] x) => (float[1, 1, 4] present, float[1, 1, 4] y)"
        " { present = Relu(x) y = Softmax(x) }",
    ],
)
def test_other_models_are_no_decoders(text):
    assert find_cache(model(text)) is None


def test_each_step_has_the_sizes_of_a_real_run():
    steps = analyze(grouped(), "cuda").decoder.steps
    assert [(step.new, step.past) for step in steps] == [(128, 0), (1, 128)]
    for step in steps:
        past = np.zeros((1, 1, step.past, WIDTH), np.float32)
        feeds = {
            "ids": np.zeros((1, step.new), np.int64),
            "mask": np.ones((1, step.new + step.past), np.int32),
        }
        real = dict(zip("yde", run(grouped(), feeds | {"a": past, "c": past}), strict=True)) | {"a": past}
        assert {name: step.nominal_bytes[name] for name in real} == {k: v.nbytes for k, v in real.items()}


def test_the_tokens_need_not_be_the_first_input():
    proto = plain()
    proto.graph.input.insert(0, onnx.helper.make_tensor_value_info("image", 1, [1, 3, 8, 8]))
    assert find_cache(proto).roles == {("past_key", 2): "past", ("ids", 1): "new"}


def test_the_report_tells_the_steps_apart_and_how_to_bind_the_cache(command):
    text = command(plain(), "-p", "cuda")
    for told in ("kept on the device", "A prompt of 128 tokens:", "One token after 128:"):
        assert told in text
    assert "bind_output('present_key', 'cuda')" in text and "bind_ortvalue_input('past_key'" in text
    report = json.loads(command(plain(), "-p", "cuda", "--json"))
    jsonschema.Draft202012Validator(closed(SCHEMA)).validate(report)
    advice = report["advice"]
    assert [step["cache_bytes"] for step in advice["steps"]] == [128 * ROW, (128 + 129) * ROW]
    assert advice["default"] == advice["steps"][1]["default"]


def test_a_bound_cache_costs_no_copy_however_slow_copies_are(tmp_path):
    profile = Path("rules/devices/discrete-gpu.toml").read_text(encoding="utf-8")
    (slow := tmp_path / "slow.toml").write_text(profile.replace("gb_per_s = 8 ", "gb_per_s = 0.001 "))
    options = {"dims": {"cached": 4000, "new": 1}}
    assert advise(analyze(plain(), "cuda", **options), slow).default.seconds < 0.01
    assert advise(analyze(plain(), "openvino:gpu", **options), slow).default.seconds > 2


def test_a_provider_that_cannot_bind_says_so(command):
    text = command(plain(), "-p", "openvino:gpu")
    assert "each step copies the cache" in text and "IOBinding," not in text
    assert "copies the cache" not in command(plain(), "-p", "qnn")  # It gets no node.


def test_a_merged_decoder_is_priced_one_branch_at_a_time():
    analysis = analyze(merged(), "cuda")
    taken = [
        [level[-11:] for level, runs in step.branches.items() if runs] for step in analysis.decoder.steps
    ]
    assert taken == [["else_branch"], ["then_branch"]]
    for value, step in zip((False, True), advise(analysis).steps, strict=True):
        alone = advise(analyze(merged(), "cuda", constants={"use_cache_branch": value})).steps
        assert [each.new_tokens for each in alone] == [step.new_tokens]
        assert step.cpu.seconds == pytest.approx(alone[0].cpu.seconds, rel=0.1)


@pytest.mark.parametrize("provider", ["dml", "openvino:npu", "qnn"])
def test_no_help_fixes_a_size_that_grows(command, provider):
    text = command(plain(), "-p", provider, "--all")
    assert "--dim" not in text and "cached grows with each token" in text
    assert "--dim" in command(plain(cached="16"), "-p", provider)


def test_fixing_it_anyway_gets_a_warning(command, tmp_path):
    warning = "cached grows with each token, so with it fixed the model runs only one step"
    assert warning in command(plain(), "--dim", "cached=9")
    assert warning in command(
        plain(), "--dim", "cached=9", "-o", tmp_path / "o.onnx", "--no-check", verb="rewrite"
    )
    assert warning not in command(plain(), "--dim", "batch=1")
