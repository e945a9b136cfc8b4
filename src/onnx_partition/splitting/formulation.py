"""Formulates the solver's problem from the survey, the user's demands, and the constraints found so far."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from onnx_partition.cost.machine import HOST, Machine
from onnx_partition.errors import CheckError
from onnx_partition.splitting.advice import own_placement
from onnx_partition.splitting.pins import Labels, pinned_providers, pinned_steps
from onnx_partition.splitting.plan import Demands
from onnx_partition.splitting.solver.problem import Problem
from onnx_partition.splitting.stages.abilities import Ability, is_small, shape_arithmetic
from onnx_partition.splitting.stages.purity import Constraints
from onnx_partition.splitting.stages.source import Source
from onnx_partition.splitting.stages.steps import Step
from onnx_partition.splitting.survey import Survey
from onnx_partition.splitting.workload import COPY_PRICE, Workload, build_problem


@dataclass(frozen=True)
class Formulation:
    workload: Workload
    problem: Problem
    own: list[int]
    """ONNX Runtime's placement, as near as `problem` allows."""
    small: frozenset[int]
    """The steps whose results are small, and which are not heavy."""
    pinned: Collection[int]


def formulate(
    survey: Survey, source: Source, machine: Machine, demands: Demands, constraints: Constraints
) -> Formulation:
    steps = source.steps(constraints.forced_steps)
    arithmetic = shape_arithmetic(steps, survey.analysis)
    abilities = [
        [
            constraints.applied_to(one.of(step, step.node in arithmetic), i, step.node)
            for i, one in enumerate(survey.alone, 1)
        ]
        for step in steps
    ]
    sizes = {name: size for alone in survey.alone for name, size in alone.analysis.nominal_bytes.items()}
    workload = Workload(steps, [value.name for value in source.proto.graph.output], abilities, sizes)
    own = own_placement(steps, survey.pieces, survey.analysis, machine)
    pins = pinned_providers(demands.pins, machine.providers)
    pinned = pinned_steps(pins, _labels(steps, source, survey)) if pins else {}
    allowed: dict[int, Collection[int]] = {}
    for step, provider, by_provider in zip(steps, own, abilities, strict=True):
        able = [index for index in machine.devices if not by_provider[index - 1].refusal]
        if step.node in pinned:
            allowed[step.node] = _pinned_to(step, *pinned[step.node], by_provider, machine, constraints)
        elif demands.objective == "copies" and provider in able and by_provider[provider - 1].heavy:
            allowed[step.node] = (provider,)
        elif able and (HOST, step.node) in constraints.refusals:
            allowed[step.node] = able
    prices = machine.with_borders_times(demands.border_factor)
    problem = build_problem(workload, prices, allowed, COPY_PRICE if demands.objective == "copies" else 0)
    if constraints.apart:
        tensors, tasks = workload.tensors, {step.node: index for index, step in enumerate(steps)}
        pairs = ((name, node) for name, node in constraints.apart if name in tensors and node in tasks)
        problem = replace(problem, apart=frozenset((tensors[name], tasks[node]) for name, node in pairs))
    small = frozenset(step.node for step in steps if is_small(step, survey.analysis))
    return Formulation(workload, problem, problem.nearest(own), small, pinned)


def _pinned_to(
    step: Step,
    pattern: str,
    provider: int,
    abilities: list[Ability],
    machine: Machine,
    constraints: Constraints,
) -> tuple[int, ...]:
    """The providers that a pinned step may run on. Shape arithmetic may also stay on the CPU."""
    if provider == HOST:
        refusal = constraints.refusals.get((HOST, step.node), "")
    elif abilities[provider - 1].cpu_preferred or (provider, step.node) in constraints.not_cpu_preferred:
        return provider, HOST
    else:
        refusal = abilities[provider - 1].refusal
    if refusal:
        if provider != HOST and pattern != step.op_type:
            refusal += f"; add --pin {step.op_type}=cpu after it"
        pin = f"--pin {pattern}={machine.providers[provider].label}"
        raise CheckError(f"{pin} cannot be met for {step.op_type} {step.name!r}: {refusal}")
    return (provider,)


def _labels(steps: list[Step], source: Source, survey: Survey) -> Labels:
    """What a pin may match in each step: the names and operators of its own, fused and nested nodes."""
    nodes = {step.node for step in steps}
    labels = {}
    for step in steps:
        absorbed = sorted(source.absorbed_nodes(source.reads[step.node], nodes), key=source.ranks.__getitem__)
        varying, fused = set(step.inputs), [source.nodes[step.node]]
        for index in absorbed:  # What is computed from weights alone runs nowhere.
            if varying.intersection(source.reads[index]):
                varying.update(source.nodes[index].output)
                fused.append(source.nodes[index])
        placed = [survey.analysis.nodes[position] for position in survey.pieces.get(step.node, ())]
        labels[step.node] = {label for node in fused for label in (node.name, node.op_type)}
        labels[step.node].update(label for node in placed for label in (node.name, node.op_type))
    return labels
