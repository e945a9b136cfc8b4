"""Rules for operators that work element by element, and for reductions. They compute small results."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from onnx_partition.model.inference import expressions
from onnx_partition.model.inference.expressions import Expression, Size, at_least, lower_bound, opaque
from onnx_partition.model.inference.facts import (
    FLOATS,
    INTEGERS,
    LETTERS,
    Call,
    Fact,
    Shape,
    as_array,
    broadcast_shapes,
    flat,
    followed_length,
    from_front,
    rule,
)
from onnx_partition.model.types import ELEMENT_NAMES

_RANGES = {name: (int(np.iinfo(letter).min), int(np.iinfo(letter).max)) for name, letter in INTEGERS.items()}
_TESTS = {
    "Equal",
    "Less",
    "LessOrEqual",
    "Greater",
    "GreaterOrEqual",
    "And",
    "Or",
    "Xor",
    "Not",
    "IsNaN",
    "IsInf",
}


def _divide(first: Size, second: Size) -> Size | None:
    """Integer division rounds toward zero."""
    if isinstance(first, int) and isinstance(second, int):
        return abs(first) // abs(second) * (1 if (first < 0) == (second < 0) else -1) if second else None
    if at_least(first, 0) and at_least(second, 0):
        return first // second
    return expressions.exact_quotient(first, second)


def _less(first: Size, second: Size) -> bool | None:
    return True if at_least(second, first + 1) else False if at_least(first, second) else None


def _equal(first: Size, second: Size) -> bool | None:
    if first == second:
        return True
    return False if at_least(first, second + 1) or at_least(second, first + 1) else None


def _remainder(first: Size, second: Size) -> Size | None:
    if second == 0 or not (at_least(first, 0) and at_least(second, 0)):
        return first % second if isinstance(first, int) and isinstance(second, int) and second else None
    if isinstance(first, int) and isinstance(second, int):
        return first % second
    return 0 if expressions.exact_quotient(first, second) is not None else opaque("mod", (first, second), 0)


def _truncated_remainder(first: Size, second: Size) -> Size | None:
    quotient = _divide(first, second)
    return None if quotient is None else first - quotient * second


def _power(base: Size, exponent: Any) -> Size | None:
    return math.prod([base] * int(exponent)) if exponent in range(9) else None


# For integers and booleans, plain or symbolic. None means that the operands don't settle the result.
_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": _divide,
    "Mod": _remainder,
    "FMod": _truncated_remainder,
    "Pow": _power,
    "Neg": lambda a: -a,
    "Abs": lambda a: a if at_least(a, 0) else expressions.maximum(a, -a),
    "Sign": lambda a: expressions.minimum(expressions.maximum(a, -1), 1),
    "Relu": lambda a: expressions.maximum(a, 0),
    "Max": expressions.maximum,
    "Min": expressions.minimum,
    "Equal": _equal,
    "Less": _less,
    "Greater": lambda a, b: _less(b, a),
    "LessOrEqual": lambda a, b: _less(a, b + 1),
    "GreaterOrEqual": lambda a, b: _less(b, a + 1),
    "Not": lambda a: not a if isinstance(a, int) else None,
    "And": lambda a, b: False if False in (a, b) else b if a is True else a if b is True else None,
    "Or": lambda a, b: True if True in (a, b) else b if a is False else a if b is False else None,
    "Xor": lambda a, b: a != b if isinstance(a, int) and isinstance(b, int) else None,
}
# For plain floats, computed in their own precision: a size may hang on the last bit.
_ON_FLOATS: dict[str, Callable[..., Any]] = {
    "Add": np.add, "Sum": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Pow": np.power,
    "FMod": np.fmod, "Neg": np.negative, "Abs": np.abs, "Sign": np.sign, "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal, "Floor": np.floor, "Ceil": np.ceil, "Round": np.rint,
    "Relu": lambda a: np.maximum(a, 0), "Max": np.maximum, "Min": np.minimum, "Equal": np.equal,
    "Less": np.less, "Greater": np.greater, "LessOrEqual": np.less_equal, "GreaterOrEqual": np.greater_equal,
    "IsNaN": np.isnan,
}  # fmt: skip


def _compute(operation: str, type_name: str, *operands: Any) -> Any:
    """One element of an operation whose first operand has this type."""
    if type_name in FLOATS:
        if any(isinstance(operand, Expression) for operand in operands):
            return opaque(f"{operation}_{type_name}", operands)
        return _ON_FLOATS[operation](*map(np.dtype(FLOATS[type_name]).type, operands)).item()
    # Sums and products keep their identities when they wrap around; order and division do not.
    is_settled = operation in ("Add", "Sub", "Mul", "Neg") or not any(map(expressions.may_wrap, operands))
    result = _ON_INTEGERS[operation](*operands) if is_settled or type_name == "bool" else None
    if result is None or (type_name[0] == "u" and isinstance(result, Expression)):  # It may wrap around.
        is_size = operation in _TESTS or (
            operation == "Max" and any(type(x) is int and x >= 0 for x in operands)
        )
        return opaque(f"{operation}_{type_name}", operands, 0 if is_size else None)
    return _wrap(result, type_name) if type(result) is int and type_name in _RANGES else result


def _wrap(number: int, type_name: str) -> int:
    low, high = _RANGES[type_name]
    return (number - low) % (high - low + 1) + low


def _can_compute(operation: str, type_name: str) -> bool:
    return type_name in LETTERS and operation in (_ON_FLOATS if type_name in FLOATS else _ON_INTEGERS)


def _common_shape(facts: list[Fact]) -> Shape | None:
    shape: Shape = ()
    for fact in facts:
        if fact.shape is None:
            return None
        shape = broadcast_shapes(fact.shape, shape)
    return shape


def _columns(facts: list[Fact], shape: Shape | None) -> list[tuple[Any, ...]] | None:
    """The inputs' contents, broadcast to the result's shape, if all are known."""
    columns = []
    for fact in facts:
        if fact.values is None or (length := followed_length(fact.type, shape)) is None:
            return None
        if len(fact.values) in (1, length):
            columns.append(fact.values if len(fact.values) == length else fact.values * length)
        else:
            columns.append(flat(np.broadcast_to(as_array(fact), shape)))  # type: ignore[arg-type]
    return columns


@rule(
    f"{' '.join(_TESTS)} Add Sub Mul Div Mod Pow Sum Mean Max Min Neg Abs Sign Relu Sqrt Reciprocal Floor "
    "Ceil Round BitShift BitwiseAnd BitwiseOr BitwiseXor"
)
def _arithmetic(call: Call) -> Fact:
    operation, inputs = call.node.op_type, call.inputs
    type_name, shape = inputs[0].type, _common_shape(inputs)
    result_type = "bool" if operation in _TESTS else type_name
    columns = _columns(inputs, shape)
    if operation == "Mod" and call.attribute("fmod"):
        operation = "FMod"
    if columns is None or not _can_compute(operation, type_name):
        return Fact(result_type, shape)
    if operation in ("Sum", "Max", "Min"):
        values = (_fold(operation, type_name, row) for row in zip(*columns, strict=True))
    else:
        values = (_compute(operation, type_name, *row) for row in zip(*columns, strict=True))
    return Fact(result_type, shape, tuple(values))


def _fold(operation: str, type_name: str, values: Any) -> Any:
    return reduce(lambda first, second: _compute(operation, type_name, first, second), values)


@rule("Where")
def _where(call: Call) -> Fact:
    def choose(condition: Any, first: Any, second: Any) -> Any:
        if not isinstance(condition, Expression) or first == second:
            return first if condition else second
        is_size = type_name in INTEGERS and at_least(first, 0) and at_least(second, 0)
        return opaque("where", (condition, first, second), 0 if is_size else None)

    type_name, shape = call.inputs[1].type or call.inputs[2].type, _common_shape(call.inputs)
    columns = _columns(call.inputs, shape)
    return Fact(type_name, shape, None if columns is None else tuple(map(choose, *columns)))


@rule("Clip")
def _clip(call: Call) -> Fact:
    source = call.inputs[0]
    values = source.values
    for index, name, operation in ((1, "min", "Max"), (2, "max", "Min")):
        bound = call.inputs[index].values if call.has(index) else (call.attribute(name),)
        if values is None or not bound:
            return Fact(source.type, source.shape)
        if bound[0] is not None:
            values = tuple(_compute(operation, source.type, value, bound[0]) for value in values)
    return Fact(source.type, source.shape, values)


@rule("Cast CastLike")
def _cast(call: Call) -> Fact:
    source = call.inputs[0]
    target = call.inputs[1].type if call.has(1) else ELEMENT_NAMES.get(call.attribute("to"), "")
    if target == source.type:
        return source
    if source.values is None or followed_length(target, source.shape) is None:
        return Fact(target, source.shape, fill=1 if source.fill == 1 else None)
    return Fact(target, source.shape, tuple(_convert(value, source.type, target) for value in source.values))


def _convert(value: Any, source: str, target: str) -> Any:
    if isinstance(value, Expression):
        # A dimension is taken to fit in 32 bits; a number from the data may not.
        fits = not expressions.may_wrap(value)
        if fits and {source, target} == {"int32", "int64"}:
            return value
        if fits and target == "bool" and source in INTEGERS and (lower_bound(value) or 0) > 0:
            return True
        return opaque(target, [value], 0 if "bool" in (source, target) else None)
    if target in FLOATS:
        return np.dtype(FLOATS[target]).type(value).item()
    if target == "bool":
        return bool(value)
    low, high = _RANGES[target]
    if source in FLOATS and not low <= value <= high:
        raise ValueError("the result differs between machines")
    return _wrap(int(value), target)


@rule(
    "Acos Acosh Asin Asinh Atan Atanh BitwiseNot Celu Cos Cosh CumProd Elu Erf Exp Gelu GroupNormalization "
    "HardSigmoid HardSwish Hardmax InstanceNormalization LRN LeakyRelu Log LogSoftmax LpNormalization "
    "MeanVarianceNormalization Mish PRelu ReverseSequence RotaryEmbedding Scatter ScatterElements ScatterND "
    "Selu Shrink Sigmoid Sin Sinh Softmax Softplus Softsign Swish Tan Tanh ThresholdedRelu Trilu "
    "Affine ImageScaler ParametricSoftplus Scale ScaledTanh "
    "ms:BiasAdd ms:BiasGelu ms:BiasSoftmax ms:FastGelu ms:Gelu ms:GroupNorm ms:Inverse ms:MoE "
    "ms:QLinearLeakyRelu ms:QLinearSigmoid ms:QLinearSoftmax ms:QMoE ms:QuickGelu ms:RotaryEmbedding "
    "ms:LongformerAttention ms:Trilu"
)
def _same_shape(call: Call) -> Fact:
    return Fact(call.inputs[0].type, call.inputs[0].shape)


@rule("CumSum")
def _running_sum(call: Call) -> Fact:
    source = call.inputs[0]
    if source.values is None or len(call.shape()) != 1 or any(entry.i for entry in call.node.attribute):
        return Fact(source.type, source.shape)
    sums = list(source.values)
    for index in range(1, len(sums)):
        sums[index] = _compute("Add", source.type, sums[index - 1], sums[index])
    return call.like_input(call.shape(), tuple(sums))


_FOLDS = {"ReduceSum": "Add", "ReduceProd": "Mul", "ReduceMax": "Max", "ReduceMin": "Min"}


@rule(f"{' '.join(_FOLDS)} ReduceMean ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare")
def _reduce(call: Call) -> Fact:
    source, shape, keep = call.inputs[0], call.shape(), call.attribute("keepdims", 1)
    if keep and call.has(1) and call.inputs[1].values is None:
        return call.like_input(1 if size == 1 else call.unknowns.size(size) for size in shape)
    axes = {from_front(axis, len(shape)) for axis in call.integers(1, "axes") or ()}
    if not axes and not call.attribute("noop_with_empty_axes"):
        axes = set(range(len(shape)))
    result = [1 if axis in axes else size for axis, size in enumerate(shape) if keep or axis not in axes]
    operation = _FOLDS.get(call.node.op_type)
    # A float sum depends on the order of its terms, which is the runtime's choice.
    if operation and source.values and all(size == 1 for size in result):
        exact = source.type in INTEGERS or len(source.values) <= 2 or operation in ("Max", "Min")
        return call.like_input(result, (_fold(operation, source.type, source.values),) if exact else None)
    return call.like_input(result)
