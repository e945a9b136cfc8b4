"""Nodes whose results a provider gets wrong, and GroupQueryAttention."""

import numpy as np

from tools.lab.differential.drawing import const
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
        f"{order} = Split <axis = -2> (x, n) {gate}", x=x, n=d.one(np.array([3, 3]), const([3, 3]))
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
    return d.node(
        operator, d.floats(2, 3, *d.numbers(rank, 3, 8)), opset=d.one(18, 19, 22), ceil_mode=1, **options
    )


@case("free-sizes")
def stale_size(d):
    drawn = d.graph("a = Neg(x) y = Relu(a)", outputs="float[4, 2] y", x=d.floats(d.number(1, 5), 2), free=())
    drawn.model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    return drawn
