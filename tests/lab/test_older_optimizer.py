"""With the newest ONNX Runtime installed, an older DirectML is still predicted exactly."""

import onnx.parser
import pytest

from tools.lab.comparison import Verdict
from tools.lab.score import Judge
from tools.lab.targets import lab_target

pytestmark = pytest.mark.lab
CONSTANTS = """
    float[1,1,1,1] w = {2}, float[1] s = {1}, float[1,1,1] k = {3}, int64[8] pads = {0,0,1,1,0,0,1,1},
    int64[2] square = {4,4}, int64[2] wide = {2,8}
"""
FUSED_ONLY_BY_THE_NEWEST = [
    (16, "a = Greater(x, s) b = Not(a) y = Where(b, x, k)"),
    (19, "a = Reshape(x, square) b = Reshape(a, wide) y = Neg(b)"),
    (21, "a = Pad(x, pads) y = Conv(a, w)"),
    (21, "a = Reshape(x, square) b = Transpose<perm = [1,0]>(a) y = Gemm(b, a)"),
    (22, "a = Conv(x, w) y = BatchNormalization(a, s, s, s, s)"),
    (22, "a = Conv(x, w) b = Mul(a, k) y = Add(b, k)"),
    (22, "a = Conv(x, w) y = Add(a, k)"),
    (22, "a = Relu(x) b = Dropout(a) y = Neg(b)"),
]


@pytest.mark.parametrize(("opset", "body"), FUSED_ONLY_BY_THE_NEWEST)
def test_newer_fusions_are_held_back(opset, body):
    header = f'<ir_version: 10, opset_import: ["" : {opset}]>'
    model = onnx.parser.parse_model(f"{header} g (float[1,1,4,4] x) => (y) <{CONSTANTS}> {{ {body} }}")
    model = onnx.shape_inference.infer_shapes(model)
    score = Judge(lab_target("dml"), newest_optimizer=True).score(model)
    assert score.verdict is Verdict.EXACT, score.details
