"""Generates inputs that ordinary models accept, from their types, their names and how they are used."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, TensorProto, TypeProto, helper

from onnx_partition.model.dims import fed_inputs
from onnx_partition.model.types import ValueType
from onnx_partition.pipeline.sessions import import_onnxruntime
from onnx_partition.pipeline.values import Value, Values
from onnx_partition.verify.inputs.hints import Hints, KeyCount, find_hints
from onnx_partition.verify.inputs.shapes import SCALES, Declared, Scale, propose_shapes

_WORDS = ["the", "quick", "Brown", "fox", "naïve", "jumps over"]
_SAMPLE_RATE = 16000
_MOST_ELEMENTS = 1 << 28
_MOST_FREE_ELEMENTS = 1 << 24
_GUESSED_RANKS = (2, 4, 1, 3, 0)


@dataclass(frozen=True, slots=True)
class Recipe:
    """One way to make inputs. A `hard` one also has padding in its masks and a wide range of integers."""

    scale: Scale
    shapes: dict[str, tuple[int, ...]]
    hard: bool
    declared: dict[str, Declared]
    """The shapes that the model states, with a guess for each rank that it does not."""


class InputGenerator:
    def __init__(self, proto: ModelProto) -> None:
        self._types = {value.name: value.type for value in fed_inputs(proto)}
        self.hints = find_hints(proto, [value.name for value in proto.graph.input])

    def recipes(self, most_fixed: float = _MOST_ELEMENTS) -> Iterator[list[Recipe]]:
        """For each size, its recipes from the hardest down. None repeats another.

        An input of a fixed size may have `most_fixed` elements.
        """
        shapes = {name: ValueType.from_proto(_innermost(kind)).shape for name, kind in self._types.items()}
        seen = []
        for rank in _GUESSED_RANKS if None in shapes.values() else (0,):
            declared: dict[str, Declared] = {
                name: (None,) * rank if shape is None else shape for name, shape in shapes.items()
            }
            for index, scale in enumerate(SCALES):
                fresh = []
                for hard in (True, False) if index else (False,):  # The first is the cheapest and safest.
                    proposal = propose_shapes(declared, self.hints, scale, hard=hard)
                    if (proposal, hard) not in seen and _affordable(proposal, declared, most_fixed):
                        seen.append((proposal, hard))
                        fresh.append(Recipe(scale, proposal, hard, declared))
                yield fresh

    def at_scale(self, recipe: Recipe, scale: Scale, *, hard: bool) -> Recipe:
        shapes = propose_shapes(recipe.declared, self.hints, scale, hard=hard)
        return Recipe(scale, shapes, hard, recipe.declared)

    def make(self, recipe: Recipe, seed: int) -> Values:
        random = np.random.default_rng(seed)
        return {
            name: _InputValues(name, self.hints[name], recipe, seed, random).value(kind)
            for name, kind in self._types.items()
        }


@dataclass(frozen=True, slots=True)
class _InputValues:
    name: str
    hints: Hints
    recipe: Recipe
    seed: int
    random: np.random.Generator

    @property
    def shape(self) -> tuple[int, ...]:
        return self.recipe.shapes[self.name]

    def value(self, kind: TypeProto) -> Value:
        match kind.WhichOneof("value"):
            case "sequence_type":
                return [self.value(kind.sequence_type.elem_type) for _ in range(3)]
            case "optional_type":
                return self.value(kind.optional_type.elem_type)
            case "map_type":
                named = kind.map_type.key_type == TensorProto.STRING
                keys = (self.hints.words or _WORDS) if named else range(1, 4)
                element = kind.map_type.value_type.tensor_type.elem_type
                return {key: self._tensor(element, ()).item() for key in keys}
        return self._tensor(kind.tensor_type.elem_type or TensorProto.FLOAT, self.shape)

    def _called(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.name, re.IGNORECASE))

    def _tensor(self, element: int, shape: tuple[int, ...]) -> Value:
        if element == TensorProto.STRING:
            return np.asarray(self.random.choice(self.hints.words or _WORDS, shape)).astype(object)
        dtype = helper.tensor_dtype_to_np_dtype(element)
        if self._called("mask") and len(shape) > 1:
            numbers = self._mask()
        elif dtype.kind == "b":
            numbers = self.random.random(shape) < 0.5 if np.prod(shape) > 1 else np.array(self.seed % 2)
        elif dtype.kind in "iu":
            numbers = self._integers(dtype)
            if self.hints.nonzero:
                numbers = np.where(numbers == 0, 1, numbers)
        else:
            numbers = self._floats()
        array = np.array(np.broadcast_to(numbers, shape), order="C").astype(dtype)
        if dtype.kind in "biuf" and dtype.isbuiltin == 1:
            return array
        bits = array.view(f"u{dtype.itemsize}")
        return import_onnxruntime().OrtValue.ortvalue_from_numpy_with_onnx_type(bits, element)

    def _mask(self) -> np.ndarray:
        mask = np.ones(self.shape)
        if self.recipe.hard and mask.size and self.shape[-1] > 3 and not self.hints.unpadded:
            mask[-1, ..., -(self.shape[-1] // 4) :] = 0
        return 1 - mask if self._called("padding") else mask

    def _floats(self) -> np.ndarray:
        if len(self.shape) < 2 and np.prod(self.shape) <= 4:  # A speed, a scale, a threshold.
            return np.asarray(self.random.uniform(0.6, 1.0, self.shape))
        if self.seed % 2:  # Positive numbers get past Log and Sqrt; signed ones test more.
            return np.asarray(self.random.uniform(0.05, 1.0, self.shape))
        return np.asarray(self.random.standard_normal(self.shape))

    def _integers(self, dtype: np.dtype) -> np.ndarray:
        scale, limits, few = self.recipe.scale, np.iinfo(dtype), np.prod(self.shape) <= 4
        has_past = any("past" in name.lower() for name in self.recipe.shapes)
        if count := self.hints.key_count:
            return np.array((count.total or self._keys(count, has_past)) + count.offset)
        if self._called("position") and self.shape:
            positions = np.arange(self.shape[-1]) + (scale.past if has_past else 0)
            return positions % self.hints.limit if self.hints.limit else positions
        if self.hints.limit:
            return np.asarray(self.random.integers(0, min(self.hints.limit, limits.max), self.shape))
        if self._called(r"^sr$|sampl\w*rate|^rate$"):
            return np.array(_SAMPLE_RATE)
        if few and self._called(r"len(gth)?s?($|_)|seqlen"):
            return np.array(scale.past if self._called("past") else self._described_length())
        if self._called("size|shape") and self.shape[-1:] == (2,):
            return np.array([scale.height, scale.width])
        if dtype.itemsize == 1:  # Pixels, or quantised numbers.
            return np.asarray(self.random.integers(limits.min, limits.max, self.shape, endpoint=True))
        if few and (known := self.hints.compared_with):
            return np.array(known[self.seed % len(known)] if self.seed % 3 != 2 else max(known) + 1)
        if few:  # A count, an axis, a size: zero would often skip the work.
            return np.asarray(self.random.integers(1, 5 if self.recipe.hard else 3, self.shape))
        return np.asarray(self.random.integers(0, 10 if self.recipe.hard else 2, self.shape))

    def _keys(self, count: KeyCount, has_past: bool) -> int:
        query, past = (self.recipe.shapes.get(name, ()) for name in (count.query, count.past))
        new = query[1] if len(query) == 3 else self._described_length()
        if len(past) == 4:
            return new + past[2]
        return new + self.recipe.scale.past if has_past else new

    def _described_length(self) -> int:
        """The sequence length of the input that this one describes: the one named most like it."""
        others = {name: shape for name, shape in self.recipe.shapes.items() if len(shape) > 1}
        if not others:
            return self.recipe.scale.length
        shape = others[max(others, key=lambda name: len(name) if self.name.startswith(name) else 0)]
        wanted = self.recipe.scale.length
        return min(shape[1:] if len(shape) == 2 else shape, key=lambda size: abs(size - wanted))


def _innermost(kind: TypeProto) -> TypeProto:
    match kind.WhichOneof("value"):
        case "sequence_type":
            return _innermost(kind.sequence_type.elem_type)
        case "optional_type":
            return _innermost(kind.optional_type.elem_type)
        case "map_type":
            return helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    return kind


def _affordable(shapes: dict[str, tuple[int, ...]], declared: dict[str, Declared], most_fixed: float) -> bool:
    for name, shape in shapes.items():
        limit = most_fixed if shape == declared[name] else _MOST_FREE_ELEMENTS
        if np.prod(shape, dtype=float) > limit:
            return False
    return True
