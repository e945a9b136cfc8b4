"""Keeps a proposed cure only if the search, run on that model, lessens the finding."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from onnx_partition.analysis.analysis import Analysis, Fallback, Hazard
from onnx_partition.errors import CheckError
from onnx_partition.model.io.files import Model
from onnx_partition.rewrites.catalogue import REWRITES, select
from onnx_partition.rewrites.cures import name_cures
from onnx_partition.rewrites.improve import ASKED, Improved, improve
from onnx_partition.rewrites.rule import Rewrite

_MOST_NODES = 100
"""Up to this size, a search adds little to the time of an analysis."""

_Cause = tuple[str, str]
_Finding = TypeVar("_Finding", Fallback, Hazard)


def with_cures(model: Model, analysis: Analysis) -> Analysis:
    """The analysis with its cures named. On a small model they are tried; on a large one, only proposed."""
    proposed = name_cures(analysis)
    if len(analysis.nodes) > _MOST_NODES:
        return proposed
    return _confirmed(model, proposed, select(), lambda _: None)


def with_cures_left_out(
    model: Model,
    analysis: Analysis,
    used: Sequence[Rewrite],
    faulty: Collection[str],
    progress: Callable[[str], None],
) -> Analysis:
    """For a rewritten model: names the rewrites outside `used` that would have helped it further."""
    proposed = name_cures(analysis, among=REWRITES.keys() - {each.name for each in used})
    return _confirmed(model, proposed, [each for each in used if each.name not in faulty], progress)


def _confirmed(
    model: Model, proposed: Analysis, base: Sequence[Rewrite], progress: Callable[[str], None]
) -> Analysis:
    """Each proposal is tried as its user would: added to the rewrites in `base`."""
    findings: list[Fallback | Hazard] = [*proposed.fallbacks, *proposed.hazards]
    names = [each.rewrite for each in findings if each.rewrite]
    trials = {name: frozenset([name, *(each.name for each in base)]) for name in names}
    distinct = list(dict.fromkeys(trials.values()))
    cures: dict[frozenset[str], dict[_Cause, list[str]]] = {}
    notes = list(proposed.notes)
    for number, trial in enumerate(distinct, 1):
        progress(f"Trying further cures, step {number} of {len(distinct)}")
        with suppress(CheckError):  # The model does not load at the sizes given.
            improved = improve(
                model, proposed.target, [each for each in REWRITES.values() if each.name in trial]
            )
            cures[trial] = _cures_by_cause(proposed, improved)
            notes += [note for note in improved.notes if note not in notes]

    def confirmed(finding: _Finding) -> _Finding:
        if finding.rewrite is None:
            return finding
        working = cures.get(trials[finding.rewrite], {}).get(_cause(finding), [])
        return replace(
            finding, rewrite=finding.rewrite if finding.rewrite in working else next(iter(working), None)
        )

    return replace(
        proposed,
        fallbacks=tuple(confirmed(each) for each in proposed.fallbacks),
        hazards=tuple(confirmed(each) for each in proposed.hazards),
        notes=tuple(notes),
    )


def _cures_by_cause(analysis: Analysis, improved: Improved) -> dict[_Cause, list[str]]:
    """For each cause that the search lessened, the rewrites of the steps that did it."""
    cures: dict[_Cause, list[str]] = {}
    amounts = _amounts(analysis)
    lessened = amounts - _amounts(improved.after)
    for step in improved.steps:
        names = [name for edit in step.edits for name in edit.rewrites if name not in ASKED]
        earlier, amounts = amounts, _amounts(step.analysis)
        for cause in (earlier - amounts) & lessened:
            cures.setdefault(cause, []).extend(names)
    return cures


def _cause(finding: Fallback | Hazard) -> _Cause:
    return finding.code, finding.op_type or ""


def _amounts(analysis: Analysis) -> Counter[_Cause]:
    """How much there is of each cause: its nodes and its copies."""
    amounts = Counter(map(_cause, analysis.hazards))
    for fallback in analysis.fallbacks:
        if not fallback.harmless:
            amounts[_cause(fallback)] += len(fallback.nodes) + len(fallback.copies)
    return amounts
