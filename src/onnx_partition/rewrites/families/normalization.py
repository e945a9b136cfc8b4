"""Normalisations, reductions and pools."""

import math

from onnx import NodeProto

from onnx_partition.model.walk import attribute
from onnx_partition.rewrites.builder import LAST, Builder
from onnx_partition.rewrites.elements import FLOATS
from onnx_partition.rewrites.nodes import attributes, input_at, padded_inputs, require
from onnx_partition.rewrites.opsets import pooling
from onnx_partition.rewrites.rule import HAZARD, in_float32, rewrite


def _trailing_axes(g: Builder, x: str, axis: int) -> list[int]:
    return list(range(axis if axis < 0 else axis - g.rank(x), 0))


def _root_mean_square(g: Builder, x: str, axes: list[int], epsilon: float) -> str:
    # Given a Pow, the optimiser fuses the whole again, and in float64 it then loses the epsilon.
    square = g.op("Mul", x, x) if g.element(x) == "double" else g.op("Pow", x, g.constant(2, g.element(x)))
    return g.op("Sqrt", g.op("Add", g.op("ReduceMean", square, axes), epsilon))


def rms_normalized(g: Builder, node: NodeProto, x: str, scale: str, epsilon: float) -> str:
    """Like the kernels, it takes its statistics in float32 at least, whatever `stash_type` says."""
    wide = g.widened(x)
    root = _root_mean_square(g, wide, _trailing_axes(g, x, attribute(node, "axis", -1)), epsilon)
    return g.op("Mul", g.cast(g.op("Div", wide, root), g.element(scale)), scale)


@rewrite("rms-norm", "RMSNormalization SimplifiedLayerNormalization")
def rms_norm(g: Builder, node: NodeProto) -> str:
    """RMSNormalization from a reduction."""
    return rms_normalized(g, node, node.input[0], node.input[1], attribute(node, "epsilon", 1e-5))


@rewrite("layer-norm", "LayerNormalization")
def layer_norm(g: Builder, node: NodeProto) -> list[str]:
    """LayerNormalization without its unused outputs, or else from reductions."""
    x, scale, bias = padded_inputs(node, 3)
    if len(node.output) > 1 and g.opset >= 17 and not any(map(g.graph.is_used, node.output[1:])):
        return [g.op("LayerNormalization", *node.input, **attributes(node))]
    axes, wide = _trailing_axes(g, x, attribute(node, "axis", -1)), g.widened(x)
    mean = g.op("ReduceMean", wide, axes)
    centred = g.op("Sub", wide, mean)
    root = _root_mean_square(g, centred, axes, attribute(node, "epsilon", 1e-5))
    result = g.op("Mul", g.op("Div", centred, root), g.widened(scale))
    statistics = [g.cast(name, "float") for name in (mean, g.op("Reciprocal", root))]
    return [g.cast(g.plus(result, g.widened(bias)), g.element(x)), *statistics]


def _per_channel(g: Builder, values: str, rank: int) -> str:
    return g.reshape(values, -1, *[1] * (rank - 2))


def _empty_as_batch(g: Builder, x: str, batch: int | str, width: int | str) -> tuple[int | str, int | str]:
    """Makes the batch empty in place of the width, for a kernel that fails on any other empty axis."""
    if isinstance(width, int):
        return (batch, width) if width else (0, 1)
    if all(g.graph.facts.has_size(x, axis) for axis in range(1, g.rank(x))):
        return batch, width
    is_empty = g.cast(g.op("Less", width, 1), "int64")
    return g.product([g.op("Sub", 1, is_empty), batch]), g.op("Add", width, is_empty)


@rewrite("group-norm", "GroupNormalization")
@in_float32
def group_norm(g: Builder, node: NodeProto) -> str:
    """GroupNormalization as InstanceNormalization of the groups."""
    x, scale, bias = node.input
    groups, epsilon = attribute(node, "num_groups"), attribute(node, "epsilon", 1e-5)
    batch, channels, *spatial = dims = g.dims(x)
    members = g.quotient(channels, groups)
    rows, width = _empty_as_batch(g, x, batch, g.product([members, *spatial]))
    grouped = g.reshape(x, rows, groups, width)
    normal = g.op("InstanceNormalization", grouped, [1] * groups, [0] * groups, epsilon=epsilon)
    if g.graph.opset < 21:  # Scale and bias were by group, and are now by channel.
        scaled = g.op("Add", g.op("Mul", normal, _per_channel(g, scale, 3)), _per_channel(g, bias, 3))
        return g.reshape(scaled, *dims)
    scaled = g.op("Mul", g.reshape(normal, *dims), _per_channel(g, scale, g.rank(x)))
    return g.op("Add", scaled, _per_channel(g, bias, g.rank(x)))


@rewrite("instance-norm", "InstanceNormalization", (HAZARD,))
@in_float32
def instance_norm(g: Builder, node: NodeProto) -> str:
    """InstanceNormalization from reductions."""
    x, rank = node.input[0], g.rank(node.input[0])
    scale, bias = (_per_channel(g, name, rank) for name in node.input[1:])
    axes = list(range(2, rank))
    centred = g.op("Sub", x, g.op("ReduceMean", x, axes))
    root = _root_mean_square(g, centred, axes, attribute(node, "epsilon", 1e-5))
    return g.op("Add", g.op("Mul", g.op("Div", centred, root), scale), bias)


@rewrite("batch-norm", "BatchNormalization")
def batch_norm(g: Builder, node: NodeProto) -> str:
    """BatchNormalization for inference, as a product and a sum."""
    x = node.input[0]
    require(not attribute(node, "training_mode") and attribute(node, "spatial", 1) and len(node.output) == 1)
    wide = "double" if g.element(x) == "double" else "float"
    scale, bias, mean, variance = (_per_channel(g, g.cast(name, wide), g.rank(x)) for name in node.input[1:])
    factor = g.op("Div", scale, g.op("Sqrt", g.op("Add", variance, attribute(node, "epsilon", 1e-5))))
    return g.cast(g.op("Add", g.op("Mul", g.op("Sub", g.cast(x, wide), mean), factor), bias), g.element(x))


@rewrite("mean-variance", "MeanVarianceNormalization")
def mean_variance(g: Builder, node: NodeProto) -> str:
    """MeanVarianceNormalization from reductions, centred first so that nothing cancels."""
    require(g.graph.opset >= 9)
    x, axes = node.input[0], attribute(node, "axes", [0, 2, 3])
    wide = g.widened(x)
    centred = g.op("Sub", wide, g.op("ReduceMean", wide, axes))
    deviation = g.op("Sqrt", g.op("ReduceMean", g.op("Mul", centred, centred), axes))
    # Where the operator has no such attribute, the kernel adds nothing, though ONNX's function body does.
    if epsilon := attribute(node, "epsilon"):
        deviation = g.op("Add", deviation, epsilon)
    return g.cast(g.op("Div", centred, deviation), g.element(x))


@rewrite("lrn", "LRN")
@in_float32
def lrn(g: Builder, node: NodeProto) -> str:
    """LRN as an average pool over the channels."""
    x, size = node.input[0], attribute(node, "size")
    batch, _, *spatial = dims = g.dims(x)
    batch, area = _empty_as_batch(g, x, batch, g.product(spatial))
    squares = g.reshape(g.op("Mul", x, x), batch, 1, g.size(x, 1), area)
    # Before 1.25, AveragePool counts the wrong padding unless all axes but the last have the same.
    padded = pooling.padded(g, squares, [(size - 1) // 2, 0], [size // 2, 0])
    mean = g.op("AveragePool", padded, kernel_shape=[size, 1])
    mean = g.reshape(mean, *dims)
    base = g.op("Add", g.op("Mul", mean, attribute(node, "alpha", 1e-4)), attribute(node, "bias", 1.0))
    return g.op("Div", x, g.op("Pow", base, g.constant(attribute(node, "beta", 0.75), g.element(x))))


@rewrite("lp-norm", "LpNormalization")
@in_float32
def lp_norm(g: Builder, node: NodeProto) -> str:
    """LpNormalization from a reduction."""
    x = node.input[0]
    norm = g.op(f"ReduceL{attribute(node, 'p', 2)}", x, [attribute(node, "axis", -1)])
    return g.op("Div", x, g.op("Where", g.op("Equal", norm, 0), 1, norm))


@rewrite("lp-pool", "LpPool GlobalLpPool")
@in_float32
def lp_pool(g: Builder, node: NodeProto) -> str:
    """LpPool and GlobalLpPool as sums of powers."""
    x, p = node.input[0], attribute(node, "p", 2)
    powers = g.op("Pow", g.op("Abs", x), g.constant(p, g.element(x)))
    if node.op_type == "GlobalLpPool":
        total = g.op("ReduceSum", powers, list(range(2, g.rank(x))))
    else:
        total = g.op("Mul", pooling.window_means(g, node, powers), math.prod(attribute(node, "kernel_shape")))
    return g.op("Pow", total, g.constant(1 / p, g.element(x)))


@rewrite("max-pool", "MaxPool", suggested=False)
def max_pool(g: Builder, node: NodeProto) -> str:
    """MaxPool without the indices that nothing reads, and so without their storage order."""
    require(attribute(node, "storage_order") or len(node.output) > 1)
    return g.op("MaxPool", node.input[0], **attributes(node, "storage_order"))


@rewrite("last-index", "ArgMax ArgMin", suggested=False)
def last_index(g: Builder, node: NodeProto) -> str:
    """ArgMax and ArgMin that select the last index, as the highest place that holds the extreme."""
    require(attribute(node, "select_last_index"))
    x, rank = node.input[0], g.rank(node.input[0])
    axis, kind = attribute(node, "axis", 0) % rank, node.op_type.removeprefix("Arg")
    if g.element(x) not in FLOATS:
        first = g.op(node.op_type, g.slice(x, axis, -1, -LAST, -1), **attributes(node, "select_last_index"))
        return g.op("Sub", g.size(x, axis) - 1, first)
    # The kernel passes over NaN, unless it comes first: then nothing beats it.
    is_number = g.op("Equal", x, x)
    numbers = g.op("Where", is_number, x, -math.inf if kind == "Max" else math.inf)
    is_extreme = g.op("Equal", x, g.op(f"Reduce{kind}", numbers, [axis]))
    wins = g.op("And", is_extreme, g.slice(is_number, axis, 0, 1))
    places = g.op("Where", wins, g.reshape(g.count(g.dim(x, axis)), -1, *[1] * (rank - axis - 1)), 0)
    return g.cast(g.op("ReduceMax", places, [axis], keepdims=attribute(node, "keepdims", 1)), "int64")


@rewrite("dropout", "Dropout")
def dropout(g: Builder, node: NodeProto) -> list[str]:
    """Dropout for inference, as its input and a mask of ones."""
    x = node.input[0]
    require(not (input_at(node, 2) and g.known(node.input[2])))
    if len(node.output) == 1 or g.graph.opset < 12:
        return [x]
    return [x, g.op("Expand", g.constant(True, "bool"), g.op("Shape", x))]
