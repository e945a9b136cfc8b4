"""Models that the elementwise and activation rewrites refuse."""

from tests.rewrites.refusals import Refusal

REFUSALS = [
    Refusal("erf", "float64", "(double[2] x) => (y) { y = Erf(x) }"),
    Refusal("isinf", "8-bit floats", "(float8e5m2[2] x) => (y) { y = IsInf(x) }", opset=20),
    Refusal("variadic", "it has two inputs already", "(float[2] x) => (y) { y = Max(x, x) }"),
    Refusal("bitwise-logic", "true integers", "(int32[2] x) => (y) { y = BitwiseAnd(x, x) }"),
    Refusal("select-booleans", "numbers", "(bool[2] c, float[2] x) => (y) { y = Where(c, x, x) }"),
    Refusal("mod", "floats", "(float[2] x) => (y) { y = Mod<fmod = 1>(x, x) }"),
    Refusal("power", "the exponent adds an axis",
        "(float[2] x) => (y) <float[1,1] e = {2}> { y = Pow(x, e) }"),
    Refusal("power", "the base's type cannot hold the exponent",
        "(int32[2] x) => (y) <float e = {0.5}> { y = Pow(x, e) }"),
    Refusal("power", "the exponent can be overridden",
        "(float[2] x, float e = {2}) => (y) { y = Pow(x, e) }"),
    Refusal("clip", "the bounds are attributes", "(float[2] x) => (y) { y = Clip<min = 0.0>(x) }", opset=10),
    Refusal("negate", "floats, whose zero has a sign", "(float[2] x) => (y) { y = Neg(x) }"),
    Refusal("arctangent", "more digits than the series has", "(double[2] x) => (y) { y = Atan(x) }"),
    Refusal("hardmax", "several axes count as one", "(float[2,3,4] x) => (y) { y = Hardmax(x) }", opset=11),
    Refusal("function-body", "Shrink of integers", "(int32[2] x) => (y) { y = Shrink<lambd = 1.5>(x) }"),
    Refusal("function-body", "a cast that does not saturate",
        "(float[2] x, float8e4m3fn[1] t) => (y) { y = CastLike<saturate = 0>(x, t) }", opset=19),
    Refusal("function-body", "an input of unknown type",
        "(float[2] x) => (y) { a = ms.MurmurHash3<seed = 1>(x) y = GreaterOrEqual(a, a) }"),
    Refusal("function-body", "the body is of another version",
        "(float[2] x) => (y) { y = Selu<consumed_inputs = [0]>(x) }", opset=5),
    Refusal("function-body", "the body has a branch", "(float[2] x) => (y) { y = Selu(x) }", opset=29),
]  # fmt: skip
