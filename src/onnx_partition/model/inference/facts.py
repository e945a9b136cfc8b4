"""What is known about one value, and the table of rules that derive it."""

import math
import struct
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto

from onnx_partition.errors import InputError
from onnx_partition.model.inference.expressions import Expression, Size, at_least, broadcast, factors, unknown
from onnx_partition.model.types import ELEMENT_NAMES
from onnx_partition.model.walk import attribute
from onnx_partition.model.weights import is_deferred, tensor_array

Shape = tuple[Size, ...]

# The guess for a size that depends on data, when nothing suggests a better one.
DATA_GUESS = 128
# The types whose contents are followed, with their letters in `struct` and NumPy.
FLOATS = {"float": "f", "double": "d", "float16": "e"}
INTEGERS = {
    "int64": "q", "int32": "i", "int16": "h", "int8": "b",
    "uint64": "Q", "uint32": "I", "uint16": "H", "uint8": "B",
}  # fmt: skip
LETTERS = {**FLOATS, **INTEGERS, "bool": "?"}
_MOST_VALUES = dict.fromkeys(LETTERS, 16) | {"int64": 128, "int32": 128, "bool": 128}


class Fact(NamedTuple):
    """`type` is as in ValueType, and `shape` is None if the rank is unknown.

    `values` are a small tensor's elements, flat: numbers or expressions. `fill` is the one value of a
    uniform tensor of any size. `items` are the members of a sequence or an optional.
    """

    type: str = ""
    shape: Shape | None = None
    values: tuple[Any, ...] | None = None
    fill: Any = None
    items: "tuple[Fact, ...] | None" = None


NOTHING = Fact()


class UndecidedError(Exception):
    """A rule lacks something that it needs, and leaves the node to ONNX's own inference."""


class Unknowns:
    """Makes the sizes that the graph doesn't settle: new symbols or, when guessing, plausible numbers.

    When `strict`, rules also allow for what ONNX Runtime does with sizes that the exporter did not foresee.
    """

    def __init__(self, guessing: bool, strict: bool = False) -> None:
        self.guessing, self.strict = guessing, strict
        self.always_runs = True
        """Whether the node at hand runs in every run, which one in a nested graph need not."""
        self._numbers = count(1)
        self._positive: set[Size] = set()

    def learn_positive(self, *sizes: Size) -> None:
        """Notes sizes without which the node at hand fails."""
        if self.strict and self.always_runs:
            self._positive.update(*map(factors, sizes))

    def is_positive(self, size: Size) -> bool:
        """Whether it is at least 1 in every run that succeeds."""
        if at_least(size, 1):
            return True
        if isinstance(size, int):
            return False
        if size in self._positive:
            return True
        terms = [Expression({atoms: factor}) for atoms, factor in size.terms.items() if atoms]
        return (
            at_least(size, 0)
            and size.terms.get((), 0) >= 0
            and any(
                all(part in self._positive or at_least(part, 1) for part in factors(term)) for term in terms
            )
        )

    def size(self, guess: Size = DATA_GUESS) -> Size:
        return guess if self.guessing else unknown(next(self._numbers), 0)

    def integer(self, guess: Size = DATA_GUESS) -> Size:
        """Unlike a size, it may be negative."""
        return guess if self.guessing else unknown(next(self._numbers), None)

    def either(self, likely: Fact, other: Fact) -> Fact:
        """What holds for a value that may be either of two."""
        if self.guessing or likely == other:
            return likely
        type_name = likely.type if other.type in (likely.type, "") else "" if likely.type else other.type
        if likely.shape is None or other.shape is None or len(likely.shape) != len(other.shape):
            return Fact(type_name)
        pairs = zip(likely.shape, other.shape, strict=True)
        return Fact(type_name, tuple(one if one == two else self.size() for one, two in pairs))


class Call:
    """A node with the facts of its inputs, as a rule sees it."""

    __slots__ = ("inputs", "node", "opset", "unknowns")

    def __init__(self, node: NodeProto, inputs: list[Fact], opset: int, unknowns: Unknowns) -> None:
        self.node, self.inputs, self.opset, self.unknowns = node, inputs, opset, unknowns

    def attribute(self, name: str, default: Any = None) -> Any:
        return attribute(self.node, name, default)

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and bool(self.node.input[index])

    def shape(self, index: int = 0) -> Shape:
        shape = self.inputs[index].shape
        if shape is None:
            raise UndecidedError
        return shape

    def axis(self, default: int | None = None, rank: int | None = None) -> int:
        """The `axis` attribute, counted from the front."""
        return from_front(self.attribute("axis", default), len(self.shape()) if rank is None else rank)

    def sizes(self, index: int, guess: Size | Sequence[Size] = DATA_GUESS) -> Shape:
        """An integer input's elements, with unknowns for those that depend on data."""
        fact = self.inputs[index]
        if fact.values is not None:
            return fact.values
        length = followed_length("int64", fact.shape)
        if length is None:
            raise UndecidedError
        guesses: list[Size] = [*[1] * length, *guess] if isinstance(guess, Sequence) else [guess] * length
        return tuple(self.unknowns.integer(size) for size in guesses[len(guesses) - length :])

    def integers(self, index: int, name: str = "") -> Sequence[int] | None:
        """Plain numbers from an input, or from the attribute that older opsets have; None if absent."""
        if not self.has(index):
            return self.attribute(name)  # type: ignore[no-any-return]
        values = self.inputs[index].values
        if values is None or not is_static(values):
            raise UndecidedError
        return values

    def like_input(self, shape: Iterable[Size], values: tuple[Any, ...] | None = None) -> Fact:
        """A result with the first input's element type."""
        return Fact(self.inputs[0].type, tuple(shape), values)


Rule = Callable[[Call], Fact | list[Fact]]
RULES: dict[str, Rule] = {}


def rule(operators: str) -> Callable[[Rule], Rule]:
    """Registers a rule for operators parted by spaces; `ms:` stands for the com.microsoft domain."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(operators.replace("ms:", "com.microsoft:").split(), function))
        return function

    return register


def is_static(sizes: Iterable[Any]) -> bool:
    return all(isinstance(size, int) for size in sizes)


def product(sizes: Iterable[Any]) -> Size:
    return math.prod(sizes)


def from_front(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise UndecidedError
    return axis % rank


def with_size(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def broadcast_shapes(first: Shape, second: Shape) -> Shape:
    if first == second or not second:
        return first
    missing = len(second) - len(first)
    return tuple(map(broadcast, (1,) * missing + first, (1,) * -missing + second))


def followed_length(type_name: str, shape: Sequence[Any] | None) -> int | None:
    """How many elements a tensor has, if it is small enough for its contents to be followed."""
    if shape is None:
        return None
    most, length = _MOST_VALUES.get(type_name, -1), 1
    for size in shape:
        if not isinstance(size, int) or not 0 <= size <= most:
            return None
        length *= size
    return length if length <= most else None


def as_array(fact: Fact) -> np.ndarray[Any, Any]:
    """A small tensor's contents as an array of Python objects, for NumPy to rearrange."""
    return np.array(fact.values, dtype=object).reshape(fact.shape)


def flat(array: Any) -> tuple[Any, ...]:
    return tuple(np.asarray(array, dtype=object).ravel().tolist())


def stored_fact(tensor: TensorProto) -> Fact:
    type_name, shape = ELEMENT_NAMES.get(tensor.data_type, ""), tuple(tensor.dims[:])
    if shape and min(shape) < 0:
        return Fact(type_name)
    length = followed_length(type_name, shape)
    if length is None or is_deferred(tensor):
        return Fact(type_name, shape)
    try:
        if raw := tensor.raw_data:
            return Fact(type_name, shape, struct.unpack(f"<{length}{LETTERS[type_name]}", raw))
        return Fact(type_name, shape, tuple(tensor_array(tensor).ravel().tolist()))
    except (struct.error, InputError):
        return Fact(type_name, shape)
