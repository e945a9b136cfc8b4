"""Plans a split: choose a placement, order it into stages, simulate each, and mend until all are pure."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from onnx_partition.errors import CheckError
from onnx_partition.placement.analysis import CPU, Analysis, Copy, Hazard
from onnx_partition.plan.advice import Yardsticks
from onnx_partition.plan.borders import BorderTypes
from onnx_partition.plan.chains import Chain, ChainMaker
from onnx_partition.plan.costs import CROSSING_PRICE
from onnx_partition.plan.drafts import Draft, copy_nodes
from onnx_partition.plan.framing import Framing, frame
from onnx_partition.plan.machine import PER_SECOND, Machine
from onnx_partition.plan.plan import Bound, Demands, Plan, PlannedStage
from onnx_partition.plan.problem import HOST
from onnx_partition.plan.purity import Lessons
from onnx_partition.plan.recompute import Recomputed, recompute
from onnx_partition.plan.search import Search, Solution, solve
from onnx_partition.plan.source import Source, is_repeatable
from onnx_partition.plan.survey import Survey
from onnx_partition.plan.work import SIZE_READERS

_MOST_ROUNDS = 60
_TIE = 0.98
"""The whole model, if it is pure, is kept unless a plan costs less than this share of it."""


class Planner:
    """Makes plans for one model and target."""

    def __init__(
        self, survey: Survey, machine: Machine, progress: Callable[[str], None] = lambda _: None
    ) -> None:
        self.survey, self.machine, self._progress = survey, machine, progress
        types = BorderTypes(survey.model.proto, survey.analysis.types)
        surviving = {node for reading in survey.alone for node in reading.pieces}
        self.source = Source.of(survey.model.proto, surviving, types.value_type)
        self.yardsticks = Yardsticks.of(survey.analysis, machine)
        self._chains = ChainMaker(survey, self.source, types, machine, self._progress)

    def plan(self, demands: Demands) -> Plan:
        # ONNX Runtime's placement is kept wherever it loads and is right. A failed run gets a note.
        lessons = Lessons(fatal=("load",) if demands.own_placement else ("load", "run"))
        framing = frame(self.survey, self.source, self.machine, demands, lessons)
        whole = None if demands.pins else self._pure_whole(framing, demands, lessons)
        if whole and (demands.own_placement or demands.objective == "copies" or not framing.own):
            return whole
        for _ in range(_MOST_ROUNDS):
            self._progress("Choosing a placement")
            solution, bound = _solve(framing, demands)
            if not any(solution.placement) and not any(framing.own):
                return replace(self.whole(HOST), bound=bound)
            # Mending can only make the plan dearer.
            if whole and self.yardsticks.default and self.yardsticks.default * _TIE <= solution.cost:
                return replace(whole, bound=bound)
            learnt = len(lessons)
            placed = Recomputed.unchanged(framing.problem, solution.placement)
            chain = self._chains.chain(framing, placed, solution.batches, lessons)
            if chain.pure or len(lessons) == learnt:
                break
            framing = frame(self.survey, self.source, self.machine, demands, lessons)
        _check_stage_limit(solution, demands, framing)
        notes = (*self.survey.repairs, *self._kept_off(lessons))
        if chain.pure and not any(solution.placement):
            return replace(self.whole(HOST), bound=bound, notes=notes)
        if chain.pure and not demands.own_placement:
            chain = self._with_recomputing(framing, solution, demands, lessons) or chain
        notes += tuple(_doubts(chain))
        return replace(self.plan_of(chain.stages, chain.copies, chain.cost, notes), bound=bound)

    def whole(self, provider: int = HOST) -> Plan:
        """The model unsplit, as one stage of one provider, pure or not."""
        survey, machine = self.survey, self.machine
        analysis = survey.alone[provider - 1].analysis if provider else None
        cost = Yardsticks.of(analysis, machine).default if analysis else self.yardsticks.cpu
        draft = Draft(machine.providers[provider], survey.model.proto, analysis)
        stage = draft.planned(self.source.weights, range(len(survey.analysis.nodes)))
        copies = analysis.copies if analysis else ()
        return self.plan_of((stage,), copies, cost, survey.repairs)

    def plan_of(
        self,
        stages: tuple[PlannedStage, ...],
        copies: tuple[Copy, ...],
        cost: int | None,
        notes: tuple[str, ...],
    ) -> Plan:
        if failure := next((hazard for stage in stages for hazard in stage.hazards), None):
            cost, notes = None, (_failure_note(failure), *notes)
        estimate = None if cost is None else self.machine.estimate(cost)
        wins = cost and cost < self.yardsticks.to_beat and not all(stage.provider.is_cpu for stage in stages)
        advice = self.yardsticks.advice("this plan" if wins else None)
        return Plan(self.survey.model, self.survey.analysis, stages, copies, estimate, advice, notes=notes)

    def _kept_off(self, lessons: Lessons) -> Iterator[str]:
        kinds = Counter(
            (self.source.nodes[node].op_type, self.machine.providers[provider].title, hazard.reason)
            for (provider, node), hazard in lessons.hazards.items()
            if (provider, node) in lessons.refusals
        )
        for (operator, title, reason), count in kinds.items():
            yield f"{count} {operator} kept off {title}, since {reason}; --rewrite may cure that instead"

    def _pure_whole(self, framing: Framing, demands: Demands, lessons: Lessons) -> Plan | None:
        """The unsplit model, if ONNX Runtime's own placement of it needs no cut."""
        own, workload = framing.own, framing.workload
        working = {
            there for there, step in zip(own, workload.steps, strict=True) if step.op_type not in SIZE_READERS
        }
        if not own or (working <= {HOST} and demands.own_placement):
            return self.whole(HOST)
        if len(used := set(own) - {HOST}) != 1:
            return None
        (provider,) = used
        analysis = self.survey.alone[provider - 1].analysis
        if _providers(analysis) != _providers(self.survey.analysis) or copy_nodes(analysis):
            return None
        if any(map(lessons.is_fatal, analysis.errors)):
            return None
        if demands.objective == "copies" and analysis.crossings:
            return None
        if self.machine.providers[provider].compiles:
            pure = CPU not in _providers(analysis) and len(analysis.groups) == 1
        else:
            pure = all(
                there or row[provider - 1].guest for there, row in zip(own, workload.abilities, strict=True)
            )
        return self.whole(provider) if pure else None

    def _with_recomputing(
        self, framing: Framing, solution: Solution, demands: Demands, lessons: Lessons
    ) -> Chain | None:
        """The chain with cheap values computed twice, if that is better and just as pure."""
        steps, source, names = framing.workload.steps, self.source, list(framing.workload.tensors)

        def can_redirect(task: int, tensor: int) -> bool:
            step = steps[task]
            return (
                names[tensor] in step.slots
                and not step.fused_inputs
                and is_repeatable(source.nodes[step.node])
            )

        free = framing.small.difference(framing.pinned)
        cheap = {
            i for i, step in enumerate(steps) if step.node in free and is_repeatable(source.nodes[step.node])
        }
        larger = recompute(framing.problem, solution.placement, cheap, can_redirect)
        if larger is None:
            return None
        better = solve(larger.problem, larger.placement)
        if better.cost >= solution.cost or len(better.batches) > (demands.max_stages or len(better.batches)):
            return None
        chain = self._chains.chain(framing, larger, better.batches, Lessons(unfused=set(lessons.unfused)))
        return chain if chain.pure else None


def _providers(analysis: Analysis) -> list[str]:
    return [node.provider for node in analysis.nodes]


def _solve(framing: Framing, demands: Demands) -> tuple[Solution, Bound | None]:
    if demands.own_placement:
        return solve(framing.problem, framing.own), None
    search = Search(framing.problem, [framing.own], demands.max_stages)
    solution = search.best()
    if search.bound is None or demands.border_factor != 1:
        return solution, None
    if demands.objective == "copies":
        return solution, Bound(crossings=search.bound // CROSSING_PRICE)
    return solution, Bound(seconds=search.bound / PER_SECOND)


def _check_stage_limit(solution: Solution, demands: Demands, framing: Framing) -> None:
    count = len(solution.batches)
    if demands.max_stages is None or count <= demands.max_stages:
        return
    holds = ["the pinned nodes in place"] * bool(framing.pinned)
    holds += ["every heavy node on its device (--objective copies)"] * (demands.objective == "copies")
    cause = f"with {' and '.join(holds or ['nodes that only a device can run'])}, the best plan found has"
    if demands.own_placement:
        cause = "ONNX Runtime's own placement needs"
    raise CheckError(f"--max-stages {demands.max_stages} cannot be met: {cause} {count} stages")


def _doubts(chain: Chain) -> Iterator[str]:
    if not chain.pure:
        yield "a stage is not pure, and no move mended it; `partition analyze` on its file says why"
    rankless = {
        value.name: None
        for stage in chain.stages[:-1]
        for value in stage.proto.graph.output
        if value.type.HasField("tensor_type") and not value.type.tensor_type.HasField("shape")
    }
    if rankless:
        yield (
            f"the rank of {next(iter(rankless))!r} is unknown, so the stages that share it run, but fail "
            "onnx.checker; --dim or --shape may settle it"
        )


def _failure_note(hazard: Hazard) -> str:
    place = f" at {hazard.op_type} {hazard.node!r}" if hazard.node else ""
    failure = "fail to load" if hazard.when == "load" else "fail when it runs"
    fate = "give wrong results" if hazard.wrong_result else failure
    return f"a stage is predicted to {fate}{place}: {hazard.reason}; {hazard.help}"
