"""A model that is moved to another opset gives what it gave before."""

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnx_partition.rewrites.editing import prepared
from onnx_partition.rewrites.families.opset import moved_to
from onnx_partition.rewrites.graph import Graph
from tests.rewrites.drawing import SEEDED, Draw, assert_same, const, parse


def moved(model, opset):
    return moved_to(Graph(prepared(model), onnxruntime.__version__), opset)


def reduction(d):
    operator, x = d.one("ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2"), d.floats(*d.shape(1, smallest=1))
    axes, keepdims = d.one(None, [d.axis(x.ndim)]), d.flag()
    if d.flag():
        return d.node(operator, x, axes=axes, keepdims=keepdims, opset=11), d.one(13, 18, 21)
    options = {"keepdims": keepdims, "noop_with_empty_axes": int(operator != "ReduceL2" and d.flag())}
    return d.node(operator, x, axes and const(axes), opset=20, **options), d.one(11, 13, 17)


def softmax(d):
    x, (source, target) = d.floats(*d.shape(2, smallest=1)), d.one((11, 13), (13, 11), (21, 12))
    return d.node(d.one("Softmax", "LogSoftmax"), x, axis=d.one(None, d.axis(x.ndim)), opset=source), target


def split(d):
    if d.flag():
        x = d.awkward(2, d.one(5, 6, 8))
        return d.node("Split", x, axis=-1, num_outputs=3, outputs=3, opset=18), d.one(13, 17)
    return d.node("Split", d.awkward(6), split=d.one(None, [1, 0, 5]), outputs=3, opset=11), d.one(13, 18)


def squeeze(d):
    operator, x, axes = d.one("Squeeze", "Unsqueeze"), d.awkward(1, 2, 1), d.one([0], [-1], [0, 2])
    if d.flag():
        return d.node(operator, x, axes=axes, opset=11), 21
    return d.node(operator, x, const(axes), opset=23), d.one(11, 21)


def shape(d):
    bounds = {"start": d.number(-4, 4), "end": d.one(None, d.number(-4, 4))}
    return d.node("Shape", d.floats(*d.shape(1)), opset=23, **bounds), d.one(13, 21)


def pad(d):
    x, mode = d.awkward(3, 4), d.one("constant", "edge", "reflect")
    if d.flag():
        return d.node("Pad", x, pads=d.numbers(4, 0, 2), mode=mode, value=1.5, opset=9), d.one(11, 19)
    inputs = x, const(d.numbers(2, 0, 2)), const(1.5), const([d.axis(2)])
    return d.node("Pad", *inputs, mode=d.one(mode, "wrap"), opset=21, free=()), d.one(11, 17)


def resize(d):
    x, mode = d.floats(1, 2, 3, 4), d.one("nearest", "linear")
    if d.flag():
        operator, opset = d.one(("Upsample", 9), ("Resize", 10))
        return d.node(operator, x, const([1, 1, 2, d.one(1.5, 3.0)]), mode=mode, opset=opset), d.one(
            11, 13, 19
        )
    amounts = d.one([const([2.0, 0.5])], [None, const([5, 3])])
    return d.node("Resize", x, None, *amounts, axes=[3, 2], mode=mode, opset=19), d.one(11, 13)


def grid_sample(d):
    source, target, prefix = d.one((20, 16, ""), (22, 19, ""), (16, 20, "bi"))
    mode = d.one(None, "nearest", f"{prefix}linear", f"{prefix}cubic")
    return d.node("GridSample", d.floats(1, 2, 4, 4), d.floats(1, 3, 2, 2), mode=mode, opset=source), target


def scatter(d):
    data, updates = d.awkward(4, 2), d.floats(2, 2)
    if d.flag():
        return d.node("Scatter", data, np.array([[0, 3], [2, 1]]), updates, opset=9), d.one(11, 18)
    return d.node("ScatterND", data, np.array([[-1], [1]]), updates, reduction=d.one(None, "add")), 16


def attributes_that_became_inputs(d):
    x = d.floats(4, 5)
    return d.one(
        lambda: d.node("Clip", x, min=d.one(None, -0.5), max=0.5, opset=9),
        lambda: d.node("Slice", x, starts=[d.number(-4, 4)], ends=[99], axes=[1], opset=9),
        lambda: d.node("TopK", x, k=2, outputs=2, opset=9),
        lambda: d.node("Dropout", x, ratio=0.3, opset=10),
    )(), d.one(13, 21)


def dft(d):
    x, axis = d.floats(2, 4, 4, d.one(1, 2)), d.one(1, 2)
    if d.flag():
        return d.node("DFT", x, axis=d.one(None, axis), opset=17), 20
    return d.node("DFT", x, None, d.one(None, const(axis)), opset=20), 17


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


DRAWS = (
    reduction, softmax, split, squeeze, shape, pad, resize, grid_sample, scatter, dft,
    attributes_that_became_inputs, operators_that_are_new,
)  # fmt: skip


@pytest.mark.parametrize("draw_case", DRAWS)
@SEEDED
@given(st.data())
def test_a_move_keeps_the_results(draw_case, data):
    case, opset = draw_case(Draw(data))
    proto = moved(case.model, opset).proto
    assert proto.opset_import[0].version == opset
    assert_same(case, proto)


@pytest.mark.parametrize(
    ("node", "source", "target"),
    [
        ('ScatterElements <reduction = "max"> (x, i, x)', 18, 17),
        ('ScatterElements <reduction = "mean"> (x, i, x)', 29, 18),
        ("ReduceMean(x, i)", 18, 17),
        ("Reshape <allowzero = 1> (x, i)", 14, 13),
    ],
)
def test_what_the_older_opset_cannot_say_is_not_moved(node, source, target):
    assert moved(parse(f"(float[2] x, int64[2] i) => (y) {{ y = {node} }}", source), target) is None


def test_a_replacement_sees_the_shapes_behind_a_node_that_was_moved():
    model = parse(
        """(float[b, s, 8] x) => (y) <int64[2] heads = {2, 4}> {
        outer = Shape <end = 2> (x) whole = Concat <axis = 0> (outer, heads) r = Reshape(x, whole)
        q = Transpose <perm = [0, 2, 1, 3]> (r) y = Attention(q, q, q) }""",
        opset=23,
    )
    assert "Softmax" in [node.op_type for node in moved(model, 21).proto.graph.node]
