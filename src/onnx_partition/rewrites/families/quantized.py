"""Integer-quantised operators as float ones. Weights stay integers in the file, and convert at load."""

from collections.abc import Iterator

import numpy as np
from onnx import NodeProto

from onnx_partition.model.walk import attribute
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.families.types import integer_range, scale_and_zero
from onnx_partition.rewrites.graph import SourceGraph
from onnx_partition.rewrites.nodes import InapplicableError, attributes, input_at, padded_inputs, require
from onnx_partition.rewrites.rule import REFUSED, TYPE_REFUSED, microsoft, rewrite

_INTEGER = ("MatMulInteger", "ConvInteger")
_UNARY = ("Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool")
_OPERATORS = (
    "QuantizeLinear DynamicQuantizeLinear MatMulInteger ConvInteger QLinearConv QLinearMatMul "
    + microsoft(
        "DynamicQuantizeLSTM DynamicQuantizeMatMul MatMulIntegerToFloat QGemm "
        + " ".join(f"QLinear{operator}" for operator in ("Add", "Mul", "Concat", *_UNARY))
    )
)


def _ends(graph: SourceGraph, node: NodeProto) -> Iterator[NodeProto]:
    """An integer product is replaced together with the bias, Cast and Mul that make it a float again."""
    if node.op_type == "DynamicQuantizeLinear":
        for reader in graph.readers.get(node.output[0], []):
            if reader.op_type != node.op_type:
                yield from _ends(graph, reader)
    elif node.op_type == "QuantizeLinear":
        yield from (each for each in graph.with_readers(node) if each.op_type == "DequantizeLinear")
    elif node.op_type in _INTEGER:
        cast = graph.only_reader((graph.only_reader(node.output[0], "Add") or node).output[0], "Cast")
        yield (cast and graph.only_reader(cast.output[0], "Mul")) or node
    else:
        yield node


@rewrite("dequantize", _OPERATORS, REFUSED + TYPE_REFUSED, locate=_ends, lossy=True)
def dequantize(g: Builder, node: NodeProto) -> str | list[str]:
    """Computes integer-quantised operators in float, without rounding the activations between them."""
    if node.op_type == "Mul":
        return _rescaled_product(g, node)
    if node.op_type == "DequantizeLinear":
        rounded = g.made_by(node.input[0], "QuantizeLinear")
        pairs = zip(node.input[1:], rounded.input[1:], strict=False)
        require(all(np.array_equal(g.known(ours), g.known(theirs)) for ours, theirs in pairs))
        return _clipped(g, rounded)
    if node.op_type in _INTEGER:
        product = _product(g, node, _real(g, node.input[0], "", input_at(node, 2)), "")
        return g.cast(g.op("Round", product), "int32")
    if node.op_type == "DynamicQuantizeLSTM":
        return _lstm(g, node)
    if node.op_type == "DynamicQuantizeMatMul":
        x, weights, scale, zero, bias = padded_inputs(node, 5)
        return g.plus(g.op("MatMul", x, _real(g, weights, scale, zero)), bias)
    if node.op_type == "MatMulIntegerToFloat":
        a, b, a_scale, b_scale, a_zero, b_zero, bias = padded_inputs(node, 7)
        return g.plus(g.op("MatMul", _real(g, a, a_scale, a_zero), _real(g, b, b_scale, b_zero)), bias)
    return _linear(g, node)


def _real(g: Builder, name: str, scale: str, zero: str, *, trailing: int = 0) -> str:
    """The values that integers stand for. A scale by channel has `trailing` axes after its own.

    Not DequantizeLinear, which the optimiser would leave in the graph and fuse into integer operators again.
    """
    element = g.element(scale) if scale else "float"
    rounded = g.producer(name, "QuantizeLinear")
    if rounded and rounded.output[0] in g.made and [scale, zero] == padded_inputs(rounded, 3)[1:]:
        return _clipped(g, rounded)
    result = g.cast(name, element)
    for op_type, factor in (("Sub", zero), ("Mul", scale)):
        if factor:
            factor = g.cast(factor, element)
            by_channel = trailing and g.type(factor).elements != 1
            result = g.op(op_type, result, g.reshape(factor, -1, *[1] * trailing) if by_channel else factor)
    return result


def _clipped(g: Builder, quantize: NodeProto) -> str:
    """The input of a QuantizeLinear, within its range: quantisers leave out a Relu that the range implies."""
    scale, zero = scale_and_zero(g, quantize)
    return g.op("Clip", quantize.input[0], *((end - zero) * scale for end in integer_range(g, quantize)))


def _product(g: Builder, node: NodeProto, x: str, weight_scale: str) -> str:
    """MatMulInteger or ConvInteger on a float input."""
    weights, zero = node.input[1], input_at(node, 3)
    require(not input_at(node, 2) or g.type(node.input[2]).elements == 1)
    if node.op_type == "MatMulInteger":
        return g.op("MatMul", x, _real(g, weights, weight_scale, zero))
    kernel = _real(g, weights, weight_scale, zero, trailing=g.rank(weights) - 1)
    return g.op("Conv", x, kernel, **attributes(node))


def _rescaled_product(g: Builder, last: NodeProto) -> str:
    """Mul(Cast(product + bias), scale), where the scale is the input's times the weights'."""
    cast, scale = _either(g, last, "Cast")
    require(g.element(scale) == "float")
    total = g.producer(cast.input[0], "Add")
    product, bias = _either(g, total, *_INTEGER) if total else (g.made_by(cast.input[0], *_INTEGER), "")
    quantize, scales = g.producer(product.input[0], "DynamicQuantizeLinear"), g.producer(scale, "Mul")
    zero = input_at(product, 2)
    if not (quantize and scales and quantize.output[1] in scales.input and zero == quantize.output[2]):
        whole = _product(g, product, _real(g, product.input[0], "", zero), "")
        return g.op("Mul", g.plus(whole, bias and g.cast(bias, "float")), scale)
    weight_scale = scales.input[1] if scales.input[0] == quantize.output[1] else scales.input[0]
    broadcasts = product.op_type == "MatMulInteger" or g.type(weight_scale).elements == 1
    folds = g.rank(weight_scale) <= 1 and broadcasts
    result = _product(g, product, quantize.input[0], weight_scale if folds else "")
    result = result if folds else g.op("Mul", result, weight_scale)
    return g.plus(result, bias and _real_bias(g, bias, scale))


def _either(g: Builder, node: NodeProto, *op_types: str) -> tuple[NodeProto, str]:
    """The producer of one of two inputs, and the other input."""
    for slot in (0, 1):
        if producer := g.producer(node.input[slot], *op_types):
            return producer, node.input[1 - slot]
    raise InapplicableError


def _real_bias(g: Builder, bias: str, scale: str) -> str:
    """Older quantisers round a float bias at run time: Reshape(Cast(Floor(Div(bias, scale))))."""
    reshape = g.producer(bias, "Reshape")
    name = reshape.input[0] if reshape else bias
    while rounding := g.producer(name, "Cast", "Floor", "Round"):
        name = rounding.input[0]
    division = g.producer(name, "Div")

    def factors(tensor: str) -> set[str] | str:
        return set(product.input) if (product := g.producer(tensor, "Mul")) else tensor

    if division is None or factors(scale) != factors(division.input[1]):
        return g.op("Mul", g.cast(bias, "float"), scale)
    return g.op("Reshape", division.input[0], reshape.input[1]) if reshape else division.input[0]


def _lstm(g: Builder, node: NodeProto) -> list[str]:
    inputs = padded_inputs(node, 12)
    for slot, (scale, zero) in ((1, inputs[8:10]), (2, inputs[10:12])):
        scale, zero = (g.reshape(name, g.size(inputs[slot], 0), 1, -1) for name in (scale, zero))
        inputs[slot] = g.transpose(_real(g, inputs[slot], scale, zero), (0, 2, 1))
    return g.ops(len(node.output), "LSTM", *inputs[:8], **attributes(node))


def _linear(g: Builder, node: NodeProto) -> str:
    """A QLinear operator: each operand, and the result, has a scale and a zero point."""
    kind, inputs = node.op_type.removeprefix("QLinear"), padded_inputs(node, 9)
    require(node.op_type.startswith("Q") and not attribute(node, "channels_last"))
    if kind == "Concat":
        parts = [_real(g, *node.input[slot : slot + 3]) for slot in range(2, len(node.input), 3)]
        result, output = g.op("Concat", *parts, **attributes(node)), inputs[:2]
    elif kind in _UNARY:
        result, output = g.op(kind, _real(g, *inputs[:3]), **attributes(node, "channels_last")), inputs[3:5]
    elif kind in ("Conv", "QGemm"):
        trailing = g.rank(inputs[3]) - 1 if kind == "Conv" else attribute(node, "transB", 0)
        bias, output = (inputs[8], inputs[6:8]) if kind == "Conv" else (inputs[6], inputs[7:9])
        bias = bias and _real(g, bias, g.op("Mul", inputs[1], inputs[4]), "")
        operands = _real(g, *inputs[:3]), _real(g, *inputs[3:6], trailing=trailing), bias
        own = attributes(node) | ({"beta": attribute(node, "alpha")} if kind == "QGemm" else {})
        result = g.op(kind.removeprefix("Q"), *operands, **own)
    else:
        result, output = g.op(kind, _real(g, *inputs[:3]), _real(g, *inputs[3:6])), inputs[6:8]
    if not output[0]:
        return result
    return g.op("QuantizeLinear", result, output[0], output[1] or g.constant(0, g.element(node.output[0])))
