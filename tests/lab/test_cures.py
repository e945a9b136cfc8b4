"""Models that a provider gets wrong or fails on, and that give the CPU's numbers there once rewritten."""

import onnx
import pytest

from onnx_partition import rewrite
from tools.lab.compute import compare_with_cpu
from tools.lab.interpreters import optimizer_python
from tools.lab.targets import lab_target

pytestmark = pytest.mark.lab

POOL = "<kernel_shape = [2,2], strides = [2,2], pads = [1,1,1,1], ceil_mode = 1>"

# The providers, the rewrite, the model, and its opset if not 21. Free dimensions are run at 5.
CURES = [
    ("dml openvino", "ceil-mode", f"(float[1,3,7,7] x) => (y) {{ y = AveragePool {POOL} (x) }}"),
    ("dml openvino", "ceil-mode", f"(float[1,3,A,B] x) => (float[1,3,H,W] y) {{ y = MaxPool {POOL} (x) }}"),
    ("dml", "free-sizes", """(float[1,S,2] x) => (float[1,8,2] y) <float[2,2] w = {1,2,3,4}>
        { a = Relu(x) y = MatMul(a, w) }"""),
    ("dml", "free-sizes", """(float[N,6] x) => (float[1,S] y) <int64[1] zero = {0}, int64[1] one = {1},
        int64[2] rest = {1, -1}> { s = Shape(x) n = Slice(s, zero, one) t = Concat <axis = 0> (n, rest)
        y = Reshape(x, t) }""", 12),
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
    ("dml", "crop-to-indices", """(float[3,4,2] x) => (y) <int64[2,1,1] i = {3, 0}>
        { y = GatherElements <axis = 1> (x, i) }"""),
    ("dml", "reverse-sequence", """(float[3,2,4] x) => (y) <int64[2] n = {3, 2}>
        { y = ReverseSequence(x, n) }"""),
    ("dml openvino", "quantize-arithmetic", """(uint8[1,1,1,2,5] x, float[1,1,1,2,3] s) => (y)
        { y = DequantizeLinear <axis = 4, block_size = 2> (x, s) }"""),
    ("dml", "zero-points", """(uint8[1,1,3,3] x) => (y) <float s = {0.5}, uint8 z = {0},
        uint8[2,1,1,1] w = {9, 20}, float[2] t = {1, 2}> { y = QLinearConv(x, s, z, w, t, z, s, z) }"""),
    ("dml", "cast-as-comparison", "(float[9] x) => (y) { y = Cast <to = 9> (x) }"),
    ("dml", "reductions", "(int32[N,3] x) => (y) { y = ReduceMean(x) }"),
    ("dml openvino", "reductions", """(float[9] x) => (y) <float k = {200}>
        { m = Mul(x, k) y = ReduceLogSumExp(m) }"""),
    ("dml webgpu", "empty-tensors", "(float[0,3] x) => (y) { y = ReduceMax(x) }"),
    ("dml", "empty-tensors", """(float[N] x) => (y) <float t = {9}>
        { c = Greater(x, t) k = Compress <axis = 0> (x, c) y = ReduceMax(k) }"""),
    ("dml", "recurrent-scan", """(float[T,2,3] x, float[1,9,3] w) => (y)
        { y = GRU <hidden_size = 3, clip = 0.5> (x, w, w) }"""),
    ("dml", "widen-to-double", """(float[1,2,6,6] x) => (y) <float[1,4] b = {0.5, 1, 4.2, 5},
        int64[1] i = {0}> { y = RoiAlign <mode = "max"> (x, b, i) }"""),
    ("webgpu", "conv-2d", "(float[1,2,D,3,3] x, float[2,2,2,2,2] w) => (y) { y = ConvTranspose(x, w) }"),
    ("webgpu", "instance-norm", """(float[1,2,3,3] x, float[2] s) => (y)
        { a = InstanceNormalization(x, s, s) y = InstanceNormalization <epsilon = 0.9> (a, s, s) }"""),
    ("dml", "merge-channels", """(float[N,3,2,2,2] x) => (y) <float[5] s = {1, 1, 2, 2, 2}>
        { y = Resize(x, "", s) }"""),
    ("openvino", "conv-transpose-pads", """(float[N,2,5,5] x, float[2,4,3,3] w) => (y)
        { y = ConvTranspose <output_shape = [10, 9], strides = [2, 2]> (x, w) }"""),
    ("openvino", "omitted-inputs", """(uint8[2,2] x) => (y) <uint8 z = {3}>
        { y = MatMulInteger(x, x, "", z) }"""),
    ("openvino", "unfuse-quantizer", """(float[3,2] x) => (y) <uint8[2,2] w = {9, 3, 50, 1}, float s = {0.5},
        uint8 z = {7}> { y = ms.DynamicQuantizeMatMul(x, w, s, z) }"""),
    ("openvino", "clip-limit", """(int64 n) => (y) <int64 start = {5}, int64 step = {1}>
        { y = Range(start, n, step) }"""),
    ("openvino", "opset", "(float[2,3,4] x) => (y) { y = Softmax(x) }", 12),
    ("dml", "zero-points", """(uint8[1,N,2] x, uint8[2,6] w, float[6] b, float s, uint8 z) => (y)
        { y = ms.QAttention <num_heads = 1> (x, w, b, s, b, "", z, z) }"""),
]  # fmt: skip


def is_right(model, original, provider):
    free = {dim.dim_param: 5 for value in original.graph.input for dim in value.type.tensor_type.shape.dim}
    seen = compare_with_cpu(model, provider, dims=free, against=original)
    assert seen.get("failed") != "cpu", seen
    return all(isinstance(error, float) and error < 1e-4 for error in seen.get("errors", ["failed"]))


@pytest.mark.parametrize(
    ("provider", "cure", "text", "opset"),
    [
        pytest.param(provider, cure, text, *(opset or [21]), id=f"{provider}-{cure}")
        for providers, cure, text, *opset in CURES
        for provider in providers.split()
    ],
)
def test_the_provider_is_right_only_after_the_rewrite(provider, cure, text, opset):
    head = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]> case'
    model = onnx.parser.parse_model(f"{head} {text.replace('ms.', 'com.microsoft.')}")
    assert not is_right(model, model, provider)
    python = optimizer_python(lab_target(provider).release)
    result = rewrite(model, None, provider, check=False, python=python)
    assert cure in [change.rewrite for change in result.changes]
    assert is_right(result.to_proto(), model, provider)
