"""Plans a split: places the steps, cuts and simulates the stages, and repeats until they are pure."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from onnx_partition.analysis.analysis import CPU, Analysis, Copy, Hazard
from onnx_partition.analysis.simulate import simulate
from onnx_partition.cost.machine import HOST, PER_SECOND, Machine
from onnx_partition.cost.work import SIZE_READERS
from onnx_partition.errors import CheckError
from onnx_partition.splitting.advice import UnsplitCosts
from onnx_partition.splitting.chains import Chain, ChainBuilder
from onnx_partition.splitting.formulation import Formulation, formulate
from onnx_partition.splitting.plan import Bound, Demands, Plan
from onnx_partition.splitting.solver.recompute import Recomputed, recompute
from onnx_partition.splitting.solver.search import PlacementSearch, Solution, solve
from onnx_partition.splitting.stages.border_types import BorderTypes
from onnx_partition.splitting.stages.extraction import Extractor
from onnx_partition.splitting.stages.purity import Constraints
from onnx_partition.splitting.stages.source import Source, is_repeatable
from onnx_partition.splitting.stages.stage import Draft, PlannedStage, copy_nodes
from onnx_partition.splitting.survey import Survey
from onnx_partition.splitting.workload import COPY_PRICE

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
        surviving = {node for alone in survey.alone for node in alone.pieces}
        self.source = Source.of(survey.model.proto, surviving, types.value_type)
        self.unsplit = UnsplitCosts(survey.analysis, machine)
        self._chains = ChainBuilder(survey, Extractor(self.source, types), machine, progress)

    def plan(self, demands: Demands) -> Plan:
        # ONNX Runtime's placement is kept wherever it loads and is right. A failed run gets a note.
        constraints = Constraints(fatal=("load",) if demands.own_placement else ("load", "run"))
        formulation = formulate(self.survey, self.source, self.machine, demands, constraints)
        whole = None if demands.pins else self._pure_whole(formulation, demands, constraints)
        if whole and (demands.own_placement or demands.objective == "copies" or not formulation.own):
            return whole
        for _ in range(_MOST_ROUNDS):
            self._progress("Choosing a placement")
            solution, bound = _solve(formulation, demands)
            if not any(solution.placement) and not any(formulation.own):
                return replace(self.whole(HOST), bound=bound)
            # More constraints can only raise the plan's cost.
            if whole and self.unsplit.default and self.unsplit.default * _TIE <= solution.cost:
                return replace(whole, bound=bound)
            if not any(solution.placement) and self._runs_on_cpu:
                return replace(self.whole(HOST), bound=bound, notes=self._notes(constraints))
            known = len(constraints)
            placed = Recomputed.unchanged(formulation.problem, solution.placement)
            chain = self._chains.chain(formulation, placed, solution.batches, constraints)
            if chain.pure or len(constraints) == known:
                break
            formulation = formulate(self.survey, self.source, self.machine, demands, constraints)
        _check_stage_limit(solution, demands, formulation)
        notes = self._notes(constraints)
        if chain.pure and not any(solution.placement):
            return replace(self.whole(HOST), bound=bound, notes=notes)
        if chain.pure and not demands.own_placement:
            chain = self._with_recomputing(formulation, solution, demands, constraints) or chain
        notes += tuple(_chain_notes(chain))
        return replace(self.plan_of(chain.stages, chain.copies, chain.cost, notes), bound=bound)

    def whole(self, provider: int = HOST) -> Plan:
        """The model unsplit, as one stage of one provider, pure or not."""
        survey, machine = self.survey, self.machine
        analysis = survey.alone[provider - 1].analysis if provider else None
        cost = UnsplitCosts(analysis, machine).default if analysis else self.unsplit.cpu
        draft = Draft(machine.providers[provider], survey.model.proto, analysis)
        stage = draft.planned(self.source.weights, range(len(survey.analysis.nodes)))
        copies = analysis.copies if analysis else ()
        return self.plan_of((stage,), copies, cost, survey.repairs)

    def plan_of(
        self, stages: Sequence[PlannedStage], copies: Sequence[Copy], cost: int | None, notes: tuple[str, ...]
    ) -> Plan:
        if failure := next((hazard for stage in stages for hazard in stage.hazards), None):
            cost, notes = None, (_failure_note(failure), *notes)
        estimate = None if cost is None else self.machine.estimate(cost)
        wins = cost and cost < self.unsplit.to_beat and not all(stage.provider.is_cpu for stage in stages)
        advice = self.unsplit.advice("this plan" if wins else None)
        model, analysis = self.survey.model, self.survey.analysis
        return Plan(model, analysis, tuple(stages), tuple(copies), estimate, advice, notes=notes)

    @cached_property
    def _runs_on_cpu(self) -> bool:
        """Whether the CPU has every kernel. Asked of the whole model, whose optimised graph is cached."""
        return not simulate(self.survey.model, self.survey.target.only(self.survey.target.cpu)).errors

    def _notes(self, constraints: Constraints) -> tuple[str, ...]:
        kinds = Counter(
            (self.source.nodes[node].op_type, self.machine.providers[provider].title, hazard.reason)
            for (provider, node), hazard in constraints.hazards.items()
            if (provider, node) in constraints.refusals
        )
        return self.survey.repairs + tuple(
            f"{count} {operator} kept off {title}, since {reason}; --rewrite may cure that instead"
            for (operator, title, reason), count in kinds.items()
        )

    def _pure_whole(
        self, formulation: Formulation, demands: Demands, constraints: Constraints
    ) -> Plan | None:
        """The unsplit model, if ONNX Runtime's own placement of it needs no cut."""
        own, workload = formulation.own, formulation.workload
        working = {p for p, step in zip(own, workload.steps, strict=True) if step.op_type not in SIZE_READERS}
        if not own or (working <= {HOST} and demands.own_placement):
            return self.whole(HOST)
        if len(used := set(own) - {HOST}) != 1:
            return None
        (provider,) = used
        analysis = self.survey.alone[provider - 1].analysis
        if _providers(analysis) != _providers(self.survey.analysis) or copy_nodes(analysis):
            return None
        if any(map(constraints.is_fatal, analysis.errors)):
            return None
        if demands.objective == "copies" and analysis.crossings:
            return None
        if self.machine.providers[provider].claims_subgraphs:
            pure = CPU not in _providers(analysis) and len(analysis.groups) == 1
        else:
            on_cpu = (row for p, row in zip(own, workload.abilities, strict=True) if p == HOST)
            pure = all(row[provider - 1].cpu_preferred for row in on_cpu)
        return self.whole(provider) if pure else None

    def _with_recomputing(
        self, formulation: Formulation, solution: Solution, demands: Demands, constraints: Constraints
    ) -> Chain | None:
        """The chain with cheap values computed twice, if that is better and just as pure."""
        steps, source, names = formulation.workload.steps, self.source, list(formulation.workload.tensors)

        def can_redirect(task: int, tensor: int) -> bool:
            step = steps[task]
            return (
                names[tensor] in step.slots
                and not step.fused_inputs
                and is_repeatable(source.nodes[step.node])
            )

        free = formulation.small.difference(formulation.pinned)
        cheap = {
            i for i, step in enumerate(steps) if step.node in free and is_repeatable(source.nodes[step.node])
        }
        larger = recompute(formulation.problem, solution.placement, cheap, can_redirect)
        if larger is None:
            return None
        better = solve(larger.problem, larger.placement)
        if better.cost >= solution.cost or len(better.batches) > (demands.max_stages or len(better.batches)):
            return None
        chain = self._chains.chain(
            formulation, larger, better.batches, Constraints(unfused=set(constraints.unfused))
        )
        return chain if chain.pure else None


def _providers(analysis: Analysis) -> list[str]:
    return [node.provider for node in analysis.nodes]


def _solve(formulation: Formulation, demands: Demands) -> tuple[Solution, Bound | None]:
    if demands.own_placement:
        return solve(formulation.problem, formulation.own), None
    search = PlacementSearch(formulation.problem, [formulation.own], demands.max_stages)
    solution = search.best()
    if search.bound is None or demands.border_factor != 1:
        return solution, None
    if demands.objective == "copies":
        return solution, Bound(crossings=search.bound // COPY_PRICE)
    return solution, Bound(seconds=search.bound / PER_SECOND)


def _check_stage_limit(solution: Solution, demands: Demands, formulation: Formulation) -> None:
    count = len(solution.batches)
    if demands.max_stages is None or count <= demands.max_stages:
        return
    holds = ["the pinned nodes in place"] if formulation.pinned else []
    if demands.objective == "copies":
        holds.append("every heavy node on its device (--objective copies)")
    cause = f"with {' and '.join(holds or ['nodes that only a device can run'])}, the best plan found has"
    if demands.own_placement:
        cause = "ONNX Runtime's own placement needs"
    raise CheckError(f"--max-stages {demands.max_stages} cannot be met: {cause} {count} stages")


def _chain_notes(chain: Chain) -> Iterator[str]:
    if not chain.pure:
        yield "a stage is not pure, and no pure plan was found; `partition analyze` on its file says why"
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
    outcome = "give wrong results" if hazard.wrong_result else failure
    return f"a stage is predicted to {outcome}{place}: {hazard.reason}; {hazard.help}"
