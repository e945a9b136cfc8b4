"""Computes a cheap value a second time, on the side that needs it, where that saves its copy."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace

from onnx_partition.cost.machine import HOST
from onnx_partition.splitting.solver.problem import Option, Placement, Problem, Task

_MOST_REPEATED = 8


@dataclass(frozen=True)
class Recomputed:
    """A problem with more tasks and tensors, and its placement."""

    problem: Problem
    placement: list[int]
    origins: list[int]
    """For each task, the original one."""
    renames: list[dict[int, int]]
    """For each task, the new tensors that it reads or makes in place of the original's."""
    duplicates: dict[int, tuple[int, int]] = field(default_factory=dict)
    """For each new tensor, the original one and the provider that recomputes it."""

    @classmethod
    def unchanged(cls, problem: Problem, placement: Placement) -> "Recomputed":
        count = len(problem.tasks)
        return cls(problem, list(placement), list(range(count)), [{}] * count)


def recompute(
    problem: Problem, placement: Placement, cheap: Collection[int], can_redirect: Callable[[int, int], bool]
) -> Recomputed | None:
    """None if nothing is saved. `can_redirect` says whether a task can read a tensor's duplicate."""
    tensors = range(len(problem.tensors))
    present = [{problem.home(tensor, placement), *problem.wanted(tensor, placement)} for tensor in tensors]
    repeats: dict[tuple[int, int], dict[int, int]] = {}  # By task and provider.
    redirected: dict[int, dict[int, int]] = {}
    duplicates: dict[tuple[int, int], int] = {}

    def can_make(tensor: int, memory: int, tasks: list[int]) -> bool:
        """Whether a tensor can be made in this memory from what is there. Adds the `tasks` needed."""
        producer = problem.producers[tensor]
        if producer is None or producer[0] not in cheap or len(tasks) == _MOST_REPEATED:
            return False
        option = problem.tasks[producer[0]].options[memory]
        if option is None or placement[producer[0]] == memory or set(option.writes) != {memory}:
            return False
        tasks.append(producer[0])
        return all(
            at in present[read]
            or (at == memory and can_redirect(producer[0], read) and can_make(read, at, tasks))
            for read, at in option.reads
        )

    for tensor, memory, readers in _copied_tensors(problem, placement):
        tasks: list[int] = []
        if not all(can_redirect(reader, tensor) for reader in readers) or not can_make(tensor, memory, tasks):
            continue
        saved = problem.copy_cost(tensor, problem.home(tensor, placement), [memory])
        if sum(problem.option(task, memory).cost for task in tasks) >= saved:
            continue
        for task in sorted(set(tasks)):
            made, reads = problem.tasks[task].outputs, problem.option(task, memory).reads
            for output in made:
                duplicates.setdefault((output, memory), len(problem.tensors) + len(duplicates))
            usable = (*made, *(read for read, at in reads if at == memory and can_redirect(task, read)))
            names = {each: duplicates[each, memory] for each in usable if (each, memory) in duplicates}
            repeats.setdefault((task, memory), names)
        for reader in readers:
            redirected.setdefault(reader, {})[tensor] = duplicates[tensor, memory]
    if not repeats:
        return None
    entries: list[tuple[int, int, dict[int, int]]] = []  # A task, its provider and its renames.
    positions = []
    for index, provider in enumerate(placement):
        positions.append(len(entries))
        entries.append((index, provider, redirected.get(index, {})))
        entries += [(index, p, repeats[index, p]) for p in problem.providers if (index, p) in repeats]
    origins, providers, renames = map(list, zip(*entries, strict=True))
    larger = replace(
        problem,
        tasks=tuple(_renamed(problem.tasks[index], names) for index, _, names in entries),
        tensors=(*problem.tensors, *(problem.tensors[tensor] for tensor, _ in duplicates)),
        apart=frozenset((tensor, positions[reader]) for tensor, reader in problem.apart),
    )
    by_number = {number: key for key, number in duplicates.items()}
    return Recomputed(larger, providers, origins, renames, by_number)


def _copied_tensors(problem: Problem, placement: Placement) -> Iterator[tuple[int, int, list[int]]]:
    """Each tensor that goes to another memory, with its readers there, if they read it nowhere else."""
    for tensor, readers in enumerate(problem.readers):
        places = {reader: {*problem.read_in(tensor, reader, placement[reader])} for reader in readers}
        for memory in set().union(*places.values()) - {problem.home(tensor, placement)}:
            far = [reader for reader in readers if memory in places[reader]]
            fetched = memory == HOST and tensor in problem.outputs
            if not fetched and all(len(places[reader]) == 1 for reader in far):
                yield tensor, memory, far


def _renamed(task: Task, names: dict[int, int]) -> Task:
    def option(old: Option | None) -> Option | None:
        return old and replace(old, reads=tuple(sorted((names.get(t, t), at) for t, at in old.reads)))

    if not names:
        return task
    inputs, outputs = (tuple(names.get(t, t) for t in side) for side in (task.inputs, task.outputs))
    return Task(inputs, outputs, tuple(map(option, task.options)), task.cpu_preferred_by)
