"""The plans that are worth timing against each other."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

from onnx_partition.cost.machine import HOST
from onnx_partition.errors import CheckError
from onnx_partition.splitting.advice import split_pays
from onnx_partition.splitting.plan import Demands, Plan
from onnx_partition.splitting.planner import Planner
from onnx_partition.splitting.single_file import single_file_plan


@dataclass(frozen=True)
class Candidate:
    name: str
    plan: Plan


def candidates(given: Planner, planner: Planner, demands: Demands) -> list[Candidate]:
    """CPU only, then the user's model whole on each provider, then the plans that differ from those.

    `planner` is `given` unless the model has been rewritten.
    """
    found = [Candidate("CPU only", given.whole(HOST)), *_unsplit(given, "default")]
    if planner is not given:
        found += _unsplit(planner, "rewritten")
    found += _plans(planner, demands)
    distinct: list[Candidate] = []
    for candidate in found:
        if not any(_alike(candidate.plan, other.plan) for other in distinct):
            distinct.append(candidate)
    return distinct


def planned(planner: Planner, demands: Demands) -> Plan:
    """The plan asked for. If only the demands keep a split from paying, its advice says so."""
    plan = single_file_plan(planner, demands) if demands.single_file else planner.plan(demands)
    constrained = demands != Demands() and plan.advice.verdict != "split"
    if constrained and split_pays(planner.survey.analysis, planner.unsplit):
        text = "Split it another way: with the default options it is estimated to gain, and with these not."
        return replace(plan, advice=replace(plan.advice, verdict="split", text=text))
    return plan


def _unsplit(planner: Planner, name: str) -> Iterator[Candidate]:
    machine = planner.machine
    for index in machine.devices:
        where = f" on {machine.providers[index].title}" if len(machine.devices) > 1 else ""
        yield Candidate(name + where, planner.whole(index))


def _plans(planner: Planner, demands: Demands) -> Iterator[Candidate]:
    """The plan asked for, and those that would be best if the profile were wrong about borders."""
    name = "ort placement" if demands.own_placement else f"least {demands.objective}"
    yield Candidate(name, planned(planner, demands))
    timed, spread = replace(demands, own_placement=False, objective="time"), planner.machine.spread
    for name, variant in {
        "least time": timed,
        "least copies": replace(timed, objective="copies"),
        "dear borders": replace(timed, border_factor=spread**2),
        "cheap borders": replace(timed, border_factor=spread**-2),
    }.items():
        with contextlib.suppress(CheckError):  # It may need more stages than the user allows.
            if variant != demands:
                yield Candidate(name, planned(planner, variant))


def _alike(first: Plan, second: Plan) -> bool:
    def contents(plan: Plan) -> list[object]:
        parts = ((stage, stage.proto.opset_import, stage.proto.graph) for stage in plan.stages)
        return [(stage.provider, stage.config, opsets, g.input, g.node) for stage, opsets, g in parts]

    return contents(first) == contents(second)
