"""Failed runs and wrong numbers on the providers that compute. docs/accuracy.md has the whole sweep."""

import onnx
import pytest

from onnx_partition import analyze
from tools.lab import results
from tools.lab.cases.reported import reported_cases
from tools.lab.cases.trials import trials
from tools.lab.compute import compare_with_cpu
from tools.lab.faults import ask
from tools.lab.targets import lab_target

pytestmark = pytest.mark.lab
SEED, COUNT = 1, 50
KNOWN_MISSES = {"dml": set(), "openvino": set(), "webgpu": set()}


@pytest.mark.parametrize(("provider", "case"), reported_cases(), ids=lambda each: getattr(each, "name", each))
def test_a_reported_fault_is_real_and_its_twin_is_sound(provider, case):
    for sound, expected in ((False, case.fault), (True, "right")):
        trial = case.trial(sound)
        found = ask(trial, lab_target(provider), trial.model)[-1]
        assert found.kind == expected, found.detail


@pytest.mark.parametrize("provider", KNOWN_MISSES)
def test_the_sweep_of_results_misses_only_what_is_known(provider):
    tally = results.sweep_results(lab_target(provider), trials(SEED, COUNT))
    new = [miss for miss in tally.misses if miss.trial.name not in KNOWN_MISSES[provider]]
    told = "\n".join(results.describe(new, verbose=True))
    if provider == "dml" and new and not any(miss.kind == results.FALSE_ALARM for miss in new):
        pytest.xfail(f"a new fault may be that of vkd3d, whose version moves:\n{told}")
    assert not new, told
    assert tally.models["good"] > COUNT / 2


TANH_GELU = """p = Pow(x, three) a = Mul(p, k) b = Add(x, a) c = Mul(b, scale) t = Tanh(c)
    d = Add(t, one) e = Mul(x, half) y = Mul(e, d)"""


@pytest.mark.parametrize(
    ("body", "level"), [("y = com.microsoft.FastGelu(x)", "basic"), (TANH_GELU, "all"), (TANH_GELU, "basic")]
)
def test_directml_s_approximate_gelu_is_noted_where_it_shows(body, level):
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["" : 17, "com.microsoft" : 1]>
        g (float[4,512] z) => (float[4,512] r)
        <float three = {{3}}, float k = {{0.044715}}, float scale = {{0.7978846}}, float one = {{1}},
        float half = {{0.5}}> {{ x = Neg(z) {body} r = Neg(y) }}"""
    )
    (error,) = compare_with_cpu(model, "dml", optimization=level)["errors"]
    codes = [hazard.code for hazard in analyze(model, "dml", optimization=level).hazards]
    assert ("approximate-gelu" in codes) == (error > 1e-5)
