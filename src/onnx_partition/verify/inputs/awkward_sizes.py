"""Input sizes that find faults: 0, 1, odd, even, and unequal where the model does not say equal."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from onnx_partition.verify.inputs.generator import InputGenerator, Recipe
from onnx_partition.verify.inputs.shapes import Scale

Axis = tuple[str, int]
Choices = list[Recipe]
"""Ways to get one kind of size. The first that the original accepts is used."""

_MOST_DIVIDED = 5


def scaled_sizes(generator: InputGenerator, base: Recipe) -> Iterator[Choices]:
    """Odd sizes, sizes of 1, and even ones, with lengths and masks that still agree."""
    height, width = base.scale.height, base.scale.width

    def at(*scales: Scale, kinds: Sequence[bool] = (True, False)) -> Choices:
        return [generator.at_scale(base, scale, hard=hard) for scale in scales for hard in kinds]

    yield at(Scale(5, 2, 7, 9, 3), Scale(9, 2, 33, 35), Scale(base.scale.length | 1, 0, height, width + 1))
    yield at(Scale(1, 1, 1, 1), Scale(1, 1, height, width), kinds=(False,))
    yield at(Scale(6, 4, 10, 14, 4), Scale(10, 4, 34, 38), Scale(8, 0, height, width + 2), kinds=(False,))
    yield at(Scale(3, 0, 5, 5), Scale(11, 0, 17, 19), kinds=(False,))


def single_sizes(base: Recipe, size: int) -> Iterator[Choices]:
    """Each dimension in turn at this size: alone, or else with those that may be the same one."""
    for axes in _dimensions(base):
        alike = [axis for axis in _free_axes(base) if _size(base, axis) == _size(base, axes[0])]
        yield [_resized(base, axes, size), _resized(base, alike, size)]


def unequal_sizes(base: Recipe) -> Iterator[Choices]:
    """Axes that have one name or none, at two sizes. A size of 1 is tried too, since it broadcasts."""
    parts = [[(part, _size(base, axes[0])) for part in _parts(axes)] for axes in _dimensions(base)]
    for part, size in filter(None, itertools.chain.from_iterable(itertools.zip_longest(*parts))):
        yield [_resized(base, part, other) for other in (size // 2 if size > 3 else size + 1, 1)]


def _dimensions(recipe: Recipe) -> list[list[Axis]]:
    """The free axes that got one size: by their name, or for those with none, by that size."""
    groups: dict[object, list[Axis]] = defaultdict(list)
    for name, axis in _free_axes(recipe):
        groups[recipe.declared[name][axis] or recipe.shapes[name][axis]].append((name, axis))
    return list(groups.values())


def _parts(axes: list[Axis]) -> list[Sequence[Axis]]:
    """Every proper part of a few axes. Of many: each alone, and all but each."""
    if len(axes) <= _MOST_DIVIDED:
        return [part for count in range(1, len(axes)) for part in itertools.combinations(axes, count)]
    return [part for axis in axes for part in ([axis], [other for other in axes if other != axis])]


def _free_axes(recipe: Recipe) -> list[Axis]:
    declared = recipe.declared.items()
    return [
        (name, axis) for name, shape in declared for axis, dim in enumerate(shape) if type(dim) is not int
    ]


def _size(recipe: Recipe, axis: Axis) -> int:
    return recipe.shapes[axis[0]][axis[1]]


def _resized(recipe: Recipe, axes: Sequence[Axis], size: int) -> Recipe:
    shapes = {
        name: tuple(size if (name, axis) in axes else old for axis, old in enumerate(shape))
        for name, shape in recipe.shapes.items()
    }
    return replace(recipe, shapes=shapes)
