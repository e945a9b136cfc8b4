"""Runs a rewritten model against its original, and names the rewrite to blame for a mismatch."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import groupby, takewhile

from onnx import helper

from onnx_partition.errors import CheckError
from onnx_partition.model.files import Model
from onnx_partition.model.walk import defined_names
from onnx_partition.model.writing import check_model
from onnx_partition.rewrites.catalogue import LOSSY
from onnx_partition.rewrites.improve import FIX_DIMS, Improved
from onnx_partition.rewrites.rule import Edit
from onnx_partition.runtime.feeds import Inputs
from onnx_partition.verify.check import Check
from onnx_partition.verify.checker import Checker


def check_rewrites(improved: Improved, inputs: Inputs | None = None, tolerance: float | None = None) -> Check:
    """Raises CheckError on a mismatch.

    Exact rewrites are held to the tolerance even among lossy ones. Those are measured, and held to a
    tolerance only if one is given.
    """
    start = improved.original
    edits = [edit for step in improved.steps for edit in step.edits]
    # ONNX Runtime loads no model that needs repair, and these two change only names and declarations.
    for edit in takewhile(lambda edit: set(edit.rewrites) <= {"repair", FIX_DIMS}, edits):
        start = start.with_proto(edit.proto)
    checker = partial(Checker, inputs=inputs, python=improved.target.python)
    checks, reference = [], start
    for lossy, run in groupby(edits, _is_lossy):
        part = list(run)
        if not lossy:
            with checker(reference, tolerance=tolerance) as exact:
                checks.append(_check_exact(exact, reference, part))
        reference = reference.with_proto(part[-1].proto)
    if not any(map(_is_lossy, edits)):
        return checks[0] if checks else Check("matches", "nothing was changed", error=0.0, output_error=0.0)
    with checker(start, tolerance=math.inf if tolerance is None else tolerance) as whole:
        return _measured(whole.check_model(improved.model), edits)


def check_validity(improved: Improved) -> None:
    """Holds the result to ONNX's own checker, unless the original fails it too."""
    if improved.steps and (fault := _fault(improved.model)) and not _fault(improved.original):
        edits = (edit for step in improved.steps for edit in step.edits)
        culprit = next(edit for edit in edits if _fault(improved.original.with_proto(edit.proto)))
        raise _mismatch([culprit], "made an invalid model", fault)


def _fault(model: Model) -> str | None:
    try:
        check_model(model.proto)
    except CheckError as error:
        return str(error)
    return None


def _is_lossy(edit: Edit) -> bool:
    return any(name in LOSSY for name in edit.rewrites)


def _check_exact(checker: Checker, reference: Model, edits: Sequence[Edit]) -> Check:
    check = checker.check_model(*_probed(reference, edits))
    if check.status != "differs":
        return check
    for count in range(1, len(edits)):
        earlier = checker.check_model(*_probed(reference, edits[:count]))
        if earlier.status == "differs":
            raise _mismatch([edits[count - 1]], "changed the results", earlier.reason)
    raise _mismatch(edits[-1:], "changed the results", check.reason)


def _probed(reference: Model, edits: Sequence[Edit]) -> tuple[Model, list[str]]:
    """The model after the edits, and the tensors that they touched, each under the name that it had."""
    holders: dict[str, str] = {}
    for edit in edits:
        moved = {old: new for site in edit.sites.values() for old, new in site.results.items()}
        holders = moved | {old: moved.get(new, new) for old, new in holders.items()}
    proto = deepcopy(edits[-1].proto)
    defined = defined_names(proto.graph)
    proto.graph.node.extend(
        helper.make_node("Identity", [new], [old])
        for old, new in holders.items()
        if new in defined and old not in defined
    )
    return reference.with_proto(proto), list(holders)


def _measured(check: Check, edits: Sequence[Edit]) -> Check:
    if check.status == "differs":
        raise _mismatch([edit for edit in edits if _is_lossy(edit)], "changed the results", check.reason)
    if check.tolerance != math.inf or check.status != "matches":
        return check
    return replace(check, reason=check.reason.removesuffix(", tolerance inf"), tolerance=None)


def _mismatch(edits: Sequence[Edit], what: str, reason: str) -> CheckError:
    names = list(dict.fromkeys(name for edit in edits for name in edit.rewrites))
    return CheckError(
        f"the rewrite {' or '.join(names)} {what}, so nothing was written: {reason}; "
        f"--skip {','.join(names)} leaves it out"
    )
