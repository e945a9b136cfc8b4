"""Branch and bound over every placement, for graphs of a few tasks."""

from collections.abc import Callable, Iterator

from onnx_partition.plan.problem import HOST, Problem

_STEPS = 30_000
_LEAVES = 1_500


def cheaper_placements(
    problem: Problem, ceiling: Callable[[], float], max_stages: int | None
) -> Iterator[list[int]]:
    """Placements that might cost less than `ceiling()`, which the caller lowers as it tries them."""
    tasks = problem.tasks
    least_after = [0] * (len(tasks) + 1)
    for index in reversed(range(len(tasks))):
        least = min(option.cost for option in tasks[index].options if option)
        least_after[index] = least_after[index + 1] + least
    steps, leaves = _STEPS, _LEAVES

    def branch(
        placement: list[int], cost: int, present: dict[int, tuple[int, ...]], chains: list[tuple[int, int]]
    ) -> Iterator[list[int]]:
        """`present` has each tensor's home, then its copies; `chains` has `_chain` of each task."""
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
            chain = _chain(problem, index, provider, placement, chains)
            stages, price = (max(column) for column in zip(*chains, chain, strict=True))
            if total + least_after[index + 1] + price < ceiling() and stages <= (max_stages or stages):
                yield from branch([*placement, provider], total, now, [*chains, chain])

    return branch([], 0, {}, [])


def _chain(
    problem: Problem, index: int, provider: int, placement: list[int], chains: list[tuple[int, int]]
) -> tuple[int, int]:
    """Lower bounds on the number and cost of the stages up to this task's. Guests are taken to add none."""
    task, own = problem.tasks[index], problem.stage_costs[provider]
    guest = provider == HOST and task.guest_of
    stages, price = 1, min(problem.stage_costs) if guest else own
    for tensor in task.inputs:
        if maker := problem.makers[tensor]:
            before = placement[maker[0]]
            changes = (
                before != provider and not guest and not (before == HOST and problem.tasks[maker[0]].guest_of)
            )
            stages = max(stages, chains[maker[0]][0] + changes)
            price = max(price, chains[maker[0]][1] + own * changes)
    return stages, price
