"""The verdict: leave the model whole, split it, or stay on the CPU. `analyze` and `split` share it."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from onnx_partition.analysis.analysis import CPU, Analysis
from onnx_partition.analysis.decoder import DecoderStep
from onnx_partition.cost.machine import HOST, Estimate, Machine
from onnx_partition.cost.session import SessionCost
from onnx_partition.cost.work import SIZE_READERS
from onnx_partition.model.cache import CacheTensor
from onnx_partition.splitting.solver.search import PlacementSearch
from onnx_partition.splitting.stages.abilities import Abilities, shape_arithmetic
from onnx_partition.splitting.stages.steps import Pieces, Step, optimised_steps
from onnx_partition.splitting.workload import Workload, build_problem
from onnx_partition.support.text import StrPath
from onnx_partition.support.wording import listed

Verdict = Literal["keep", "split", "cpu"]
WORTHWHILE = 0.9
"""A change is advised only if it takes at most this share of the time: estimates are rough."""


@dataclass(frozen=True, slots=True)
class StepAdvice:
    """For one step of a decoder."""

    new_tokens: int
    cached_tokens: int
    cpu: Estimate
    default: Estimate | None
    cache_bytes: int
    """What it would copy besides, were the cache not bound to the device."""


@dataclass(frozen=True, slots=True)
class Advice:
    verdict: Verdict
    text: str
    profile: str
    cpu: Estimate
    default: Estimate | None
    """With ONNX Runtime's own placement, in one session; None if that would fail."""
    steps: tuple[StepAdvice, ...] = ()
    """A decoder's. The rest is then for the last of them, which runs for each token."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"steps": [asdict(step) for step in self.steps]}


class UnsplitCosts:
    """The costs that a plan must beat: the whole model on the CPU, and in ONNX Runtime's placement."""

    def __init__(self, analysis: Analysis, machine: Machine) -> None:
        cost = SessionCost.of(analysis, machine)
        self.machine, self.cpu, self.floor = machine, cost.cpu_only, cost.floor
        self.default = None if analysis.errors else cost.total
        self.to_beat = self.cpu if self.default is None else WORTHWHILE * min(self.cpu, self.default)
        self.can_judge = any(map(machine.knows_speed, machine.devices))
        self._only_wrong_results = all(hazard.wrong_result for hazard in analysis.errors)
        self._runs_nowhere = any(hazard.code in ("no-provider", "io-type") for hazard in analysis.errors)

    def advice(self, winner: str | None) -> Advice:
        """`winner` names a plan that costs less than `to_beat`, if there is one."""
        verdict, text = self._judge(winner)
        default = None if self.default is None else self.machine.estimate(self.default)
        return Advice(verdict, text, self.machine.name, self.machine.estimate(self.cpu), default)

    def _judge(self, winner: str | None) -> tuple[Verdict, str]:
        others = self.machine.providers[1:]
        titles = listed(provider.title for provider in others)
        if not others:
            return "cpu", "Stay on the CPU: no other provider is listed."
        if self._runs_nowhere:
            return "cpu", "No split helps: it fails on the CPU too."
        if self.default is None:
            whole = f"whole, it would {'give wrong results' if self._only_wrong_results else 'fail'}"
            if winner or not self.can_judge:
                return "split", f"Split it: {whole} on {titles}; stages avoid that."
            return "cpu", f"Stay on the CPU: {whole}, and a split is estimated to be no faster."
        if not self.can_judge:
            return "keep", f"Don't split unless measuring favours it: {titles} shares the CPU's cores."
        if winner:
            return "split", f"Split it: {winner} is estimated to beat the whole model and the CPU."
        if self.cpu <= self.default:
            return "cpu", f"Stay on the CPU: {titles} is estimated to be no faster, whole or split."
        return "keep", "Don't split: a split is estimated to gain little or nothing."


def advise(analysis: Analysis, device: StrPath | None = None) -> Advice:
    """The verdict of `split` for the preferred provider."""
    machine = Machine.of(analysis.target.only(analysis.target.preferred), device)
    resident = {name for tensor in bound_cache(analysis) for name in (tensor.past, tensor.present) if name}
    steps = []
    for step in analysis.decoder.steps if analysis.decoder else ():
        analysis = _in_step(analysis, step, resident)
        times = UnsplitCosts(analysis, machine).advice(None)
        spared = sum(c.nominal_bytes for c in step.copies) - sum(c.nominal_bytes for c in analysis.copies)
        steps.append(StepAdvice(step.new, step.past, times.cpu, times.default, spared))
    unsplit = UnsplitCosts(analysis, machine)
    winner = "a split" if split_pays(analysis, unsplit, resident if steps else ()) else None
    return replace(unsplit.advice(winner), steps=tuple(steps))


def bound_cache(analysis: Analysis) -> tuple[CacheTensor, ...]:
    """The part of a decoder's cache that an IOBinding can keep on the device."""
    if not analysis.decoder or not analysis.target.preferred.known.memory:
        return ()
    return analysis.decoder.on_device(analysis.copies)


def _in_step(analysis: Analysis, step: DecoderStep, resident: Collection[str]) -> Analysis:
    """Only for pricing: its fallbacks still number the copies as they were."""
    copies = tuple(c for c in step.copies if c.kind not in ("feed", "fetch") or c.tensor not in resident)
    return replace(
        analysis, nodes=step.nodes, copies=copies, nominal_bytes=step.nominal_bytes, branches=step.branches
    )


def own_placement(steps: Sequence[Step], pieces: Pieces, analysis: Analysis, machine: Machine) -> list[int]:
    """Where ONNX Runtime runs each step. One that it removed goes with the producer of its input."""
    numbers = {provider.name: index for index, provider in enumerate(machine.providers)}
    preferred = numbers[analysis.target.providers[0].name]
    homes: dict[str, int] = {}
    placement = []
    for step in steps:
        if step.node in pieces:
            providers = (analysis.nodes[position].provider for position in pieces[step.node])
            provider = numbers.get(next((name for name in providers if name != CPU), CPU), HOST)
        else:
            provider = next((homes[name] for name in step.inputs if name in homes), preferred)
        gives_shape = step.op_type in SIZE_READERS and not machine.providers[provider].claims_subgraphs
        homes.update(dict.fromkeys(step.outputs, HOST if gives_shape else provider))
        placement.append(provider)
    return placement


def split_pays(analysis: Analysis, unsplit: UnsplitCosts, resident: Collection[str] = ()) -> bool:
    """Searches as `split` does, but on the optimised graph, and only until the answer is known."""
    machine, cost = unsplit.machine, unsplit.to_beat
    if len(machine.devices) != 1 or not unsplit.can_judge or unsplit.floor >= cost:
        return False
    steps, pieces, outputs = optimised_steps(analysis)
    provider, arithmetic = Abilities(analysis, pieces), shape_arithmetic(steps, analysis)
    seen = ((provider.of(step, step.node in arithmetic), analysis.nodes[step.node]) for step in steps)
    # Where the optimiser makes a node that the provider lacks, a split keeps it from doing so.
    abilities = [(replace(ability, refusal="") if node.added else ability,) for ability, node in seen]
    fatal = {hazard.tensor for hazard in analysis.errors}
    kept_off = {
        node: (HOST,)
        for node, positions in pieces.items()
        if any(fatal.intersection(analysis.nodes[position].outputs) for position in positions)
    }
    workload = Workload(steps, outputs, abilities, analysis.nominal_bytes, resident)
    problem = build_problem(workload, machine, kept_off)
    if sum(task.least_cost for task in problem.tasks) + min(problem.stage_costs) >= cost:
        return False
    search = PlacementSearch(problem, [problem.nearest(own_placement(steps, pieces, analysis, machine))])
    for solution in search.candidates():
        # Rounding alone may make the CPU seem to beat itself.
        if solution.cost < cost and set(solution.placement) != {HOST}:
            return True
        if search.bound is not None and search.bound >= cost:
            break
    return False
