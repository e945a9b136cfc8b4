"""Figures by which a person can judge a lossy result."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx_partition.pipeline.values import Values
from onnx_partition.verify.check import Check
from onnx_partition.verify.compare import is_float
from onnx_partition.verify.reference import Reference
from onnx_partition.verify.rows import Rows
from onnx_partition.verify.runner import Outcome, RunFailed
from onnx_partition.verify.selections import Selections

SAME_DETECTION = 0.05
"""Two rows are one detection if their integers are equal, and their floats this near."""

_Pairs = Sequence[tuple[Values, Values]]


def with_figures(
    check: Check, reference: Reference, selections: Selections, outcomes: list[Outcome]
) -> Check:
    """Adds the cosine, the agreement of the top class and the share of detections, over the ordinary sets."""
    pairs = [
        (expected, actual)
        for sample, expected, actual in zip(reference.samples, reference.results, outcomes, strict=True)
        if sample.is_ordinary and not isinstance(actual, RunFailed)
    ]
    tabled = {name for expected, _ in pairs for table in selections.tables(expected) for name in table.axes}
    dense = [name for name in reference.outputs if name not in tabled]
    floats = [found for name in dense if (found := _comparable(pairs, name))]
    matched, theirs, ours = _detections(pairs, selections)
    if theirs and not ours:
        reason = f"it detects nothing where the original detects {theirs:,}"
        return replace(check, status="differs", fault="results", reason=reason)
    return replace(
        check,
        cosine=min(map(_cosine, floats), default=None),
        top_class=_top_class(floats[0]) if floats else None,
        detections=matched / max(theirs, ours) if ours else None,
    )


def _comparable(pairs: _Pairs, name: str) -> list[tuple[np.ndarray, np.ndarray]]:
    both = [(expected[name], actual[name]) for expected, actual in pairs]
    return [(a, b) for a, b in both if is_float(a) and is_float(b) and a.shape == b.shape and a.size]


def _cosine(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> float:
    first, second = (
        np.concatenate([each.ravel() for each in side]).astype(float) for side in zip(*pairs, strict=True)
    )
    finite = np.isfinite(first) & np.isfinite(second)
    first, second = first[finite], second[finite]
    norms = np.linalg.norm(first) * np.linalg.norm(second)
    return float(min(first @ second / norms, 1)) if norms else float(np.array_equal(first, second))


def _top_class(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> float | None:
    """Classes are the last axis of a batch of rows or of sequences, and of one size in every run."""
    sizes = {expected.shape[-1] if expected.ndim in (2, 3) else 0 for expected, _ in pairs}
    if len(sizes) > 1 or max(sizes) < 2:
        return None
    return float(np.concatenate([(a.argmax(-1) == b.argmax(-1)).ravel() for a, b in pairs]).mean())


def _detections(pairs: _Pairs, selections: Selections) -> tuple[int, int, int]:
    """How many rows both find, the original finds, and the result finds."""
    matched = theirs = ours = 0
    for expected, actual in pairs:
        for table in selections.tables(expected):
            before, after = Rows.of(expected, table, expected), Rows.of(actual, table, expected)
            if before and after:
                matched += int(np.sum(before.partners(after, SAME_DETECTION) >= 0))
                theirs, ours = theirs + before.count, ours + after.count
    return matched, theirs, ours
