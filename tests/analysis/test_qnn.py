"""What is particular to an NPU: fixed sizes, chips, narrow types and the cures. tests/lab has QNN's word."""

from pathlib import Path

import numpy as np
import onnx.parser
import pytest

from onnx_partition import analyze, rewrite, split
from onnx_partition.analysis.analysis import CPU
from onnx_partition.errors import InputError
from onnx_partition.report.verdict import verdict

MODELS = Path(__file__).parents[2] / "testmodels"


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 17]> g {text}')


def test_the_report_opens_with_the_flags_that_are_missing():
    model = parse("(float[batch, 4] x, float[?, 4] z) => (y) { y = Add(x, z) }")
    opening = "The NPU needs fixed sizes, so add --dim batch=<n> --shape z=<n>,4."
    assert verdict(analyze(model, "qnn")).detail.startswith(opening)
    assert verdict(analyze(model, "qnn", dims={"batch": 2}, shapes={"z": (2, 4)})).headline == "No fallback"
    assert "--dim" not in verdict(analyze(model, "dml")).detail


def test_a_chip_without_float16_takes_no_float_node():
    model = parse("(float[2, 4] x) => (y) { y = Sigmoid(x) }")
    assert not analyze(model, "qnn:sm8650").fallbacks
    assert [fallback.code for fallback in analyze(model, "qnn:sm7325").fallbacks] == ["adapter"]
    with pytest.raises(InputError, match="sm8650"):
        analyze(model, "qnn:sm1")


@pytest.mark.parametrize(
    ("provider", "size", "named"),
    [
        ("qnn", 2, []),
        ("qnn", 300, ["square"]),
        ("openvino-plugin:npu", 300, ["square"]),
        ("openvino-plugin:cpu", 300, []),
    ],
)
def test_a_tensor_beyond_half_precision_is_named(provider, size, named):
    model = parse("(float[4] x) => (float[4] y) { square = Mul(x, x) y = Sqrt(square) }")
    result = rewrite(model, None, provider, inputs={"x": np.full(4, size, np.float32)})
    assert [hazard.tensor for hazard in result.after.hazards if hazard.code == "overflow"] == named


def test_an_integer_beyond_32_bits_is_named():
    model = parse("(int64[4] x) => (int64[4] y) { y = Mul(x, x) }")
    result = rewrite(model, None, "qnn", inputs={"x": np.full(4, 1 << 20)})
    assert [hazard.tensor for hazard in result.after.hazards if hazard.code == "overflow"] == ["y"]


@pytest.mark.parametrize("name", ["layout", "rank6", "scale_first"])
def test_a_rewrite_leaves_one_cluster_and_nothing_else(name):
    after = rewrite(MODELS / f"qnn/{name}.onnxtxt", None, "qnn").after
    assert (len(after.groups), after.errors) == (1, ())
    assert all(node.provider != CPU for node in after.nodes)


def test_a_computed_k_becomes_its_cap():
    model = parse("""(float[2, 64] x, int64[1] n) => (y, at) <int64[1] cap = {10}> {
        scores = Sigmoid(x) k = Min(n, cap) y, at = TopK(scores, k)
    }""")
    result = rewrite(model, None, "openvino-plugin:npu", inputs={"x": np.eye(2, 64, dtype="f"), "n": [3]})
    [top] = [node for node in result.after.nodes if node.op_type == "TopK"]
    assert (result.after.errors, result.after.types[top.outputs[0]].shape) == ((), (2, 10))


def test_what_no_rewrite_can_spell_gets_one_stage_on_the_cpu(tmp_path):
    model = parse("""(float[1, 64, 4] x, float[4, 4] w) => (int64[?, 3] kept) <int64[1] most = {10}> {
        boxes = MatMul(x, w)
        best = ReduceMax<axes = [2]>(boxes)
        scores = Transpose<perm = [0, 2, 1]>(best)
        kept = NonMaxSuppression(boxes, scores, most)
    }""")
    split(model, tmp_path, "qnn", objective="copies")
    assert sorted(path.name for path in tmp_path.glob("*.onnx")) == ["stage0_qnn.onnx", "stage1_cpu.onnx"]
