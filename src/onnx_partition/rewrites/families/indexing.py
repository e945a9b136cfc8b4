"""Operators that pick elements by position, in forms that providers get right."""

import numpy as np
from onnx import NodeProto

from onnx_partition.model.walk import attribute
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.nodes import require
from onnx_partition.rewrites.rule import HAZARD, rewrite

_FIRST_HALF_PIXEL = 16


@rewrite("crop-to-indices", "GatherElements ScatterElements Scatter", ("partial-indices",))
def crop_to_indices(g: Builder, node: NodeProto) -> str:
    """Gives GatherElements and ScatterElements only the part of their data that the indices cover."""
    data, indices = node.input[:2]
    along, rests = attribute(node, "axis", 0) % g.rank(data), []
    for axis in range(g.rank(data)):
        if axis != along and not g.same_size(data, axis, indices, axis):
            size = g.dim(indices, axis)
            rests.append((axis, g.slice(data, axis, size)))
            # OpenVINO drops a Slice here: it takes the free sizes of data and indices to be equal.
            data = g.op("Gather", data, g.count(size), axis=axis)
    require(rests)
    (result,) = g.again(node, [data, *node.input[1:]])
    if node.op_type != "GatherElements":
        for axis, rest in reversed(rests):
            result = g.op("Concat", result, rest, axis=axis)
    return result


@rewrite("reverse-sequence", "ReverseSequence")
def reverse_sequence(g: Builder, node: NodeProto) -> str:
    """ReverseSequence as GatherElements."""
    x, time = node.input[0], attribute(node, "time_axis", 0)
    later = list(range(2, g.rank(x)))
    steps = g.op("Unsqueeze", g.count(g.dim(x, time)), [1 - time, *later])
    lengths = g.op("Unsqueeze", g.cast(node.input[1], "int32"), [time, *later])
    mirrored = g.op("Sub", g.op("Sub", lengths, 1), steps)
    places = g.op("Where", g.op("Less", steps, lengths), mirrored, steps)
    return g.op("GatherElements", x, g.op("Expand", places, g.op("Shape", x)), axis=time)


@rewrite("roi-align", "RoiAlign", (HAZARD,))
def roi_align(g: Builder, node: NodeProto) -> str:
    """RoiAlign with a fixed sampling ratio, as a Gather of each sample's four neighbours."""
    x, boxes, images = map(g.widened, node.input)
    ratio, channels = attribute(node, "sampling_ratio", 0), g.size(x, 1)
    # Left to the boxes, the samples would take as much memory as the whole input, for each box.
    require(ratio > 0)
    height, width = (attribute(node, f"output_{side}", 1) for side in ("height", "width"))
    rows, row_weights = _neighbours(g, node, g.slice(boxes, 1, 1, 4, 2), g.dim(x, 2), height)
    columns, column_weights = _neighbours(g, node, g.slice(boxes, 1, 0, 4, 2), g.dim(x, 3), width)

    def paired(op_type: str, down: str, across: str) -> str:
        return g.op(op_type, g.op("Unsqueeze", down, [2]), g.op("Unsqueeze", across, [1]))

    above = g.op("Mul", g.op("Unsqueeze", g.cast(images, "int32"), [1]), g.number(g.dim(x, 2), "int32"))
    places = paired("Add", g.op("Mul", g.op("Add", above, rows), g.number(g.dim(x, 3), "int32")), columns)
    pixels = g.op("Gather", g.reshape(g.transpose(x, (0, 2, 3, 1)), -1, channels), places)
    terms = g.op("Mul", pixels, g.op("Unsqueeze", paired("Mul", row_weights, column_weights), [3]))
    bins = g.op("Reshape", terms, [0, height, 2 * ratio, width, 2 * ratio, channels])
    # The kernel takes the largest weighted neighbour, and not the largest sample.
    if attribute(node, "mode") == "max":
        pooled = g.op("ReduceMax", bins, [2, 4], keepdims=0)
    else:
        pooled = g.op("Div", g.op("ReduceSum", bins, [2, 4], keepdims=0), ratio**2)
    return g.cast(g.transpose(pooled, (0, 3, 1, 2)), g.element(node.input[0]))


def _neighbours(g: Builder, node: NodeProto, ends: str, size: int | str, bins: int) -> tuple[str, str]:
    """Along one axis, the places and weights of the two neighbours of each sample. A box is a row."""
    usual = "half_pixel" if g.graph.opset >= _FIRST_HALF_PIXEL else "output_half_pixel"
    centred = attribute(node, "coordinate_transformation_mode", usual) == "half_pixel"
    ends = g.op("Sub", g.op("Mul", ends, attribute(node, "spatial_scale", 1.0)), 0.5 if centred else 0)
    start = g.slice(ends, 1, 0, 1)
    extent = g.op("Sub", g.slice(ends, 1, 1), start)
    count, limit = bins * attribute(node, "sampling_ratio"), g.number(size, g.element(ends))
    shares = np.repeat((np.arange(count) + 0.5) / count, 2)
    samples = g.op("Add", start, g.op("Mul", extent if centred else g.op("Max", extent, 1), shares))
    outside = g.op("Or", g.op("Less", samples, -1), g.op("Greater", samples, limit))
    last = g.op("Sub", limit, 1)
    samples = g.op("Min", g.op("Max", samples, 0), last)
    places = g.op("Add", g.op("Floor", samples), np.tile([0, 1], count))
    weights = g.op("Where", outside, 0, g.op("Sub", 1, g.op("Abs", g.op("Sub", samples, places))))
    return g.cast(g.op("Min", places, last), "int32"), weights
