"""Checks the changed parts that the inputs do not reach, each on inputs of its own."""

from collections.abc import Sequence
from dataclasses import replace

from onnx_partition.model.files import Model
from onnx_partition.verify import instrument
from onnx_partition.verify.check import Check
from onnx_partition.verify.reach import Gate, forced, unreached
from onnx_partition.verify.reference import Reference
from onnx_partition.verify.sampling import CannotRun
from onnx_partition.verify.subjects import Rewritten
from onnx_partition.verify.unoptimized import Standard, Unoptimized

_MOST_NAMED = 2


def check_unreached(
    check: Check, reference: Reference, candidate: Model, standard: Standard, tensors: Sequence[str]
) -> Check:
    """Adds to the reason what was forced and what could not be, or returns the mismatch that this shows."""
    checked, missed = [], []
    for gate in unreached(reference, candidate.proto):
        found = _check_behind(gate, reference, candidate, standard, tensors)
        if found is None:
            missed.append(gate.title)
        elif found.status == "differs":
            return replace(found, reason=f"{found.reason}, once the inputs were made to reach {gate.title}")
        else:
            checked.append(gate.title)
            if check.status == "not checked" and found.status == "matches":
                check = replace(found, notes=check.notes)
    if not checked:
        changed = set(tensors).union(instrument.changed_tensors(reference.model.proto, candidate.proto))
        empty = [name for name in reference.results[0] if name in changed and _always_empty(reference, name)]
        missed += [f"the tensor {name!r}, which stays empty" for name in empty]
    reason = check.reason
    if checked:
        reason += f"; no input reaches {_listed(checked)}, so both models were forced there and checked again"
    if missed:
        reason += f"; not checked, since no input reaches it: {_listed(missed)}"
    return replace(check, reason=reason)


def _check_behind(
    gate: Gate, reference: Reference, candidate: Model, standard: Standard, tensors: Sequence[str]
) -> Check | None:
    """None if the gate cannot be opened, or the original does not run with it open."""
    pair = forced(gate, reference.model.proto, candidate.proto)
    if pair is None:
        return None
    opened, outermost = reference.like(pair[0]), gate.path[0].node
    comparison = Unoptimized(
        opened, Rewritten(opened, candidate.with_proto(pair[1]), [*tensors, *outermost.output]), standard
    )
    try:
        check = comparison.check()
    except CannotRun:
        return None
    if check.status == "differs":
        return check
    if not gate.attribute and gate.within is None and _always_empty(opened, gate.node.output[0]):
        return None
    return check if comparison.outputs_vary() else replace(check, status="not checked")


def _always_empty(reference: Reference, name: str) -> bool:
    return all(getattr(results.get(name), "size", 1) == 0 for results in reference.results)


def _listed(titles: Sequence[str]) -> str:
    rest = len(titles) - _MOST_NAMED
    return ", ".join(titles[:_MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")
