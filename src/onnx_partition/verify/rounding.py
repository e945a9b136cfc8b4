"""Tells a fault from rounding, by how far rounding moves the original."""

from collections.abc import Iterable
from typing import NamedTuple

from onnx_partition.pipeline.values import Value
from onnx_partition.verify.compare import share_off
from onnx_partition.verify.reference import Reference
from onnx_partition.verify.runner import Outcome, RunFailed

# Two correct models can be a few times further apart than the original is from itself.
MARGIN = 10


class Gap(NamedTuple):
    """How far a tensor is off. The share tells one flipped comparison from errors all over."""

    error: float
    share: float

    def explained_by(self, others: Iterable["Gap"]) -> bool:
        """Whether it is no larger than the original's own gaps, within the margin."""
        gaps = [Gap(0, 0), *others]
        error, share = max(each.error for each in gaps), max(each.share for each in gaps)
        return min(self.error, 1) <= MARGIN * error and self.share <= MARGIN * share


def gap(reference: Reference, index: int, name: str, expected: Value, actual: Value, tolerance: float) -> Gap:
    return Gap(reference.error(index, name, expected, actual), share_off(expected, actual, tolerance))


def own_gaps(
    reference: Reference, runs: Iterable[list[Outcome]], index: int, name: str, tolerance: float
) -> list[Gap]:
    """The gaps between the original's tensor and the same tensor in other runs of it."""
    return [
        gap(reference, index, name, reference.results[index][name], outcome[name], tolerance / MARGIN)
        for outcomes in runs
        if not isinstance(outcome := outcomes[index], RunFailed)
    ]
