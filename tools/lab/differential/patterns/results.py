"""Nodes whose results a provider gets wrong, and GroupQueryAttention."""

from dataclasses import replace

import numpy as np
from onnx import TensorProto

from tools.lab.differential.drawing import Fixed, const
from tools.lab.differential.patterns import case


@case("grouped-attention")
def grouped_attention(d):
    """A prompt, a later part of one, or a step at several lengths. The cache grows, or has room."""
    batch, length, before = d.one((2, 3, 0), (1, 1, 0), (1, 3, 2), (1, 1, 4), (3, 1, 4), (2, 1, 2))
    shared, size, dtype = d.one(1, 2), d.one(16, 32), d.one(np.float32, np.float32, np.float16)
    heads, total = shared * d.one(1, 3), before + length
    # The kernel checks few of its integers, so they are constants.
    last_places = const(d.integers(0 if length == 1 else total - 1, total - 1, batch), np.int32)

    def floats(*shape):
        return d.floats(*shape, dtype=dtype)

    parts = [floats(batch, length, count * size) for count in (heads, shared, shared)]
    parts = d.one(parts, [np.concatenate(parts, 2), None, None])
    room = d.one(before, total + 2)
    past = [floats(batch, shared, room, size) for _ in "kv"] if before or d.flag() else [None, None]
    half = d.one(0, 8, size // 2)
    tables = [const(floats(12, half)) if half else None for _ in "cs"]
    ids = const(d.integers(0, 8, batch, length)) if half and d.flag() else None
    bias = d.one(None, floats(d.one(1, batch), d.one(1, heads), length, total))
    options = {
        "num_heads": heads,
        "kv_num_heads": shared,
        "do_rotary": int(half > 0),
        "rotary_interleaved": d.flag(),
        "local_window_size": d.one(None, 1, 2),
        "scale": d.one(None, 0.3),
        "softcap": d.one(None, 1.5),
        "smooth_softmax": d.one(None, None, 1),
        "tolerance": 0.02 if dtype == np.float16 else 1e-4,
    }
    stated = const(d.one(total, [total]), np.int32)
    inputs = *parts, *past, last_places, stated, *tables, ids, bias, d.one(None, None, const(floats(heads)))
    return d.node("com.microsoft:GroupQueryAttention", *inputs, outputs=3, free=(), **options)


@case("grouped-attention")
def grouped_attention_as_exported(d):
    """The lengths follow from the sizes, which are free."""
    text = f"""held = Shape <start = 2, end = 3> (past) length = Shape <start = 1, end = 2> (x)
        batch = Shape <end = 1> (x) sum = Add(held, length) total = Cast <to = 6> (sum)
        last = Sub(total, one) places = Expand(last, batch)
        y, k, v = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1, do_rotary = {d.flag()}>
        (x, "", "", past, past, places, total, cos, sin)"""
    batch, length, held = d.one((2, 3, 0), (1, 3, 2), (2, 1, 4))
    tables = {"cos": const(d.floats(40, 8)), "sin": const(d.floats(40, 8)), "one": const([1], np.int32)}
    tensors = {"x": d.floats(batch, length, 64), "past": d.floats(batch, 1, held, 16)}
    drawn = d.graph(text, outputs="y, k, v", free=(0,), tolerance=1e-4, **tensors, **tables)
    for value, axis in zip(drawn.model.graph.input, (1, 2), strict=True):
        value.type.tensor_type.shape.dim[axis].dim_param = f"{value.name}_length"
    return drawn


@case("fused-attention")
def attention_to_cached_keys(d):
    length, keys = d.one((1, 3), (2, 5), (3, 3))
    inputs = d.floats(2, length, 8), d.floats(2, 2, keys, 4), d.floats(2, 2, keys, 4)
    mask = d.one(None, d.integers(0, 1, 2, keys, dtype=np.int32))
    options = {"num_heads": 2, "unidirectional": d.flag(), "free": (0,), "tolerance": 2e-3}
    return d.node(
        "com.microsoft:MultiHeadAttention", *inputs, d.one(None, const(d.floats(24))), mask, **options
    )


@case("split-as-slices")
def gate_from_a_split(d):
    x, order = d.floats(d.one(1, 2), 6, d.number(0, 3)), d.one("a, b", "b, a")
    gate = "s = Sigmoid(b) y = Mul(a, s)"
    if d.flag():
        return d.graph(f"{order} = Split <axis = 1, num_outputs = 2> (x) {gate}", x=x)
    return d.graph(
        f"{order} = Split <axis = -2> (x, n) {gate}", x=x, n=d.one(Fixed(np.array([3, 3])), const([3, 3]))
    )


@case("ceil-mode")
def window_in_the_padding(d):
    operator, rank = d.one("AveragePool", "MaxPool", "LpPool"), d.number(1, 2)
    kernel = d.numbers(rank, 2, 3)
    options = {
        "kernel_shape": kernel,
        "strides": d.numbers(rank, 2, 3),
        "pads": [d.number(0, size - 1) for size in kernel * 2],
        "count_include_pad": d.flag() if operator == "AveragePool" else None,
    }
    x, opset = d.floats(2, 3, *d.numbers(rank, 3, 8)), d.one(18, 19, 22)
    drawn = d.node(operator, x, opset=opset, ceil_mode=1, **options)
    return replace(drawn, may_refuse=bool(options["count_include_pad"]))


@case("free-sizes")
def stale_size(d):
    drawn = d.graph("a = Neg(x) y = Relu(a)", outputs="float[4, 2] y", x=d.floats(d.number(1, 5), 2), free=())
    drawn.model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    return drawn


@case("cast-as-comparison")
def cast_to_bool(d):
    return d.node("Cast", d.awkward(*d.shape()), to=TensorProto.BOOL)


@case("crop-to-indices")
def partial_indices(d):
    shape, axis = d.shape(2, 3, smallest=1), d.one(0, 1)
    covered = [1 if other == axis else d.number(1, size) for other, size in enumerate(shape)]
    inputs = [d.awkward(*(size + 1 for size in shape)), d.integers(-shape[axis], shape[axis], *covered)]
    if d.flag():
        return d.node("GatherElements", *inputs, axis=axis)
    return d.node("ScatterElements", *inputs, d.floats(*covered), axis=axis, reduction=d.one(None, "add"))


@case("constant-k")
def computed_k(d):
    """Rounded scores have ties, in which the earlier element must still win."""
    shape = d.shape(1, 3, smallest=1)
    axis = d.axis(len(shape))
    x = d.one(d.floats(*shape), d.integers(-1, 1, *shape, dtype=np.float32), d.integers(-2, 2, *shape))
    count = d.one(
        "k = Abs(n)",
        "k = Min(n, cap)",
        'k = Clip(n, "", cap)',
        "m = Min(cap, n) s = Squeeze(m) k = Unsqueeze(s, first)",
    )
    text = f"{count} y, places = TopK<axis={axis}, largest={d.flag()}>(x, k)"
    constants = {"cap": const(d.number(1, 6)), "first": const([0])}
    used = {name: value for name, value in constants.items() if name in count}
    n = Fixed(d.integers(0, shape[axis], 1))
    return d.graph(text, d.one(13, 18), d.one("y, places", "y", "places"), x=Fixed(x), n=n, **used)


@case("reverse-sequence")
def reverse_sequence(d):
    shape, time = d.shape(2, smallest=1), d.flag()
    # At a length of 0, older kernels leave the result unwritten.
    lengths = const(d.integers(1, shape[time], shape[1 - time]))
    return d.node("ReverseSequence", d.awkward(*shape), lengths, time_axis=time, batch_axis=1 - time)


@case("widen-to-double")
def roi_align(d):
    count, opset = d.number(0, 4), d.one(13, 16)
    inputs = (
        d.floats(2, 3, 6, 7),
        const([0, 0, 4, 4] + 3 * d.random.random((count, 4))),
        const(d.integers(0, 1, count)),
    )
    options = {
        "mode": d.one("avg", "max"),
        "output_height": d.number(1, 3),
        "output_width": 2,
        "sampling_ratio": d.number(0, 2),
        "spatial_scale": d.one(None, 0.5),
        "coordinate_transformation_mode": d.one(None, "output_half_pixel") if opset >= 16 else None,
    }
    return d.node("RoiAlign", *inputs, opset=opset, free=(1,), tolerance=1e-4, **options)


def reduction(d, operator, x, axes):
    if d.flag() and operator != "ReduceSum":
        return d.node(operator, x, axes=axes, keepdims=d.flag(), opset=13)
    return d.node(operator, x, axes and const(axes), keepdims=d.flag())


@case("reductions")
def composite_reductions(d):
    shape = d.shape(1, smallest=1)
    axes = d.one(None, [d.number(0, len(shape) - 1)])
    if d.flag():
        return reduction(d, d.one("ReduceL1", "ReduceLogSumExp"), 100 * d.floats(*shape), axes)
    return reduction(
        d, d.one("ReduceMean", "ReduceSumSquare"), d.integers(-99, 99, *shape, dtype=np.int32), axes
    )


@case("empty-tensors")
def reduction_of_nothing(d):
    operator = d.one("ReduceMax", "ReduceMin", "ReduceSum", "ReduceProd", "ReduceL2")
    whole = d.flag() and operator in ("ReduceSum", "ReduceProd")
    x = d.integers(0, 1, 0, 3, dtype=np.int32) if whole else d.floats(0, 3)
    return reduction(d, operator, x, d.one(None, [0]))


@case("empty-tensors")
def always_empty(d):
    return d.node("GlobalMaxPool", d.floats(0, 2, 3, 3), free=())


def quantizer(d, with_zero):
    shape, stored = [*d.shape(0, 5, smallest=1), 5], d.one(np.uint8, np.int8)
    scales, block = d.one(([], None), ([5], None), ([*shape[:-1], 3], 2))
    scale = const(0.01 + np.abs(d.floats(*scales)) / 9, np.float32)
    zero = const(d.integers(0, 99, *scales), stored) if with_zero else None
    options = {"axis": -1, "block_size": block, "opset": 21, "free": () if scales else None}
    if d.flag():
        return d.node("QuantizeLinear", 3 * d.floats(*shape), scale, zero, **options)
    return d.node("DequantizeLinear", d.extremes(*shape, dtype=stored), scale, zero, **options)


@case("quantize-arithmetic")
def any_quantizer(d):
    return quantizer(d, with_zero=d.flag())


@case("zero-points")
def no_zero_point(d):
    return quantizer(d, with_zero=False)


@case("zero-points")
def one_zero_point_for_all_channels(d):
    x, weights = d.integers(0, 99, 1, 2, 4, 4, dtype=np.uint8), const(d.integers(0, 99, 3, 2, 2, 2), np.uint8)
    scale, zero = const(0.25), const(50, np.uint8)
    inputs = x, scale, zero, weights, const([0.01, 0.02, 0.03]), zero, scale, zero
    return d.node("QLinearConv", *inputs, free=(0,))


@case("vector-product")
def integer_vector_product(d):
    inputs = (d.integers(0, 99, *shape, dtype=np.uint8) for shape in ((2, 3), (3,)))
    return d.node("MatMulInteger", *inputs, const(7, np.uint8), free=(-2,))


@case("isinf")
def neither_infinity(d):
    return d.node("IsInf", d.awkward(*d.shape()), detect_negative=0, detect_positive=0)


@case("unfuse-quantizer")
def dynamic_product(d):
    """Seven bits: with eight, the CPU's products saturate on some processors."""
    each, stored = d.one([], [3]), d.one(np.uint8, np.int8)
    weights, scale = const(d.integers(0, 63, 4, 3), stored), const(0.01 + np.abs(d.floats(*each)), np.float32)
    optional = d.one(None, const(d.integers(0, 9, *each), stored)), d.one(None, const(d.floats(3)))
    x = d.floats(*d.shape(1, 2, smallest=1), 4)
    return d.node(
        "com.microsoft:DynamicQuantizeMatMul", x, weights, scale, *optional, free=(0,), tolerance=1e-4
    )


@case("conv-2d")
def volume(d):
    operator, groups = d.one("Conv", "ConvTranspose", "ConvTranspose", "Conv", "ConvInteger"), d.one(1, 2)
    kernel, strides, transposed = d.numbers(3, 2, 3), d.numbers(3, 1, 2), operator == "ConvTranspose"
    options = {"group": groups, "strides": strides, "auto_pad": d.one(None, None, "SAME_UPPER", "SAME_LOWER")}
    if not options["auto_pad"]:
        options |= {"pads": d.numbers(6, 0, 1), "dilations": d.numbers(3, 1, 2)}
        options["output_padding"] = [d.number(0, step - 1) for step in strides] if transposed else None
    shapes = (2, 2 * groups, *d.numbers(3, 5, 6)), (2 * groups, 2, *kernel)
    if operator == "ConvInteger":
        x, weights = (d.integers(0, 99, *shape, dtype=np.uint8) for shape in shapes)
        inputs = x, const(weights), const(7, np.uint8)
    else:
        inputs = d.floats(*shapes[0]), const(d.floats(*shapes[1])), const(d.floats(2 * groups))
    return d.node(
        operator, *inputs, free=(0, 3) if options["auto_pad"] else (0, 2, 3), tolerance=1e-4, **options
    )


@case("widen-to-double")
def pool_with_indices(d):
    return d.node("MaxPool", d.floats(2, 3, 5, 4), outputs=2, kernel_shape=[2, 3], storage_order=d.flag())


@case("recurrent-scan")
def recurrent_layer(d):
    operator, gates, count = d.one(("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    direction, steps = d.one("forward", "reverse", "bidirectional"), d.number(1, 4)
    ways = 2 if direction == "bidirectional" else 1

    def optional(*shape):
        return d.one(None, const(0.5 * d.floats(ways, *shape)))

    weights = [const(0.5 * d.floats(ways, gates * 3, width)) for width in (2, 3)]
    # Before 1.26, the kernel of RNN mishandles a length of 0.
    lengths = d.one(None, const(d.integers(int(operator == "RNN"), steps, 2), np.int32))
    inputs = [d.floats(steps, 2, 2), *weights, optional(2 * gates * 3), lengths, optional(2, 3)]
    choices = ["Tanh", "Sigmoid", "Softsign"] + (["HardSigmoid", "LeakyRelu", "Elu"] if gates > 1 else [])
    options = {
        "activations": d.one(None, [d.one(*choices) for _ in range(count * ways)]),
        "activation_alpha": d.one(None, [0.3]) if gates > 1 else None,
        "clip": d.one(None, 0.5),
        "direction": direction,
        "hidden_size": 3,
        "linear_before_reset": d.flag() if operator == "GRU" else None,
        "input_forget": d.flag() if operator == "LSTM" else None,
    }
    if operator == "LSTM":
        inputs += [optional(2, 3), optional(9)]
    free = () if lengths else (0,)
    drawn = d.node(operator, *inputs, outputs=2 + (operator == "LSTM"), free=free, tolerance=1e-4, **options)
    return replace(drawn, never_empty=True)


@case("omitted-inputs")
def skipped_zero_point(d):
    x, weights = d.integers(0, 99, 2, 3, dtype=np.uint8), const(d.integers(0, 99, 3, 2), np.uint8)
    text = d.one('y = MatMulInteger(x, w, "", zero)', 'y = MatMulInteger(x, w, zero, "")')
    return d.graph(text, x=x, w=weights, zero=const(7, np.uint8))


@case("lift-scalars")
def scalar_bias(d):
    return d.node("Gemm", d.floats(2, 3), d.floats(3, 4), d.floats())


@case("instance-norm")
def two_epsilons(d):
    text = "a = InstanceNormalization(x, s, b) y = InstanceNormalization <epsilon = 0.1> (a, s, b)"
    weights = {name: const(d.floats(3)) for name in "sb"}
    return d.graph(
        text, x=d.floats(2, 3, *d.shape(1, 2, smallest=1), 4), free=(2,), tolerance=1e-3, **weights
    )


@case("ceil-mode")
def quantized_window_in_the_padding(d):
    x, quantization = d.integers(0, 255, 1, 2, *d.numbers(2, 3, 8), dtype=np.uint8), [0.5, np.uint8(9)] * 2
    options = {
        "kernel_shape": [2, 3],
        "strides": d.numbers(2, 2, 3),
        "pads": d.numbers(4, 0, 1),
        "ceil_mode": 1,
    }
    return d.node("com.microsoft:QLinearAveragePool", x, *map(const, quantization), free=(0, 2), **options)


@case("fused-attention")
def microsoft_attention_with_a_past(d):
    length, held = d.number(1, 3), d.one(0, 2)
    past = d.floats(2, 2, 2, held, 2) if held or d.flag() else None
    mask = d.one(None, d.integers(0, 1, 2, held + length, dtype=np.int32))
    inputs = d.floats(2, length, 5), const(0.5 * d.floats(5, 12)), const(d.floats(12)), mask, past
    options = {"num_heads": 2, "unidirectional": d.flag(), "free": (1, 3) if mask is None else ()}
    return d.node("com.microsoft:Attention", *inputs, outputs=2, tolerance=2e-3, **options)


@case("merge-channels")
def resized_volume(d):
    x, mode = d.floats(2, 3, 2, 3, 2), d.one("nearest", "linear")
    if d.flag():
        return d.node("Resize", x, None, const([1, 1, 2, 1.5, 2]), mode=mode, free=(0, 2))
    text = f"""kept = Shape <end = 2> (x) sizes = Concat <axis = 0> (kept, n)
        y = Resize <mode = "{mode}"> (x, "", "", sizes)"""
    return d.graph(text, x=x, n=const([3, 2, 5]), free=(0, 2))


@case("conv-transpose-pads")
def stated_output_shape(d):
    kernel, mode = d.numbers(2, 2, 4), d.one(None, "SAME_UPPER", "SAME_LOWER")
    inputs = d.floats(2, 2, 4, 4), const(d.floats(2, 3, *kernel)), d.one(None, const(d.floats(3)))
    stated = [6 + size + d.number(-3, 1) for size in kernel]
    options = {"strides": [2, 2], "output_shape": stated, "auto_pad": mode}
    return d.node("ConvTranspose", *inputs, free=(0,), tolerance=1e-4, **options)


@case("embed-norm")
def embedding_with_no_mask(d):
    words, places, scale, bias = (const(d.floats(*rows, 4)) for rows in ([7], [4], [], []))
    inputs = d.integers(0, 6, 2, 3, dtype=np.int32), None, words, places, None, scale, bias
    return d.node("com.microsoft:EmbedLayerNormalization", *inputs, outputs=2, free=(0,), tolerance=1e-4)


@case("bias-first")
def skip_norm_with_a_bias(d):
    inputs = d.floats(2, 3, 4), d.floats(2, 3, 4), const(d.floats(4)), const(d.floats(4))
    return d.node("com.microsoft:SkipSimplifiedLayerNormalization", *inputs, free=(0,), tolerance=1e-4)


@case("clip-limit")
def range_in_either_direction(d):
    dtype = d.one(np.int64, np.int32, np.float32)
    limit = Fixed(np.array(d.number(-6, 9), dtype))
    return d.node("Range", const(d.number(1, 4), dtype), limit, const(d.one(-2, 1, 3), dtype))


@case("square-as-product")
def short_rms_norm(d):
    text = """p = Pow(x, two) m = ReduceMean <axes = [-1]> (p) a = Add(m, epsilon) r = Sqrt(a) n = Div(x, r)
        y = Mul(n, scale)"""
    weights = {"two": const(2.0), "epsilon": const(0.5), "scale": const(d.floats(4))}
    return d.graph(text, x=d.floats(3, 4), opset=17, free=(0,), tolerance=1e-4, **weights)


@case("zero-points")
def one_zero_point_for_all_columns(d):
    x, weights = d.integers(0, 99, 1, 3, 8, dtype=np.uint8), const(d.integers(0, 63, 8, 24), np.uint8)
    scales, zero = const(0.01 + np.abs(d.floats(24)) / 99, np.float32), const(30, np.uint8)
    inputs = x, weights, const(d.floats(24)), const(0.01), scales, None, zero, zero
    return d.node("com.microsoft:QAttention", *inputs, num_heads=2, free=(1,), tolerance=1e-4)
