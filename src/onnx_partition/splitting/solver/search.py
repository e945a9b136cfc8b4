"""Finds the placement whose compute, copies and stages cost least.

A minimum cut settles compute and copies, but a stage's price is no property of any edge. So cuts with a
penalty on every border give starting points, and moves of whole stages and their parts improve the best.
All limits count work, not seconds, so the same input gives the same plan.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onnx_partition.cost.machine import HOST
from onnx_partition.model.order import reachable
from onnx_partition.splitting.solver.branch_and_bound import cheaper_placements
from onnx_partition.splitting.solver.min_cut import cheapest
from onnx_partition.splitting.solver.problem import Placement, Problem
from onnx_partition.splitting.solver.schedule import Batch, schedule, stage_cost

_WORK = 250_000
"""Tasks scheduled in all, over the trials of one search."""
_EXACT_TASKS = 16
Reassignment = dict[int, int]
"""A move of the local search: new providers for some tasks."""


@dataclass(frozen=True)
class Solution:
    placement: tuple[int, ...]
    batches: list[Batch]
    cost: int


def solve(problem: Problem, placement: Placement, thorough: bool = True) -> Solution:
    """The stages and full cost of one placement."""
    batches = schedule(problem, placement, thorough)
    return Solution(tuple(placement), batches, problem.cost(placement) + stage_cost(problem, batches))


class PlacementSearch:
    def __init__(
        self, problem: Problem, seeds: Sequence[Placement] = (), max_stages: int | None = None
    ) -> None:
        self.problem, self.max_stages = problem, max_stages
        count = len(problem.tasks)
        self.seeds = [*(problem.nearest([provider] * count) for provider in problem.providers), *seeds]
        self.bound: int | None = None
        """What no placement can beat. It is known for two providers, once the first cut is made."""
        self._trials = max(8, _WORK // max(count, 25))
        self._small = count <= 4 * _EXACT_TASKS
        self._solved: dict[tuple[int, ...], Solution] = {}
        self._ceiling = float("inf")
        """The least cost yet within `max_stages`."""

    def best(self) -> Solution:
        """The cheapest solution. It has more than `max_stages` only if none with fewer was found."""
        return solve(self.problem, min(self.candidates(), key=self._rank).placement)

    def candidates(self) -> Iterator[Solution]:
        """Solutions as they are found, for a caller that may stop at one good enough."""
        problem = self.problem
        for seed in self.seeds:
            yield self._solve(seed)
        cut = self._solve(cheapest(problem, self._best_yet().placement))
        if len(problem.providers) <= 2:
            self.bound = problem.cost(cut.placement) + (min(problem.stage_costs) if problem.tasks else 0)
        yield cut
        if self._ceiling == self.bound:
            return
        for penalty in self._penalties():
            yield self._solve(cheapest(problem, self._best_yet().placement, penalty))
        starts = sorted(self._solved.values(), key=self._rank)
        for start in starts if self._small else starts[:2]:
            yield from self._improve(self._shorten(start))
        if len(problem.tasks) <= _EXACT_TASKS:
            for placement in cheaper_placements(problem, lambda: self._ceiling, self.max_stages):
                yield self._solve(placement)

    def _penalties(self) -> Iterator[int]:
        price = max(self.problem.stage_costs)
        if price:
            yield from (price // 3, price, 3 * price) if len(self.problem.tasks) < 20_000 else (price,)
        if self.max_stages:
            penalty, most = max(price, 1), max(solution.cost for solution in self._solved.values())
            while penalty < most and len(next(reversed(self._solved.values())).batches) > self.max_stages:
                penalty *= 8
                yield penalty

    def _improve(self, current: Solution) -> Iterator[Solution]:
        """Takes any move that lowers the cost, until none does or the trials are spent."""
        yield current
        # A move can hardly save more than its own stage and the two beside it.
        most_saved = 3 * max(self.problem.stage_costs)
        tried: set[frozenset[tuple[int, int]]] = set()
        improved = True
        while improved and self._trials > 0:
            improved = False
            moves = self._priced(current, self._moves(current))
            self._trials -= 2
            for change, move in moves:
                if change >= most_saved or self._trials <= 0:
                    break
                key = frozenset(move.items())
                if key in tried and not self._small:
                    continue
                tried.add(key)
                trial = self._solve(_moved(current.placement, [move]))
                if self._rank(trial) < self._rank(current):
                    current, improved = trial, True
                    yield current

    def _shorten(self, current: Solution) -> Solution:
        """Moves the stages that are cheapest to move to another provider, until `max_stages` is met."""
        while self.max_stages and len(current.batches) > self.max_stages:
            moves = [move for _, move in self._priced(current, self._stage_moves(current))]
            several = max(1, (len(current.batches) - self.max_stages) // 4)
            leaving = [move for move in moves if HOST in move.values()]
            choices = [leaving[:several], *([move] for move in moves[:24]), leaving]
            trials = (self._solve(_moved(current.placement, choice)) for choice in choices)
            shorter = next((trial for trial in trials if len(trial.batches) < len(current.batches)), None)
            if shorter is None:
                break
            current = shorter
        return current

    def _moves(self, solution: Solution) -> Iterator[Reassignment]:
        yield from self._stage_moves(solution)
        for batch in solution.batches:
            parts = _connected_parts(self.problem, batch.tasks)
            for part in parts if len(parts) > 1 else ():
                yield from self._moves_of(part, solution.placement)
            for task in batch.tasks if self._small else ():
                yield from self._moves_of([task], solution.placement)

    def _stage_moves(self, solution: Solution) -> Iterator[Reassignment]:
        for batch in solution.batches:
            yield from self._moves_of(batch.tasks, solution.placement)

    def _moves_of(self, tasks: Sequence[int], placement: Placement) -> Iterator[Reassignment]:
        for provider in self.problem.providers:
            able = (task for task in tasks if self.problem.tasks[task].options[provider])
            if move := {task: provider for task in able if placement[task] != provider}:
                yield move

    def _priced(self, solution: Solution, moves: Iterator[Reassignment]) -> list[tuple[int, Reassignment]]:
        """Each move with its change to compute and copies, best first."""
        problem, placement = self.problem, list(solution.placement)

        def local_cost(tasks: Reassignment, tensors: set[int]) -> int:
            compute = sum(problem.option(task, placement[task]).cost for task in tasks)
            return compute + sum(
                problem.copy_cost(tensor, problem.home(tensor, placement), problem.wanted(tensor, placement))
                for tensor in tensors
            )

        priced = []
        for move in moves:
            touched = {
                t for task in move for t in (*problem.tasks[task].inputs, *problem.tasks[task].outputs)
            }
            # A tensor that everything reads is on both sides anyway, and pricing it would be quadratic.
            touched = {tensor for tensor in touched if len(problem.readers[tensor]) <= 32 + len(move)}
            before = local_cost(move, touched)
            for task, provider in move.items():
                placement[task] = provider
            priced.append((local_cost(move, touched) - before, move))
            for task in move:
                placement[task] = solution.placement[task]
        return sorted(priced, key=lambda pair: pair[0])

    def _solve(self, placement: Placement) -> Solution:
        key = tuple(placement)
        if key not in self._solved:
            self._trials -= 1
            self._solved[key] = solution = solve(self.problem, key, thorough=self._small)
            if len(solution.batches) <= (self.max_stages or len(solution.batches)):
                self._ceiling = min(self._ceiling, solution.cost)
        return self._solved[key]

    def _rank(self, solution: Solution) -> tuple[int, int, int]:
        stages = len(solution.batches)
        return max(0, stages - (self.max_stages or stages)), solution.cost, stages

    def _best_yet(self) -> Solution:
        return min(self._solved.values(), key=self._rank)


def _moved(placement: Placement, moves: Sequence[Reassignment]) -> list[int]:
    result = list(placement)
    for move in moves:
        for task, provider in move.items():
            result[task] = provider
    return result


def _connected_parts(problem: Problem, tasks: Sequence[int]) -> list[list[int]]:
    """The connected components of these tasks. Importing networkx would slow `analyze` down."""
    left = set(tasks)

    def neighbours(task: int) -> list[int]:
        before = (problem.producers[tensor] for tensor in problem.tasks[task].inputs)
        after = (reader for tensor in problem.tasks[task].outputs for reader in problem.readers[tensor])
        return [other for other in (*(found[0] for found in before if found), *after) if other in left]

    parts = []
    for task in tasks:
        if task in left:
            parts.append(sorted(reachable([task], neighbours)))
            left.difference_update(parts[-1])
    return parts
