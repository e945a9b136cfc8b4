"""What holds for a model's values in every run, even where its dimensions are free."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from onnx import ModelProto

from onnx_partition.model.inference.engine import infer_with
from onnx_partition.model.inference.expressions import Expression, may_wrap, written
from onnx_partition.model.inference.facts import LETTERS, NOTHING, Fact, Unknowns
from onnx_partition.model.types import ValueType


class ModelFacts:
    """A size or an element that varies is a text such as `2*seq + 1`; equal texts are equal in every run.

    `?7` in a text is a number that depends on data, and `#...` abbreviates a long expression. Texts from two
    calls of `infer_facts` cannot be compared.
    """

    def __init__(self, facts: dict[str, Fact], unknowns: Unknowns) -> None:
        self._facts, self._unknowns = facts, unknowns

    @cached_property
    def types(self) -> dict[str, ValueType]:
        return {name: self.type(name) for name in self._facts}

    def under(self, names: Mapping[str, str]) -> "ModelFacts":
        """The same facts, where each key of `names` stands for the tensor that it maps to."""
        aliases = {alias: self._facts.get(name, NOTHING) for alias, name in names.items()}
        return ModelFacts(self._facts | aliases, self._unknowns)

    def type(self, name: str) -> ValueType:
        fact = self._facts.get(name, NOTHING)
        return ValueType(fact.type, written(fact.shape))

    def values(self, name: str) -> tuple[Any, ...] | None:
        """A small tensor's elements, flat: numbers and texts."""
        return written(self._facts.get(name, NOTHING).values)

    def constant(self, name: str) -> np.ndarray[Any, Any] | None:
        """A small tensor's contents, if they never vary."""
        fact = self._facts.get(name, NOTHING)
        if fact.values is None or Expression in map(type, fact.values):
            return None
        return np.array(fact.values, LETTERS[fact.type]).reshape(fact.shape)

    def same_shape(self, first: str, second: str) -> bool:
        shape = self._facts.get(first, NOTHING).shape
        return shape is not None and shape == self._facts.get(second, NOTHING).shape

    def has_size(self, name: str, axis: int) -> bool:
        """Whether an axis is never empty."""
        shape = self._facts.get(name, NOTHING).shape
        return shape is not None and self._unknowns.is_positive(shape[axis])

    def is_never_zero(self, name: str) -> bool:
        """Whether every element of a shape is -1 or at least 1."""
        values = self._facts.get(name, NOTHING).values
        return values is not None and all(size == -1 or self._unknowns.is_positive(size) for size in values)

    def is_moderate(self, name: str) -> bool:
        """Whether the elements that vary come from sizes, and so stay far from their type's limits."""
        values = self._facts.get(name, NOTHING).values
        return values is not None and not any(map(may_wrap, values))


def infer_facts(proto: ModelProto, strict: bool = True) -> ModelFacts:
    """Covers all graphs. Trusts the inputs' fixed sizes, but no shape in `value_info`.

    It assumes only that the run succeeds, and that sizes fit in 32 bits. Unless `strict`, it also assumes
    what a compiler does: that input dimensions with one name have one size, and that a computed entry in a
    Reshape's target is not the 0 that means "copy".
    """
    unknowns = Unknowns(guessing=False, strict=strict)
    return ModelFacts(infer_with(proto, unknowns), unknowns)
