"""Runs a rewritten model against its original, and names the rewrite to blame for a mismatch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, takewhile

from onnx_partition.errors import CheckError
from onnx_partition.model.io.files import Model
from onnx_partition.model.io.writing import checker_fault
from onnx_partition.pipeline.feeds import Inputs
from onnx_partition.providers.target import Target
from onnx_partition.rewrites.catalogue import LOSSY
from onnx_partition.rewrites.improve import ASKED, FIX_DIMS, Improved
from onnx_partition.rewrites.rule import Edit
from onnx_partition.rewrites.user_edits import UserEdit
from onnx_partition.support.wording import listed
from onnx_partition.verify.check import Check
from onnx_partition.verify.checker import Checker
from onnx_partition.verify.deployment import Deployment

_WHAT_IT_DID = {
    "run": "made a model that fails",
    "optimized": "made a model that is wrong or fails as it would be run",
    "device": "made a model that is wrong or fails on the device",
}


class DeploymentError(CheckError):
    """The result fails, or is wrong only when optimised or on the device. It may do without `rewrites`."""

    def __init__(self, message: str, rewrites: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.rewrites = tuple(rewrites)


def deployment_of(target: Target) -> Deployment:
    """The level and the provider at which a check runs a result for this target."""
    provider = target.preferred
    return Deployment(target.optimization, provider.known, provider.options, provider.config)


def check_rewrites(
    improved: Improved,
    inputs: Inputs | None = None,
    tolerance: float | None = None,
    *,
    limit: bool = True,
    parts: bool = True,
    progress: Callable[[str], None] = lambda _: None,
) -> Check:
    """Raises CheckError on a mismatch with optimisation off, and DeploymentError on any other fault.

    Exact rewrites are held to the tolerance even among lossy ones. Those are measured, and held to a
    tolerance only if one is given. Without `limit`, the check may take any time and memory. Without `parts`
    the exact rewrites among lossy ones are not checked alone, as that has been done.
    """
    edits = [edit for step in improved.steps for edit in step.edits]
    if not edits:
        return Check("matches", "nothing was changed", error=0.0, output_error=0.0)
    start, sized = improved.original, None
    # ONNX Runtime loads no model that needs repair, and these change only names and declarations.
    for edit in takewhile(lambda edit: _ours([edit]) == ["repair"] or _is_asked(edit), edits):
        if "repair" in edit.rewrites:
            start = start.with_proto(edit.proto)
    for edit in edits:
        if FIX_DIMS in edit.rewrites:
            sized = edit.proto
    checker = partial(
        Checker, inputs=inputs, python=improved.target.python, sized=sized, limit=limit, progress=progress
    )
    deployment, *further = map(deployment_of, improved.targets)
    if not any(map(_is_lossy, edits)):
        with checker(start, tolerance=tolerance, deployment=deployment, further=further) as exact:
            return _check(exact, start, edits)
    reference, unchecked = start, []
    for lossy, run in groupby(edits, _is_lossy):
        part = list(run)
        if parts and not lossy:
            with checker(reference, tolerance=tolerance, deployment=None) as exact:
                if (check := _check(exact, reference, part)).status == "not checked":
                    unchecked.append(f"{listed(_names(part))} could not be checked alone: {check.reason}")
        reference = reference.with_proto(part[-1].proto)
    with checker(
        start, tolerance=math.inf if tolerance is None else tolerance, deployment=deployment, further=further
    ) as whole:
        check = _check(whole, start, edits, lossy=True)
    return replace(check, notes=(*check.notes, *unchecked)) if check.status == "matches" else check


def check_validity(improved: Improved) -> None:
    """Holds the result to ONNX's own checker, unless the original fails it too."""
    if (
        improved.steps
        and (fault := checker_fault(improved.model.proto))
        and not checker_fault(improved.original.proto)
    ):
        edits = (edit for step in improved.steps for edit in step.edits)
        culprit = next(edit for edit in edits if checker_fault(edit.proto))
        raise CheckError(_message([culprit], "made an invalid model", fault))


def _is_asked(edit: Edit) -> bool:
    return any(name in ASKED for name in _ours([edit]))


def _is_lossy(edit: Edit) -> bool:
    return any(name in LOSSY for name in _ours([edit]))


def _check(checker: Checker, reference: Model, edits: Sequence[Edit], lossy: bool = False) -> Check:
    def check_first(count: int) -> Check:
        model = reference.with_proto(edits[count - 1].proto)
        return checker.check_model(model, () if lossy else _holders(edits[:count]), lossy=lossy)

    check = check_first(len(edits))
    if lossy and check.fault == "results":
        raise _error([edit for edit in edits if _is_lossy(edit)], check)
    if check.status == "differs":
        raise _blame(check, edits, check_first)
    return check


def _holders(edits: Sequence[Edit]) -> dict[str, str]:
    """For each tensor that the edits touched, the one that holds it now."""
    holders: dict[str, str] = {}
    for edit in edits:
        renamed = {old: new for site in edit.sites.values() for old, new in site.results.items()}
        holders = renamed | {old: renamed.get(new, new) for old, new in holders.items()}
    return holders


def _blame(check: Check, edits: Sequence[Edit], check_first: Callable[[int], Check]) -> CheckError:
    """Blames the edit after which the model stays faulty, since an edit may cure an earlier one's fault."""
    count = len(edits)
    while count > 1 and (earlier := check_first(count - 1)).status == "differs":
        if earlier.fault != check.fault and "results" in (earlier.fault, check.fault):
            break
        count, check = count - 1, earlier
    return _error([edits[count - 1]], check)


def _error(edits: Sequence[Edit], check: Check) -> CheckError:
    if check.fault in _WHAT_IT_DID:
        return DeploymentError(_message(edits, _WHAT_IT_DID[check.fault], check.reason), _ours(edits))
    return CheckError(_message(edits, "changed the results", check.reason))


def _names(edits: Sequence[Edit]) -> list[str]:
    return list(dict.fromkeys(name for edit in edits for name in edit.rewrites))


def _ours(edits: Sequence[Edit]) -> list[str]:
    return _names([edit for edit in edits if not isinstance(edit, UserEdit)])


def _message(edits: Sequence[Edit], what: str, reason: str) -> str:
    if not (names := _ours(edits)):
        return f"the edit {_names(edits)[0]} {what}, so nothing was written: {reason}"
    optional = [name for name in names if name not in ASKED]
    flags = "--dim and --shape" if FIX_DIMS in names else "--constant and --outputs"
    cure = f"--skip {','.join(optional)} leaves it out" if optional else f"leave out {flags}"
    return f"the rewrite {' or '.join(names)} {what}, so nothing was written: {reason}; {cure}"
