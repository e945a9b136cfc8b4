"""Every expected shape here comes from a run on ONNX Runtime's CPU."""

import numpy as np
import onnx
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from onnx_partition.model.dims import fix_dims
from onnx_partition.model.sizes import measure
from onnx_partition.model.types import ValueType
from tests.model.running import contradictions, every_tensor, exact_shapes, parse

DIMS = {"b": 2, "n": 7, "m": 5}
SEEDED = settings(derandomize=True, max_examples=120, deadline=None)


def check(model, dims=DIMS, given=None, by_data=()):
    """Symbolic claims hold in a real run, and with fixed inputs only the shapes `by_data` are unknown."""
    feeds = {}
    for value in model.graph.input:
        shape = [dims.get(size, size) for size in ValueType.from_proto(value.type).shape]
        dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        feeds[value.name] = np.full(shape, (given or {}).get(value.name, 1), dtype)
    real = every_tensor(model, feeds)
    assert contradictions(model, feeds, real) == []
    exact = exact_shapes(model, feeds)
    assert {name for name, array in real.items() if exact[name] != array.shape} == set(by_data)
    for name in by_data:
        assert all(size in (None, true) for size, true in zip(exact[name], real[name].shape, strict=True))
    assert all(kind.bytes is not None for kind in measure(model).nominal.values() if kind.is_tensor)


def graph(body, inputs="float[b,n,12] x", opset=18, **weights):
    """A model with the int64 constants `zero`, `one`, `two` and `last`, and `y` for its output."""
    constants = "<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] last = {-1}>"
    model = parse(f"g ({inputs}) => (y) {constants} {{ {body} }}", opset)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def ints(*values):
    return np.array(values, np.int64)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


CHAINS = {
    "heads": graph(
        "s = Shape(x) lead = Slice(s, zero, two) t = Concat<axis=0>(lead, heads, last) r = Reshape(x, t)"
        " q = Transpose<perm=[0,2,1,3]>(r) k = Transpose<perm=[0,2,3,1]>(r) y = MatMul(q, k)",
        heads=ints(3),
    ),
    "expand as torch exports it": graph(
        "s = Shape<end=2>(x) t = Concat<axis=0>(s, last) c = Shape(t)"
        " o = ConstantOfShape<value=int64[1]{1}>(c)"
        " e = Equal(t, last) w = Where(e, o, t) y = Expand(x, w)"
    ),
    "range and tile": graph(
        "s = Shape(x) i = Squeeze(one) n = Gather(s, i) z = Squeeze(zero) d = Squeeze(two)"
        " r = Range(z, n, d) k = Neg(d) down = Range(n, z, k) t = Unsqueeze(n, zero) y = Tile(r, t)"
    ),
    "float arithmetic": graph(
        "s = Shape(x) f = Cast<to=1>(s) h = Mul(f, scale) g = Ceil(h) i = Cast<to=7>(g)"
        " y = ConstantOfShape(i)",
        scale=np.float32([0.7, 1.1, 1 / 3]),
    ),
    "pads built as a table": graph(
        "n = Shape<start=1,end=2>(x) p = Concat<axis=0>(zero, one, n, two, zero, zero) r = Reshape(p, table)"
        " f = Slice(r, last, front, zero, last) t = Transpose(f) pads = Reshape(t, last) y = Pad(x, pads)",
        table=ints(-1, 2),
        front=ints(-(2**63) + 1),
    ),
    "division rounds toward zero": graph(
        "s = Shape(x) n = Neg(s) q = Div(n, two) r = Mod(n, two) f = Mod<fmod=1>(n, two) a = Abs(q)"
        " p = ReduceProd(a) m = Max(p, one, two) c = CumSum(s, axis) y = ConstantOfShape(m)",
        axis=np.array(0),
    ),
    "uneven split": graph("a, c, y = Split<axis=1, num_outputs=3>(x) f = Flatten<axis=-1>(a)"),
    "arange as old exporters wrote it": graph(
        "n = Shape<start=1,end=2>(x) o = ConstantOfShape<value=int64[1]{1}>(n) y = NonZero(o)"
    ),
    "top k of a length": graph("n = Shape<start=1,end=2>(x) k = Sub(n, two) y, i = TopK<axis=1>(x, k)"),
    "sequences": graph(
        "s = SplitToSequence<axis=1, keepdims=0>(x) i = Squeeze(last) a = SequenceAt(s, i)"
        " t = SequenceInsert(s, a) l = SequenceLength(t) y = ConcatFromSequence<axis=-1, new_axis=1>(t)"
    ),
    "branch settled by a shape": graph(
        "n = Shape<start=1,end=2>(x) c = Greater(n, two) y = If(c) <"
        " then_branch = a () => (float[] p) { p = Concat<axis=1>(x, x) },"
        " else_branch = e () => (float[] q) { q = Relu(x) }>"
    ),
    "counted loop": graph(
        "s = Shape<start=1,end=2>(x) n = Squeeze(s) y, all = Loop(n, , x)"
        " <body = l (int64 i, bool c, float[] v)"
        " => (bool d, float[] w, float[] o) { d = Identity(c) w = Tanh(v) o = Gather<axis=1>(x, i) }>"
    ),
    "scan": graph(
        "z = ReduceSum<keepdims=0>(x, one) y, all = Scan(z, x) <num_scan_inputs=1, scan_input_axes=[1],"
        " scan_output_axes=[-1], body = l (float[] v, float[] e) => (float[] w, float[] o)"
        " { w = Add(v, e) o = Concat<axis=1>(w, w) }>"
    ),
    "stft": graph(
        "f = Flatten(x) u = Unsqueeze(f, last) y = STFT<onesided=1>(u, step, window)",
        step=np.array(5),
        window=ones(16),
    ),
    "lstm": graph("y, h = LSTM<hidden_size=4>(x, w, r)", w=ones(1, 16, 12), r=ones(1, 16, 4)),
    "attention": graph("y = Attention<q_num_heads=4, kv_num_heads=4>(x, x, x)", opset=23),
}


@pytest.mark.parametrize("model", CHAINS.values(), ids=CHAINS)
def test_shape_chains_are_evaluated(model):
    check(model)


SCALE, ZERO = np.array(0.1, np.float32), np.array(0, np.uint8)
CONTRIB = {
    "fused matmul": graph("y = com.microsoft.FusedMatMul<transB=1>(x, x) z = com.microsoft.Gelu(y)"),
    "batch transposed": graph("y = com.microsoft.FusedMatMul<transBatchA=1, transBatchB=1, transA=1>(x, x)"),
    "4 bits": graph(
        "y = com.microsoft.MatMulNBits<K=32, N=6, bits=4, block_size=32>(x, w, s)"
        " e = com.microsoft.GatherBlockQuantized<block_size=32>(table, two, scales)",
        "float[b,n,32] x",
        w=ones(6, 1, 16, dtype=np.uint8),
        s=ones(6),
        table=ones(9, 16, dtype=np.uint8),
        scales=ones(9, 1),
    ),
    "quantized": graph(
        "q = com.microsoft.QuantizeLinear(x, s, z) a = com.microsoft.QLinearAdd(q, s, z, q, s, z, s, z)"
        " c = com.microsoft.QLinearConcat<axis=1>(s, z, q, s, z, a, s, z)"
        " g = com.microsoft.QLinearGlobalAveragePool<channels_last=1>(c, s, z, s, z)"
        " m = com.microsoft.MatMulIntegerToFloat(c, w, s, s) d = com.microsoft.DynamicQuantizeMatMul(x, w, s)"
        " f = Flatten(g) e = com.microsoft.QGemm(f, s, z, w, s, z)"
        " y = com.microsoft.DequantizeLinear(g, s, z)",
        s=SCALE,
        z=ZERO,
        w=ones(12, 3, dtype=np.uint8),
    ),
    "normalization": graph(
        "y, , , t = com.microsoft.SkipLayerNormalization(x, x, g) r = SimplifiedLayerNormalization(x, g)",
        g=ones(12),
    ),
    "embedding": graph(
        "y, mask = com.microsoft.EmbedLayerNormalization(x, , w, w, , g, g)",
        "int32[b,n] x",
        w=ones(9, 4),
        g=ones(4),
    ),
    "attention": graph(
        "y, present = com.microsoft.Attention<num_heads=2>(x, w, c, , past)",
        "float[b,n,12] x, float[2,b,2,m,4] past",
        w=ones(12, 24),
        c=ones(24),
    ),
    "multi-head": graph(
        "y, k, v = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x, , , , past, past)",
        "float[b,n,12] x, float[b,2,m,6] past",
    ),
    "group query": graph(
        "n = Shape<start=1,end=2>(x) m = Shape<start=2,end=3>(past) t = Add(n, m) total = Cast<to=6>(t)"
        " e = Sub(t, one) ends = Cast<to=6>(e) y, k, v = com.microsoft.GroupQueryAttention"
        "<num_heads=2, kv_num_heads=1>(x, , , past, past, ends, total)",
        "float[1,n,32] x, float[1,1,m,8] past",
    ),
}


@pytest.mark.parametrize("model", CONTRIB.values(), ids=CONTRIB)
def test_onnx_runtimes_own_operators(model):
    check(model)


INDICES = st.integers(-9, 9) | st.sampled_from([2**63 - 1, 2**31 - 1, -(2**63), -(2**31)])


@SEEDED
@given(INDICES, INDICES, st.sampled_from([1, 1, 2, 3, -1, -2]), st.integers(0, 7))
def test_slice(start, end, step, length):
    body = "y = Slice(x, start, end, one, step) s = Shape(x) t = Slice(s, start, end, zero, step)"
    check(graph(body, start=ints(start), end=ints(end), step=ints(step)), {"b": 2, "n": length})


@SEEDED
@given(
    st.sampled_from(["Conv", "ConvTranspose", "MaxPool", "AveragePool"]),
    st.sampled_from(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]),
    st.tuples(*[st.integers(1, 4)] * 2, st.integers(1, 2), *[st.integers(0, 2)] * 2),
    st.booleans(),
    st.integers(7, 16),
)
def test_windows(operator, padding, window, rounds_up, length):
    kernel, stride, dilation, before, after = window
    is_pool = "Pool" in operator
    assume(max(before, after) < kernel and not (dilation > 1 and "SAME" in padding))
    assume(not (is_pool and "SAME" in padding and stride > kernel))
    settings = f'kernel_shape=[{kernel}], strides=[{stride}], dilations=[{dilation}], auto_pad="{padding}"'
    settings += f", pads=[{before},{after}]" * (padding == "NOTSET") + f", ceil_mode={rounds_up:d}" * is_pool
    body = f"y = {operator}<{settings}>(x{'' if is_pool else ', w'})"
    check(graph(body, "float[b,2,n] x", opset=19, w=ones(2, 2, kernel)), {"b": 1, "n": length})


@SEEDED
@given(st.sampled_from([0.1, 0.3, 1 / 3, 0.5, 0.7, 1.1, 2, 3]), st.integers(10, 120))
def test_resize_rounds_in_single_precision(scale, length):
    check(graph("y = Resize(x, , s)", s=np.float32([1, scale, 1])), {"b": 1, "n": length})


def test_sizes_that_data_decides_are_unknown():
    model = graph(
        "i = NonZero(x) k = ReduceMax<keepdims=0>(lengths) z = Squeeze(zero) o = Squeeze(one)"
        " r = Range(z, k, o) u = Unsqueeze(k, zero) t = Concat<axis=0>(u, two) y = ConstantOfShape(t)",
        "float[b,n] x, int64[b] lengths",
    )
    check(model, given={"lengths": 9}, by_data={"i", "r", "y"})
    assert measure(model).exact["y"].shape == (None, 2)


def test_a_loop_that_grows_its_value_or_may_stop_early():
    model = graph(
        "y, all = Loop(trips, , x) <body = l (int64 i, bool c, float[] v) => (bool d, float[] w, int64 o)"
        " { d = Less(i, stop) w = Concat<axis=1>(v, x) o = Identity(i) }>",
        trips=np.array(9),
        stop=np.array(2),
    )
    check(model, by_data={"y", "all"})
    assert measure(model).exact["v"].shape == ("b", None, 12)


def test_functions_take_their_callers_attributes():
    model = parse("""
        g (float[b,n] x) => (y) { h = local.Twice<along=0>(x) y = local.Twice<along=1>(h) }
        <domain: "local", opset_import: ["" : 18]>
        Twice <along> (a) => (c) { c = Concat<axis: int = @along>(a, a) }""")
    check(model)
    assert measure(model).exact["y"].shape == ("2*b", "2*n")


def test_nodes_out_of_order():
    assert measure(graph("y = Relu(t) t = Transpose(x)")).exact["y"].shape == (12, "n", "b")


def test_only_an_unknown_operator_is_taken_at_the_files_word():
    model = parse("""
        g (float[n,4] x) => (float[9,9] y) <float[n,8] c, float[5] r>
        { c = local.Custom(x) r = Relu(c) u = local.Custom(r) y = Neg(r) }""")
    sizes = measure(model)
    assert sizes.exact["y"] == ValueType("float", ("n", 8))
    assert (sizes.exact["u"], sizes.nominal["u"]) == (ValueType(), ValueType("float", (1, 8)))


def test_only_the_dims_that_matter_are_needed():
    model = graph("y = ReduceSum(x, zero) i = NonZero(x)")
    assert measure(model).exact["y"].bytes is None
    assert measure(fix_dims(model, {"n": 3})).exact["y"].bytes == 3 * 12 * 4


@pytest.mark.parametrize(
    ("declared", "nominal"),
    [
        ("b,3,?,?", (1, 3, 224, 224)),
        ("?,?,?,3", (1, 224, 224, 3)),
        ("batch_size,sequence_length", (1, 128)),
        ("batch,8,past,64", (1, 8, 128, 64)),
    ],
)
def test_nominal_inputs(declared, nominal):
    assert measure(graph("y = Relu(x)", f"float[{declared}] x")).nominal["y"].shape == nominal


def test_a_long_chain_of_growing_shapes_stays_bounded():
    nodes = [helper.make_node("Concat", [f"t{i}", f"t{i}"], [f"t{i + 1}"], axis=0) for i in range(3000)]
    first = helper.make_tensor_value_info("t0", onnx.TensorProto.FLOAT, [1])
    exact = measure(helper.make_model(helper.make_graph(nodes, "g", [first], []))).exact
    assert (exact["t10"].shape, exact["t3000"]) == ((1024,), ValueType("float"))
