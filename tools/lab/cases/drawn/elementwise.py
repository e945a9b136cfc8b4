"""Operators that work on each element alone, and reductions."""

import numpy as np
from onnx import helper

from tools.lab.cases.trial import ALL_NUMBERS, ANY, FLOATS, NUMBERS, Draw, between, draws, integers

_DOMAINS = {
    "Acos": (-1, 1), "Asin": (-1, 1), "Atanh": (-0.95, 0.95), "Acosh": (1, 9), "Log": (0.1, 9),
    "Sqrt": (0, 9), "Reciprocal": (0.1, 9), "Tan": (-1.3, 1.3),
}  # fmt: skip
_FIRST_OPSETS = {
    "Celu": 12, "GreaterOrEqual": 12, "LessOrEqual": 12, "HardSwish": 14, "Mish": 18, "Gelu": 20,
    "BitwiseAnd": 18, "BitwiseOr": 18, "BitwiseXor": 18,
}  # fmt: skip
_FACTORS = {
    "Celu": "alpha", "Elu": "alpha", "HardSigmoid": "alpha beta", "LeakyRelu": "alpha", "Selu": "alpha gamma",
    "Shrink": "bias lambd", "ThresholdedRelu": "alpha", "ms.QuickGelu": "alpha",
}  # fmt: skip


@draws(
    "Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish "
    "LeakyRelu Log Mish Reciprocal Selu Shrink Sigmoid Sin Sinh Softplus Softsign Sqrt Tan Tanh "
    "ThresholdedRelu ms.Gelu ms.QuickGelu"
)
def function(d: Draw, op: str) -> None:
    d.needs_opset(_FIRST_OPSETS.get(op, 1))
    values = between(*_DOMAINS[op]) if op in _DOMAINS else None
    factors = {name: d.maybe(0.3, 1.5, probability=0.6) for name in _FACTORS.get(op, "").split()}
    approximate = d.maybe("tanh") if op == "Gelu" else None
    x = d.input(d.shape(0), "float32" if op == "Celu" else d.pick(*FLOATS), values)
    d.node(op, x, approximate=approximate, **factors)


@draws("Abs Neg Sign Relu")
def signed(d: Draw, op: str) -> None:
    d.node(op, d.input(d.shape(0), d.pick(*NUMBERS, "int8")))


@draws("Round")
def rounding(d: Draw, op: str) -> None:
    d.node(op, d.input(d.shape(0), d.pick(*FLOATS), lambda rng, shape, _: rng.integers(-20, 20, shape) / 4))


@draws("IsNaN IsInf")
def special(d: Draw, op: str) -> None:
    x = d.input(d.shape(), d.pick(*FLOATS), lambda rng, s, _: rng.choice([np.nan, np.inf, -np.inf, 1], s))
    signs = {"detect_negative": d.maybe(0), "detect_positive": d.maybe(0)} if op == "IsInf" else {}
    d.node(op, x, gives="bool", **signs)


@draws("Add Sub Mul Greater GreaterOrEqual Less LessOrEqual Equal")
def binary(d: Draw, op: str) -> None:
    d.needs_opset(_FIRST_OPSETS.get(op, 1))
    shape, dtype = d.shape(0), d.pick(*(ALL_NUMBERS if d.opset >= 14 else NUMBERS))
    if dtype.startswith("u") and op == "Sub":
        dtype = "int32"
    other = d.weight(d.broadcast(shape), dtype, fed=0.5) if op == "Mul" else _operand(d, shape, dtype)
    operands = d.random.sample([d.input(shape, dtype), other], 2)
    d.node(op, *operands, gives=dtype if op in ("Add", "Sub", "Mul") else "bool")


def _operand(d: Draw, shape: list[int | str], dtype: str) -> str:
    return d.pick(d.input, d.weight)(d.broadcast(shape), dtype)


@draws("Div Mod")
def division(d: Draw, op: str) -> None:
    shape, dtype = d.shape(0), d.pick(*NUMBERS, "int32", "int64", "uint32")
    signs = [1] if dtype.startswith("u") or d.chance(0.5) else [1, -1]
    divisor = d.weight(
        d.broadcast(shape), dtype, lambda rng, s, _: rng.integers(1, 14, s) * rng.choice(signs, s), fed=0.4
    )
    fmod = 1 if dtype in FLOATS else d.maybe(1)
    d.node(op, d.input(shape, dtype), divisor, fmod=fmod if op == "Mod" else None)


@draws("Pow")
def power(d: Draw, op: str) -> None:
    d.needs_opset(12)
    shape, dtype = d.shape(0), d.pick(*FLOATS, *FLOATS, "int32", "int64")
    kind = d.pick(dtype, dtype, dtype, "float32", "int64")
    if dtype in FLOATS and kind in FLOATS and d.chance(0.4):
        base, exponent = between(0.1, 4), between(-2, 2)
    else:
        base, exponent = None if dtype in FLOATS else integers(-5, 9), integers(0, 4)
    d.node(op, d.input(shape, dtype, base), d.weight(d.pick([], d.broadcast(shape)), kind, exponent))


@draws("And Or Xor BitwiseAnd BitwiseOr BitwiseXor BitShift")
def bits(d: Draw, op: str) -> None:
    d.needs_opset(_FIRST_OPSETS.get(op, 1))
    shape = d.shape(0)
    if op == "BitShift":
        dtype = d.pick("uint8", "uint32")
        by = d.weight(d.broadcast(shape), dtype, integers(0, 4))
        d.node(op, d.input(shape, dtype), by, direction=d.pick("LEFT", "RIGHT"))
    else:
        dtype = d.pick("int32", "int64", "uint8") if op.startswith("Bit") else "bool"
        d.node(op, d.input(shape, dtype), _operand(d, shape, dtype))


@draws("Max Min Sum Mean")
def variadic(d: Draw, op: str) -> None:
    d.needs_opset(12)
    shape, dtype = d.shape(0), d.pick(*(NUMBERS if op in ("Max", "Min") else FLOATS))
    d.node(op, d.input(shape, dtype), *(_operand(d, shape, dtype) for _ in range(d.pick(0, 1, 1, 2, 3))))


@draws("PRelu")
def slope(d: Draw, op: str) -> None:
    shape, dtype = d.shape(), d.pick(*FLOATS)
    d.node(op, d.input(shape, dtype), d.weight(d.broadcast(shape), dtype))


@draws("Where")
def where(d: Draw, op: str) -> None:
    shape, dtype = d.shape(0), d.pick(*NUMBERS, "uint8")
    condition = d.input(d.broadcast(shape), "bool")
    d.node(op, condition, d.input(shape, dtype), _operand(d, shape, dtype), gives=dtype)


@draws("Clip")
def clip(d: Draw, op: str) -> None:
    d.needs_opset(12)
    dtype = d.pick(*NUMBERS, "int8")
    bounds = d.pick((-1, 1), (0, 6), (None, 1), (0, None), (None, None), (2, -1))
    d.node(op, d.input(d.shape(0), dtype), *(None if n is None else d.setting(n, dtype) for n in bounds))


@draws("Cast")
def cast(d: Draw, op: str) -> None:
    source, to = d.pick(*ANY), d.pick(*ANY)
    # A float that its new type cannot hold has no defined result.
    values = between(0, 100) if source in FLOATS and to in ("uint8", "int8", "uint32") else None
    x = d.input(d.shape(0), source, values)
    d.node(op, x, gives=to, to=helper.np_dtype_to_tensor_dtype(np.dtype(to)))


@draws("ms.BiasGelu ms.FastGelu")
def biased(d: Draw, op: str) -> None:
    dtype = d.pick(*FLOATS)
    shape = [*d.shape(0, 4), d.pick(2, 6, 8, 32)]
    bias = None if op == "ms.FastGelu" and d.chance(0.4) else d.weight(shape[-1:], dtype)
    d.node(op, d.input(shape, dtype), bias)


@draws(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum "
    "ReduceSumSquare"
)
def reduction(d: Draw, op: str) -> None:
    shape, since = d.shape(), 13 if op == "ReduceSum" else 18
    dtype = d.pick(*(FLOATS if "Log" in op or op == "ReduceL2" else NUMBERS))
    values = between(0.1, 3) if op == "ReduceLogSum" else None
    if op == "ReduceProd":
        values = between(0.8, 1.2) if dtype in FLOATS else lambda rng, s, _: rng.choice([1] * 9 + [-1, 2], s)
    d.takes_large_values = dtype in FLOATS or op != "ReduceSumSquare"
    axes = d.axes(len(shape)) if d.chance(0.8) else None
    noop = d.since(since, d.maybe(1, probability=0.2 if axes else 0.5))
    d.with_axes(
        op, d.input(shape, dtype, values), axes, since, keepdims=d.maybe(0), noop_with_empty_axes=noop
    )


@draws("ArgMax ArgMin")
def position(d: Draw, op: str) -> None:
    shape = d.shape()
    x = d.input(shape, d.pick(*NUMBERS, "uint8"), d.maybe(integers(0, 3)))
    last = d.since(12, d.maybe(1))
    d.node(op, x, gives="int64", axis=d.axis(len(shape)), keepdims=d.maybe(0), select_last_index=last)


@draws("CumSum")
def running_sum(d: Draw, op: str) -> None:
    d.needs_opset(14)
    shape = d.shape()
    axis = d.setting(d.axis(len(shape)), d.pick("int32", "int64"))
    d.node(op, d.input(shape, d.pick(*NUMBERS)), axis, exclusive=d.maybe(1), reverse=d.maybe(1))


@draws("TopK")
def top(d: Draw, op: str) -> None:
    shape, dtype = d.shape(), d.pick(*NUMBERS)
    axis = d.axis(len(shape))
    shape[axis] = d.pick(4, 7, 40, 300 if len(shape) < 3 else 5)
    inputs = [d.input(shape, dtype), d.setting([d.pick(1, 2, 4)])]
    d.nodes_of(op, inputs, [dtype, "int64"], axis=axis, largest=d.maybe(0))
