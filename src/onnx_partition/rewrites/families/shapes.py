"""Shape arithmetic, and tensors that are made from a shape."""

from onnx import NodeProto, numpy_helper

from onnx_partition.model.walk import attribute, subgraphs
from onnx_partition.rewrites.builder import Builder, target_of
from onnx_partition.rewrites.elements import FLOATS
from onnx_partition.rewrites.nodes import InapplicableError, input_at, require
from onnx_partition.rewrites.rule import ANY, HAZARD, ON_HOST, REFUSED, TYPE_REFUSED, rewrite


@rewrite("fold-shapes", codes=ANY, everywhere=True)
def fold_shapes(g: Builder, node: NodeProto) -> list[str]:
    """Replaces shape arithmetic whose result is the same at every input size by that result."""
    require(node.output[0] not in g.graph.weights and not any(subgraphs(node)))
    values = [g.graph.facts.constant(name) for name in node.output]
    return ["" if value is None else g.constant(value) for value in values]


@rewrite("share-shapes", codes=ON_HOST, everywhere=True)
def share_shapes(g: Builder, node: NodeProto) -> str:
    """Computes equal shape arithmetic once."""
    name = node.output[0]
    values = g.graph.facts.values(name)
    require(len(node.output) == 1 and values and any(isinstance(value, str) for value in values))
    first = g.seen.setdefault((g.type(name), values), name)
    require(first != name)
    return first


@rewrite("fold-comparison", "GreaterOrEqual Less", TYPE_REFUSED, about=None)
def fold_comparison(g: Builder, node: NodeProto) -> str:
    """Replaces a test of whether positions are negative, which they never are, by its result."""
    positions, bound = node.input[0], g.known(node.input[1])
    require(bound.size == 1 and bound.ndim <= g.rank(positions))
    while step := g.producer(positions, "Unsqueeze", "Reshape", "Expand", "Slice"):
        positions = step.input[0]
    if (count := g.producer(positions, "Range")) is None:
        raise InapplicableError
    require(g.known(count.input[0]) >= bound and g.known(count.input[2]) > 0)
    return g.op("Expand", g.constant(node.op_type != "Less", "bool"), g.op("Shape", node.input[0]))


@rewrite("remove-no-ops", "Reshape Expand Tile Slice Flatten Identity", ANY, about=None)
def remove_no_ops(g: Builder, node: NodeProto) -> str:
    """Removes a Reshape, Expand, Tile or Slice that provably leaves its input as it is."""
    require(g.graph.facts.same_shape(node.input[0], node.output[0]) and node.output[0] not in g.graph.outputs)
    require(node.op_type != "Slice" or not input_at(node, 4) or g.known(node.input[4]).min() > 0)
    return node.input[0]


@rewrite("explicit-reshape", "Reshape", (HAZARD, "pinned"), about=None)
def explicit_reshape(g: Builder, node: NodeProto) -> str:
    """Gives Reshape a constant shape, with no -1 where the size is known."""
    x, before, after = node.input[0], g.type(node.input[0]).shape or (), g.shape(node.output[0])
    require(0 not in after)
    sizes = [
        size
        if isinstance(size, int)
        else 0
        if size is not None and before[axis : axis + 1] == (size,)
        else -1
        for axis, size in enumerate(after)
    ]
    # A -1 beside a dimension that turns out empty is an error, which the original may not have had.
    require(sizes.count(-1) + (0 in sizes) <= 1)
    stated = g.value(node.input[1])
    require(stated is None or stated.tolist() != sizes or attribute(node, "allowzero"))
    return g.op("Reshape", x, sizes)


@rewrite("fill-on-device", "ConstantOfShape", ANY)
def fill_on_device(g: Builder, node: NodeProto) -> str:
    """ConstantOfShape as Expand of one value, so that the tensor is made where it is used."""
    value = attribute(node, "value")
    fill = g.constant(0.0) if value is None else g.constant(numpy_helper.to_array(value).reshape(()))
    return g.op("Expand", fill, node.input[0])


@rewrite("size-on-device", "Cast", ("cpu-preferred",))
def size_on_device(g: Builder, node: NodeProto) -> str:
    """Makes a dimension that enters float arithmetic with a one-element Range, which needs no upload."""
    size = node.input[0]
    require(target_of(node) in FLOATS and g.element(size) == "int64" and g.graph.facts.values(size))
    if g.shape(size) not in ((), (1,)):
        raise InapplicableError
    start = g.op("Squeeze", size, [0]) if g.rank(size) else size
    on_device = g.op("Cast", g.op("Range", start, g.op("Add", start, 1), 1), to=attribute(node, "to"))
    return g.reshape(on_device, *g.sizes(size))


@rewrite("size", "Size", REFUSED + TYPE_REFUSED)
def size(g: Builder, node: NodeProto) -> str:
    """Size as the product of the shape."""
    return g.op("ReduceProd", g.op("Shape", node.input[0]), keepdims=0)
