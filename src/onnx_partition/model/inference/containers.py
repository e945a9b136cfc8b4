"""Rules for sequences and optionals, whose members are followed while there are few of them."""

from collections.abc import Sequence
from functools import reduce

from onnx import TensorProto

from onnx_partition.model.inference.facts import (
    Call,
    Fact,
    UndecidedError,
    from_front,
    is_static,
    rule,
    with_size,
)
from onnx_partition.model.inference.movement import concatenated
from onnx_partition.model.types import ELEMENT_NAMES

_MOST_ITEMS = 256


def _sequence(element_type: str, items: Sequence[Fact]) -> Fact:
    return Fact(f"seq({element_type})", items=tuple(items) if len(items) <= _MOST_ITEMS else None)


def _items(call: Call) -> list[Fact]:
    if call.inputs[0].items is None:
        raise UndecidedError
    return list(call.inputs[0].items)


def _position(call: Call, index: int, default: int) -> int:
    return (call.integers(index) or [default])[0]


@rule("SequenceEmpty")
def _empty(call: Call) -> Fact:
    return _sequence(ELEMENT_NAMES[call.attribute("dtype", TensorProto.FLOAT)], [])


@rule("SequenceConstruct")
def _construct(call: Call) -> Fact:
    return _sequence(call.inputs[0].type, call.inputs)


@rule("SequenceInsert")
def _insert(call: Call) -> Fact:
    items = _items(call)
    items.insert(_position(call, 2, len(items)), call.inputs[1])
    return _sequence(call.inputs[1].type, items)


@rule("SequenceErase")
def _erase(call: Call) -> Fact:
    items = _items(call)
    return _sequence(items.pop(_position(call, 1, -1)).type, items)


@rule("SequenceAt")
def _at(call: Call) -> Fact:
    items, position = _items(call), call.inputs[1].values
    if position and is_static(position) and -len(items) <= position[0] < len(items):
        return items[position[0]]  # type: ignore[no-any-return]
    return reduce(call.unknowns.either, items)


@rule("SequenceLength")
def _length(call: Call) -> Fact:
    return Fact("int64", (), (len(_items(call)),))


@rule("SplitToSequence")
def _split(call: Call) -> Fact:
    shape, axis, type_name = call.shape(), call.axis(0), call.inputs[0].type
    if call.has(1) and call.shape(1):
        return _sequence(type_name, [call.like_input(with_size(shape, axis, size)) for size in call.sizes(1)])
    length, step = shape[axis], _position(call, 1, 1)
    if not isinstance(length, int) or length // step > _MOST_ITEMS:
        raise UndecidedError
    if not call.has(1) and not call.attribute("keepdims", 1):
        return _sequence(type_name, [call.like_input(shape[:axis] + shape[axis + 1 :])] * length)
    sizes = [min(step, length - start) for start in range(0, length, step)]
    return _sequence(type_name, [call.like_input(with_size(shape, axis, size)) for size in sizes])


@rule("ConcatFromSequence")
def _concatenate(call: Call) -> Fact:
    items, axis = _items(call), call.attribute("axis")
    if call.attribute("new_axis"):
        shape = items[0].shape
        if shape is None:
            raise UndecidedError
        axis = from_front(axis, len(shape) + 1)
        items = [item._replace(shape=(*shape[:axis], 1, *shape[axis:])) for item in items]
    return concatenated(items, axis)


@rule("Optional")
def _optional(call: Call) -> Fact:
    return Fact(f"optional({call.inputs[0].type})", items=(call.inputs[0],))


@rule("OptionalGetElement")
def _element(call: Call) -> Fact:
    return _items(call)[0] if call.inputs[0].type.startswith("optional") else call.inputs[0]
