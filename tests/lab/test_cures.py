"""Models that a provider gets wrong or fails on, and that give the CPU's numbers there once rewritten."""

import onnx
import pytest

from onnx_partition import rewrite
from tools.lab.compute import compare_with_cpu
from tools.lab.interpreters import optimizer_python
from tools.lab.targets import lab_target

pytestmark = pytest.mark.lab

POOL = "<kernel_shape = [2,2], strides = [2,2], pads = [1,1,1,1], ceil_mode = 1>"

# The providers, the rewrite, and the model. Free dimensions are run at 5.
CURES = [
    ("dml openvino", "ceil-mode", f"(float[1,3,7,7] x) => (y) {{ y = AveragePool {POOL} (x) }}"),
    ("dml openvino", "ceil-mode", f"(float[1,3,A,B] x) => (float[1,3,H,W] y) {{ y = MaxPool {POOL} (x) }}"),
    ("dml", "free-sizes", """(float[1,S,2] x) => (float[1,8,2] y) <float[2,2] w = {1,2,3,4}>
        { a = Relu(x) y = MatMul(a, w) }"""),
    ("dml", "split-as-slices", """(float[1,4,5] x) => (float[1,2,5] y)
        { a, b = Split <axis = 1, num_outputs = 2> (x) s = Sigmoid(b) y = Mul(a, s) }"""),
    ("dml", "fused-attention", """(float[1,4,16] q, float[1,4,16] k) => (float[1,4,16] y)
        { y = ms.MultiHeadAttention <num_heads = 2, unidirectional = 1> (q, k, k) }"""),
    ("dml", "fused-attention", """(float[B,1,16] q, float[B,2,L,8] k, float[B,2,L,8] v) => (float[B,1,16] y)
        { y = ms.MultiHeadAttention <num_heads = 2> (q, k, v) }"""),
    ("dml", "grouped-attention", """(float[1,4,32] q, float[1,4,16] k, float[1,1,8,16] past)
        => (float[1,4,32] y, float[1,1,8,16] keys, float[1,1,8,16] values)
        <int32[1] last = {5}, int32 total = {6}> { y, keys, values = ms.GroupQueryAttention
        <num_heads = 2, kv_num_heads = 1, local_window_size = 2, softcap = 5.0>
        (q, k, k, past, past, last, total) }"""),
]  # fmt: skip


def is_right(model, original, provider):
    free = {dim.dim_param: 5 for value in original.graph.input for dim in value.type.tensor_type.shape.dim}
    seen = compare_with_cpu(model, provider, dims=free, against=original)
    assert seen.get("failed") != "cpu", seen
    return all(isinstance(error, float) and error < 1e-4 for error in seen.get("errors", ["failed"]))


@pytest.mark.parametrize(
    ("provider", "cure", "text"),
    [
        pytest.param(provider, cure, text, id=f"{provider}-{cure}")
        for providers, cure, text in CURES
        for provider in providers.split()
    ],
)
def test_the_provider_is_right_only_after_the_rewrite(provider, cure, text):
    head = '<ir_version: 10, opset_import: ["" : 19, "com.microsoft" : 1]> case'
    model = onnx.parser.parse_model(f"{head} {text.replace('ms.', 'com.microsoft.')}")
    assert not is_right(model, model, provider)
    python = optimizer_python(lab_target(provider).release)
    result = rewrite(model, None, provider, check=False, python=python)
    assert cure in [change.rewrite for change in result.changes]
    assert is_right(result.to_proto(), model, provider)
