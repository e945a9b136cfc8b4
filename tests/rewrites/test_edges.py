"""Rewrites on inputs that exporters do not foresee: empty, of odd sizes, masked, or near the limits."""

import numpy as np
import onnx
import onnxruntime
import pytest

from onnx_partition import rewrite
from onnx_partition.model.symbolic import infer_facts
from onnx_partition.rewrites.catalogue import REWRITES
from onnx_partition.rewrites.families.opset import _pools_agree
from onnx_partition.rewrites.graph import SourceGraph
from tests.rewrites.drawing import parse, run
from tests.rewrites.test_families import applied
from tests.rewrites.test_opset import moved

RANDOM = np.random.default_rng(0)


def floats(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def optimized(model, feeds):
    return onnxruntime.InferenceSession(model.SerializeToString(), None, ["CPUExecutionProvider"]).run(
        None, feeds
    )


def assert_kept(original, result, tolerance=1e-5, **feeds):
    """With the optimiser off and on. Returns the original's results."""
    expected = run(original, feeds)
    for results in (run(result, feeds), optimized(result, feeds)):
        for actual, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=tolerance, atol=tolerance, strict=True)
    return expected


def forced(name, model):
    edit = applied(REWRITES[name], model)
    assert edit.sites
    return edit.proto


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool", "LpPool"])
def test_a_window_that_starts_in_the_padding_stays_dropped(operator):
    window = "kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1"
    model = parse(
        f"""(float[1, 2, 5, 5] x) => (y) {{ p = {operator} <{window}> (x)
        s = Shape(p) f = Flatten(p) t = Tanh(f) y = Reshape(t, s) }}""",
        22,
    )
    (y,) = assert_kept(model, moved(model, 21).proto, x=floats(1, 2, 5, 5))
    assert y.shape == (1, 2, 3, 3)


@pytest.mark.parametrize(("source", "target"), [(20, 17), (17, 20)])
def test_an_average_keeps_its_divisor_at_the_border(source, target):
    window = "kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1, count_include_pad = 1"
    model = parse(f"(float[1, 1, h, w] x) => (y) {{ y = AveragePool <{window}> (x) }}", source)
    result = moved(model, target).proto
    (y,) = assert_kept(model, result, x=np.ones((1, 1, 5, 5), np.float32))
    assert source < 19 or (y == 1).all()
    for sizes in ((1, 1), (4, 7), (6, 6)):
        assert_kept(model, result, x=floats(1, 1, *sizes))


@pytest.mark.parametrize(
    ("window", "source", "target", "agree"),
    [
        ("ceil_mode = 1", 20, 17, True),
        ("ceil_mode = 1", 17, 20, False),
        ("pads = [1, 0, 1, 0]", 20, 17, False),
        ("pads = [1, 1, 1, 1]", 17, 20, True),
    ],
)
def test_an_average_is_not_moved_where_two_releases_want_different_results(window, source, target, agree):
    """On ones, 5 by 5, opset 17 gives 0.5 at the border in 1.24 and 1 in 1.32; opset 20 gives 1 in both."""
    settings = f"kernel_shape = [2, 2], strides = [2, 2], count_include_pad = 1, {window}"
    model = parse(f"(float[1, 1, 5, 5] x) => (y) {{ y = AveragePool <{settings}> (x) }}", source)
    assert _pools_agree(SourceGraph(model, "1.24"), "1.32", target) == agree
    assert _pools_agree(SourceGraph(model, "1.32"), "1.24", target) == agree


@pytest.mark.parametrize(("queries", "keys"), [(2, 5), (1, 4), (4, 2), (3, 3)])
@pytest.mark.parametrize(
    ("name", "node"),
    [
        ("fused-attention", "com.microsoft.MultiHeadAttention <num_heads = 2, unidirectional = 1>"),
        ("attention", "Attention <q_num_heads = 2, kv_num_heads = 2, is_causal = 1>"),
    ],
)
def test_causal_attention_between_other_lengths(name, node, queries, keys):
    model = parse(
        f"(float[b, n, 8] q, float[b, n, 8] k, float[b, n, 8] v) => (y) {{ y = {node} (q, k, v) }}", 23
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    assert_kept(
        model, forced(name, model), q=floats(2, queries, 8), k=floats(2, keys, 8), v=floats(2, keys, 8)
    )


@pytest.mark.parametrize("penalty", [-65504, -10000])
@pytest.mark.parametrize("neighbour", ["Neg", "Identity"])
def test_float16_attention_padded_on_the_left(neighbour, penalty):
    """Between nodes that have no float16 kernel, the CPU computes Attention in float32 too."""
    model = parse(
        f"""(float16[1, 2, s, 4] q, float16[1, 2, s, 4] k, float16[1, 2, s, 4] v, float16[1, 1, s, s] m)
        => (y) {{ a = Relu(q) b = Attention <is_causal = 1> (a, k, v, m) y = {neighbour}(b) }}""",
        23,
    )
    feeds = {name: floats(1, 2, 4, 4, dtype=np.float16) for name in "qkv"}
    mask = np.tile(np.array([penalty, penalty, 0, 0], np.float16), (1, 1, 4, 1))
    assert_kept(model, forced("attention", model), 0.005, m=mask, **feeds)


def test_dimensions_of_one_name_may_differ():
    model = parse(
        """(float[batch, length] a, float[batch, length] b) => (y) <int64 one = {1}> {
        sa = Shape(a) na = Gather(sa, one) fa = Cast <to = 1> (na)
        sb = Shape(b) nb = Gather(sb, one) fb = Cast <to = 1> (nb)
        sum = ReduceSum(a) mean = Div(sum, fa) scaled = Div(b, fb) y = Add(scaled, mean) }"""
    )
    result = rewrite(model, None, "dml", check=False).to_proto()
    (y,) = assert_kept(model, result, a=np.ones((1, 8), np.float32), b=np.ones((1, 1), np.float32))
    assert y.tolist() == [[2]]


def test_new_tensors_share_no_buffer_by_a_name_that_lies():
    model = parse("(bool[n, n] a, bool[n, n] b) => (y) { p = Not(a) q = Not(b) c = Xor(p, q) y = Not(c) }")
    assert_kept(model, forced("logic", model), a=floats(3, 1) > 0, b=floats(3, 7) > 0)


@pytest.mark.parametrize("shape", [(1, 0, 3, 5), (0, 0, 3, 5), (2, 4, 0, 5), (2, 1, 3, 5)])
@pytest.mark.parametrize("target", [13, 18])
def test_a_softmax_over_several_axes_may_be_empty(shape, target):
    model = parse("(float[a, b, c, 5] x) => (y) { y = Softmax <axis = 2> (x) }", 11)
    (y,) = assert_kept(model, moved(model, target).proto, x=floats(*shape))
    assert y.shape == shape


@pytest.mark.parametrize("batches", [(2, 0), (0, 3), (0, 0), (2, 3)])
@pytest.mark.parametrize("opset", [11, 13, 14])
def test_merged_batches_may_be_empty(batches, opset):
    model = parse("(float[b, n, 2, 3, 4] x, float[b, n, 2, 4, 3] w) => (y) { y = MatMul(x, w) }", opset)
    result = forced("merge-batches", model)
    (y,) = assert_kept(model, result, x=floats(*batches, 2, 3, 4), w=floats(*batches, 2, 4, 3))
    assert y.shape == (*batches, 2, 3, 3)


@pytest.mark.parametrize("large", [2**63 - 1, -(2**63) + 1, 2**53 + 1, 2**31 - 1, 2**24 + 1])
def test_a_large_constant_is_not_rounded(large):
    model = parse(
        f"""(uint8[2] x, bool[2] c) => (y) <int64 k = {{{large}}}>
        {{ w = Cast <to = 7> (x) y = Where(c, k, w) }}"""
    )
    feeds = {"x": np.array([1, 2], np.uint8), "c": np.array([True, False])}
    assert run(applied(REWRITES["undo-widening"], model).proto, feeds)[0].tolist() == [large, 2]


@pytest.mark.parametrize(
    ("name", "node", "expected"),
    [
        ("lrn", "LRN <size = 5> (x)", 300 / (1 + 1e-4 * 90000 / 5 * 3) ** 0.75),
        ("lp-norm", "LpNormalization <axis = 1> (x)", 3**-0.5),
        ("lp-pool", "GlobalLpPool(x)", 600),
    ],
)
def test_squares_do_not_overflow_float16(name, node, expected):
    """The reference evaluator rounds every float16 result, as a GPU does and the CPU provider does not."""
    from onnx.reference import ReferenceEvaluator

    result = forced(name, parse(f"(float16[1, 3, 2, 2] x) => (y) {{ y = {node} }}"))
    (y,) = ReferenceEvaluator(result).run(None, {"x": np.full((1, 3, 2, 2), 300, np.float16)})
    np.testing.assert_allclose(y, expected, rtol=2e-3)


def test_a_tensor_of_zeros_is_quantised_with_a_scale_of_1():
    model = parse("(float[n] x) => (y, scale, zero) { y, scale, zero = DynamicQuantizeLinear(x) }")
    _, scale, _ = assert_kept(model, forced("function-body", model), x=np.zeros(3, np.float32))
    assert scale == 1


def test_a_computed_zero_in_a_reshape_copies_a_size():
    model = parse(
        """(float[2, n, 6] x) => (y) <int64[1] axis = {1}, int64[1] rest = {-1}, int64[1] two = {2}> {
        s = Shape(x) length = Gather(s, axis) rows = Mul(length, two) t = Concat <axis = 0> (rows, rest)
        r = Reshape(x, t) y = Shape(r) }"""
    )
    (y,) = assert_kept(model, applied(REWRITES["fold-shapes"], model).proto, x=floats(2, 0, 6))
    assert y.tolist() == [2, 0]
    assert infer_facts(model, strict=False).type("r").shape == ("2*n", 6)


def test_a_size_that_a_convolution_needs_is_known_not_to_be_zero():
    model = parse(
        """(float[1, 2, n] x, float[2, 2, 1] w) => (y) <int64[1] axis = {2}, int64[1] rest = {-1}> {
        c = Conv(x, w) s = Shape(c) length = Gather(s, axis) t = Concat <axis = 0> (length, rest)
        y = Reshape(c, t) }"""
    )
    assert infer_facts(model).type("y").shape == ("n", 2)


def test_a_number_from_the_data_may_wrap_around():
    model = parse("(int32 n) => (y) <int32 one = {1}> { m = Add(n, one) y = Greater(m, n) }")
    (y,) = assert_kept(model, applied(REWRITES["fold-shapes"], model).proto, n=np.array(2**31 - 1, np.int32))
    assert not y


def test_an_input_with_a_default_may_be_overridden():
    model = parse("(float[4, 6] x, int64[2] s) => (y) { r = Reshape(x, s) y = Shape(r) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([2, -1]), "s"))
    result = rewrite(
        model, None, only="fold-shapes,explicit-reshape", everywhere=True, check=False
    ).to_proto()
    (y,) = assert_kept(model, result, x=floats(4, 6), s=np.array([3, -1]))
    assert y.tolist() == [3, 8]
