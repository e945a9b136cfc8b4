"""Enforces a placement inside one session, where ONNX Runtime has a switch for single nodes."""

import copy
from collections.abc import Collection, Iterable
from dataclasses import replace

from onnx import ModelProto

from onnx_partition.analysis.analysis import CPU, Copy, crossings_among
from onnx_partition.cost.machine import HOST
from onnx_partition.errors import CheckError
from onnx_partition.pipeline.manifest import NODE_SWITCH, NODE_SWITCH_RELEASE, Port
from onnx_partition.providers.folders import release_number
from onnx_partition.providers.target import Target
from onnx_partition.splitting.formulation import Formulation, formulate
from onnx_partition.splitting.plan import Demands, Plan
from onnx_partition.splitting.planner import Planner
from onnx_partition.splitting.solver.problem import Placement
from onnx_partition.splitting.solver.search import PlacementSearch
from onnx_partition.splitting.stages.copies import CopyLister
from onnx_partition.splitting.stages.purity import Constraints, blamed_for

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
    survey, (alone,), constraints = planner.survey, planner.survey.alone, Constraints()
    for hazard in alone.analysis.errors:
        for node in blamed_for(hazard, alone.analysis, alone.pieces):
            constraints.refusals[1, node] = hazard.reason
    formulation = formulate(survey, planner.source, planner.machine, demands, constraints)
    problem = replace(formulation.problem, stage_costs=(0, 0))
    placement = (
        formulation.own
        if demands.own_placement
        else PlacementSearch(problem, [formulation.own]).best().placement
    )
    if not any(placement):
        return planner.whole(HOST)
    steps = formulation.workload.steps
    all_steps = {step.node for step in steps}
    on_device: set[int] = set()
    on_cpu: set[int] = set()
    for step, provider in zip(steps, placement, strict=True):
        fused = planner.source.absorbed_nodes(planner.source.reads[step.node], all_steps)
        (on_cpu if provider == HOST else on_device).update(fused, [step.node])
    copies = _copies(formulation, placement, planner)
    sides = {(copy.kind, copy.tensor) for copy in copies}
    (stage,) = planner.whole(1).stages

    def ports(kind: str, found: Iterable[Port]) -> tuple[Port, ...]:
        return tuple(replace(p, memory="device" if (kind, p.name) in sides else "host") for p in found)

    stage = replace(
        stage,
        proto=_labelled(stage.proto, on_cpu - on_device),
        inputs=ports("feed", stage.inputs),
        outputs=ports("fetch", stage.outputs),
        inner_copies=crossings_among(copies),
        hazards=(),
        works_on_cpu=True,
        made_on_cpu=stage.made_on_cpu.union(*(stage.proto.graph.node[n].output for n in on_cpu - on_device)),
        config={NODE_SWITCH: f"{CPU}(={_LABEL})"},
    )
    machine = planner.machine
    cost = formulation.workload.compute_cost(machine, enumerate(placement))
    cost += machine.copies_cost(copies) + machine.stage_costs[1]
    note = f"the nodes labelled for the CPU go there only with {NODE_SWITCH} = {stage.config[NODE_SWITCH]}"
    return planner.plan_of((stage,), copies, cost, (*survey.repairs, note))


def _labelled(proto: ModelProto, nodes: Collection[int]) -> ModelProto:
    proto = copy.deepcopy(proto)
    for index in nodes:
        entries = proto.graph.node[index].metadata_props
        entry = next((entry for entry in entries if entry.key == _NODE_KEY), None) or entries.add()
        entry.key, entry.value = _NODE_KEY, _LABEL
    return proto


def _copies(formulation: Formulation, placement: Placement, planner: Planner) -> tuple[Copy, ...]:
    problem, lister = formulation.problem, CopyLister(planner.survey.analysis)
    for name, tensor in formulation.workload.tensors.items():
        home, wanted = problem.home(tensor, placement), problem.wanted(tensor, placement)
        readers = problem.readers[tensor]
        read_on_host = any(HOST in problem.read_in(tensor, task, placement[task]) for task in readers)
        if home == HOST and wanted - {HOST}:
            lister.add(
                name, "to_device", "memcpy" if problem.producers[tensor] or read_on_host else "feed", ()
            )
        elif home != HOST and HOST in wanted:
            lister.add(name, "to_host", "memcpy" if read_on_host else "fetch")
    staying = (row[0] for row, p in zip(formulation.workload.abilities, placement, strict=True) if p != HOST)
    return (*lister.copies, *(copy for ability in staying for copy in ability.inner_copies))
