"""QuantizeLinear and its kin in forms that providers do not fail on. Unlike `dequantize`, these are exact."""

from onnx import NodeProto

from onnx_partition.model.walk import attribute
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.families.types import SMALL, integer_range
from onnx_partition.rewrites.nodes import input_at, padded_inputs, require
from onnx_partition.rewrites.rule import HAZARD, microsoft, rewrite

_LINEAR = "QuantizeLinear DequantizeLinear"
_SLOTS = {"QLinearConv": (4, 5), "DynamicQuantizeMatMul": (2, 3), "QAttention": (4, 7)}
"""Those of the scale and the zero point, where they are not 1 and 2."""


@rewrite(
    "zero-points",
    f"{_LINEAR} QLinearConv {microsoft(f'{_LINEAR} DynamicQuantizeMatMul QAttention')}",
    ("zero-point", "zero-point-shape"),
)
def zero_points(g: Builder, node: NodeProto) -> list[str]:
    """Gives a quantised tensor as many zero points as it has scales."""
    scale_slot, zero_slot = _SLOTS.get(node.op_type, (1, 2))
    inputs = padded_inputs(node, max(len(node.input), zero_slot + 1))
    scale, zero = inputs[scale_slot], inputs[zero_slot]
    quantized = node.output[0] if node.op_type == "QuantizeLinear" else zero or inputs[scale_slot - 1]
    element = g.element(quantized)
    has_too_few = not zero or (g.type(zero).elements == 1 and g.type(scale).elements != 1)
    require(element in (*SMALL, "int32") and has_too_few)
    inputs[zero_slot] = g.op("Expand", zero or g.constant(0, element), g.join(*g.dims(scale)))
    return g.again(node, inputs)


@rewrite("quantize-arithmetic", f"{_LINEAR} {microsoft(_LINEAR)}", (HAZARD,))
def quantize_arithmetic(g: Builder, node: NodeProto) -> str:
    """QuantizeLinear and DequantizeLinear as float arithmetic and a Cast."""
    quantizes = node.op_type == "QuantizeLinear"
    stored = g.element(node.output[0] if quantizes else node.input[0])
    require(stored in (*SMALL, "int32") and not attribute(node, "precision"))
    # Without blocks, the CPU's float16 kernel truncates where it should round.
    require(not quantizes or g.element(node.input[0]) != "float16" or attribute(node, "block_size"))
    x, scale = g.cast(node.input[0], "float"), _spread(g, node, node.input[1])
    zero = input_at(node, 2) and _spread(g, node, node.input[2])
    if quantizes:
        whole = g.plus(g.op("Round", g.op("Div", x, scale)), zero)
        low, high = integer_range(g, node)
        result = g.op("Where", g.op("Greater", whole, low), g.op("Clip", whole, low, high), low)  # NaN too.
    else:
        result = g.op("Mul", g.op("Sub", x, zero) if zero else x, scale)
    return g.cast(result, g.element(node.output[0]))


def _spread(g: Builder, node: NodeProto, parameter: str) -> str:
    """A scale or a zero point in float32, shaped to broadcast to the node's input."""
    x, values = node.input[0], g.cast(parameter, "float")
    if g.type(parameter).elements == 1:
        return g.reshape(values) if g.rank(parameter) else values
    axis = attribute(node, "axis", 1) % g.rank(x)
    if block := attribute(node, "block_size"):
        return g.op("Gather", values, g.op("Div", g.count(g.dim(x, axis)), block), axis=axis)
    return g.reshape(values, -1, *[1] * (g.rank(x) - axis - 1))


@rewrite("unfuse-quantizer", microsoft("DynamicQuantizeMatMul"), (HAZARD, "unquantized-input"))
def unfuse_quantizer(g: Builder, node: NodeProto) -> str:
    """DynamicQuantizeMatMul as DynamicQuantizeLinear and MatMulInteger."""
    x, weights, weight_scale, weight_zero, bias = padded_inputs(node, 5)
    whole, scale, zero = g.ops(3, "DynamicQuantizeLinear", x)
    product = g.cast(g.op("MatMulInteger", whole, weights, zero, weight_zero), "float")
    result = g.op("Mul", product, g.op("Mul", scale, weight_scale))
    return g.plus(result, bias)
