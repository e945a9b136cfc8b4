"""Elementwise operators, spelled with commoner ones. NaN and the infinities come out as they did."""

import math
from functools import reduce

from onnx import NodeProto

from onnx_partition.model.walk import attribute
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.elements import FLOATS, largest
from onnx_partition.rewrites.nodes import padded_inputs, require
from onnx_partition.rewrites.rule import REFUSED, TYPE_REFUSED, in_float32, rewrite


@rewrite("isnan", "IsNaN")
def isnan(g: Builder, node: NodeProto) -> str:
    """IsNaN as a comparison of a value with itself."""
    return g.op("Not", g.op("Equal", node.input[0], node.input[0]))


@rewrite("isinf", "IsInf")
def isinf(g: Builder, node: NodeProto) -> str:
    """IsInf as a comparison with the largest finite number."""
    x = node.input[0]
    positive, negative = attribute(node, "detect_positive", 1), attribute(node, "detect_negative", 1)
    require(g.element(x) in FLOATS)
    if not (positive or negative):
        return g.op("Expand", g.constant(False, "bool"), g.op("Shape", x))
    signed = g.op("Abs", x) if positive and negative else x if positive else g.op("Neg", x)
    return g.op("Greater", signed, largest(g.element(x)))


@rewrite("variadic", "Sum Mean Max Min")
def variadic(g: Builder, node: NodeProto) -> str:
    """Sum, Mean, Max and Min as operators of two inputs."""
    adds = node.op_type in ("Sum", "Mean")
    require(adds or len(node.input) != 2)
    if not adds or (node.op_type == "Sum" and len(node.input) <= 2):
        return reduce(lambda a, b: g.op("Add" if adds else node.op_type, a, b), node.input)
    total = reduce(lambda a, b: g.op("Add", a, b), map(g.widened, node.input))
    result = g.op("Div", total, len(node.input)) if node.op_type == "Mean" else total
    return g.cast(result, g.element(node.input[0]))


@rewrite("logic", "Or Xor")
def logic(g: Builder, node: NodeProto) -> str:
    """Or and Xor from And and Not."""
    a, b = node.input
    either = g.op("Not", g.op("And", g.op("Not", a), g.op("Not", b)))
    return either if node.op_type == "Or" else g.op("And", either, g.op("Not", g.op("And", a, b)))


@rewrite("bitwise-logic", "BitwiseAnd BitwiseOr BitwiseXor", suggested=False)
def bitwise_logic(g: Builder, node: NodeProto) -> str:
    """Bitwise operators on integers that were cast from booleans, as logical operators."""
    masks = [g.narrowest(name) for name in node.input]
    require(all(g.element(mask) == "bool" for mask in masks))
    return g.cast(g.op(node.op_type.removeprefix("Bitwise"), *masks), g.element(node.input[0]))


@rewrite("select-booleans", "Where", TYPE_REFUSED, suggested=False)
def select_booleans(g: Builder, node: NodeProto) -> str:
    """Where on booleans, from And, Or and Not."""
    condition, a, b = node.input
    require(g.element(a) == "bool")
    return g.op("Or", g.op("And", condition, a), g.op("And", g.op("Not", condition), b))


@rewrite("sign", "Sign")
def sign(g: Builder, node: NodeProto) -> str:
    """Sign as two selections."""
    x = node.input[0]
    return g.op("Where", g.op("Greater", x, 0), 1, g.op("Where", g.op("Less", x, 0), -1, x))


@rewrite("round", "Round")
def round_to_even(g: Builder, node: NodeProto) -> str:
    """Round from Floor, with halves going to the even neighbour."""
    below = g.op("Floor", node.input[0])
    fraction = g.op("Sub", node.input[0], below)
    odd = g.op("Sub", below, g.op("Mul", g.op("Floor", g.op("Mul", below, 0.5)), 2))
    nearest = g.op("Where", g.op("Greater", fraction, 0.5), g.op("Add", below, 1), below)
    return g.op("Where", g.op("Equal", fraction, 0.5), g.op("Add", below, odd), nearest)


@rewrite("mod", "Mod", REFUSED + TYPE_REFUSED, suggested=False)
def mod(g: Builder, node: NodeProto) -> str:
    """Mod of integers, from division."""
    a, b = node.input
    require("int" in g.element(a))
    divisor, stated = b, g.value(b)
    if g.element(a).startswith("int") and (stated is None or -1 in stated):
        # The lowest number over -1 overflows, which kills the process. Over 1 it leaves the same.
        divisor = g.op("Where", g.op("Equal", b, -1), 1, b)
    rest = g.op("Sub", a, g.op("Mul", g.op("Div", a, divisor), divisor))
    if attribute(node, "fmod") or g.element(a).startswith("u"):
        return rest
    below = g.op("And", g.op("Less", rest, 0), g.op("Greater", b, 0))
    above = g.op("And", g.op("Greater", rest, 0), g.op("Less", b, 0))
    moved = g.op("Add", rest, b)
    return g.op("Where", below, moved, g.op("Where", above, moved, rest))


@rewrite("power", "Pow", REFUSED + TYPE_REFUSED)
def power(g: Builder, node: NodeProto) -> str:
    """Pow with a small whole exponent as products, or with its exponent in the base's type."""
    x, exponent = node.input[0], g.known(node.input[1])
    require(exponent.size == 1 and exponent.ndim <= g.rank(x))
    # For other exponents the kernel takes an integer through float64, which rounds and saturates.
    if exponent.item() in ((1, 2, 3, 4) if g.element(x) in FLOATS else (2, 3)):
        return reduce(lambda a, b: g.op("Mul", a, b), [x] * int(exponent.item()))
    converted = g.constant(exponent, g.element(x))
    require(g.element(x) != g.element(node.input[1]) and g.known(converted).item() == exponent.item())
    return g.op("Pow", x, converted)


@rewrite("clip", "Clip Relu", (*REFUSED, *TYPE_REFUSED, "pinned"))
def clip(g: Builder, node: NodeProto) -> str:
    """Clip and Relu as Max and Min, which read their bounds on the device."""
    x = node.input[0]
    require(not node.attribute)
    if node.op_type == "Relu":
        return g.op("Max", x, 0)
    for op_type, bound, side in zip(("Max", "Min"), padded_inputs(node, 3)[1:], (-1, 1), strict=True):
        if bound:
            stated = g.value(bound)
            if g.element(x) in FLOATS and (stated is None or math.isnan(stated.item())):  # NaN is no bound.
                bound = g.op("Where", g.op("Equal", bound, bound), bound, side * math.inf)
            x = g.op(op_type, x, bound if g.rank(bound) == 0 else g.reshape(bound))
        elif g.element(x) in FLOATS:  # An absent bound is the largest finite number, and so clips infinity.
            x = g.op(op_type, x, side * largest(g.element(x)))
    return x


@rewrite("negate", "Neg Abs", TYPE_REFUSED)
def negate(g: Builder, node: NodeProto) -> str:
    """Neg and Abs of signed integers, from Sub and Max."""
    x = node.input[0]
    require(g.element(x).startswith("int"))
    negated = g.op("Sub", 0, x)
    return negated if node.op_type == "Neg" else g.op("Max", x, negated)


@rewrite("tan", "Tan")
@in_float32
def tan(g: Builder, node: NodeProto) -> str:
    """Tan as Sin over Cos."""
    return g.op("Div", g.op("Sin", node.input[0]), g.op("Cos", node.input[0]))


@rewrite("hyperbolic", "Sinh Cosh")
@in_float32
def hyperbolic(g: Builder, node: NodeProto) -> str:
    """Sinh and Cosh from Exp and Tanh."""
    x = node.input[0]
    # Squaring exp(|x| / 2) overflows no sooner than the result does.
    root = g.op("Exp", g.op("Mul", g.op("Abs", x), 0.5))
    half = g.op("Mul", g.op("Mul", root, 0.5), root)
    cosh = g.op("Add", half, g.op("Div", 0.25, half))
    return cosh if node.op_type == "Cosh" else g.op("Mul", cosh, g.op("Tanh", x))


@rewrite("near-zero", "Log1p Expm1")
@in_float32
def near_zero(g: Builder, node: NodeProto) -> str:
    """Log1p and Expm1 from Log, Exp and Tanh, as precise near zero as they are."""
    x = node.input[0]
    if node.op_type == "Log1p":
        return _log1p(g, x)
    half = g.op("Tanh", g.op("Mul", x, 0.5))
    small = g.op("Div", g.op("Mul", half, 2), g.op("Sub", 1, half))
    return g.op("Where", g.op("Less", g.op("Abs", x), 1), small, g.op("Sub", g.op("Exp", x), 1))


def _log1p(g: Builder, x: str) -> str:
    return g.op("Where", g.op("Less", g.op("Abs", x), 1), small_log1p(g, x), g.op("Log", g.op("Add", x, 1)))


def small_log1p(g: Builder, x: str) -> str:
    """For finite x above -1. Corrects the logarithm, to first order, for what the sum lost."""
    total = g.op("Add", x, 1)
    return g.op("Add", g.op("Log", total), g.op("Div", g.op("Sub", x, g.op("Sub", total, 1)), total))


@rewrite("inverse-hyperbolic", "Asinh Acosh Atanh")
@in_float32
def inverse_hyperbolic(g: Builder, node: NodeProto) -> str:
    """Asinh, Acosh and Atanh from Log and Sqrt."""
    x = node.input[0]
    if node.op_type == "Atanh":
        return g.op("Mul", g.op("Sub", _log1p(g, x), _log1p(g, g.op("Neg", x))), 0.5)
    if node.op_type == "Acosh":
        size, above = x, g.op("Sub", x, 1)
        excess = g.op("Add", above, g.op("Mul", g.op("Sqrt", above), g.op("Sqrt", g.op("Add", x, 1))))
    else:
        size, square = g.op("Abs", x), g.op("Mul", x, x)
        excess = g.op("Add", size, g.op("Div", square, g.op("Add", g.op("Sqrt", g.op("Add", square, 1)), 1)))
    # Where a square could overflow, the 1 beside it no longer counts.
    large = g.op("Greater", size, math.sqrt(largest(g.element(x))) / 2)
    result = g.op("Where", large, g.op("Add", g.op("Log", size), math.log(2)), _log1p(g, excess))
    if node.op_type == "Acosh":
        return result
    return g.op("Where", g.op("Less", x, 0), g.op("Neg", result), result)


@rewrite("arctangent", "Atan Asin Acos")
def arctangent(g: Builder, node: NodeProto) -> str:
    """Atan, Asin and Acos as a series that is exact to float32's precision."""
    element = g.element(node.input[0])
    require(element != "double")
    x = g.cast(node.input[0], "float")
    if node.op_type == "Atan":
        return g.cast(_atan(g, x), element)
    below, above = g.op("Sub", 1, x), g.op("Add", 1, x)
    if node.op_type == "Asin":
        return g.cast(_atan(g, g.op("Div", x, g.op("Sqrt", g.op("Mul", below, above)))), element)
    return g.cast(g.op("Mul", _atan(g, g.op("Sqrt", g.op("Div", below, above))), 2), element)


def _atan(g: Builder, x: str) -> str:
    """Folds the argument into [-1, 1] and halves the angle, after which nine terms of the series do."""
    large = g.op("Greater", g.op("Abs", x), 1)
    t = g.op("Where", large, g.op("Div", -1, x), x)
    t = g.op("Div", t, g.op("Add", 1, g.op("Sqrt", g.op("Add", 1, g.op("Mul", t, t)))))
    series = g.polynomial(g.op("Mul", t, t), [2 * (-1) ** term / (2 * term + 1) for term in range(8, -1, -1)])
    angle = g.op("Mul", series, t)
    quarter = g.op("Where", g.op("Less", x, 0), -math.pi / 2, math.pi / 2)
    return g.op("Where", large, g.op("Add", angle, quarter), angle)


@rewrite("erf", "Erf")
def erf(g: Builder, node: NodeProto) -> str:
    """Erf from Exp and two polynomials, to float32's precision."""
    element = g.element(node.input[0])
    require(element in ("float", "float16"))
    x = g.op("Clip", g.cast(node.input[0], "float"), -4, 4)
    size, square = g.op("Abs", x), g.op("Mul", x, x)
    # Abramowitz and Stegun, 7.1.26. Its error is absolute, so near 0 the Taylor series takes over.
    t = g.op("Div", 1, g.op("Add", g.op("Mul", size, 0.3275911), 1))
    tail = g.polynomial(t, [1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0])
    far = g.op("Sub", 1, g.op("Mul", tail, g.op("Exp", g.op("Neg", square))))
    terms = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(5, -1, -1)]
    near = g.op("Mul", g.polynomial(square, terms), x)
    signed = g.op("Where", g.op("Less", x, 0), g.op("Neg", far), far)
    return g.cast(g.op("Where", g.op("Less", size, 0.5), near, signed), element)
