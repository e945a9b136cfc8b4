"""Control flow."""

from dataclasses import replace

from tools.lab.differential.drawing import const
from tools.lab.differential.patterns import case

BRANCHES = """y = If(c) <
    then_branch = t () => (float[2,3] p) { k = Constant<value_float=2.0>() p = Mul(x, k) },
    else_branch = e () => (float[2,3] p) { k = Log(x) p = Neg(k) }>"""


@case("inline-if")
def inline_if(d):
    text = f"s = Shape(x) n = Gather(s, one) c = Equal(n, size) {BRANCHES}"
    return d.graph(text, free=(0,), x=d.awkward(2, 3), one=const(1), size=const(d.one(3, 4)))


@case("if-as-select")
def if_as_select(d):
    return d.graph(BRANCHES, free=(), x=d.awkward(2, 3), c=d.booleans(*d.one((), (1,), (1, 1))))


@case("scalar-condition")
def scalar_condition(d):
    return d.graph(BRANCHES, x=d.awkward(2, 3), c=d.booleans(*d.one((1, 1), (1, 1, 1))))


@case("unroll-loop")
def unroll_loop(d):
    text = """y, all = Loop(n, go, x) <
        body = b (int64 i, bool c, float[3] v) => (bool on, float[3] w, float[3] t) {
        on = Identity(c) f = Cast<to=1>(i) t = Tanh(v) u = Mul(t, f) w = Add(u, x) }>"""
    declared = d.flag()  # The size of x may be free all the same.
    text = text if declared else text.replace("[3]", "[?]")
    drawn = d.graph(text, outputs="y, all", x=d.floats(3), n=const(d.number(1, 4)), go=const(True))
    return replace(drawn, may_refuse=bool(declared))


@case("unroll-scan")
def unroll_scan(d):
    axis, steps = d.one(0, -1), d.number(1, 3)
    body = "b (float[2] s, float[2] i) => (float[2] t, float[2] o) { t = Add(s, i) o = Mul(t, s) }"
    ways = f"scan_input_directions = [{d.flag()}], scan_output_directions = [{d.flag()}]"
    axes = f"scan_input_axes = [{axis}], scan_output_axes = [{d.axis(2)}]"
    text = f"y, z = Scan <body = {body}, num_scan_inputs = 1, {ways}, {axes}> (start, x)"
    x = d.floats(2, steps) if axis else d.floats(steps, 2)
    return d.graph(text, outputs="y, z", free=(), start=d.floats(2), x=x)
