"""Rules for the operators that hold graphs."""

from collections.abc import Callable, Sequence
from typing import Protocol

from onnx import GraphProto

from onnx_partition.model.inference.expressions import Expression, Size, maximum, minimum
from onnx_partition.model.inference.facts import DATA_GUESS, Call, Fact, from_front

_TRUE = Fact("bool", (), (True,))
# Each retry of a loop repeats those of the loops inside it.
_RETRIES_BY_DEPTH = (4, 3, 2, 1)


class Nested(Protocol):
    """Infers a node's nested graphs. Inferring one again replaces what was found in it before."""

    depth: int

    def infer(self, name: str, inputs: Sequence[Fact]) -> list[Fact]: ...


def _if(call: Call, nested: Nested) -> list[Fact]:
    then, otherwise = nested.infer("then_branch", []), nested.infer("else_branch", [])
    condition = call.inputs[0].values
    if condition and not isinstance(condition[0], Expression):
        return then if condition[0] else otherwise
    return [call.unknowns.either(*pair) for pair in zip(then, otherwise, strict=True)]


def _holds(assumed: Fact, found: Fact, initial: Fact) -> bool:
    """Whether an iteration keeps what was assumed of a carried value. Widened sizes allow anything."""
    if assumed.shape is None or initial.shape is None:
        return True
    if found.shape is None or len(found.shape) != len(assumed.shape):
        return False
    sizes = zip(assumed.shape, found.shape, initial.shape, strict=True)
    return all(size == new or size != first for size, new, first in sizes)


def _iterate(
    call: Call, nested: Nested, initial: Sequence[Fact], body: Callable[[list[Fact]], list[Fact]]
) -> tuple[list[Fact], list[Fact]]:
    """What holds for the carried values in every iteration, and the body's other outputs given that."""
    count = len(initial)
    if call.unknowns.guessing:
        results = body(list(initial))
        return results[:count], results[count:]
    carried = [Fact(fact.type, fact.shape) for fact in initial]
    for _ in range(_RETRIES_BY_DEPTH[nested.depth] if nested.depth < len(_RETRIES_BY_DEPTH) else 0):
        results = body(carried)
        if all(map(_holds, carried, results, initial)):
            # The last iteration's result has other sizes than its input where they were widened.
            return list(map(call.unknowns.either, carried, results)), results[count:]
        carried = list(map(call.unknowns.either, carried, results))
    carried = [Fact(fact.type) for fact in initial]
    return carried, body(carried)[count:]


def _stacked(fact: Fact, length: Size, axis: int = 0) -> Fact:
    if fact.shape is None:
        return Fact(fact.type)
    axis = from_front(axis, len(fact.shape) + 1)
    return Fact(fact.type, (*fact.shape[:axis], length, *fact.shape[axis:]))


def _loop(call: Call, nested: Nested) -> list[Fact]:
    initial, unknowns = call.inputs[2:], call.unknowns
    condition = call.inputs[1] if call.has(1) else _TRUE
    # ONNX Runtime gives the counter and the condition the rank that the body declares.
    counter_shape, condition_shape = (
        (1,) * len(value.type.tensor_type.shape.dim)
        for value in call.attribute("body", GraphProto()).input[:2]
    )

    def body(carried: list[Fact]) -> list[Fact]:
        counter = Fact("int64", counter_shape, (unknowns.size(0),))
        goes_on, *results = nested.infer("body", [counter, Fact("bool", condition_shape, (True,)), *carried])
        return [*results, goes_on]

    carried, (*scanned, goes_on) = _iterate(call, nested, initial, body)
    limit = maximum(call.sizes(0)[0], 0) if call.has(0) else None
    if limit is not None and condition.values == goes_on.values == (True,):
        trips = limit
    else:
        trips = unknowns.size(DATA_GUESS if limit is None else minimum(limit, DATA_GUESS))
    return [*carried, *(_stacked(fact, trips) for fact in scanned)]


def _scan(call: Call, nested: Nested) -> list[Fact]:
    if call.opset < 9:  # Scan 8 has a batch axis and no exporter writes it.
        return []
    count = len(call.inputs) - call.attribute("num_scan_inputs")
    sequences, slices, lengths = call.inputs[count:], [], []
    for fact, axis in zip(sequences, call.attribute("scan_input_axes") or [0] * len(sequences), strict=True):
        shape = None if fact.shape is None else list(fact.shape)
        lengths += [shape.pop(axis)] if shape else []
        slices.append(Fact(fact.type, None if shape is None else tuple(shape)))
    carried, scanned = _iterate(
        call, nested, call.inputs[:count], lambda state: nested.infer("body", state + slices)
    )
    length = lengths[0] if lengths else call.unknowns.size()
    axes = call.attribute("scan_output_axes") or [0] * len(scanned)
    return [*carried, *(_stacked(fact, length, axis) for fact, axis in zip(scanned, axes, strict=True))]


def _sequence_map(call: Call, nested: Nested) -> list[Fact]:
    members = [Fact(fact.type[4:-1]) if fact.type.startswith("seq(") else fact for fact in call.inputs]
    return [Fact(f"seq({fact.type})") for fact in nested.infer("body", members)]


CONTROL_RULES = {"If": _if, "Loop": _loop, "Scan": _scan, "SequenceMap": _sequence_map}
