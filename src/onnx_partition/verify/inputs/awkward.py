"""Chooses the awkward input sets that a check can afford, some of each kind."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from onnx import ModelProto

from onnx_partition.model.types import ValueType
from onnx_partition.model.weights import all_tensors
from onnx_partition.verify.inputs import awkward_sizes, awkward_values
from onnx_partition.verify.inputs.generator import InputGenerator, Recipe
from onnx_partition.verify.inputs.samples import Sample

# By the bytes of weights and inputs, which stand for the cost of a run and are the same on every machine.
_MOST_SETS = ((1 << 20, 48), (1 << 26, 16), (math.inf, 8))
_TURNS_A_SET = 3

_Choices = Iterable[Sample]


def try_awkward_sets(
    proto: ModelProto, generator: InputGenerator, working: Sequence[Recipe], accept: Callable[[Sample], bool]
) -> None:
    """Offers samples to `accept`, which says whether the original runs on one, as it does on `working`."""
    base = min(working, key=lambda recipe: (not recipe.hard, _elements(recipe)))
    weights = sum(ValueType.from_tensor(tensor).bytes or 0 for tensor in all_tensors(proto))
    wanted = next(count for size, count in _MOST_SETS if weights + 4 * _elements(base) < size)
    turns = itertools.chain.from_iterable(itertools.zip_longest(*_kinds(proto, generator, base, working)))
    for choices in itertools.islice(filter(None, turns), wanted * _TURNS_A_SET):
        if any(map(accept, choices)):
            wanted -= 1
        if not wanted:
            break


def _kinds(
    proto: ModelProto, generator: InputGenerator, base: Recipe, working: Sequence[Recipe]
) -> list[Iterator[_Choices]]:
    seen, seeds = [recipe.shapes for recipe in working], itertools.count(100)

    def sized(recipes: Iterable[Recipe]) -> Iterator[Sample]:
        for recipe in recipes:
            if recipe.shapes not in seen and _demanded(recipe, generator) == _demanded(base, generator):
                seen.append(recipe.shapes)
                free = {
                    name: shape for name, shape in recipe.shapes.items() if shape != recipe.declared[name]
                }
                about = ", ".join(f"{name} {list(shape)}" for name, shape in free.items())
                yield Sample(generator.make(recipe, next(seeds)), "awkward", f"the sizes {about}")

    bases = [generator.make(recipe, 0) for recipe in (base, *(each for each in working if each is not base))]
    hints = generator.hints
    return [
        map(sized, awkward_sizes.scaled_sizes(generator, base)),
        awkward_values.masks(bases[0], hints),
        awkward_values.floats(proto, bases[0], hints),
        awkward_values.integers(bases[0], hints),
        awkward_values.switches(bases, hints),
        awkward_values.overrides(proto, bases, hints),
        map(sized, awkward_sizes.single_sizes(base, 0)),
        map(sized, awkward_sizes.unequal_sizes(base)),
        map(sized, awkward_sizes.single_sizes(base, 1)),
    ]


def _demanded(recipe: Recipe, generator: InputGenerator) -> list[int]:
    """The sizes that a weight dictates. They stay, since a kernel may read past a shorter input unchecked."""
    shapes = recipe.shapes.items()
    return [
        shape[axis]
        for name, shape in shapes
        for axis in generator.hints[name].sizes
        if -len(shape) <= axis < len(shape)
    ]


def _elements(recipe: Recipe) -> int:
    return sum(map(math.prod, recipe.shapes.values()))
