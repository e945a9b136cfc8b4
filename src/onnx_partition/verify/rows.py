"""Tensors that share an axis, seen as the rows of one table, and matching two such tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnx_partition.pipeline.values import Value
from onnx_partition.verify.compare import magnitude

# One box at the threshold, or one that replaces another, does not show that many rows are unstable.
_FEW_MISMATCHES = 2


@dataclass(frozen=True, slots=True)
class RowAxes:
    axes: Mapping[str, int]
    """For each tensor, the axis that counts its rows."""
    ranked: bool
    """The axes before that one hold a ranking each, as those of a TopK do."""


@dataclass(frozen=True, slots=True)
class Rows:
    """`keys` are the integer columns, and `numbers` the floats, each over the magnitude of its tensor."""

    keys: np.ndarray
    numbers: np.ndarray

    @property
    def count(self) -> int:
        return len(self.keys)

    @classmethod
    def of(cls, values: Mapping[str, Value], table: RowAxes, like: Mapping[str, Value]) -> "Rows | None":
        """None unless the tensors have one number of rows, and otherwise the types and shapes in `like`."""
        keys, numbers = [], []
        for name, axis in table.axes.items():
            value, model = values[name], like[name]
            if not isinstance(value, np.ndarray) or _form(value, axis) != _form(model, axis):
                return None
            if not table.ranked:
                value, axis = np.moveaxis(value, axis, 0), 0
            leading, trailing = value.shape[: axis + 1], value.shape[axis + 1 :]
            flat = value.reshape(int(np.prod(leading)), int(np.prod(trailing)))
            keys.append((np.arange(len(flat)) // max(leading[-1], 1))[:, None])
            if value.dtype.kind == "f":
                scale = magnitude(model) or magnitude(value) or 1
                numbers.append(np.nan_to_num(flat.astype(np.float32), nan=-1e30) / np.float64(scale))
            else:
                keys.append(flat.astype(np.int64))
        if len(set(map(len, keys))) > 1:
            return None
        return cls(np.hstack(keys), np.hstack([np.empty((len(keys[0]), 0)), *numbers]))

    def partners(self, other: "Rows", tolerance: float) -> np.ndarray:
        """For each row, the nearest row of `other` within the tolerance that is still free; -1 for none."""
        alike: dict[bytes, list[int]] = {}
        for index, key in enumerate(other.keys):
            alike.setdefault(key.tobytes(), []).append(index)
        groups = {key: np.array(indices) for key, indices in alike.items()}
        found, free = np.full(self.count, -1), np.ones(other.count, bool)
        for index, key in enumerate(self.keys):
            if (group := groups.get(key.tobytes())) is not None and (group := group[free[group]]).size:
                distances = np.abs(other.numbers[group] - self.numbers[index]).max(axis=1, initial=0)
                if distances.min() <= tolerance:
                    found[index] = group[distances.argmin()]
                    free[found[index]] = False
        return found


def same_selection(expected: Rows, actual: Rows, noisy: Sequence[Rows], tolerance: float) -> bool:
    """Whether `actual` differs from `expected` only as the `noisy` runs of the same model do.

    A row that each of them has may not be lost, and one that none has may not appear. Where many rows are
    unstable, a few runs cannot show them all. Then each run has such mismatches with the others, and `actual`
    may have about twice as many.
    """
    if not noisy or (not actual.count and all(run.count for run in noisy)):
        return False
    if mismatches := _mismatches(actual, [expected, *noisy], tolerance):
        own = max(
            _mismatches(run, [expected, *(other for other in noisy if other is not run)], tolerance)
            for run in noisy
        )
        if mismatches > 2 * (own - _FEW_MISMATCHES):
            return False
    ours, *others = (_displacement(expected.partners(run, tolerance)) for run in (actual, *noisy))
    return ours <= 2 * max(others)


def _mismatches(rows: Rows, others: Sequence[Rows], tolerance: float) -> int:
    """How many rows it lacks that all the others have, or has that none of them has."""
    first = others[0]
    common = np.all([first.partners(other, tolerance) >= 0 for other in others], axis=0)
    known = np.any([rows.partners(other, tolerance) >= 0 for other in others], axis=0)
    return int(np.sum(common & (first.partners(rows, tolerance) < 0)) + np.sum(~known))


def _form(value: np.ndarray, axis: int) -> object:
    return value.dtype, value.ndim, value.shape[:axis], value.shape[axis + 1 :]


def _displacement(partners: np.ndarray) -> int:
    """How far the matched rows are from their order: the longest way that one of them has moved."""
    matched = partners[partners >= 0]
    return int(np.abs(np.argsort(np.argsort(matched)) - np.arange(len(matched))).max(initial=0))
