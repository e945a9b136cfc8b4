"""Enforces a placement inside one session, where ONNX Runtime has a switch for single nodes."""

import copy
from collections.abc import Collection
from dataclasses import replace

from onnx import ModelProto

from onnx_partition.errors import CheckError
from onnx_partition.placement.analysis import CPU, Copy, crossings_among
from onnx_partition.plan.crossings import CopyLister
from onnx_partition.plan.framing import Framing, frame
from onnx_partition.plan.plan import Demands, Plan
from onnx_partition.plan.planner import Planner
from onnx_partition.plan.problem import HOST, Placement
from onnx_partition.plan.purity import Lessons, blamed_for
from onnx_partition.plan.search import Search
from onnx_partition.providers.folders import release_number
from onnx_partition.providers.target import Target
from onnx_partition.runtime.manifest import NODE_SWITCH, NODE_SWITCH_RELEASE

_NODE_KEY, _LABEL = "layer_ann", "partition_cpu"


def check_switch(target: Target) -> None:
    others = [provider for provider in target.providers if not provider.is_cpu]
    if len(others) != 1:
        raise CheckError("--single-file needs exactly one provider besides the CPU: a session holds no more")
    if release_number(target.release) < NODE_SWITCH_RELEASE:
        first = "{}.{}".format(*NODE_SWITCH_RELEASE)
        raise CheckError(
            f"--single-file cannot be met: ONNX Runtime {target.release} has no switch that keeps one node "
            f"off {others[0].title} ({first} has); write stages, or name a later release with --ort"
        )


def single_file_plan(planner: Planner, demands: Demands) -> Plan:
    """One model whose CPU nodes are labelled, and the setting that sends that label to the CPU."""
    survey, (reading,), lessons = planner.survey, planner.survey.alone, Lessons()
    for hazard in reading.analysis.errors:
        for node in blamed_for(hazard, reading.analysis, reading.pieces):
            lessons.refusals[1, node] = hazard.reason
    framing = frame(survey, planner.source, planner.machine, demands, lessons)
    problem = replace(framing.problem, stage_costs=(0, 0))
    placement = framing.own if demands.own_placement else Search(problem, [framing.own]).best().placement
    if not any(placement):
        return planner.whole(HOST)
    steps = framing.workload.steps
    all_steps = {step.node for step in steps}
    kept: set[int] = set()
    moved: set[int] = set()
    for step, provider in zip(steps, placement, strict=True):
        fused = planner.source.floating_into(planner.source.reads[step.node], all_steps)
        (kept if provider else moved).update(fused, [step.node])
    copies = _copies(framing, placement, planner)
    sides = {(copy.kind, copy.tensor) for copy in copies}
    (stage,) = planner.whole(1).stages
    stage = replace(
        stage,
        proto=_labelled(stage.proto, moved - kept),
        inputs=tuple(
            replace(p, memory="device" if ("feed", p.name) in sides else "host") for p in stage.inputs
        ),
        outputs=tuple(
            replace(p, memory="device" if ("fetch", p.name) in sides else "host") for p in stage.outputs
        ),
        inner_copies=crossings_among(copies),
        hazards=(),
        works_on_cpu=True,
        config={NODE_SWITCH: f"{CPU}(={_LABEL})"},
    )
    machine, workload = planner.machine, framing.workload
    cost = machine.copies_cost(copies) + machine.stage_costs[1]
    cost += sum(machine.work_cost(workload.work(task, there), there) for task, there in enumerate(placement))
    note = f"the nodes labelled for the CPU go there only with {NODE_SWITCH} = {stage.config[NODE_SWITCH]}"
    return planner.plan_of((stage,), copies, cost, (*survey.repairs, note))


def _labelled(proto: ModelProto, nodes: Collection[int]) -> ModelProto:
    proto = copy.deepcopy(proto)
    for index in nodes:
        entries = proto.graph.node[index].metadata_props
        entry = next((entry for entry in entries if entry.key == _NODE_KEY), None) or entries.add()
        entry.key, entry.value = _NODE_KEY, _LABEL
    return proto


def _copies(framing: Framing, placement: Placement, planner: Planner) -> tuple[Copy, ...]:
    problem, lister = framing.problem, CopyLister(planner.survey.analysis)
    for name, tensor in framing.workload.tensors.items():
        home, wanted = problem.home(tensor, placement), problem.wanted(tensor, placement)
        readers = problem.readers[tensor]
        read_on_host = any(HOST in problem.read_in(tensor, task, placement[task]) for task in readers)
        if home == HOST and wanted - {HOST}:
            lister.add(name, "to_device", "memcpy" if problem.makers[tensor] or read_on_host else "feed", ())
        elif home != HOST and HOST in wanted:
            lister.add(name, "to_host", "memcpy" if read_on_host else "fetch", ())
    staying = (row[0] for row, there in zip(framing.workload.abilities, placement, strict=True) if there)
    return (*lister.copies, *(copy for ability in staying for copy in ability.inner_copies))
