"""What holds for a model's values in every run, even where its dimensions are free."""

from functools import cached_property
from typing import Any

import numpy as np
from onnx import ModelProto

from onnx_partition.model.inference.engine import infer
from onnx_partition.model.inference.expressions import Expression, written
from onnx_partition.model.inference.facts import LETTERS, NOTHING, Fact
from onnx_partition.model.types import ValueType


class Facts:
    """A size or an element that varies is a text such as `2*seq + 1`; equal texts are equal in every run.

    `?7` in a text is a number that depends on data, and `#...` abbreviates a long expression. Texts from two
    calls of `infer_facts` cannot be compared.
    """

    def __init__(self, facts: dict[str, Fact]) -> None:
        self._facts = facts

    @cached_property
    def types(self) -> dict[str, ValueType]:
        return {name: self.type(name) for name in self._facts}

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


def infer_facts(proto: ModelProto) -> Facts:
    """Covers all graphs. Trusts the inputs' declared shapes, but no shape in `value_info`.

    It assumes that input dimensions with one name have one size, that the run succeeds, and that a computed
    entry in a Reshape's target is not the 0 that means "copy".
    """
    return Facts(infer(proto, as_declared=False))
