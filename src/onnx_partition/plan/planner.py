"""Plans a split: choose a placement, order it into stages, simulate each, and mend until all are pure."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from onnx_partition.errors import CheckError
from onnx_partition.placement.analysis import CPU
from onnx_partition.plan.abilities import SIZE_READERS, Abilities
from onnx_partition.plan.advice import Estimate, Yardsticks
from onnx_partition.plan.borders import BorderTypes
from onnx_partition.plan.costs import PER_SECOND, Machine
from onnx_partition.plan.crossings import chain_copies
from onnx_partition.plan.drafts import Draft, Drafter, copy_nodes
from onnx_partition.plan.extraction import Extractor, Member
from onnx_partition.plan.framing import Framing, frame
from onnx_partition.plan.plan import Bound, Demands, Plan, PlannedStage
from onnx_partition.plan.problem import HOST, Problem
from onnx_partition.plan.purity import Intent, Lessons, mend
from onnx_partition.plan.recompute import Recomputed, recompute
from onnx_partition.plan.schedule import Batch, stage_cost
from onnx_partition.plan.search import Search, Solution, solve
from onnx_partition.plan.source import Source, is_repeatable
from onnx_partition.plan.survey import Survey

_MOST_ROUNDS = 60


@dataclass(frozen=True)
class _Chain:
    stages: list[PlannedStage]
    pure: bool


class Planner:
    """Makes plans for one model and target. What it learns of the providers serves every later plan."""

    def __init__(self, survey: Survey, machine: Machine, progress: Callable[[str], None] = str.strip) -> None:
        self.survey, self.machine, self._progress = survey, machine, progress
        types = BorderTypes(survey.model.proto, survey.analysis.types)
        surviving = {node for reading in survey.alone for node in reading.pieces}
        self.source = Source.of(survey.model.proto, surviving, types.as_optimiser_knows)
        self._extractor = Extractor(self.source, types)
        self._drafter = Drafter(survey.model, self._extractor)
        self.lessons = Lessons()
        self._free = frame(survey, self.source, machine, Demands(), self.lessons)
        self.yardsticks = Yardsticks.of(self._free.timed, self._free.own, survey.analysis, machine)

    def plan(self, demands: Demands) -> Plan:
        whole = None if demands.pins else self._pure_whole(demands)
        if whole and (demands.own_placement or demands.objective == "copies"):
            return whole
        for _ in range(_MOST_ROUNDS):
            self._progress("Choosing a placement")
            plain = not self.lessons and not demands.pins and demands.objective == "time"
            framing = (
                self._free if plain else frame(self.survey, self.source, self.machine, demands, self.lessons)
            )
            solution, bound = self._solve(framing, demands)
            cost = framing.timed.cost(solution.placement) + stage_cost(framing.timed, solution.batches)
            if whole and whole.estimate and whole.estimate.seconds <= cost / PER_SECOND:
                return replace(whole, bound=bound)
            if not any(solution.placement):
                return replace(self.whole(HOST), bound=bound, notes=self.notes())
            learnt = len(self.lessons)
            chain = self._chain(
                framing, _unchanged(framing.problem, solution), solution.batches, self.lessons
            )
            if chain.pure or len(self.lessons) == learnt:
                break
        _check_stage_limit(solution, demands, framing)
        if not demands.own_placement and chain.pure:
            chain, cost = self._with_recomputing(framing, solution, demands) or (chain, cost)
        outputs = [value.name for value in self.source.proto.graph.output]
        copies = chain_copies(chain.stages, outputs, self.survey.analysis, self._extractor.origin)
        subject = "a split" if demands == Demands() else "this split"
        advice = self.yardsticks.advice(cost < self.yardsticks.to_beat, subject)
        doubt = (
            ()
            if chain.pure
            else ("a stage may fail to load or keep a copy node: no move of its nodes cured it",)
        )
        return Plan(
            self.survey.model, self.survey.analysis, tuple(chain.stages), tuple(copies),
            Estimate.of(cost, self.machine), advice, bound, (*self.notes(), *doubt),
        )  # fmt: skip

    def whole(self, provider: int) -> Plan:
        """The model unsplit, as one stage of one provider, pure or not."""
        survey, cost = self.survey, self.yardsticks.default if provider else self.yardsticks.cpu
        analysis = survey.alone[provider - 1].analysis if provider else None
        draft = Draft(self.machine.providers[provider], survey.model.proto, analysis)
        stage = draft.planned(self.source.weights, range(len(survey.analysis.nodes)))
        estimate = None if cost is None else Estimate.of(cost, self.machine)
        copies = analysis.copies if analysis else ()
        advice = self.yardsticks.advice(split_pays=False)
        return Plan(survey.model, survey.analysis, (stage,), copies, estimate, advice, notes=survey.repairs)

    def notes(self) -> tuple[str, ...]:
        """The repairs made, and the nodes kept off a provider that they would crash."""
        kinds = Counter(
            (self.source.nodes[node].op_type, self.machine.providers[provider].title, hazard.reason)
            for (provider, node), hazard in self.lessons.hazards.items()
            if (provider, node) in self.lessons.refusals
        )
        kept_off = (
            f"{count} {op} kept off {title}: {reason}" for (op, title, reason), count in kinds.items()
        )
        return (*self.survey.repairs, *kept_off)

    def _pure_whole(self, demands: Demands) -> Plan | None:
        """The unsplit model, if ONNX Runtime's own placement of it needs no cut."""
        used = set(self._free.own) - {HOST}
        if not self._free.own or (not used and demands.own_placement):
            return self.whole(HOST)
        if len(used) != 1:
            return None
        (provider,) = used
        reading = self.survey.alone[provider - 1]
        same = [node.provider for node in reading.analysis.nodes] == [
            n.provider for n in self.survey.analysis.nodes
        ]
        if not same or reading.analysis.errors or copy_nodes(reading.analysis):
            return None
        if not demands.own_placement and demands.objective == "copies" and reading.analysis.crossings:
            return None
        return self._whole_if_pure(provider, reading, demands)

    def _whole_if_pure(self, provider: int, reading: Abilities, demands: Demands) -> Plan | None:
        steps, own = self._free.workload.steps, self._free.own
        if reading.provider.compiles:
            return (
                None if any(node.provider == CPU for node in reading.analysis.nodes) else self.whole(provider)
            )
        if all(step.op_type in SIZE_READERS for step, there in zip(steps, own, strict=True) if there):
            return self.whole(HOST) if demands.own_placement else None
        abilities = self._free.workload.abilities[provider - 1]
        pure = all(there or ability.guest for ability, there in zip(abilities, own, strict=True))
        return self.whole(provider) if pure else None

    def _solve(self, framing: Framing, demands: Demands) -> tuple[Solution, Bound | None]:
        if demands.own_placement:
            return solve(framing.problem, framing.own), None
        search = Search(framing.problem, [framing.own], demands.max_stages)
        solution = search.best()
        if search.bound is None:
            return solution, None
        if framing.crossing_price:
            return solution, Bound(crossings=search.bound // framing.crossing_price)
        return solution, Bound(seconds=search.bound / PER_SECOND)

    def _with_recomputing(
        self, framing: Framing, solution: Solution, demands: Demands
    ) -> tuple[_Chain, int] | None:
        """The chain and its time with cheap values recomputed, if that is better and just as pure."""
        steps, nodes = framing.workload.steps, self.source.nodes
        names = list(framing.workload.tensor_numbers())
        step_nodes = {step.node for step in steps}

        def can_redirect(task: int, tensor: int) -> bool:
            step = steps[task]
            floating = self.source.floating_into(self.source.reads[step.node], step_nodes)
            hidden = any(names[tensor] in self.source.reads[node] for node in floating)
            return not hidden and names[tensor] in step.slots and is_repeatable(nodes[step.node])

        free = framing.small.difference(framing.pinned)
        cheap = {
            task for task, step in enumerate(steps) if step.node in free and is_repeatable(nodes[step.node])
        }
        larger = recompute(framing.problem, solution.placement, cheap, can_redirect)
        if larger is None:
            return None
        better = solve(larger.problem, larger.placement)
        if better.cost >= solution.cost or len(better.batches) > (demands.max_stages or len(better.batches)):
            return None
        chain = self._chain(framing, larger, better.batches, Lessons())
        timed = larger.priced_as(framing.timed)
        return (
            (chain, timed.cost(better.placement) + stage_cost(timed, better.batches)) if chain.pure else None
        )

    def _chain(
        self, framing: Framing, placed: Recomputed, batches: Sequence[Batch], lessons: Lessons
    ) -> _Chain:
        """Drafts and inspects every stage."""
        steps, names = framing.workload.steps, list(framing.workload.tensor_numbers())
        for tensor, provider in placed.twins.values():
            names.append(self._extractor.second_name(names[tensor], self.machine.providers[provider].key))
        step_nodes = {step.node for step in steps}
        stages, pure = [], True
        for number, (batch, outputs) in enumerate(
            zip(batches, self._outputs(placed.problem, batches, names), strict=True)
        ):
            self._progress(f"Simulating stage {number + 1} of {len(batches)}")
            own = {task: steps[placed.origins[task]] for task in batch.tasks}
            members = [
                Member(
                    step.node, tuple((names[old], names[new]) for old, new in placed.renames[task].items())
                )
                for task, step in own.items()
            ]
            # The CPU lacks a few kernels that devices have.
            look = batch.provider != HOST or any(framing.own[placed.origins[task]] for task in batch.tasks)
            target = self.survey.target.only(self.machine.providers[batch.provider])
            draft = self._drafter.draft(target, members, outputs, step_nodes, look)
            guests = {step.node for task, step in own.items() if placed.placement[task] != batch.provider}
            intent = Intent(batch.provider, {step.node: step for step in own.values()}, guests, framing.small)
            pure &= mend(draft, intent, lessons)
            nodes = sorted(
                {position for step in own.values() for position in self.survey.pieces.get(step.node, ())}
            )
            stages.append(draft.planned(self.source.weights, nodes))
        return _Chain(stages, pure)

    def _outputs(self, problem: Problem, batches: Sequence[Batch], names: Sequence[str]) -> list[list[str]]:
        """What each stage gives. The model's outputs that no step makes come from the last CPU stage."""
        homes = {task: number for number, batch in enumerate(batches) for task in batch.tasks}
        outputs = [
            [
                names[tensor]
                for task in batch.tasks
                for tensor in problem.tasks[task].outputs
                if tensor in problem.outputs
                or any(homes[reader] != number for reader in problem.readers[tensor])
            ]
            for number, batch in enumerate(batches)
        ]
        graph = self.source.proto.graph
        fed = {value.name for value in graph.input} - {tensor.name for tensor in graph.initializer}
        given = fed.union(*outputs)
        last = max(range(len(batches)), key=lambda number: (batches[number].provider == HOST, number))
        outputs[last] += dict.fromkeys(value.name for value in graph.output if value.name not in given)
        return outputs


def _unchanged(problem: Problem, solution: Solution) -> Recomputed:
    count = len(problem.tasks)
    return Recomputed(problem, list(solution.placement), list(range(count)), [{}] * count)


def _check_stage_limit(solution: Solution, demands: Demands, framing: Framing) -> None:
    count = len(solution.batches)
    if demands.max_stages is None or count <= demands.max_stages:
        return
    if demands.own_placement:
        cause = "ONNX Runtime's own placement needs"
    else:
        holds = ["the pinned nodes in place"] * bool(framing.pinned)
        holds += ["every heavy node on its device (--objective copies)"] * bool(framing.crossing_price)
        cause = f"with {' and '.join(holds or ['the nodes that only a device can run'])}, the best plan found needs"
    raise CheckError(f"--max-stages {demands.max_stages} cannot be met: {cause} {count} stages")
