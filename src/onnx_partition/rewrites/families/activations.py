"""Activation functions, and whatever else ONNX defines by a function body."""

import math
from collections.abc import Iterator

from onnx import NodeProto, TensorProto, helper, numpy_helper

from onnx_partition.model.functions import expand_node
from onnx_partition.model.schemas import find_schema
from onnx_partition.model.shapes import type_proto
from onnx_partition.model.walk import attribute, subgraphs
from onnx_partition.rewrites.builder import Builder, saturates
from onnx_partition.rewrites.elements import FLOATS
from onnx_partition.rewrites.families.elementwise import small_log1p
from onnx_partition.rewrites.graph import SourceGraph
from onnx_partition.rewrites.nodes import InapplicableError, input_at, require
from onnx_partition.rewrites.rule import in_float32, microsoft, rewrite

_FIRST_GELU = 20
"""From this opset the optimiser turns the usual spelling of Gelu back into the operator."""


@rewrite("gelu", "Gelu " + microsoft("Gelu BiasGelu FastGelu"))
def gelu(g: Builder, node: NodeProto) -> str:
    """Gelu and its variants from Erf or Tanh."""
    x = g.plus(node.input[0], input_at(node, 1))
    if node.op_type == "FastGelu" or attribute(node, "approximate") == "tanh":
        # The cube of 41 overflows float16, and the curve is flat long before. The Clip also keeps the
        # optimiser from making a FastGelu, which fails on a scalar.
        near = g.op("Clip", x, -10, 10) if g.element(x) == "float16" or g.type(x).rank == 0 else x
        cubic = g.op("Add", near, g.op("Mul", g.op("Pow", near, g.constant(3, g.element(x))), 0.044715))
        curve = g.op("Tanh", g.op("Mul", cubic, math.sqrt(2 / math.pi)))
    elif g.opset < _FIRST_GELU:
        curve = g.op("Erf", g.op("Div", x, math.sqrt(2)))
    else:
        curve = g.op("Erf", g.op("Mul", x, math.sqrt(0.5)))
    return g.op("Mul", g.op("Mul", x, 0.5), g.op("Add", curve, 1))


def _division_in_gelu(graph: SourceGraph, last: NodeProto) -> Iterator[NodeProto]:
    nodes = [last]
    for _ in range(4):
        nodes = [graph.producers[name] for node in nodes for name in node.input if name in graph.producers]
        yield from (
            node for node in nodes if node.op_type == "Div" and graph.only_reader(node.output[0], "Erf")
        )
        nodes = [node for node in nodes if node.op_type in ("Mul", "Add", "Erf")]


@rewrite("unfuse-gelu", "Gelu", locate=_division_in_gelu, suggested=False)
def unfuse_gelu(g: Builder, node: NodeProto) -> str:
    """Respells a written-out Gelu so that the optimiser does not make the operator of it."""
    return g.op("Mul", node.input[0], 1 / g.known(node.input[1]).astype(float))


@rewrite("swish", "Swish HardSwish Mish com.microsoft:QuickGelu")
def swish(g: Builder, node: NodeProto) -> str:
    """Swish, HardSwish, Mish and QuickGelu as the input times a gate."""
    x = node.input[0]
    if node.op_type == "HardSwish":
        return g.op("Mul", x, g.op("HardSigmoid", x, alpha=1 / 6, beta=0.5))
    if node.op_type == "Mish":
        return g.op("Mul", x, g.op("Tanh", g.op("Softplus", x)))
    alpha = attribute(node, "alpha", 1 if node.op_type == "Swish" else 1.702)
    if g.element(x) == "double":  # The optimiser would make a QuickGelu, which has no such kernel.
        return g.op("Div", x, g.op("Add", g.op("Exp", g.op("Mul", x, -alpha)), 1))
    return g.op("Mul", x, g.op("Sigmoid", x if alpha == 1 else g.op("Mul", x, alpha)))


@rewrite("softplus", "Softplus")
@in_float32
def softplus(g: Builder, node: NodeProto) -> str:
    """Softplus from Exp and Log, in the form that cannot overflow."""
    x = node.input[0]
    return g.op("Add", g.op("Relu", x), small_log1p(g, g.op("Exp", g.op("Neg", g.op("Abs", x)))))


def _axes_of_softmax(g: Builder, node: NodeProto) -> list[int]:
    if g.graph.opset >= 13:
        return [attribute(node, "axis", -1)]
    rank = g.rank(node.input[0])
    return list(range(attribute(node, "axis", 1) % rank, rank))


@rewrite("log-softmax", "LogSoftmax")
@in_float32
def log_softmax(g: Builder, node: NodeProto) -> str:
    """LogSoftmax from reductions."""
    x, axes = node.input[0], _axes_of_softmax(g, node)
    shifted = g.op("Sub", x, g.op("ReduceMax", x, axes))
    return g.op("Sub", shifted, g.op("Log", g.op("ReduceSum", g.op("Exp", shifted), axes)))


@rewrite("hardmax", "Hardmax")
def hardmax(g: Builder, node: NodeProto) -> str:
    """Hardmax as the first place where the input equals its maximum."""
    x, axes = node.input[0], _axes_of_softmax(g, node)
    require(len(axes) == 1)
    peaks = g.cast(g.op("Equal", x, g.op("ReduceMax", x, axes)), "float")
    first = g.op("Equal", g.op("Mul", peaks, g.op("CumSum", peaks, g.constant(axes[0]))), 1)
    return g.cast(first, g.element(x))


_DEFINED_BY_BODIES = """
    BlackmanWindow CastLike CausalConvWithState Celu CenterCropPad DynamicQuantizeLinear Elu GeGLU
    GreaterOrEqual GroupedMatMul HammingWindow HannWindow HardSigmoid LeakyRelu LessOrEqual LogCumSumExp
    NegativeLogLikelihoodLoss PRelu ReduceL1 ReduceLogSum ReduceSumSquare Selu Shrink
    SoftmaxCrossEntropyLoss Softsign SwiGLU ThresholdedRelu
"""


@rewrite("function-body", _DEFINED_BY_BODIES)
def function_body(g: Builder, node: NodeProto) -> list[str]:
    """An operator as the function body by which ONNX defines it."""
    if node.op_type == "DynamicQuantizeLinear":
        return _dynamic_quantization(g, node.input[0])
    # The body would round Shrink's threshold and bias to the input's type.
    require(node.op_type != "Shrink" or g.element(node.input[0]) in FLOATS)
    require(node.op_type != "CastLike" or saturates(node))
    opset, body = _body(g, node)
    names = {name: name for name in node.input} | {"": ""}
    for inner in body:
        require(not inner.domain and not any(subgraphs(inner)))
        inner.input[:] = [names[name] for name in inner.input]
        inner.name = g.fresh(inner.op_type)
        outputs = list(inner.output)
        inner.output[:] = [name and g.fresh(f"{inner.op_type}_output") for name in outputs]
        if inner.op_type == "Constant":
            value = helper.get_attribute_value(inner.attribute[0])
            results = [g.constant(numpy_helper.to_array(value) if isinstance(value, TensorProto) else value)]
        elif inner.op_type == "CastLike":
            results = [g.cast(inner.input[0], g.element(inner.input[1]))]
        else:
            results = g.emit(inner, opset)
        names.update(zip(outputs, results, strict=False))
    return [names.get(name, "") for name in node.output]


def _dynamic_quantization(g: Builder, x: str) -> list[str]:
    """Unlike ONNX's body, which divides by zero there, the kernel gives a tensor of zeros a scale of 1."""
    low = g.op("Min", g.op("ReduceMin", x, keepdims=0), 0)
    span = g.op("Sub", g.op("Max", g.op("ReduceMax", x, keepdims=0), 0), low)
    scale = g.op("Where", g.op("Greater", span, 0), g.op("Div", span, 255), 1)
    zero = g.cast(g.op("Round", g.op("Clip", g.op("Div", g.op("Neg", low), scale), 0, 255)), "uint8")
    return [g.op("QuantizeLinear", x, scale, zero), scale, zero]


def _body(g: Builder, node: NodeProto) -> tuple[int, list[NodeProto]]:
    """Many old operators were given a body only at opset 18."""
    require(all(g.type(name).name for name in node.input if name))
    own = find_schema("", node.op_type, g.graph.opset)
    types = [type_proto(g.type(name)) if name else None for name in node.input]
    for opset in (g.graph.opset, max(g.graph.opset, 18)):
        schema = find_schema("", node.op_type, opset)
        same = own and schema and own.attributes.keys() == schema.attributes.keys()
        if same and (body := expand_node(node, {"": opset}, types, {}, g.fresh)):
            return opset, body
    raise InapplicableError
