"""Resizing, sampling grids, convolutions and recurrent layers in forms that more kernels take."""

import numpy as np
from onnx import NodeProto

from onnx_partition.model.walk import attribute
from onnx_partition.rewrites import volumes
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.nodes import attributes, input_at, padded_inputs, require
from onnx_partition.rewrites.rule import REFUSED, in_float32, rewrite
from onnx_partition.rewrites.tensors import Array


@rewrite("resize", "Resize", suggested=False)
@in_float32
def resize(g: Builder, node: NodeProto) -> str:
    """Linear and cubic Resize, antialiased or not, as weighted sums of neighbours."""
    x, rank = node.input[0], g.rank(node.input[0])
    interpolates = attribute(node, "mode") in ("linear", "cubic")
    require(g.graph.opset >= 11 and interpolates and "int" not in g.element(x))
    require(attribute(node, "keep_aspect_ratio_policy", "stretch") == "stretch")
    require(attribute(node, "coordinate_transformation_mode") != "tf_crop_and_resize")
    if all(g.same_size(x, axis, node.output[0], axis) for axis in range(rank)):
        return x  # The kernel then copies its input, whatever the scales.
    axes = [axis % rank for axis in attribute(node, "axes", range(rank))]
    for index, axis in enumerate(axes):
        if input_at(node, 3):
            if g.shape(x)[axis] is not None and g.shape(x)[axis] == g.shape(node.output[0])[axis]:
                continue
            if not isinstance(g.shape(node.output[0])[axis], int):
                x = _stretch(g, node, x, axis, g.op("Gather", node.input[3], index))
                continue
            size = g.size(node.output[0], axis)
            scale = float(np.float32(size) / np.float32(max(g.size(x, axis), 1)))
        else:
            scale = float(g.known(node.input[2])[index])
            if scale == 1:
                continue
            if not isinstance(g.shape(x)[axis], int):
                x = _enlarge(g, node, x, axis, scale)
                continue
            size = int(np.float32(scale) * g.size(x, axis))
        require(size and g.size(x, axis))
        places, weights = _taps(node, _centres(node, g.size(x, axis), size, scale), scale)
        if attribute(node, "exclude_outside"):
            weights[(places < 0) | (places >= g.size(x, axis))] = 0
        weights = (weights / weights.sum(1, keepdims=True)).reshape(*weights.shape, *[1] * (rank - axis - 1))
        neighbours = g.op("Gather", x, places.clip(0, g.size(x, axis) - 1), axis=axis)
        x = g.op("ReduceSum", g.op("Mul", neighbours, weights), [axis + 1], keepdims=0)
    return x


def _centres(node: NodeProto, before: int, after: int, scale: float) -> Array:
    """Where each output element lies among the input's."""
    mode, index = attribute(node, "coordinate_transformation_mode", "half_pixel"), np.arange(after)
    if mode == "asymmetric":
        return index / scale
    if mode == "align_corners":
        return index * (before - 1) / max(after - 1, 1)
    if mode == "pytorch_half_pixel" and after == 1:
        return np.zeros(1)
    require(mode in ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric"))
    offset = (before - after / scale) / 2 if mode == "half_pixel_symmetric" else 0
    return offset + (index + 0.5) / scale - 0.5


def _taps(node: NodeProto, centres: Array, scale: float) -> tuple[Array, Array]:
    """For each centre, the places of its neighbours and their weights."""
    cubic = attribute(node, "mode") == "cubic"
    shrink = min(scale, 1) if attribute(node, "antialias") else 1
    reach = int(np.ceil((2 if cubic else 1) / shrink))
    places = np.floor(centres).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    distance = np.abs(places - centres[:, None]) * shrink
    if not cubic:
        return places, np.maximum(1 - distance, 0)
    near, far = (np.polyval(terms, distance) for terms in _cubic_terms(node))
    return places, np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _cubic_terms(node: NodeProto) -> tuple[list[float], list[float]]:
    """A neighbour's weight as a polynomial in its distance: up to 1, and from 1 to 2."""
    a = attribute(node, "cubic_coeff_a", -0.75)
    return [a + 2, -a - 3, 0, 1], [a, -5 * a, 8 * a, -4 * a]


def _enlarge(g: Builder, node: NodeProto, x: str, axis: int, scale: float) -> str:
    """A whole scale repeats the same weights along the axis, so its length need not be known."""
    mode = attribute(node, "coordinate_transformation_mode")
    repeats = scale.is_integer() and mode != "align_corners" and not attribute(node, "exclude_outside")
    require(repeats and scale <= 16)
    rank, phases, margin = g.rank(x), int(scale), 2
    places, weights = _taps(node, _centres(node, 1, phases, scale), scale)
    first, last = g.slice(x, axis, 0, 1), g.slice(x, axis, -1)  # Pad fails on an empty axis.
    padded = g.op("Unsqueeze", g.op("Concat", *[first] * margin, x, *[last] * margin, axis=axis), [axis + 1])
    total = ""
    for offset in range(-margin, margin + 1):
        column = np.where(places == offset, weights, 0).sum(1).reshape(-1, *[1] * (rank - axis - 1))
        if column.any():
            shifted = g.slice(padded, axis, offset + margin, *([offset - margin] if offset < margin else []))
            term = g.op("Mul", shifted, column)
            total = g.op("Add", total, term) if total else term
    dims = [g.product([g.dim(x, other), phases if other == axis else 1]) for other in range(rank)]
    return g.reshape(total, *dims)


def _stretch(g: Builder, node: NodeProto, x: str, axis: int, size: str) -> str:
    """To a size that is computed, as for a table of positions. The weights are then computed too."""
    mode = attribute(node, "coordinate_transformation_mode", "half_pixel")
    require(mode in ("half_pixel", "pytorch_half_pixel") and attribute(node, "mode") == "cubic")
    require(not attribute(node, "antialias") and not attribute(node, "exclude_outside") and g.size(x, axis))
    length = g.size(x, axis)
    index = g.cast(g.op("Range", 0, size, 1), "float")
    count = g.op("Add", g.op("ReduceMax", index), 1)
    centres = g.op("Sub", g.op("Div", g.op("Add", index, 0.5), g.op("Div", count, length)), 0.5)
    if mode == "pytorch_half_pixel":
        centres = g.op("Mul", centres, g.cast(g.op("Greater", count, 1), "float"))
    places = g.op("Add", g.op("Unsqueeze", g.op("Floor", centres), [1]), [-1, 0, 1, 2])
    distance = g.op("Abs", g.op("Sub", places, g.op("Unsqueeze", centres, [1])))
    near, far = (g.polynomial(distance, terms) for terms in _cubic_terms(node))
    weights = g.cast(g.op("Where", np.array([False, True, True, False]), near, far), g.element(x))
    trailing = [1] * (g.rank(x) - axis - 1)
    neighbours = g.op("Gather", x, g.cast(g.op("Clip", places, 0, length - 1), "int32"), axis=axis)
    weighted = g.op("Mul", neighbours, g.reshape(weights, -1, 4, *trailing))
    return g.op("ReduceSum", weighted, [axis + 1], keepdims=0)


@rewrite("affine-grid", "AffineGrid")
def affine_grid(g: Builder, node: NodeProto) -> str:
    """AffineGrid of a fixed height and width, as a MatMul with the plain grid."""
    theta, stated = node.input[0], g.graph.facts.values(node.input[1]) or ()
    sizes = [size for size in stated[2:] if isinstance(size, int) and size > 1]
    require(sizes and len(sizes) == len(stated) - 2)
    ends = [1 if attribute(node, "align_corners") else 1 - 1 / size for size in sizes]
    lines = np.meshgrid(
        *(np.linspace(-end, end, size) for end, size in zip(ends, sizes, strict=True)), indexing="ij"
    )
    points = np.stack([*lines[::-1], np.ones(sizes)], -1).reshape(-1, len(sizes) + 1)
    return g.op("Reshape", g.transpose(g.op("MatMul", theta, points.T), (0, 2, 1)), [0, *sizes, len(sizes)])


@rewrite("conv-transpose-pads", "ConvTranspose", suggested=False)
def conv_transpose_pads(g: Builder, node: NodeProto) -> str:
    """ConvTranspose with uneven or automatic padding as an unpadded one and a Slice, or with stated pads."""
    if attribute(node, "output_shape"):
        return _with_stated_pads(g, node)
    kernel = g.sizes(node.input[1])[2:]
    count, automatic = len(kernel), attribute(node, "auto_pad", "NOTSET")
    pads = np.reshape(attribute(node, "pads", [0] * 2 * count), (2, count))
    if automatic.startswith("SAME"):
        require(not any(attribute(node, "output_padding", [])))
        strides, dilations = (
            np.array(attribute(node, name, [1] * count)) for name in ("strides", "dilations")
        )
        total = (np.array(kernel) - 1) * dilations + 1 - strides
        require(total.min() >= 0)
        less, more = total // 2, total - total // 2
        pads = np.array([less, more] if automatic == "SAME_UPPER" else [more, less])
    else:
        require((pads[0] != pads[1]).any())
    result = g.op("ConvTranspose", *node.input, **attributes(node, "pads", "auto_pad"))
    for axis, (before, after) in enumerate(pads.T.tolist(), 2):
        if before or after:
            result = g.slice(result, axis, before, *([-after] if after else []))
    return result


def _with_stated_pads(g: Builder, node: NodeProto) -> str:
    """A ConvTranspose with the padding that its `output_shape` implies."""
    kernel = np.array(g.sizes(node.input[1])[2:])
    count = len(kernel)
    sizes = np.array([g.size(node.input[0], axis) for axis in range(2, 2 + count)])
    strides, dilations = (np.array(attribute(node, name, [1] * count)) for name in ("strides", "dilations"))
    extra = np.array(attribute(node, "output_padding", [0] * count))
    unpadded = (sizes - 1) * strides + (kernel - 1) * dilations + 1 + extra
    excess = unpadded - attribute(node, "output_shape")[-count:]
    total, extra = excess.clip(min=0), extra - excess.clip(max=0)
    require((extra < strides).all())
    before = total // 2 if attribute(node, "auto_pad") == "SAME_UPPER" else total - total // 2
    pads = {"pads": [*before.tolist(), *(total - before).tolist()], "output_padding": extra.tolist()}
    return g.again(node, node.input, output_shape=None, auto_pad=None, **pads)[0]


@rewrite(
    "conv-2d",
    "Conv ConvTranspose ConvInteger QLinearConv",
    (*REFUSED, "high-rank", "conv-groups"),
    suggested=False,
)
def conv_2d(g: Builder, node: NodeProto) -> str:
    """A convolution of one or of three dimensions, as one of two."""
    if g.rank(node.input[volumes.weight_slot(node)]) == 5:
        return volumes.without_first_axis(g, node)
    x, weights, bias = padded_inputs(node, 3)
    require(node.op_type in ("Conv", "ConvTranspose") and g.rank(weights) == 3)
    lifted = attributes(node)
    for name in ("kernel_shape", "strides", "dilations", "output_padding", "output_shape"):
        if sizes := attribute(node, name):
            lifted[name] = [0 if name == "output_padding" else 1, sizes[-1]]
    if pads := attribute(node, "pads"):
        lifted["pads"] = [0, pads[0], 0, pads[1]]
    tall = [g.op("Unsqueeze", name, [2]) for name in (x, weights)]
    return g.op("Squeeze", g.op(node.op_type, *tall, bias, **lifted), [2])


@rewrite("recurrent-layout", "RNN GRU LSTM", suggested=False)
def recurrent_layout(g: Builder, node: NodeProto) -> list[str]:
    """A batch-first RNN, GRU or LSTM, as a time-first one between Transposes."""
    require(attribute(node, "layout"))
    inputs = [
        g.transpose(name, (1, 0, 2)) if name and slot in (0, 5, 6) else name
        for slot, name in enumerate(node.input)
    ]
    steps, *states = g.ops(len(node.output), node.op_type, *inputs, **attributes(node, "layout"))
    return [g.transpose(steps, (2, 0, 1, 3)), *(g.transpose(state, (1, 0, 2)) for state in states)]
