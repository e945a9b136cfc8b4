"""Elementwise operators."""

from dataclasses import replace

import numpy as np

from tools.lab.differential.drawing import const
from tools.lab.differential.patterns import case, unary

unary("isnan", "IsNaN", opset=13)
unary("sign", "Sign", finite=True)
unary("round", "Round", tolerance=0)
unary("tan", "Tan", finite=True)
unary("arctangent", "Atan", "Asin", "Acos", tolerance=5e-7)
unary("inverse-hyperbolic", "Asinh", "Acosh", "Atanh")


@case("hyperbolic")
def hyperbolic(d):
    x = d.awkward(*d.shape())
    return d.node(d.one("Sinh", "Cosh"), np.where(abs(abs(x) - 89) < 1, np.float32(80), x))


@case("isinf")
def isinf(d):
    positive, negative = d.one((1, 1), (1, 0), (0, 1))
    return d.node(
        "IsInf", d.awkward(*d.shape()), opset=13, detect_positive=positive, detect_negative=negative
    )


@case("variadic")
def variadic(d):
    shape, operator = d.shape(), d.one("Sum", "Mean", "Max", "Min")
    inputs = [d.floats(*shape[d.number(0, len(shape)) :]) for _ in range(d.one(3, 4, 1))]
    return d.node(operator, *inputs, opset=d.one(9, 13))


@case("logic")
def logic(d):
    shape = d.shape()
    return d.node(d.one("Or", "Xor"), d.booleans(*shape), d.booleans(*shape[1:]))


@case("bitwise-logic")
def bitwise_logic(d):
    text = f"p = Cast<to=7>(a) q = Cast<to=7>(b) y = Bitwise{d.one('And', 'Or', 'Xor')}(p, q)"
    return d.graph(text, a=d.booleans(3, 4), b=d.booleans(4))


@case("select-booleans")
def select_booleans(d):
    return d.node("Where", d.booleans(3, 4), d.booleans(4), d.booleans(3, 1), reference=True)


@case("mod")
def mod(d):
    shape, dtype = d.shape(), d.one(np.int32, np.int64)
    divisors = d.integers(1, 4, *shape, dtype=dtype) * np.where(d.booleans(*shape), 1, -1).astype(dtype)
    return d.node("Mod", d.integers(-9, 9, *shape, dtype=dtype), divisors, fmod=d.flag())


@case("power")
def power(d):
    x = d.one(d.awkward(*d.shape()), d.integers(-9, 9, 4))
    return d.node("Pow", x, const(d.one(1, 2, 3, 4, 5), np.int32))


@case("clip")
def clip(d):
    if d.flag():
        return d.node("Relu", d.awkward(*d.shape()))
    low = d.one(d.floats(), None)
    return replace(d.node("Clip", d.awkward(*d.shape()), low, d.floats()), keeps_types=low is None)


@case("sign")
def sign_of_awkward_values(d):
    return replace(d.node("Sign", d.awkward(*d.shape())), keeps_types=True)


@case("negate")
def negate(d):
    return d.node(d.one("Neg", "Abs"), d.integers(-9, 9, *d.shape(), dtype=np.int32))


@case("near-zero")
def near_zero(d):
    x = d.one(d.awkward(*d.shape()), d.floats(5) * np.float32(1e-6))
    text = f"z = {d.one('Log1p', 'Expm1')}(x) y = Div(z, x)"  # The quotient shows the relative error.
    return d.graph(text, 29, reference=True, x=x)


@case("mod")
def mod_near_the_limits(d):
    dtype = d.one(np.int32, np.int64, np.uint8, np.int8)
    divisors = d.one(d.integers(2, 100, 6, dtype=dtype), np.full(6, np.iinfo(dtype).max, dtype))
    return replace(d.node("Mod", d.extremes(6, dtype=dtype), const(divisors), free=()), may_refuse=True)


@case("mod")
def lowest_over_minus_one(d):
    return d.node("Mod", d.extremes(6, dtype=np.int32), np.array([-1], np.int32), fmod=1)


@case("negate")
def negate_near_the_limits(d):
    return d.node(d.one("Neg", "Abs"), d.extremes(*d.shape(), dtype=d.one(np.int32, np.int64)))


@case("sign")
def sign_of_integers(d):
    return d.node("Sign", d.extremes(*d.shape(), dtype=d.one(np.int32, np.int64)))


@case("clip")
def clip_to_awkward_bounds(d):
    return d.node("Clip", d.floats(*d.shape()), d.awkward(), d.awkward())


@case("clip")
def clip_of_integers(d):
    dtype = d.one(np.int32, np.int64)
    return d.node("Clip", *(d.extremes(*shape, dtype=dtype) for shape in (d.shape(), (), ())))


@case("variadic")
def extremes_of_awkward_values(d):
    shape = d.shape()
    return d.node(d.one("Max", "Min"), *(d.awkward(*shape) for _ in range(3)), opset=13)


@case("erf")
def erf(d):
    x = d.awkward(*d.shape())
    return d.node("Erf", np.where(np.isnan(x), 0, x), tolerance=1e-6)  # The CPU's kernel may give 1 for NaN.
