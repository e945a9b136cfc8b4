"""Failed runs and wrong results. The truth is the providers' own: recorded, or run in tests/lab."""

import re
import shutil

import onnx
import pytest

import onnx_partition
from onnx_partition.analysis.gate import run_gate
from onnx_partition.analysis.simulate import simulate
from onnx_partition.model.io.files import read_model
from onnx_partition.pipeline.providers import SHIPPED
from onnx_partition.providers.target import make_target
from onnx_partition.report.findings import findings
from onnx_partition.report.verdict import verdict
from tools.lab import results
from tools.lab.cases.reported import REPORTED, reported_cases
from tools.lab.recorded_results import recorded_findings

GATE = REPORTED[0].trial().model
# The operators that a help names although they have an error of their own, and what that error needs.
# No help that names one may lead there.
ADVISED = {
    "dml": {
        "GatherElements": "indices smaller than the data",
        "MatMul": "a vector, or a rank above 4",
        "ReduceMax": "quantisation around it",
        "Reshape": "allowzero",
        "Slice": "a prefix of a tensor that nothing else reads",
    },
    "openvino": {
        "Add": "an int64 constant beyond 32 bits",
        "Conv": "a computed weight with a free size",
        "LayerNormalization": "more than one output",
        "MatMul": "a constant vector",
        "MatMulInteger": "an input omitted by an empty name",
        "Max": "a single input",
        "ReduceMax": "computed axes, or a Concat before it",
        "ReduceSum": "computed axes",
        "Reshape": "a shape of free length",
        "Resize": "keep_aspect_ratio_policy",
        "ScatterElements": "a reduction that ONNX lacks",
        "Softmax": "several axes at once",
        "Squeeze": "no axes, on a free dimension",
    },
    "webgpu": {
        "Conv": "groups in three dimensions, or the channels that FusedConv fails on too",
        "Softmax": "several axes at once",
    },
    "cuda": {},
}


def predict(model, provider, **options):
    return simulate(read_model(model), make_target(provider, **options))


def risks(analysis):
    return [h for h in analysis.hazards if h.when != "speed" and h.severity != "note"]


@pytest.mark.parametrize("provider", ["dml", "openvino", "webgpu"])
def test_recorded_faults_are_foreseen_and_sound_models_get_no_error(provider):
    tally = results.Tally()
    for trial, found in recorded_findings(provider):
        results.count(tally, trial, found, lambda model: predict(model, provider))
    assert not tally.misses, "\n".join(results.describe(tally.misses, verbose=True))
    assert min(tally.faults.total(), tally.models["good"]) > 15


@pytest.mark.parametrize(("provider", "case"), reported_cases(), ids=lambda each: getattr(each, "name", each))
def test_a_reported_fault_is_foreseen_and_its_twin_is_left_alone(provider, case):
    hazard = risks(predict(case.trial().model, provider))[0]
    assert (hazard.code, hazard.severity, hazard.when) == (case.code, case.severity, "run")
    assert hazard.wrong_result == (case.fault == "wrong")
    assert bool(hazard.needs) == (case.severity == "warning")
    assert not risks(predict(case.trial(sound=True).model, provider))


def test_a_wrong_result_has_its_own_verdict_and_fails_the_gate():
    analysis = predict(GATE, "dml")
    assert verdict(analysis).headline == "Wrong results"
    assert not run_gate(analysis, fail_on=["hazard"])[0].passed
    told = analysis.to_dict()["hazards"][0]
    assert (told["when"], told["wrong_result"], told["needs"]) == ("run", True, None)


def test_split_keeps_the_faulty_fusion_off_the_provider(tmp_path):
    plan = onnx_partition.split(GATE, tmp_path / "out", "dml", placement="ort").plan
    assert [(stage.provider.key, stage.nodes) for stage in plan.stages] == [("dml", (0, 1)), ("cpu", (2,))]


@pytest.mark.parametrize(
    ("keys", "unconfirmed"),
    [('at = "result"\nunconfirmed = true', True), ('at = "run"\nmessage = "nothing: it is wrong"', False)],
)
def test_a_rule_of_ones_own_marks_a_wrong_result(keys, unconfirmed, tmp_path):
    shutil.copytree(SHIPPED / "dml", tmp_path / "dml")
    rule = f'[[hazards]]\ncode = "own"\noperators = "Sigmoid"\nreason = "odd"\nhelp = "none"\n{keys}'
    (tmp_path / "dml/provider.toml").write_text(f"format = 1\n{rule}")
    analysis = predict(GATE, "dml", rules=tmp_path)
    assert verdict(analysis).headline == "Wrong results"
    assert ("may give" in verdict(analysis).detail) == unconfirmed
    assert ("unconfirmed" in findings(analysis)[0].message) == unconfirmed


@pytest.mark.parametrize("provider", ADVISED)
def test_no_help_sends_a_user_to_an_operator_with_a_hazard_of_its_own(provider):
    behaviour = make_target(provider).preferred.behaviour

    def names(rule):
        return {name.rpartition(":")[2] for name in rule.operators}

    faulty = {name for rule in behaviour.hazards if rule.severity == "error" for name in names(rule)}
    helps = [(rule.help, names(rule)) for rule in (*behaviour.refusals, *behaviour.hazards)]
    advised = {word for text, own in helps for word in re.findall(r"\w+", text) if word in faulty - own}
    assert advised == set(ADVISED[provider])


@pytest.mark.parametrize(
    ("name", "more", "warned"),
    [
        ("hashes", "", True),
        ("attention_mask", "", False),
        ("position_ids", "", False),
        ("ids", "z = Gather(t, ids)", False),
    ],
)
def test_masks_positions_and_indices_are_not_taken_for_large_integers(name, more, warned):
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 19]> g (int64[1,N] {name}, float[9] t) => (y{more and ", z"})
        <int64 one = {{1}}> {{ total = ReduceSum({name}) y = Sub(total, one) {more} }}"""
    )
    assert any(hazard.needs == "large-integer" for hazard in predict(model, "openvino").hazards) == warned
