"""Other inputs for a drawn model: other sizes on its free axes, and other magnitudes."""

import numpy as np

from onnx_partition.model.walk import all_nodes
from tools.lab.differential.drawing import Case, Draw

Feeds = dict[str, np.ndarray]

_SIZES = (1, 1, 2, 3, 4, 5, 7, 8)
_MOST_ELEMENTS = 600
"""Longer sums depend on their order by more than the patterns allow."""
_SCALE_FREE = frozenset(
    """Add AveragePool BatchNormalization Col2Im FastGelu Gelu GlobalLpPool GroupNormalization LRN
    LayerNormalization LogSoftmax LpNormalization LpPool MaxPool Mean MeanVarianceNormalization Mish Softplus
    QuickGelu RMSNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization Sum Swish""".split()  # noqa: SIM905
)
"""Operators that do not amplify the rounding of large inputs, so that their results can be compared."""


def variations(d: Draw, case: Case, count: int) -> list[Feeds]:
    """The original may fail on any of them."""
    model, feeds = case.model, case.feeds
    # Attention, which many patterns hold, does not check that there are as many values as keys.
    tied = case.tied or any(node.op_type == "Attention" for node in all_nodes(model.graph))
    free = {
        value.name: [axis for axis, dim in enumerate(value.type.tensor_type.shape.dim) if dim.dim_param]
        for value in model.graph.input
    }
    found = [
        _resized(d, feeds, free, not tied and d.chance(0.3))
        for _ in range(count if any(free.values()) else 1)
    ]
    largest = max(_MOST_ELEMENTS, *(array.size for array in feeds.values()), 0)
    least = 1 if case.never_empty else 0
    found = [each for each in found if all(least <= array.size <= largest for array in each.values())]
    if all(node.op_type in _SCALE_FREE for node in all_nodes(model.graph)):
        factor = d.one(256, 256, 8192, 2**-10)
        found.insert(0, {name: _scaled(array, factor) for name, array in feeds.items()})
    return [*found, {name: np.zeros_like(x) if x.dtype.kind in "fb" else x for name, x in feeds.items()}]


def _resized(d: Draw, feeds: Feeds, free: dict[str, list[int]], apart: bool) -> Feeds:
    """Axes of one size change together, unless `apart`.

    One size at most becomes 0, and then the sizes keep fitting each other: on an empty tensor many kernels
    check nothing, and give what is in memory.
    """
    sizes = sorted({array.shape[axis] for name, array in feeds.items() for axis in free[name]})
    changed, result = {size: d.one(*_SIZES) for size in sizes if d.chance(0.6)}, {}
    if not apart and sizes[-1:] > [1] and d.chance(0.4):
        changed |= {1: 1, d.one(*(size for size in sizes if size > 1)): 0}
    for name, array in feeds.items():
        for axis in free[name]:
            old = array.shape[axis]
            new = d.one(*_SIZES) if apart and d.chance(0.3) else changed.get(old, old)
            if old:
                array = array.take(d.random.permutation(max(old, new))[:new] % old, axis)
            else:
                array = np.ones((*array.shape[:axis], new, *array.shape[axis + 1 :]), array.dtype)
        result[name] = array
    return result


def _scaled(array: np.ndarray, factor: float) -> np.ndarray:
    """In quarters, whose sums are exact: the original's own running sums would lose digits otherwise."""
    with np.errstate(over="ignore"):
        return (
            np.asarray(np.round(array * 4) * (factor / 4), array.dtype) if array.dtype.kind == "f" else array
        )
