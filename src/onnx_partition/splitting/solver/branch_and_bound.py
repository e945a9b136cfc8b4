"""Branch and bound over every placement, for graphs of a few tasks."""

from collections.abc import Callable, Iterator

from onnx_partition.cost.machine import HOST
from onnx_partition.splitting.solver.problem import Problem

_STEPS = 30_000
_LEAVES = 1_500


def cheaper_placements(
    problem: Problem, ceiling: Callable[[], float], max_stages: int | None
) -> Iterator[list[int]]:
    """Placements that might cost less than `ceiling()`, which the caller lowers as it tries them."""
    tasks = problem.tasks
    least_after = [0] * (len(tasks) + 1)
    for index in reversed(range(len(tasks))):
        least_after[index] = least_after[index + 1] + tasks[index].least_cost
    steps, leaves = _STEPS, _LEAVES

    def branch(
        placement: list[int], cost: int, present: dict[int, tuple[int, ...]], bounds: list[tuple[int, int]]
    ) -> Iterator[list[int]]:
        """`present` has each tensor's home, then its copies; `bounds` has `_stage_bounds` of each task."""
        nonlocal steps, leaves
        index = len(placement)
        if index == len(tasks):
            leaves -= 1
            yield placement
            return
        task = tasks[index]
        for provider, option in enumerate(task.options):
            steps -= 1
            if option is None or steps < 0 or leaves < 0:
                continue
            total = cost + option.cost
            now = present | {
                tensor: (home,) for tensor, home in zip(task.outputs, option.writes, strict=True)
            }
            fetched = [(tensor, HOST) for tensor in task.outputs if tensor in problem.outputs]
            for tensor, memory in (*option.reads, *fetched):
                memories = now.get(tensor, (HOST,))
                if memory not in memories:
                    now[tensor] = (*memories, memory)
                    total += problem.copy_cost(tensor, memories[0], now[tensor])
                    total -= problem.copy_cost(tensor, memories[0], memories)
            bound = _stage_bounds(problem, index, provider, placement, bounds)
            stages, price = (max(column) for column in zip(*bounds, bound, strict=True))
            if total + least_after[index + 1] + price < ceiling() and stages <= (max_stages or stages):
                yield from branch([*placement, provider], total, now, [*bounds, bound])

    return branch([], 0, {}, [])


def _stage_bounds(
    problem: Problem, index: int, provider: int, placement: list[int], bounds: list[tuple[int, int]]
) -> tuple[int, int]:
    """Lower bounds on the number and cost of the stages up to this task's. Shape arithmetic adds none."""
    task, own = problem.tasks[index], problem.stage_costs[provider]
    arithmetic = provider == HOST and task.cpu_preferred_by
    stages, price = 1, min(problem.stage_costs) if arithmetic else own
    for tensor in task.inputs:
        if producer := problem.producers[tensor]:
            before = placement[producer[0]]
            after_arithmetic = before == HOST and problem.tasks[producer[0]].cpu_preferred_by
            count, cost = bounds[producer[0]]
            if before != provider and not arithmetic and not after_arithmetic:
                count, cost = count + 1, cost + own
            stages, price = max(stages, count), max(price, cost)
    return stages, price
