"""Rewritten models on the real providers."""

import onnx
import pytest

from onnx_partition import analyze, rewrite
from tests.report.models import case
from tests.rewrites.drawing import parse
from tools.benchmarks.rewrite_runs import real_error
from tools.lab.interpreters import optimizer_python
from tools.lab.targets import lab_target

pytestmark = pytest.mark.lab

CURED_EVERYWHERE = (
    "conv_opset22",
    "gridsample20",
    "gelu20",
    "scatter18",
    "stft",
    "isnan_guard",
    "reshape_allowzero",
)


def rewritten(model, target, output=None, **options):
    python = optimizer_python(lab_target(target).release)
    return rewrite(model, output, target, check=False, python=python, **options)


@pytest.mark.parametrize("name", CURED_EVERYWHERE)
def test_no_copy_and_no_failure_remains(observe, target, name):
    seen = observe(rewritten(case(name), target).to_proto(), target)
    assert (seen.error, seen.copies, seen.cpu_nodes) == (None, [], [])


@pytest.mark.parametrize("target", ["openvino", "webgpu"])
def test_the_provider_computes_what_the_cpu_did(tmp_path, target):
    model = parse(
        """(float[2, 32, 1] x) => (float[2, 7, 10] y)
        <int64 step = {4}, int64 length = {8}, int64[3] rows = {2, -1, 10}, float zero = {0}> {
        f = STFT(x, step, "", length) r = Reshape <allowzero = 1> (f, rows)
        a = Attention <q_num_heads = 2, kv_num_heads = 2, is_causal = 1> (r, r, r)
        g = Gelu(a) n = IsNaN(g) w = Where(n, zero, g) y = Sum(w, r, a) }""",
        opset=23,
    )
    original, output = tmp_path / "in.onnx", tmp_path / "out.onnx"
    onnx.save(model, original)
    assert rewritten(original, target, output).changes
    assert float(real_error(original, output, target)) < 1e-4


@pytest.mark.parametrize(
    ("image", "kernel", "attributes"),
    [
        ("1,6,5,5", "4,6,3,3", ""),
        ("1,129,8", "8,129,3", "<pads = [1, 1]>"),
        ("1,9,5,5", "4,9,1,1", "<strides = [2, 2]>"),
        ("1,9,5,5", "4,9,1,1", "<pads = [1, 1, 1, 1]>"),
        ("1,9,3,3", "4,9,3,3", '<auto_pad = "SAME_UPPER">'),
        ("1,9,5,5", "4,9,1,1", ""),
        ("1,9,3,3", "4,9,3,3", ""),
        ("1,9,5,5", "6,9,3,3", ""),
        ("1,3,5,5", "4,3,3,3", ""),
        ("1,12,5,5", "4,12,3,3", ""),
        ("1,12,5,5", "8,6,3,3", "<group = 2>"),
        ("1,6,4,4,4", "4,6,3,3,3", ""),
    ],
)
def test_wrong_numbers_from_a_conv_on_webgpu_are_foreseen_and_cured(tmp_path, image, kernel, attributes):
    original, output = tmp_path / "in.onnx", tmp_path / "out.onnx"
    onnx.save(
        parse(f"(float[{image}] x, float[{kernel}] w) => (y) {{ y = Conv {attributes} (x, w) }}"), original
    )
    foreseen = "conv-channels" in [hazard.code for hazard in analyze(original, "webgpu").hazards]
    assert foreseen == (float(real_error(original, original, "webgpu").removesuffix(" by part")) > 1e-2)
    if foreseen:
        rewritten(original, "webgpu", output)
        assert float(real_error(original, output, "webgpu")) < 1e-4


LOOP = """b (int64 i, bool go, float[2] s) => (bool on, float[2] t)
    { on = Identity(go) e = Exp(s) t = Add(e, a) }"""
BRANCHES = (
    "then_branch = t () => (float[2] p) { p = Neg(a) }, else_branch = e () => (float[2] q) { q = Exp(a) }"
)
FAILING = {
    ("dml", "merge-batches"): """(float[2,1,3,4,5] x) => (y)
        { t = Transpose <perm = [1,0,2,4,3]> (x) y = MatMul(x, t) }""",
    ("dml", "vector-product"): "(float[3,4] x, float[4] v) => (y) { n = Neg(v) y = MatMul(x, n) }",
    ("dml", "slice-as-gather"): """(float[4,3] x) => (y) <int64[1] b = {0}, int64[1] e = {2}>
        { a = Neg(x) s = Slice(a, b, e) y = Exp(s) }""",
    ("dml", "split-as-slices"): """(float[4] x) => (float[4] y, float[0] z) <int64[2] sizes = {4, 0}>
        { a = Neg(x) p, q = Split(a, sizes) y = Exp(p) z = Exp(q) }""",
    ("dml", "remove-unused"): "(float[4] x) => (y) { a = Exp(x) b = Neg(a) y = Abs(x) }",
    ("dml", "own-constant"): """(float[2] x) => (y, float[2] c) <float[2] c = {1, 2}>
        { a = Neg(x) y = Add(a, c) }""",
    ("dml", "conv-transpose-pads"): """(float[1,1,3,3] x, float[1,2,3,3] w) => (float[1,2,6,6] y)
        { a = Neg(x) c = ConvTranspose <auto_pad = "SAME_UPPER", strides = [2, 2]> (a, w) y = Neg(c) }""",
    ("openvino", "scalar-condition"): f"""(float[2] x, bool[1,1] c) => (float[2] y)
        {{ a = Abs(x) y = If <{BRANCHES}> (c) }}""",
    ("openvino", "hide-bodies"): f"""(float[2] x, int64 n, bool c) => (float[2] y)
        {{ a = Abs(x) y = Loop <body = {LOOP}> (n, c, x) }}""",
    ("openvino", "scatter-elements"): """(float[4,2] x, int64[3,1] i, float[3,2] u) => (float[4,2] y)
        { y = ScatterND <reduction = "add"> (x, i, u) }""",
    ("openvino", "pad-modes"): """(float[4] x) => (float[6] y) <int64[2] p = {1, 1}>
        { a = Neg(x) y = Pad <mode = "wrap"> (a, p) }""",
}  # fmt: skip


@pytest.mark.parametrize(("provider", "cure"), FAILING)
def test_a_model_that_fails_to_load_is_cured(observe, provider, cure):
    model = parse(FAILING[provider, cure], opset=19)
    assert observe(model, provider).error
    result = rewritten(model, provider, skip=["opset"])  # A lower opset would cure some of them first.
    assert cure in [change.rewrite for change in result.changes]
    assert observe(result.to_proto(), provider).error is None
