"""Shape arithmetic, and tensors that are made from a shape."""

from collections.abc import Iterator

from onnx import NodeProto, numpy_helper

from onnx_partition.model.walk import attribute, subgraphs
from onnx_partition.rewrites.builder import Builder, target_of
from onnx_partition.rewrites.elements import FLOATS
from onnx_partition.rewrites.graph import SourceGraph
from onnx_partition.rewrites.nodes import input_at, require
from onnx_partition.rewrites.rule import ANY, HAZARD, ON_HOST, REFUSED, TYPE_REFUSED, rewrite

_ARITHMETIC = "Add Sub Mul Div Mod Min Max Where Equal Less LessOrEqual Greater GreaterOrEqual"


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


@rewrite("fold-comparison", "GreaterOrEqual Less", TYPE_REFUSED, suggested=False)
def fold_comparison(g: Builder, node: NodeProto) -> str:
    """Replaces a test of whether positions are negative, which they never are, by its result."""
    positions, bound = node.input[0], g.known(node.input[1])
    require(bound.size == 1 and bound.ndim <= g.rank(positions))
    while step := g.producer(positions, "Unsqueeze", "Reshape", "Expand", "Slice"):
        positions = step.input[0]
    count = g.made_by(positions, "Range")
    require(g.known(count.input[0]) >= bound and g.known(count.input[2]) > 0)
    return g.op("Expand", g.constant(node.op_type != "Less", "bool"), g.op("Shape", node.input[0]))


@rewrite("remove-no-ops", "Reshape Expand Tile Slice Flatten Identity", ANY, suggested=False)
def remove_no_ops(g: Builder, node: NodeProto) -> str:
    """Removes a Reshape, Expand, Tile or Slice that provably leaves its input as it is."""
    require(g.graph.facts.same_shape(node.input[0], node.output[0]) and node.output[0] not in g.graph.outputs)
    require(node.op_type != "Slice" or not input_at(node, 4) or g.known(node.input[4]).min() > 0)
    return node.input[0]


@rewrite("explicit-reshape", "Reshape", (HAZARD, "pinned"), suggested=False)
def explicit_reshape(g: Builder, node: NodeProto) -> str:
    """Gives Reshape a constant shape, with no -1 where the size is known."""
    x, before, after = node.input[0], g.type(node.input[0]).shape or (), g.shape(node.output[0])
    require(0 not in after)
    # A free size is copied from the input, by 0, or else inferred, by -1.
    copied = [size is not None and before[axis : axis + 1] == (size,) for axis, size in enumerate(after)]
    free = [0 if is_copied else -1 for is_copied in copied]
    sizes = [size if isinstance(size, int) else free[axis] for axis, size in enumerate(after)]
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


def _where_sizes_enter(graph: SourceGraph, uploaded: NodeProto) -> Iterator[NodeProto]:
    """Those that read the uploaded value, and the few steps of float arithmetic that led to it."""
    yield from graph.with_readers(uploaded)
    nodes = [uploaded]
    for _ in range(4):
        floats = {name for node in nodes for name in node.input if graph.facts.type(name).name in FLOATS}
        nodes = [graph.producers[name] for name in floats if name in graph.producers]
        yield from nodes


@rewrite("size-on-device", codes=("cpu-preferred",), locate=_where_sizes_enter)
def size_on_device(g: Builder, node: NodeProto) -> list[str]:
    """Makes a dimension that enters tensor arithmetic with a one-element Range, which needs no upload."""
    if node.op_type == "Cast":
        require(target_of(node) in FLOATS)
    else:
        require(node.op_type in _ARITHMETIC.split() and g.graph.facts.values(node.output[0]) is None)
    inputs = [_ranged(g, name) if _is_dimension(g, name) else name for name in node.input]
    require(inputs != list(node.input))
    return g.again(node, inputs)


def _is_dimension(g: Builder, name: str) -> bool:
    values = g.graph.facts.values(name) or ()
    varies = len(values) == 1 and isinstance(values[0], str)
    return varies and g.element(name) == "int64" and g.graph.facts.is_moderate(name)


def _ranged(g: Builder, size: str) -> str:
    start = g.reshape(size) if g.rank(size) else size
    return g.reshape(g.op("Range", start, g.op("Add", start, 1), 1), *g.sizes(size))


@rewrite("size", "Size", REFUSED + TYPE_REFUSED)
def size(g: Builder, node: NodeProto) -> str:
    """Size as the product of the shape."""
    return g.op("ReduceProd", g.op("Shape", node.input[0]), keepdims=0)
