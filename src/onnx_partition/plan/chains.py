"""Turns a solution into stages: drafts each one, and has it inspected."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnx_partition.placement.analysis import Copy
from onnx_partition.plan.borders import BorderTypes
from onnx_partition.plan.crossings import chain_copies
from onnx_partition.plan.drafts import Drafter
from onnx_partition.plan.extraction import Extractor, Member
from onnx_partition.plan.framing import Framing
from onnx_partition.plan.machine import Machine
from onnx_partition.plan.plan import PlannedStage
from onnx_partition.plan.problem import HOST, Problem
from onnx_partition.plan.purity import Intent, Lessons, mend
from onnx_partition.plan.recompute import Recomputed
from onnx_partition.plan.schedule import Batch
from onnx_partition.plan.source import Source
from onnx_partition.plan.survey import Survey
from onnx_partition.runtime.signature import weight_names


@dataclass(frozen=True)
class Chain:
    stages: tuple[PlannedStage, ...]
    copies: tuple[Copy, ...]
    cost: int
    """Its time, with the copies that the stages as simulated would make."""
    pure: bool


class ChainMaker:
    def __init__(
        self,
        survey: Survey,
        source: Source,
        types: BorderTypes,
        machine: Machine,
        progress: Callable[[str], None],
    ) -> None:
        self._survey, self._source, self._machine, self._progress = survey, source, machine, progress
        self._extractor = Extractor(source, types)
        self._drafter = Drafter(survey.model, self._extractor)

    def chain(
        self, framing: Framing, placed: Recomputed, batches: Sequence[Batch], lessons: Lessons
    ) -> Chain:
        """What the stages' analyses object to is added to `lessons`."""
        survey, machine, workload = self._survey, self._machine, framing.workload
        names = list(workload.tensors)
        for tensor, provider in placed.twins.values():
            names.append(self._extractor.second_name(names[tensor], machine.providers[provider].key))
        all_steps = {step.node for step in workload.steps}
        stages: list[PlannedStage] = []
        pure = True
        for batch, outputs in zip(batches, self._outputs(placed.problem, batches, names), strict=True):
            self._progress(f"Simulating stage {len(stages) + 1} of {len(batches)}")
            steps = {task: workload.steps[placed.origins[task]] for task in batch.tasks}
            members = [
                Member(
                    step.node, tuple((names[old], names[new]) for old, new in placed.renames[task].items())
                )
                for task, step in steps.items()
            ]
            unfused = (step for step in steps.values() if (batch.provider, step.node) in lessons.unfused)
            exposed = dict.fromkeys(name for step in unfused for name in step.fused_inputs)
            # The CPU lacks a few kernels that devices have.
            look = batch.provider != HOST or any(framing.own[placed.origins[task]] for task in batch.tasks)
            target = survey.target.only(machine.providers[batch.provider])
            draft = self._drafter.draft(target, members, [*outputs, *exposed], all_steps, look)
            guests = {step.node for task, step in steps.items() if placed.placement[task] != batch.provider}
            by_node = {step.node: step for step in steps.values()}
            pure &= mend(draft, Intent(batch.provider, by_node, guests, framing.small, exposed), lessons)
            nodes = sorted({position for node in by_node for position in survey.pieces.get(node, ())})
            stages.append(draft.planned(self._source.weights, nodes, exposed))
        copies = chain_copies(stages, workload.outputs, survey.analysis, self._extractor.origin)
        cost = machine.copies_cost(copies) + sum(machine.stage_costs[batch.provider] for batch in batches)
        for task, provider in zip(placed.origins, placed.placement, strict=True):
            cost += machine.work_cost(workload.work(task, provider), provider)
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
        graph = self._source.proto.graph
        fed = {value.name for value in graph.input} - weight_names(graph)
        given = fed.union(*outputs)
        last = max(range(len(batches)), key=lambda number: (batches[number].provider == HOST, number))
        outputs[last] += dict.fromkeys(value.name for value in graph.output if value.name not in given)
        return outputs
