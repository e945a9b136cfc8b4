"""`--allow float16`, as `rewrite` and `split` apply it: after the other rewrites, and with its own check."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from onnx_partition.api.checking import UNCHECKED, Checked, Checking
from onnx_partition.errors import CheckError
from onnx_partition.rewrites.catalogue import FLOAT16
from onnx_partition.rewrites.checking import check_rewrites, check_validity
from onnx_partition.rewrites.float16.account import kept_notes, measurement_notes, summary
from onnx_partition.rewrites.float16.choice import Chooser
from onnx_partition.rewrites.improve import Improved
from onnx_partition.rewrites.rule import Edit
from onnx_partition.rewrites.state import State
from onnx_partition.verify.check import Check
from onnx_partition.verify.compare import TOLERANCES
from onnx_partition.verify.half_trials import HalfTrials
from onnx_partition.verify.inputs.sampling import CannotRun
from onnx_partition.verify.limits import Limits, OverLimit
from onnx_partition.verify.runner import RunFailed, Runner


def with_float16(checked: Checked, checking: Checking, progress: Callable[[str], None]) -> Checked:
    """Converts a rewritten model for all its targets. Raises CheckError if it would miss the tolerance."""
    improved = checked.improved
    with contextlib.closing(Runner(improved.target.python, Limits(checking.limited))) as runner:
        trials = HalfTrials(runner, checking.inputs)
        chooser = Chooser(
            improved.model, [each.after for each in improved.on_each_target()], trials, progress
        )
        if not chooser.graph.float_nodes:
            return _with_notes(checked, ["no node computes in float32, so nothing was converted to float16"])
        try:
            try:
                return _converted(checked, chooser, checking, progress, strict=False)
            except _FailedCheck:
                return _converted(checked, chooser, checking, progress, strict=True)
        except (CannotRun, OverLimit, RunFailed) as error:
            raise CheckError(
                f"float16 needs runs of the model to measure it, so nothing was written: {error}"
            ) from None


class _FailedCheck(CheckError):
    """The check's awkward inputs, or the optimiser, showed what the choice had not met."""


def _converted(
    checked: Checked, chooser: Chooser, checking: Checking, progress: Callable[[str], None], *, strict: bool
) -> Checked:
    tolerance = TOLERANCES["float16"] if checking.tolerance is None else checking.tolerance
    choice, graph, trials = chooser.choose(tolerance, strict=strict), chooser.graph, chooser.trials
    notes = kept_notes(graph, choice)
    if not (choice.precision.nodes or choice.precision.weights):
        return _with_notes(checked, ["nothing could be converted to float16", *notes])

    improved = checked.improved
    edit = Edit(choice.converted.proto, notes={FLOAT16.name: summary(graph, choice, trials.products)})
    step = State.of(improved.model.with_proto(edit.proto), choice.analyses, [edit])
    converted = replace(improved, steps=(*improved.steps, step))
    check_validity(converted)
    check = _check(converted, checking, tolerance, trials.judged, progress) if checking.on else UNCHECKED
    checking.insist_on(check)
    notes += measurement_notes(graph, choice, trials, tolerance, generated=checking.inputs is None)
    return _with_notes(replace(checked, improved=converted, check=check), notes)


def _check(
    converted: Improved,
    checking: Checking,
    tolerance: float,
    judged: list[str],
    progress: Callable[[str], None],
) -> Check:
    """Against the original. What another lossy rewrite loses counts only if the user gave a tolerance."""
    progress("Checking float16")
    try:
        check = check_rewrites(
            converted, checking.inputs, limit=checking.limited, progress=progress, parts=False
        )
    except CheckError as error:
        raise _FailedCheck(str(error)) from None
    if checking.tolerance is None and sum(change.lossy for change in converted.changes) > 1:
        return check
    if check.tensor in judged and (error_found := check.output_error or 0) > tolerance:
        raise _FailedCheck(
            f"in float16 {check.tensor!r} is off by {error_found:.2g} of its size, over the tolerance of "
            f"{tolerance:g}, so nothing was written; try a larger --tolerance, or real --inputs"
        )
    return replace(check, tolerance=tolerance)


def _with_notes(checked: Checked, notes: list[str]) -> Checked:
    return replace(checked, improved=replace(checked.improved, notes=(*checked.improved.notes, *notes)))
