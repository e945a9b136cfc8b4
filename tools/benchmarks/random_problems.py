"""Seeded random problems, and a brute force that shares no code with the planner."""

import itertools
import random

from onnx_partition.splitting.solver.problem import Option, Problem, Task, Tensor


def random_problem(seed, tasks, providers=2, stage_cost=0, scale=1, reach=4):
    """A graph with shared tensors, host-pinned slots, and tasks that some providers refuse."""
    rng = random.Random(seed)
    made, count = [], 2
    for _ in range(tasks):
        recent = range(max(0, count - reach), count)
        inputs = tuple(sorted({rng.choice(recent) for _ in range(rng.randint(1, 3))}))
        outputs = tuple(range(count, count + rng.choice((1, 1, 1, 2))))
        count += len(outputs)
        work = rng.choice((10, 40, 200, 900))
        options = []
        for provider in range(providers):
            reads = tuple((tensor, provider if rng.random() > 0.1 else 0) for tensor in inputs)
            writes = tuple(provider if rng.random() > 0.1 else 0 for _ in outputs)
            cost = work if provider == 0 else 15 + int(work * rng.uniform(0.02, 0.6))
            refused = provider and rng.random() < 0.2
            options.append(None if refused else Option(cost * scale + rng.randrange(scale), reads, writes))
        made.append(Task(inputs, outputs, tuple(options)))

    def prices(most):
        return (0, *(rng.randint(5 * scale, most * scale) for _ in range(1, providers)))

    tensors = tuple(Tensor(prices(60), prices(150)) for _ in range(count))
    outputs = frozenset({count - 1, rng.randrange(2, count)})
    return Problem(tuple(made), tensors, outputs, (stage_cost * scale,) * providers)


def plain_cost(problem, placement):
    home, copies, total = {}, set(), 0
    for task, provider in zip(problem.tasks, placement, strict=True):
        option = task.options[provider]
        total += option.cost
        copies.update(option.reads)
        home.update(zip(task.outputs, option.writes, strict=True))
    copies.update((tensor, 0) for tensor in problem.outputs)
    copies = {(tensor, memory) for tensor, memory in copies if memory != home.get(tensor, 0)}
    total += sum(problem.tensors[tensor].upload[memory] for tensor, memory in copies)
    return total + sum(problem.tensors[t].download[home.get(t, 0)] for t in {tensor for tensor, _ in copies})


def fewest_stages(problem, placement):
    """Breadth-first over every order of providers."""
    options = [task.options[provider] for task, provider in zip(problem.tasks, placement, strict=True)]
    producers = {
        tensor: (index, memory)
        for index, task in enumerate(problem.tasks)
        for tensor, memory in zip(task.outputs, options[index].writes, strict=True)
    }
    level = {frozenset()}
    for stages in itertools.count():
        if any(len(done) == len(options) for done in level):
            return stages
        reached = set()
        for done, provider in itertools.product(level, set(placement)):
            stage = set()
            for index, option in enumerate(options):
                needs = [
                    (*producers[tensor], memory) for tensor, memory in option.reads if tensor in producers
                ]
                ready = all(
                    producer in done or (producer in stage and at == wanted) for producer, at, wanted in needs
                )
                if placement[index] == provider and index not in done and ready:
                    stage.add(index)
            reached.add(done | stage)
        level = reached


def brute_force(problem, max_stages=None):
    """The least cost of any placement, stages included."""
    choices = [[p for p, option in enumerate(task.options) if option] for task in problem.tasks]
    best, price = float("inf"), problem.stage_costs[0]
    for cost, placement in sorted((plain_cost(problem, p), p) for p in itertools.product(*choices)):
        if cost + price >= best:
            break
        stages = fewest_stages(problem, placement)
        if stages <= (max_stages or stages):
            best = min(best, cost + price * stages)
    return best
