"""Nodes in types that a provider refuses."""

from dataclasses import replace

import numpy as np

from tools.lab.differential.drawing import const
from tools.lab.differential.patterns import case


@case("undo-widening")
def undo_widening(d):
    text = f"""a = Cast<to=11>(x) t = Transpose(a)
        b = {d.one("Mul", "Div", "Add", "Max")}(t, k) y = Cast<to=1>(b)"""
    return d.graph(text, x=d.awkward(*d.shape(1)), k=const(np.float32(0.3), np.float64), tolerance=0)


@case("cast-early")
def cast_early(d):
    last = d.one("Cast<to=1>(b)", "Gather(table, b)")
    tensors = {"x": d.integers(-4, 3, 2, 3), "axes": const([1]), "table": const(d.floats(4, 2))}
    return d.graph(f"a = Unsqueeze(x, axes) b = Transpose(a) y = {last}", **tensors)


@case("cast-as-select")
def cast_as_select(d):
    return d.graph(
        f"a = {d.one('Not', 'Identity')}(x) c = Cast<to=7>(a) y = Neg(c)", x=d.booleans(*d.shape())
    )


@case("widen-to-float")
def widen_to_float(d):
    if d.flag():
        return d.node("Sqrt", d.awkward(*d.shape(), dtype=np.float16), tolerance=0)
    return d.node("Concat", d.booleans(2, 3), d.booleans(1, 3), axis=0)


@case("widen-to-int32")
def widen_to_int32(d):
    return d.node("Tile", d.integers(-128, 127, 2, 3, dtype=d.one(np.int8, np.uint16, bool)), const([2, 1]))


@case("narrow")
def narrow(d):
    if d.flag():
        return d.graph(
            "a = Exp(x) b = Mul(a, k) y = Sqrt(b)", x=d.floats(3, dtype=float), k=const(0.1, float)
        )
    text = "s = Shape(x) z = ConstantOfShape<value=int64[1]{3}>(s) a = Add(x, z) y = Min(a, most)"
    return d.graph(text, x=d.integers(-99, 99, *d.shape(1)), most=const(2**62))


@case("fold-quantized")
def fold_quantized(d):
    dtype, shape = d.one(np.int8, np.uint8), d.shape(0, 1, smallest=1)
    whole, source = d.one(("", "q"), ("r = QuantizeLinear(w, scale, zero)", "r"))
    constants = {"w": const(30 * d.floats(*shape)), "q": const(d.integers(0, 99, *shape), dtype)}
    constants |= {"scale": const(d.one(0.1, 0.37)), "zero": const(d.number(0, 9), dtype)}
    text = f"{whole} c = DequantizeLinear({source}, scale, zero) y = Add(x, c)"
    return d.graph(text, tolerance=0, x=d.floats(*shape), **constants)


@case("undo-widening")
def infinity_tested_in_double(d):
    x = d.awkward(*d.shape(), dtype=d.one(np.float16, np.float32))
    return d.graph(f"w = Cast <to = 11> (x) y = {d.one('IsInf', 'IsNaN')}(w)", x=x)


@case("round-in-float")
def round_in_float(d):
    x = d.one(40 * d.floats(*d.shape()), d.awkward(*d.shape()), np.arange(-9, 9, dtype=np.float32) / 4)
    zero = d.one(None, const(3, np.int8), const(128, np.uint8))
    return d.node("QuantizeLinear", x, const(d.one(0.5, 0.1)), zero, opset=d.one(13, 19))


@case("undo-widening")
def beside_a_constant_near_the_limits(d):
    use = d.one("Where(c, k, w)", "Max(w, k)", "Equal(w, k)", "Less(w, k)", "Clip(w, k)")
    x = d.extremes(6, dtype=d.one(np.uint8, np.int16, np.int32))
    drawn = d.graph(f"w = Cast<to=7>(x) y = {use}", x=x, c=d.booleans(6), k=const(d.extremes()))
    return replace(drawn, may_refuse=True)


@case("undo-widening")
def clipped_in_double(d):
    bounds = d.one("low, high", "low", '"", high')
    constants = {"low": const(-1.5, float), "high": const(d.one(2.0, 0.1), float)}
    drawn = d.graph(f"w = Cast<to=11>(x) y = Clip(w, {bounds})", x=d.awkward(9), tolerance=0, **constants)
    return replace(drawn, may_refuse=True)


@case("undo-widening")
def cast_twice(d):
    source, wide = d.one((np.int32, 7), (np.uint8, 7), (np.int16, 11))
    target = d.one(1, 9, 6) if wide == 7 else 1
    return d.graph(f"w = Cast<to={wide}>(x) y = Cast<to={target}>(w)", x=d.extremes(6, dtype=source))


@case("narrow")
def mask_arithmetic(d):
    text = """ids = Clip(x, low, high) e = Gather(table, ids) y = Relu(e)
        n = ReduceSum(mask, one) m = Sub(n, one) z = Cast<to=6>(m)"""
    constants = {"low": const(0), "high": const(2), "one": const([1]), "table": const(d.floats(3, 4))}
    return d.graph(text, outputs="y, z", x=d.integers(-2, 9, 2, 3), mask=d.integers(0, 1, 2, 5), **constants)
