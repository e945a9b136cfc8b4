import pytest

from onnx_partition.model.arithmetic import node_flops
from onnx_partition.model.sizes import measure
from tests.model.running import parse


@pytest.mark.parametrize(
    ("inputs", "node", "flops"),
    [
        ("float[2,3,5] a, float[5,7] b", "MatMul(a, b)", 2 * 2 * 3 * 5 * 7),
        ("float[5,3] a, float[5,7] b", "Gemm<transA=1>(a, b)", 2 * 3 * 5 * 7),
        ("float[2,3,5] a, float[5,7] b", 'Einsum<equation="...j,jk->...k">(a, b)', 2 * 2 * 3 * 5 * 7),
        ("float[1,4,9] a, float[6,2,3] b", "Conv<group=2>(a, b)", 2 * 6 * 7 * 2 * 3),
        ("float[1,4,9] a, float[4,6,3] b", "ConvTranspose<strides=[2]>(a, b)", 2 * 4 * 9 * 6 * 3),
        ("float[9,1,5] a, float[1,16,5] w, float[1,16,4] r", "LSTM<hidden_size=4>(a, w, r)", 2 * 9 * 16 * 9),
        ("float[1,2,3,8] q, float[1,2,5,8] k", "Attention(q, k, k)", 2 * 2 * (2 * 3 * 5 * 8)),
        ("float[4,6] a", "ReduceSum(a)", 24),
        ("float[4,6] a", "Transpose(a)", 0),
        ("float[4,6] a", "local.Custom(a)", 24),
    ],
)
def test_flops(inputs, node, flops):
    model = parse(f"g ({inputs}) => (y) {{ y = {node} }}", opset=23)
    assert node_flops(model.graph.node[0], measure(model).nominal) == flops


def test_unknown_shapes_are_no_error():
    assert node_flops(parse("g (a) => (y) { y = MatMul(a, a) }").graph.node[0], {}) == 1
