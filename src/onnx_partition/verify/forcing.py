"""Checks the changed parts that the inputs do not reach, each on inputs of its own."""

import time
from collections.abc import Sequence
from dataclasses import replace

from onnx_partition.model.io.files import Model
from onnx_partition.verify import instrument
from onnx_partition.verify.check import Check
from onnx_partition.verify.inputs.sampling import CannotRun
from onnx_partition.verify.limits import HOW_TO_LIFT, OverLimit
from onnx_partition.verify.reach import Region, forced, unreached
from onnx_partition.verify.reference import Reference
from onnx_partition.verify.subjects import RewrittenModel
from onnx_partition.verify.unoptimized import Standard, Unoptimized

_MOST_NAMED = 2


def check_unreached(
    check: Check, reference: Reference, candidate: Model, standard: Standard, tensors: Sequence[str]
) -> Check:
    """Adds to the reason what was forced and what could not be, or returns the mismatch that this shows."""
    checked: list[Region] = []
    missed: list[Region] = []
    failing: list[Region] = []
    late: list[Region] = []
    regions, started = unreached(reference, candidate.proto), time.monotonic()
    for region in regions:
        if any(step in (*missed, *failing, *late) for step in region.path):
            continue
        if not reference.runner.limits.allow_more(time.monotonic() - started):
            late.append(region)
            continue
        try:
            found = _check_forced(region, reference, candidate, standard, tensors)
        except CannotRun:
            failing.append(region)
            continue
        except OverLimit:
            late.append(region)
            continue
        if found and found.status == "differs":
            return replace(found, reason=f"{found.reason}, once the inputs were made to reach {region.title}")
        (checked if found else missed).append(region)
        if found and found.status == "matches" and check.status == "not checked":
            check = replace(check, status="matches", reason=found.reason, error=found.error, runs=found.runs)
    unchecked = _titles(missed)
    if all(region.attribute for region in (*checked, *missed, *late)):
        changed = set(tensors).union(instrument.changed_tensors(reference.model.proto, candidate.proto))
        empty = [name for name in reference.results[0] if name in changed and _always_empty(reference, name)]
        unchecked += [f"the tensor {name!r}, which stays empty" for name in empty]
    clauses = (
        ("no input reaches {}, so both models were forced there and checked", _titles(checked)),
        ("the original fails when it is forced into {}, so that was not checked", _titles(failing)),
        ("not checked, since no input reaches it: {}", unchecked),
        (f"no input reaches {{}}, and there was no time to force it; {HOW_TO_LIFT}", _titles(late)),
    )
    told = [clause.format(_listed(titles)) for clause, titles in clauses if titles]
    return replace(check, reason="; ".join([check.reason, *told]))


def _check_forced(
    region: Region, reference: Reference, candidate: Model, standard: Standard, tensors: Sequence[str]
) -> Check | None:
    """None if both models cannot be forced into the region. Raises CannotRun if the original fails there."""
    if region.is_loop:
        return None
    first, second = forced(region, reference.model.proto, candidate.proto)
    inside = reference.like(first)
    if second is None:
        inside.prepare([], inside.random, first.ir_version, awkward=False)
        return None
    subject = RewrittenModel(inside, candidate.with_proto(second), [*tensors, *region.path[0].node.output])
    comparison = Unoptimized(inside, subject, standard)
    check = comparison.check()
    if check.status == "differs":
        return check
    if not region.attribute and region.within is None and _always_empty(inside, region.node.output[0]):
        return None
    return check if comparison.outputs_vary() else replace(check, status="not checked")


def _always_empty(reference: Reference, name: str) -> bool:
    return all(getattr(results.get(name), "size", 1) == 0 for results in reference.results)


def _titles(regions: Sequence[Region]) -> list[str]:
    return [region.title for region in regions]


def _listed(titles: Sequence[str]) -> str:
    named, rest = ", ".join(titles[:_MOST_NAMED]), len(titles) - _MOST_NAMED
    return f"{named} and {rest} more" if rest > 0 else named
