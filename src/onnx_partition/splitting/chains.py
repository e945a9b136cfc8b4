"""Turns the solver's batches into stages: extracts, simulates and inspects each one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnx_partition.analysis.analysis import Copy
from onnx_partition.cost.machine import HOST, Machine
from onnx_partition.model.signature import weight_names
from onnx_partition.splitting.formulation import Formulation
from onnx_partition.splitting.solver.problem import Problem
from onnx_partition.splitting.solver.recompute import Recomputed
from onnx_partition.splitting.solver.schedule import Batch
from onnx_partition.splitting.stages.copies import chain_copies
from onnx_partition.splitting.stages.extraction import Extractor, Member
from onnx_partition.splitting.stages.purity import Assignment, Constraints, inspect_stage
from onnx_partition.splitting.stages.stage import Drafter, PlannedStage
from onnx_partition.splitting.survey import Survey


@dataclass(frozen=True)
class Chain:
    stages: tuple[PlannedStage, ...]
    copies: tuple[Copy, ...]
    cost: int
    """Its time, with the copies that the stages as simulated would make."""
    pure: bool


class ChainBuilder:
    def __init__(
        self, survey: Survey, extractor: Extractor, machine: Machine, progress: Callable[[str], None]
    ) -> None:
        self._survey, self._extractor, self._machine, self._progress = survey, extractor, machine, progress
        self._drafter = Drafter(survey.model, extractor)

    def chain(
        self, formulation: Formulation, placed: Recomputed, batches: Sequence[Batch], constraints: Constraints
    ) -> Chain:
        """Builds the stages. For one that is not pure, it adds to `constraints` what the next plan needs."""
        survey, machine, workload = self._survey, self._machine, formulation.workload
        names = list(workload.tensors)
        for tensor, provider in placed.duplicates.values():
            names.append(self._extractor.second_name(names[tensor], machine.providers[provider].key))
        renames = [tuple((names[old], names[new]) for old, new in each.items()) for each in placed.renames]
        all_steps = {step.node for step in workload.steps}
        stages: list[PlannedStage] = []
        pure = True
        for batch, outputs in zip(batches, self._outputs(placed.problem, batches, names), strict=True):
            self._progress(f"Simulating the stages, step {len(stages) + 1} of {len(batches)}")
            steps = {task: workload.steps[placed.origins[task]] for task in batch.tasks}
            members = [Member(step.node, renames[task]) for task, step in steps.items()]
            unfused = (step for step in steps.values() if (batch.provider, step.node) in constraints.unfused)
            exposed = dict.fromkeys(name for step in unfused for name in step.fused_inputs)
            # A CPU stage is simulated only if it takes work from a device: the CPU lacks a few kernels.
            from_device = any(formulation.own[placed.origins[task]] != HOST for task in batch.tasks)
            simulated = batch.provider != HOST or from_device
            target = survey.target.only(machine.providers[batch.provider])
            draft = self._drafter.draft(target, members, [*outputs, *exposed], all_steps, simulated)
            on_cpu = {step.node for task, step in steps.items() if placed.placement[task] != batch.provider}
            by_node = {step.node: step for step in steps.values()}
            assignment = Assignment(batch.provider, by_node, on_cpu, formulation.small, exposed)
            pure &= inspect_stage(draft, assignment, constraints)
            nodes = sorted({position for node in by_node for position in survey.pieces.get(node, ())})
            stages.append(draft.planned(self._extractor.source.weights, nodes, exposed))
        copies = chain_copies(stages, workload.outputs, survey.analysis, self._extractor.origin)
        cost = workload.compute_cost(machine, zip(placed.origins, placed.placement, strict=True))
        cost += machine.copies_cost(copies) + sum(machine.stage_costs[batch.provider] for batch in batches)
        return Chain(tuple(stages), tuple(copies), cost, pure)

    def _outputs(self, problem: Problem, batches: Sequence[Batch], names: Sequence[str]) -> list[list[str]]:
        """What each stage gives. The model's outputs that no step makes come from the last CPU stage."""
        homes = {task: number for number, batch in enumerate(batches) for task in batch.tasks}

        def leaves(tensor: int, stage: int) -> bool:
            return tensor in problem.outputs or any(homes[task] != stage for task in problem.readers[tensor])

        outputs = [
            [names[t] for task in batch.tasks for t in problem.tasks[task].outputs if leaves(t, number)]
            for number, batch in enumerate(batches)
        ]
        graph = self._survey.model.proto.graph
        given = ({value.name for value in graph.input} - weight_names(graph)).union(*outputs)
        last = max(range(len(batches)), key=lambda number: (batches[number].provider == HOST, number))
        outputs[last] += dict.fromkeys(value.name for value in graph.output if value.name not in given)
        return outputs
