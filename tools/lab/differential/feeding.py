"""Other inputs for a drawn model: other sizes on its free axes, and other magnitudes."""

import numpy as np
from onnx import ModelProto

from onnx_partition.model.walk import all_nodes
from tools.lab.differential.drawing import Draw

Feeds = dict[str, np.ndarray]

_SIZES = (0, 0, 1, 1, 2, 3, 4, 5, 7, 8)
_SCALE_FREE = frozenset(
    """Add AveragePool BatchNormalization Col2Im FastGelu Gelu GlobalLpPool GroupNormalization LRN
    LayerNormalization LogSoftmax LpNormalization LpPool MaxPool Mean MeanVarianceNormalization Mish Softplus
    QuickGelu RMSNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization Sum Swish""".split()  # noqa: SIM905
)
"""Operators that do not amplify the rounding of large inputs, so that their results can be compared."""


def variations(d: Draw, model: ModelProto, feeds: Feeds, count: int) -> list[Feeds]:
    """The original may fail on any of them."""
    free = {
        value.name: [axis for axis, dim in enumerate(value.type.tensor_type.shape.dim) if dim.dim_param]
        for value in model.graph.input
    }
    found = [_resized(d, feeds, free) for _ in range(count if any(free.values()) else 1)]
    if all(node.op_type in _SCALE_FREE for node in all_nodes(model.graph)):
        factor = d.one(256, 256, 8192, 2**-10)
        found.insert(0, {name: _scaled(array, factor) for name, array in feeds.items()})
    return [*found, {name: np.zeros_like(array) for name, array in feeds.items()}]


def _resized(d: Draw, feeds: Feeds, free: dict[str, list[int]]) -> Feeds:
    """Axes of one size mostly change together, since the model may need them equal.

    Where they change apart, none becomes empty: many kernels check nothing then, and give what is in memory.
    """
    apart, result = d.chance(0.3), {}
    choices = [size for size in _SIZES if size or not apart]
    sizes = sorted({array.shape[axis] for name, array in feeds.items() for axis in free[name]})
    changed = {size: d.one(*choices) for size in sizes if d.chance(0.6)}
    for name, array in feeds.items():
        for axis in free[name]:
            old = array.shape[axis]
            new = d.one(*choices) if apart and d.chance(0.3) else changed.get(old, old)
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
