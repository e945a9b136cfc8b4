"""Cures for models that a provider accepts and then fails on."""

from collections.abc import Iterator
from copy import deepcopy

from onnx import NodeProto

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.model.editing import prune
from onnx_partition.model.repair import repair as repair_defects
from onnx_partition.model.shapes import infer_types, type_proto
from onnx_partition.model.types import ValueType
from onnx_partition.model.walk import all_graphs, all_nodes, attribute, subgraphs
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.graph import SourceGraph
from onnx_partition.rewrites.nodes import require
from onnx_partition.rewrites.opsets.lowering import has_no_zero, may_hold_zero
from onnx_partition.rewrites.rule import ANY, HAZARD, Edit, model_rewrite, rewrite


@model_rewrite("repair", ("duplicate-node-name", "wrong-value-type"))
def repair(graph: SourceGraph, analysis: Analysis) -> Iterator[Edit]:
    """Renames nodes that share a name, and removes declared types that are wrong."""
    proto = deepcopy(graph.proto)
    if repairs := repair_defects(proto):
        yield Edit(proto, notes={"repair": repairs[0] if len(repairs) == 1 else f"{len(repairs)} defects"})


@model_rewrite("remove-unused", (*ANY, "dead-nodes"))
def remove_unused(graph: SourceGraph, analysis: Analysis) -> Iterator[Edit]:
    """Removes the nodes that no output needs."""
    if all(
        any(map(graph.is_used, node.output)) or node.op_type == "Constant" for node in graph.nodes.values()
    ):
        return
    proto = deepcopy(graph.proto)
    prune(proto.graph)
    count = len(graph.nodes) - sum(1 for _ in all_nodes(proto.graph))
    yield Edit(proto, notes={"remove-unused": f"{count} removed"})


@model_rewrite("state-ranks", (HAZARD, "unknown-rank"))
def state_ranks(graph: SourceGraph, analysis: Analysis) -> Iterator[Edit]:
    """Declares the ranks that follow from the graph but that ONNX's own inference loses."""
    proto, inferred, count = deepcopy(graph.proto), infer_types(graph.proto), 0
    for inner in all_graphs(proto.graph):
        declared = {value.name: value for value in (*inner.value_info, *inner.output)}
        for name in (name for node in inner.node for name in node.output if name):
            found = graph.facts.type(name)
            lost = name not in inferred or ValueType.from_proto(inferred[name]).rank is None
            if lost and found.name and found.shape is not None:
                sizes = tuple(size if isinstance(size, int) else None for size in found.shape)
                value = declared.get(name) or inner.value_info.add(name=name)
                value.type.CopyFrom(type_proto(ValueType(found.name, sizes)))
                count += 1
    if count:
        yield Edit(proto, notes={"state-ranks": f"{count} declared"})


@rewrite("reshape-allowzero", "Reshape", (HAZARD, "reshape-allowzero"))
def reshape_allowzero(g: Builder, node: NodeProto) -> str:
    """Drops allowzero from a Reshape whose shape can hold no zero."""
    require(attribute(node, "allowzero") and has_no_zero(g, node.input[1]))
    x, shape = node.input
    if not may_hold_zero(g, shape):
        return g.op("Reshape", x, shape)
    # The -1 goes instead. Beside a 0, the runtime works it out from the sizes that are not 0.
    sizes = g.op("Shape", x)
    above, below = (g.op("ReduceProd", g.op("Max", name, 1)) for name in (sizes, shape))
    is_empty, has_zero = (g.op("Equal", g.op("ReduceProd", name), 0) for name in (sizes, shape))
    missing = g.op("Where", g.op("And", is_empty, g.op("Not", has_zero)), 0, g.op("Div", above, below))
    return g.reshape_to(x, g.op("Where", g.op("Equal", shape, -1), missing, shape))


@rewrite("scalar-condition", "If", (HAZARD,))
def scalar_condition(g: Builder, node: NodeProto) -> list[str]:
    """Reshapes the condition of an If to one dimension."""
    require(g.type(node.input[0]).rank not in (0, 1))
    return g.again(node, [g.reshape(node.input[0], 1)])


@rewrite("hide-bodies", "If Loop", ("nested-cluster", "outer-value"))
def hide_bodies(g: Builder, node: NodeProto) -> list[str]:
    """Names nested graphs tf2onnx, so that OpenVINO compiles them with their node and not alone."""
    copy = deepcopy(node)
    bodies = [inner for _, nested in subgraphs(copy) for inner in all_graphs(nested)]
    require(any(body.name != "tf2onnx" for body in bodies))
    for body in bodies:
        body.name = "tf2onnx"
    g.keep(copy)
    return list(copy.output)


@rewrite("shape-length", "Reshape Expand Tile ConstantOfShape", ("dynamic-rank",))
def shape_length(g: Builder, node: NodeProto) -> list[str]:
    """Reshapes a computed shape to its own length, which tells the provider the rank of the result."""
    *data, shape = node.input
    require(g.value(shape) is None and not g.producer(shape, "Reshape"))
    return g.again(node, [*data, g.reshape(shape, g.size(shape, 0))])


@rewrite("own-constant", codes=("constant-output",))
def own_constant(g: Builder, node: NodeProto) -> list[str]:
    """Gives a node its own copy of a constant that is also an output."""
    values = [g.value(name) if name in g.graph.outputs else None for name in node.input]
    require(any(value is not None for value in values))
    pairs = zip(node.input, values, strict=True)
    return g.again(node, [name if value is None else g.constant(value) for name, value in pairs])


@rewrite("pad-channels", "Conv", ("conv-channels",))
def pad_channels(g: Builder, node: NodeProto) -> list[str]:
    """Pads the input channels of a Conv and of its kernel with zeros, to a multiple of 4."""
    x, kernel, *bias = node.input
    rank, missing = g.rank(kernel), -g.size(kernel, 1) % 4
    require(missing and attribute(node, "group", 1) == 1)
    pads = [missing if index == rank + 1 else 0 for index in range(2 * rank)]
    return g.again(node, [g.op("Pad", x, pads), g.op("Pad", kernel, pads), *bias])


@rewrite("kernel-shape", "Conv com.microsoft:FusedConv", ("kernel-shape",))
def kernel_shape(g: Builder, node: NodeProto) -> list[str]:
    """States the kernel_shape that a Conv leaves to its weights."""
    require(not attribute(node, "kernel_shape"))
    kernel = node.input[1]
    return g.again(node, node.input, kernel_shape=[g.size(kernel, axis) for axis in range(2, g.rank(kernel))])


@rewrite("swap-factors", "Mul", ("scale-first",))
def swap_factors(g: Builder, node: NodeProto) -> list[str]:
    """Swaps the factors of a Mul."""
    return g.again(node, node.input[::-1])


_ELEMENTWISE = """
    Abs Acos Asin Atan Cos Cosh Elu Erf GreaterOrEqual HardSigmoid LeakyRelu Less LessOrEqual Log Mod Not Or
    Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Sum Tan Tanh Xor
"""


@rewrite(
    "lift-scalars",
    f"{_ELEMENTWISE} ReduceSum ReduceMean ReduceL1 ReduceL2 ArgMax ArgMin ConvInteger MatMulInteger Gemm",
    ("dimension", "scalar-bias"),
)
def lift_scalars(g: Builder, node: NodeProto) -> str:
    """Gives the scalars that a node reads or makes a dimension of size 1."""
    if node.op_type in _ELEMENTWISE.split():
        require(not all(map(g.rank, node.input)))
        (result,) = g.again(node, [x if g.rank(x) else g.op("Unsqueeze", x, [0]) for x in node.input])
    elif node.op_type.endswith(("Integer", "Gemm")):
        extras = node.input[2:]
        require(any(x and not g.rank(x) for x in extras))
        # WebGPU would take a Reshape of a zero point, and copy it there and back for the node on the CPU.
        lifted = (x and (x if g.rank(x) else g.op("Unsqueeze", x, [0])) for x in extras)
        (result,) = g.again(node, [*node.input[:2], *lifted])
        return result
    else:
        x = node.input[0]
        require(g.rank(x) and not g.rank(node.output[0]))
        # ONNX Runtime does not reduce an empty input over a negative axis, and the Squeeze would then fail.
        never_empty = all(g.graph.facts.has_size(x, axis) for axis in range(g.rank(x)))
        require(never_empty or min(g.setting(node, "axes", 1) or [0]) >= 0)
        (result,) = g.again(node, node.input, keepdims=1)
    return result if g.rank(node.output[0]) else g.op("Squeeze", result, list(range(g.rank(result))))
