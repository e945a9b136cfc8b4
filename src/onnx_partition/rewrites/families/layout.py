"""Operators that only move, pick or pad elements."""

import math
from itertools import pairwise

import numpy as np
from onnx import NodeProto

from onnx_partition.model.walk import attribute
from onnx_partition.rewrites.builder import LAST, Builder
from onnx_partition.rewrites.graph import SourceGraph
from onnx_partition.rewrites.nodes import attributes, input_at, require
from onnx_partition.rewrites.opsets.lowering import spread
from onnx_partition.rewrites.rule import HAZARD, REFUSED, TYPE_REFUSED, rewrite
from onnx_partition.rewrites.tensors import Array


@rewrite("pad-modes", "Pad", REFUSED + TYPE_REFUSED)
def pad_modes(g: Builder, node: NodeProto) -> str:
    """Pad in any mode, as Slice and Concat."""
    x, rank, mode = node.input[0], g.rank(node.input[0]), attribute(node, "mode", "constant")
    pads = spread(g.setting(node, "pads", 1), g.setting(node, "axes", 3, list(range(rank))), rank, 0).tolist()
    require(min(pads) >= 0)
    fill = input_at(node, 2) or g.constant(attribute(node, "value", 0), g.element(x))
    for axis in range(rank):
        before, after = pads[axis], pads[rank + axis]
        if before or after:
            head = [_border(g, x, axis, mode, before, fill, first=True)] if before else []
            tail = [_border(g, x, axis, mode, after, fill, first=False)] if after else []
            x = g.op("Concat", *head, x, *tail, axis=axis)
    return x


def _border(g: Builder, x: str, axis: int, mode: str, width: int, fill: str, first: bool) -> str:
    if mode == "reflect":
        size = g.shape(x)[axis]
        require(not isinstance(size, int) or width < size)
        return g.slice(x, axis, width, 0, -1) if first else g.slice(x, axis, -2, -2 - width, -1)
    if mode == "wrap":
        require(width == 1 or width <= g.size(x, axis))
        return g.slice(x, axis, -width) if first else g.slice(x, axis, 0, width)
    if mode == "edge":
        edge = g.slice(x, axis, 0, 1) if first else g.slice(x, axis, -1)
        return g.op("Expand", edge, [width if other == axis else 1 for other in range(g.rank(x))])
    shape = g.join(*(width if other == axis else g.dim(x, other) for other in range(g.rank(x))))
    return g.op("Expand", fill, shape)


@rewrite("space-to-depth", "SpaceToDepth DepthToSpace")
def space_to_depth(g: Builder, node: NodeProto) -> str:
    """SpaceToDepth and DepthToSpace as Reshape and Transpose."""
    x, block = node.input[0], attribute(node, "blocksize")
    blocks_first = attribute(node, "mode", "DCR") == "DCR"
    batch, channels, height, width = (g.dim(x, axis) for axis in range(4))
    if node.op_type == "SpaceToDepth":
        height, width = g.quotient(height, block), g.quotient(width, block)
        tiles = g.reshape(x, batch, channels, height, block, width, block)
        moved = g.transpose(tiles, (0, 3, 5, 1, 2, 4) if blocks_first else (0, 1, 3, 5, 2, 4))
        return g.reshape(moved, batch, g.product([channels, block * block]), height, width)
    channels = g.quotient(channels, block * block)
    depth = (block, block, channels) if blocks_first else (channels, block, block)
    tiles = g.reshape(x, batch, *depth, height, width)
    moved = g.transpose(tiles, (0, 3, 4, 1, 5, 2) if blocks_first else (0, 1, 4, 2, 5, 3))
    return g.reshape(moved, batch, channels, g.product([height, block]), g.product([width, block]))


@rewrite("slice-as-gather", "Slice", (*TYPE_REFUSED, "fused-prefix"), suggested=False)
def slice_as_gather(g: Builder, node: NodeProto) -> str:
    """Slice with known bounds, as Gather."""
    x, starts, ends = node.input[0], g.setting(node, "starts", 1), g.setting(node, "ends", 2)
    axes = g.setting(node, "axes", 3, range(len(starts)))
    steps = g.setting(node, "steps", 4, [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        require(step > 0 and g.size(x, axis) <= 2**16)
        x = g.op("Gather", x, np.arange(g.size(x, axis), dtype=np.int64)[start:end:step], axis=axis)
    return x


@rewrite("gather-as-slice", "Gather", ("pinned", "fused-range"))
def gather_as_slice(g: Builder, node: NodeProto) -> str:
    """Gather of a Range, as a Slice whose bounds stay on the host."""
    count = g.made_by(node.input[1], "Range")
    start, step = (int(g.known(name).item()) for name in count.input[::2])
    require(start >= 0 and step > 0)
    # From a negative end, Slice would count back.
    end = g.op("Max", g.reshape(g.cast(count.input[1], "int64"), 1), 0)
    return g.slice(node.input[0], attribute(node, "axis", 0), start, end, step)


def _split_at(graph: SourceGraph, node: NodeProto) -> list[NodeProto]:
    """The Split that is blamed, or whose part the blamed node reads."""
    near = [node] if node.op_type == "Split" else graph.feeders(node)
    return [each for each in near if each.op_type == "Split"]


@rewrite("split-as-slices", "Split Mul", ("empty-part", "fused-gate"), locate=_split_at)
def split_as_slices(g: Builder, node: NodeProto) -> list[str]:
    """Split as one Slice for each part."""
    axis = attribute(node, "axis", 0)
    bounds: list[int | str] = [0]
    for size in _part_sizes(g, node, axis):
        bounds.append(g.sum([bounds[-1], size]))
    return [g.slice(node.input[0], axis, start, end) for start, end in pairwise([*bounds, LAST])]


def _part_sizes(g: Builder, split: NodeProto, axis: int) -> list[int | str]:
    """Of all parts but the last, which takes the rest."""
    count, stated = len(split.output), input_at(split, 1)
    if stated and g.value(stated) is None:
        return [g.slice(stated, 0, slot, slot + 1) for slot in range(count - 1)]
    if sizes := g.setting(split, "split", 1):
        return list(sizes[:-1])
    return [g.quotient(g.sum([g.dim(split.input[0], axis), count - 1]), count)] * (count - 1)


@rewrite("scatter-elements", "ScatterND", (HAZARD,))
def scatter_elements(g: Builder, node: NodeProto) -> str:
    """ScatterND as ScatterElements on the rows that it addresses."""
    data, indices, updates = node.input
    depth = g.size(indices, -1)
    dims = g.dims(data)
    rows, width = g.product(dims[:depth]), g.product(dims[depth:])
    count = g.product(g.dim(indices, axis) for axis in range(g.rank(indices) - 1))
    points = g.reshape(indices, count, depth)
    points = g.op("Where", g.op("Less", points, 0), g.op("Add", points, g.join(*dims[:depth])), points)
    strides = g.join(*(g.product(dims[axis + 1 : depth]) for axis in range(depth)))
    places = g.op("Expand", g.op("ReduceSum", g.op("Mul", points, strides), [1]), g.join(count, width))
    flat = g.reshape(data, rows, width), places, g.reshape(updates, count, width)
    return g.reshape(g.op("ScatterElements", *flat, **attributes(node)), *dims)


@rewrite("one-hot", "OneHot", REFUSED + TYPE_REFUSED)
def one_hot(g: Builder, node: NodeProto) -> str:
    """OneHot as a comparison with the class numbers."""
    indices, depth, values = node.input[0], int(g.known(node.input[1]).item()), g.known(node.input[2])
    require("int" in g.element(indices) and depth < 2**24)
    rank = g.rank(indices) + 1
    axis = attribute(node, "axis", -1) % rank
    # Every valid index is exact as a float, and no other rounds to a valid one.
    indices = g.op("Unsqueeze", g.cast(indices, "float"), [axis])
    indices = g.op("Where", g.op("Less", indices, 0), g.op("Add", indices, depth), indices)
    hot = g.op("Equal", indices, np.arange(depth).reshape(-1, *[1] * (rank - axis - 1)))
    if values.tolist() == [0, 1]:
        return g.cast(hot, g.element(node.input[2]))
    return g.op("Where", hot, g.constant(values[1]), g.constant(values[0]))


@rewrite("trilu", "Trilu com.microsoft:Trilu")
def trilu(g: Builder, node: NodeProto) -> str:
    """Trilu as a selection by row and column number."""
    x = node.input[0]
    shift = int(g.known(node.input[1]).item()) if input_at(node, 1) else 0
    require(abs(shift) < 2**30)
    rows, columns = g.op("Unsqueeze", g.count(g.dim(x, -2), start=shift), [1]), g.count(g.dim(x, -1))
    outside = g.op("Less" if attribute(node, "upper", 1) else "Greater", columns, rows)
    return g.op("And", x, g.op("Not", outside)) if g.element(x) == "bool" else g.op("Where", outside, 0, x)


@rewrite("eye", "EyeLike")
def eye(g: Builder, node: NodeProto) -> str:
    """EyeLike as a comparison of row and column numbers."""
    x, shift = node.input[0], attribute(node, "k", 0)
    require(abs(shift) < 2**30)
    rows = g.op("Unsqueeze", g.count(g.dim(x, 0), start=shift), [1])
    return g.cast(g.op("Equal", rows, g.count(g.dim(x, 1))), g.element(node.output[0]))


@rewrite("compress", "Compress")
def compress(g: Builder, node: NodeProto) -> str:
    """Compress as NonZero and Gather."""
    x, condition = node.input
    axis = attribute(node, "axis")
    if axis is None:
        x, axis = g.reshape(x, -1), 0
    length, size = g.type(condition).elements, (g.type(x).shape or {axis: None})[axis]
    fits = length is not None and isinstance(size, int) and length <= size
    if not fits and not g.same_size(condition, 0, x, axis):  # The kernel ignores what is too much.
        condition = g.slice(condition, 0, 0, g.dim(x, axis))
    return g.op("Gather", x, g.op("Squeeze", g.op("NonZero", condition), [0]), axis=axis)


@rewrite("max-unpool", "MaxUnpool")
def max_unpool(g: Builder, node: NodeProto) -> str:
    """MaxUnpool as ScatterElements into zeros."""
    require(not input_at(node, 2))
    x, indices, sizes = node.input[0], node.input[1], g.sizes(node.output[0])
    zeros = g.op("Expand", g.constant(0, g.element(x)), [math.prod(sizes)])
    return g.reshape(g.op("ScatterElements", zeros, g.reshape(indices, -1), g.reshape(x, -1)), *sizes)


@rewrite("col2im", "Col2Im")
def col2im(g: Builder, node: NodeProto) -> str:
    """Col2Im as a Gather and a sum along each axis."""
    x, image, block = node.input[0], g.known(node.input[1]), g.known(node.input[2])
    count, area = len(block), int(block.prod())
    pads = np.reshape(attribute(node, "pads", [0] * 2 * count), (2, count))
    strides, dilations = (np.array(attribute(node, name, [1] * count)) for name in ("strides", "dilations"))
    steps = (image + pads.sum(0) - dilations * (block - 1) - 1) // strides + 1
    # Each axis of the result comes to hold every pair of a place in the block and a step, and then a zero.
    pairs = [0, *(axis + 1 + side * count for axis in range(count) for side in (0, 1))]
    result = g.transpose(g.reshape(g.widened(x), -1, *block.tolist(), *steps.tolist()), pairs)
    result = g.op("Pad", g.reshape(result, -1, *(block * steps).tolist()), [0] * (count + 2) + [1] * count)
    for axis in range(count):
        places = np.add.outer(
            np.arange(block[axis]) * dilations[axis], np.arange(steps[axis]) * strides[axis]
        )
        sources = _sources(places.ravel() - pads[0, axis], image[axis])
        result = g.op("ReduceSum", g.op("Gather", result, sources, axis=axis + 1), [axis + 2], keepdims=0)
    return g.cast(g.reshape(result, -1, g.size(x, 1) // area, *image.tolist()), g.element(x))


def _sources(places: Array, size: int) -> Array:
    """For each place below `size`, the indices at which it occurs, filled up with the one past the last."""
    found = [np.flatnonzero(places == place) for place in range(size)]
    table = np.full((size, max(1, *map(len, found))), len(places), np.int32)
    for row, indices in zip(table, found, strict=True):
        row[: len(indices)] = indices
    return table


@rewrite(
    "sequences",
    "SplitToSequence SequenceConstruct SequenceAt ConcatFromSequence",
    locate=SourceGraph.with_readers,
)
def sequences(g: Builder, node: NodeProto) -> str:
    """Reads of a sequence that was just split or built, as Slice or Concat of the tensors themselves."""
    source = g.made_by(input_at(node, 0), "SplitToSequence", "SequenceConstruct")
    require(node.op_type in ("SequenceAt", "ConcatFromSequence"))
    if node.op_type == "ConcatFromSequence":
        require(source.op_type == "SequenceConstruct")
        axis, stacks = attribute(node, "axis"), attribute(node, "new_axis")
        return g.stack(source.input, axis) if stacks else g.op("Concat", *source.input, axis=axis)
    position = int(g.known(node.input[1]).item())
    if source.op_type == "SequenceConstruct":
        require(-len(source.input) <= position < len(source.input))
        return source.input[position]
    x, axis = source.input[0], attribute(source, "axis", 0)
    if not input_at(source, 1):
        return g.op("Gather", x, [position] if attribute(source, "keepdims", 1) else position, axis=axis)
    split = g.known(source.input[1])
    if split.ndim:
        require(-len(split) <= position < len(split))
        start = int(split[:position].sum())
        return g.slice(x, axis, start, start + int(split[position]))
    if position < 0:
        position += -(-g.size(x, axis) // int(split))
    return g.slice(x, axis, position * int(split), min((position + 1) * int(split), LAST))
