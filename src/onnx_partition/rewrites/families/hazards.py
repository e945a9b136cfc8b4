"""Cures for models that a provider accepts and then fails on."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from onnx import NodeProto, helper

from onnx_partition.model.repair import repair as repair_defects
from onnx_partition.model.shapes import infer_types
from onnx_partition.model.types import ValueType
from onnx_partition.model.walk import all_graphs, attribute
from onnx_partition.rewrites.adapters import has_no_zero
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.editing import copy_model
from onnx_partition.rewrites.elements import ELEMENT_NUMBERS
from onnx_partition.rewrites.graph import Graph
from onnx_partition.rewrites.nodes import copy_of, require, set_attribute
from onnx_partition.rewrites.rule import HAZARD, Edit, model_rewrite, rewrite

if TYPE_CHECKING:
    from onnx_partition.placement.analysis import Analysis


@model_rewrite("repair", ("duplicate-node-name", "wrong-value-type"))
def repair(graph: Graph, analysis: "Analysis") -> Iterator[Edit]:
    """Renames nodes that share a name, and removes declared types that are wrong."""
    proto = copy_model(graph.proto)
    if repairs := repair_defects(proto):
        yield Edit(proto, notes={"repair": repairs[0] if len(repairs) == 1 else f"{len(repairs)} defects"})


@model_rewrite("state-ranks", (HAZARD, "unknown-rank"))
def state_ranks(graph: Graph, analysis: "Analysis") -> Iterator[Edit]:
    """Declares the ranks that follow from the graph but that ONNX's own inference loses."""
    proto, inferred, count = copy_model(graph.proto), infer_types(graph.proto), 0
    for inner in all_graphs(proto.graph):
        declared = {value.name: value for value in (*inner.value_info, *inner.output)}
        for name in (name for node in inner.node for name in node.output if name):
            found = graph.facts.type(name)
            lost = name not in inferred or ValueType.from_proto(inferred[name]).rank is None
            if lost and found.name and found.shape is not None:
                sizes = [size if isinstance(size, int) else None for size in found.shape]
                value = declared.get(name) or inner.value_info.add(name=name)
                value.type.CopyFrom(helper.make_tensor_type_proto(ELEMENT_NUMBERS[found.name], sizes))
                count += 1
    if count:
        yield Edit(proto, notes={"state-ranks": f"{count} declared"})


@rewrite("reshape-allowzero", "Reshape", (HAZARD, "reshape-allowzero"))
def reshape_allowzero(g: Builder, node: NodeProto) -> str:
    """Drops allowzero from a Reshape whose shape can hold no zero."""
    require(attribute(node, "allowzero") and has_no_zero(g, node.input[1]))
    return g.op("Reshape", *node.input)


@rewrite("flatten-matmul", "MatMulInteger", (HAZARD,), about=None)
def flatten_matmul(g: Builder, node: NodeProto) -> str:
    """Reshapes the input of MatMulInteger to a matrix where its rank is unknown, and the result back."""
    x, weights = node.input[:2]
    require(g.type(x).rank is None and g.rank(weights) == 2)
    require(all(g.type(zero).elements == 1 for zero in node.input[2:3] if zero))
    depth, width = g.sizes(weights)
    product = g.op("MatMulInteger", g.reshape(x, -1, depth), *node.input[1:])
    return g.op("Reshape", product, g.join(g.slice(g.op("Shape", x), 0, 0, -1), width))


@rewrite("scalar-condition", "If", (HAZARD,))
def scalar_condition(g: Builder, node: NodeProto) -> list[str]:
    """Reshapes the condition of an If to one dimension."""
    require(g.type(node.input[0]).rank not in (0, 1))
    copy = copy_of(node)
    copy.input[0] = g.reshape(node.input[0], 1)
    g.keep(copy)
    return list(copy.output)


_ELEMENTWISE = """
    Abs Acos Asin Atan Cos Cosh Elu Erf GreaterOrEqual HardSigmoid LeakyRelu Less LessOrEqual Log Mod Not Or
    Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Sum Tan Tanh Xor
"""


@rewrite(
    "lift-scalars", f"{_ELEMENTWISE} ReduceSum ReduceMean ReduceL1 ReduceL2 ArgMax ArgMin", ("dimension",)
)
def lift_scalars(g: Builder, node: NodeProto) -> str:
    """Gives the scalars that a node reads or makes a dimension of size 1."""
    copy = copy_of(node)
    copy.output[0] = g.fresh(f"{node.op_type}_output")
    if node.op_type in _ELEMENTWISE.split():
        copy.input[:] = [name if g.rank(name) else g.op("Unsqueeze", name, [0]) for name in node.input]
    elif g.rank(node.input[0]) and not g.rank(node.output[0]):
        set_attribute(copy, "keepdims", 1)
    require(copy.input != node.input or copy.attribute != node.attribute)
    (result,) = g.emit(copy, g.opset)
    return result if g.rank(node.output[0]) else g.op("Squeeze", result, list(range(g.rank(result))))
