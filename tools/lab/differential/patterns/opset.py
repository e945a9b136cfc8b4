"""Operators that are spelled or computed differently in different opsets."""

from dataclasses import replace
from functools import wraps

import numpy as np

from tools.lab.differential.drawing import Fixed, const
from tools.lab.differential.patterns import case

MOVES = []
"""Functions that return a case, and an opset that it can be moved to."""


def move(function):
    MOVES.append(function)
    case("opset")(wraps(function)(lambda d: function(d)[0]))
    return function


@move
def reduction(d):
    operator, x = d.one("ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2"), d.floats(*d.shape(1, smallest=1))
    axes, keepdims = d.one(None, [d.axis(x.ndim)]), d.flag()
    if d.flag():
        return d.node(operator, x, axes=axes, keepdims=keepdims, opset=11), d.one(13, 18, 21)
    options = {"keepdims": keepdims, "noop_with_empty_axes": int(operator != "ReduceL2" and d.flag())}
    # ONNX Runtime 1.24 reduces an empty tensor even where it is told to do nothing.
    options["free"] = () if options["noop_with_empty_axes"] else None
    return d.node(operator, x, axes and const(axes), opset=20, **options), d.one(11, 13, 17)


@move
def softmax(d):
    x, (source, target) = d.floats(*d.shape(2, smallest=1)), d.one((11, 13), (13, 11), (21, 12))
    return d.node(d.one("Softmax", "LogSoftmax"), x, axis=d.one(None, d.axis(x.ndim)), opset=source), target


@move
def split(d):
    if d.flag():
        x = d.awkward(2, d.one(5, 6, 8))
        return d.node("Split", x, axis=-1, num_outputs=3, outputs=3, opset=18), d.one(13, 17)
    return d.node("Split", d.awkward(6), split=d.one(None, [1, 0, 5]), outputs=3, opset=11), d.one(13, 18)


@move
def squeeze(d):
    operator, x, axes = d.one("Squeeze", "Unsqueeze"), d.awkward(1, 2, 1), d.one([0], [-1], [0, 2])
    if d.flag():
        return d.node(operator, x, axes=axes, opset=11), 21
    return d.node(operator, x, const(axes), opset=23), d.one(11, 21)


@move
def shape(d):
    bounds = {"start": d.number(-4, 4), "end": d.one(None, d.number(-4, 4))}
    return d.node("Shape", d.floats(*d.shape(1)), opset=23, **bounds), d.one(13, 21)


@move
def pad(d):
    x, mode = d.awkward(3, 4), d.one("constant", "edge", "reflect")
    if d.flag():
        return d.node("Pad", x, pads=d.numbers(4, 0, 2), mode=mode, value=1.5, opset=9, free=()), d.one(
            11, 19
        )
    inputs = x, const(d.numbers(2, 0, 2)), const(1.5), const([d.axis(2)])
    return d.node("Pad", *inputs, mode=d.one(mode, "wrap"), opset=21, free=()), d.one(11, 17)


@move
def resize(d):
    x, mode = d.floats(1, 2, 3, 4), d.one("nearest", "linear")
    if d.flag():
        operator, opset = d.one(("Upsample", 9), ("Resize", 10))
        return d.node(operator, x, const([1, 1, 2, d.one(1.5, 3.0)]), mode=mode, opset=opset), d.one(
            11, 13, 19
        )
    amounts = d.one([const([2.0, 0.5])], [None, const([5, 3])])
    return d.node("Resize", x, None, *amounts, axes=[3, 2], mode=mode, opset=19), d.one(11, 13)


@move
def grid_sample(d):
    source, target, prefix = d.one((20, 16, ""), (22, 19, ""), (16, 20, "bi"))
    mode = d.one(None, "nearest", f"{prefix}linear", f"{prefix}cubic")
    return d.node("GridSample", d.floats(1, 2, 4, 4), d.floats(1, 3, 2, 2), mode=mode, opset=source), target


@move
def scatter(d):
    data, updates = d.awkward(4, 2), d.floats(2, 2)
    if d.flag():
        return d.node("Scatter", data, np.array([[0, 3], [2, 1]]), updates, opset=9), d.one(11, 18)
    return d.node("ScatterND", data, np.array([[-1], [1]]), updates, reduction=d.one(None, "add")), 16


@move
def attributes_that_became_inputs(d):
    x = d.floats(4, 5)
    return d.one(
        lambda: d.node("Clip", x, min=d.one(None, -0.5), max=0.5, opset=9),
        lambda: d.node("Slice", x, starts=[d.number(-4, 4)], ends=[99], axes=[1], opset=9),
        lambda: d.node("TopK", x, k=2, outputs=2, opset=9),
        lambda: d.node("Dropout", x, ratio=0.3, opset=10),
    )(), d.one(13, 21)


@move
def dft(d):
    x, axis = d.floats(2, 4, 4, d.one(1, 2)), d.one(1, 2)
    if d.flag():
        return d.node("DFT", x, axis=d.one(None, axis), opset=17), 20
    return d.node("DFT", x, None, d.one(None, const(axis)), opset=20), 17


@move
def operators_that_are_new(d):
    x, heads = d.floats(2, 3, 4), {"q_num_heads": 2, "kv_num_heads": 2}
    return d.one(
        lambda: d.node("Gelu", x, approximate=d.one("none", "tanh"), opset=20),
        lambda: d.node("RMSNormalization", x, d.floats(4), opset=23),
        lambda: d.node("Attention", x, x, x, is_causal=d.flag(), opset=23, free=(0, 1), **heads),
        lambda: d.node("RotaryEmbedding", x, *d.floats(2, 2, 3, 1), num_heads=2, opset=23, free=(0,)),
        lambda: d.node("LayerNormalization", x, d.floats(4), opset=17),
        lambda: d.node("CastLike", x, d.integers(0, 1), opset=19),
        lambda: d.node("ReduceMax", x > 0, const([-1]), opset=20),
    )(), d.one(13, 14, 16)


def window(d, rank=2):
    kernel = d.numbers(rank, 1, 3)
    padding = d.one(
        {},
        {"pads": [d.number(0, size - 1) for size in kernel * 2]},
        {"pads": [d.number(0, size - 1) for size in kernel * 2]},
        {"auto_pad": d.one("VALID", "SAME_UPPER")},
    )
    strides = [d.number(1, size if padding.get("auto_pad") == "SAME_UPPER" else 3) for size in kernel]
    return {"kernel_shape": kernel, "strides": strides, "ceil_mode": d.one(0, 1, 1), **padding}


@move
def last_window(d):
    operator, rank = d.one("MaxPool", "AveragePool", "AveragePool", "LpPool"), d.one(1, 2, 2)
    counted = {"count_include_pad": d.one(0, 1, 1)} if operator == "AveragePool" else {}
    source, target = d.one((22, 21), (23, 18), (19, 18), (18, 19), (18, 22))
    x = d.floats(2, 2, *d.numbers(rank, 3, 7))
    drawn = d.node(operator, x, opset=source, **window(d, rank), **counted)
    return replace(drawn, may_refuse=bool(counted)), target


@move
def masked_attention(d):
    query, key = d.floats(2, 2, d.one(1, 3), 4), d.floats(2, 2, 3, 4)
    mask = d.one(None, Fixed(d.booleans(query.shape[2], 3)))
    return d.node("Attention", query, key, key, mask, is_causal=d.flag(), free=(0,), opset=24), d.one(23, 25)


@move
def reshape_that_allows_zero(d):
    x = d.awkward(2, 0, 3)
    return d.node("Reshape", x, const(d.one([0, 0, 5], [0, 4], [6, 0])), allowzero=1, free=()), 13


@case("opset")
def beside_a_node_that_needs_another_opset(d):
    """DirectML has ScatterElements up to opset 17, so that whatever stands beside it is lowered."""
    drawn, _ = d.one(*MOVES)(d)
    if drawn.model.opset_import[0].version >= 18:
        text = "a = Neg(data) b = ScatterElements(a, places, a) scattered = Neg(b)"
        other = d.graph(text, outputs="scattered", free=(), data=d.floats(2), places=const([1, 0]))
        drawn.model.graph.MergeFrom(other.model.graph)
        drawn.feeds |= other.feeds
    return drawn
