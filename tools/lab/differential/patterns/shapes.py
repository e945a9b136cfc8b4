"""Shape arithmetic."""

from dataclasses import replace

import numpy as np
from onnx import numpy_helper

from tools.lab.differential.drawing import const
from tools.lab.differential.patterns import case, unary

unary("size", "Size")


@case("fold-shapes")
def fold_shapes(d):
    text = """h = Reshape(x, split)
        s = Shape(h) n = Gather(s, last) f = Cast<to=1>(n) r = Sqrt(f) y = Div(h, r)"""
    x = d.floats(d.number(1, 3), 2 * d.number(1, 4))
    return d.graph(text, free=(0,), x=x, split=const([0, 2, -1]), last=const(-1))


@case("share-shapes")
def share_shapes(d):
    text = "r = Relu(x) a = Shape(x) b = Shape(r) c = Shape(z) y = Concat<axis=0>(a, b, c)"
    case = d.graph(text, x=d.floats(*d.shape(1)), z=d.floats(*d.shape(1)))
    case.model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    return case


@case("remove-no-ops")
def remove_no_ops(d):
    text = (
        "s = Shape(x) a = Reshape(x, s) b = Expand(a, one) c = Slice(b, last, first, zero, last) y = Neg(c)"
    )
    x = d.floats(*d.shape(1, smallest=1))
    return d.graph(text, x=x, one=const([1]), zero=const([0]), last=const([-1]), first=const([-99]))


@case("explicit-reshape")
def explicit_reshape(d):
    text = "n = Shape<end=1>(x) s = Concat<axis=0>(n, rest) y = Reshape<allowzero=1>(x, s)"
    return d.graph(text, free=(0,), x=d.floats(d.number(1, 3), 6), rest=const(d.one([2, -1], [3, 2])))


@case("fill-on-device")
def fill_on_device(d):
    value = d.one("", "<value=int64[1]{7}>", "<value=float[1]{1.5}>")
    return d.graph(f"s = Shape(x) y = ConstantOfShape{value}(s)", d.one(9, 20), x=d.floats(*d.shape(1)))


@case("fold-comparison")
def fold_comparison(d):
    text = f"r = Range(zero, n, one) u = Unsqueeze(r, axes) y = {d.one('GreaterOrEqual', 'Less')}(u, bound)"
    constants = {"zero": const(0), "one": const(1), "axes": const([0, -1]), "bound": const(d.number(-1, 0))}
    return d.graph(text, n=d.integers(0, 3), **constants)


@case("size-on-device")
def size_on_device(d):
    use = d.one("Cast <to = 1> (n)", "Mul(x, n)", "Sub(n, x)", "Less(x, n)")
    text = f"s = Shape(x) n = Gather(s, axis) y = {use}"
    case = d.graph(text, d.one(11, 18), x=d.integers(-9, 9, *d.shape(1)), axis=const(d.one(0, [0])))
    case.model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "length"
    return case


_STEPS = (
    "{y} = Add({a}, {b})",
    "{y} = Concat<axis=1>({a}, {b})",
    "{y} = Transpose<perm=[1, 0, 2]>({a})",
    "{y}s = Shape({b}) {y} = Reshape({a}, {y}s)",
    "{y}s = Shape({b}) {y} = Expand({a}, {y}s)",
    """{y}s = Shape({b}) {y}n = Gather({y}s, one) {y}t = Concat<axis=0>({y}n, rest, one)
    {y} = Reshape({a}, {y}t)""",
    "{y}s = Shape({a}) {y}t = Gather({y}s, swap) {y} = Reshape({a}, {y}t)",
    "{y}s = Shape({b}) {y}n = Gather({y}s, one) {y} = Slice({a}, zero, {y}n, one)",
    "{y} = Slice({a}, one, rest, one)",
    "{y} = Slice({a}, zero, end, one, two)",
    "{y} = MaxPool<kernel_shape=[2], strides=[2]>({a})",
    "{y} = MaxPool<kernel_shape=[2], strides=[2], ceil_mode=1>({a})",
    "{y} = Slice({a}, one, end, two, two)",
    "{y} = Tile({a}, twice)",
    "{y}t = Transpose<perm=[0, 2, 1]>({b}) {y} = MatMul({a}, {y}t)",
)


def _shape_arithmetic(d):
    """Sizes that look equal, or fixed, enter the results as numbers."""
    names, lines = ["p", "q"], []
    for index in range(d.number(1, 4)):
        lines.append(d.one(*_STEPS).format(y=f"t{index}", a=d.one(*names), b=d.one(*names)))
        names.append(f"t{index}")
    for name in names:
        lines.append(
            f"{name}_s = Shape({name}) {name}_n = Gather({name}_s, {d.one('zero', 'one', 'one', 'two')})"
        )
        lines.append(f"{name}_f = Cast<to=1>({name}_n) {name}_y = Add({name}, {name}_f)")
    lists = {"zero": [0], "one": [1], "two": [2], "rest": [-1], "end": [2**63 - 1], "swap": [1, 0, 2]}
    constants = {name: const(value) for name, value in (lists | {"twice": [1, 2, 1]}).items()}
    outputs, shape = ", ".join(f"{name}_y" for name in names), d.one((4, 4, 4), (2, 4, 6))
    tensors = {name: d.integers(-3, 3, *shape, dtype=np.float32) for name in "pq"}
    drawn = d.graph(" ".join(lines), 13, outputs, d.one(None, (0, 1)), **tensors, **constants)
    return replace(drawn, may_refuse=True, may_fail=True)


for _name in ("fold-shapes", "share-shapes", "remove-no-ops", "explicit-reshape"):
    case(_name)(_shape_arithmetic)


@case("fold-shapes")
def integer_near_its_limits(d):
    dtype = d.one(np.int32, np.int64)
    text = """m = Add(n, one) c = Greater(m, n) f = Cast<to=1>(c) s = Shape(x) g = Cast<to=1>(s)
        a = Mul(x, g) y = Add(a, f)"""
    n = np.array(d.one(np.iinfo(dtype).max, 5), dtype)
    return replace(d.graph(text, x=d.floats(3), n=n, one=const(1, dtype)), may_refuse=True)


@case("size-on-device")
def number_that_is_no_size(d):
    drawn = d.graph("m = Abs(n) f = Cast<to=1>(m) y = Mul(x, f)", x=d.floats(3), n=d.extremes())
    return replace(drawn, may_refuse=True)


@case("explicit-reshape")
def shape_that_can_be_overridden(d):
    drawn = d.graph(
        "r = Reshape(x, s) t = Shape(r) f = Cast<to=1>(t) y = Neg(r)",
        outputs="y, f",
        x=d.floats(4, 6),
        s=np.array([3, -1]),
    )
    drawn.model.graph.input[1].type.tensor_type.shape.dim[0].dim_value = 2
    drawn.model.graph.initializer.append(numpy_helper.from_array(np.array([2, -1]), "s"))
    return replace(drawn, may_refuse=True)
