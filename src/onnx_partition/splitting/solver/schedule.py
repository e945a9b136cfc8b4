"""Orders placed tasks into the fewest stages, with no cycle between stages and no copy inside one.

A stage takes every task of its provider that is ready. A task that reads, in one memory, what the stage has
just made in the other must wait for a later one. So only the order of providers is left to choose.
"""

from dataclasses import dataclass

from onnx_partition.cost.machine import HOST
from onnx_partition.splitting.solver.problem import Placement, Problem

_SEARCH_WORK, _WIDEST_BEAM = 400_000, 24


@dataclass(frozen=True, slots=True)
class Batch:
    """The tasks of one stage, in running order. A device's may include shape arithmetic on the CPU."""

    provider: int
    tasks: tuple[int, ...]


def schedule(problem: Problem, placement: Placement, thorough: bool = True) -> list[Batch]:
    """Serves the longest remaining chain first; if `thorough`, then searches for a better order."""
    scheduler = _Scheduler(problem, placement)
    state = scheduler.start()
    while state.left:
        provider = max(state.ready, key=lambda provider: (state.urgency[provider], provider))
        scheduler.run(state, provider)
    if thorough and len(state.batches) > 1:
        work = len(problem.tasks) * len(state.batches) * len(problem.providers)
        state = scheduler.search(state, min(_WIDEST_BEAM, _SEARCH_WORK // work))
    return state.batches


def stage_cost(problem: Problem, batches: list[Batch]) -> int:
    return sum(problem.stage_costs[batch.provider] for batch in batches)


@dataclass
class _State:
    waiting: list[int]
    """For each task, how many of its inputs are not made yet."""
    ready: dict[int, list[int]]
    urgency: dict[int, int]
    """For each provider in `ready`, the most stages that must follow one of its ready tasks."""
    left: int
    batches: list[Batch]
    cost: int = 0

    def copy(self) -> "_State":
        ready = {provider: tasks[:] for provider, tasks in self.ready.items()}
        return _State(self.waiting[:], ready, dict(self.urgency), self.left, self.batches[:], self.cost)


class _Scheduler:
    def __init__(self, problem: Problem, placement: Placement) -> None:
        self.problem, self.placement = problem, placement
        tasks, producers, apart = problem.tasks, problem.producers, problem.apart
        self.followers: list[list[tuple[int, bool]]] = [[] for _ in tasks]
        """Each reader of a task, and whether a copy or a constraint keeps the two out of one device stage."""
        self.waiting = [0] * len(tasks)
        homes = [HOST] * len(problem.tensors)
        for index, task in enumerate(tasks):
            option = problem.option(index, placement[index])
            for tensor, memory in option.reads:
                if producer := producers[tensor]:
                    copied = memory != homes[tensor] and tensor not in option.implicit
                    self.followers[producer[0]].append((index, copied or (tensor, index) in apart))
                    self.waiting[index] += 1
            for tensor, memory in zip(task.outputs, option.writes, strict=True):
                homes[tensor] = memory
        self.depth = self._depths()

    def _depths(self) -> list[int]:
        """The stages that must follow each task's own, if shape arithmetic always joins a device's stage."""
        tasks, placement = self.problem.tasks, self.placement
        depth = [0] * len(tasks)
        for index in reversed(range(len(tasks))):
            provider, deepest = placement[index], 0
            for reader, copied in self.followers[index]:
                other = placement[reader]
                if other == provider:
                    later = copied and provider != HOST
                elif provider == HOST:
                    later = copied or other not in tasks[index].cpu_preferred_by
                else:
                    later = copied or other != HOST or provider not in tasks[reader].cpu_preferred_by
                deepest = max(deepest, depth[reader] + later)
            depth[index] = deepest
        return depth

    def start(self) -> _State:
        state = _State(self.waiting[:], {}, {}, len(self.waiting), [])
        for task, count in enumerate(self.waiting):
            if not count:
                self._make_ready(state, task)
        return state

    def run(self, state: _State, provider: int) -> None:
        """Adds a stage of `provider` with all that it can take."""
        tasks, placement, waiting = self.problem.tasks, self.placement, state.waiting
        batch = state.ready.pop(provider)
        del state.urgency[provider]
        blocked = set()
        for task in batch:  # It grows as readers become ready.
            for reader, copied in self.followers[task]:
                if copied and provider != HOST:
                    blocked.add(reader)
                waiting[reader] -= 1
                if waiting[reader]:
                    continue
                own = placement[reader]
                fits = own == provider or (own == HOST and provider in tasks[reader].cpu_preferred_by)
                if fits and reader not in blocked:
                    batch.append(reader)
                else:
                    self._make_ready(state, reader)
        state.left -= len(batch)
        state.cost += self.problem.stage_costs[provider]
        state.batches.append(Batch(provider, tuple(sorted(batch))))

    def search(self, best: _State, width: int) -> _State:
        """A beam search, a stage at a time, for an order with fewer stages than `best`, or cheaper ones."""
        beam = [self.start()] if width else []
        while beam and len(beam[0].batches) < len(best.batches):
            reached: dict[tuple[int, ...], _State] = {}
            for state in beam:
                for provider in state.ready:
                    self.run(after := state.copy(), provider)
                    if not after.left:
                        best = min(best, after, key=lambda done: (len(done.batches), done.cost))
                        continue
                    key = tuple(sorted(task for tasks in after.ready.values() for task in tasks))
                    if key not in reached or after.cost < reached[key].cost:
                        reached[key] = after
            ranked = sorted(reached.values(), key=lambda state: (max(state.urgency.values()), state.left))
            beam = ranked[:width]
        return best

    def _make_ready(self, state: _State, task: int) -> None:
        provider = self.placement[task]
        state.ready.setdefault(provider, []).append(task)
        state.urgency[provider] = max(state.urgency.get(provider, 0), self.depth[task])
