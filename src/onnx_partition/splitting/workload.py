"""Prices steps and the providers' abilities, which gives the solver its problem."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from onnx_partition.cost.machine import HOST, Machine
from onnx_partition.cost.work import Work
from onnx_partition.splitting.solver.problem import Option, Problem, Task, Tensor
from onnx_partition.splitting.stages.abilities import Ability
from onnx_partition.splitting.stages.steps import Step

COPY_PRICE = 10**13
"""Hours. Added to every copy, it leaves time to break ties between placements with equally many."""


@dataclass(frozen=True)
class Workload:
    steps: Sequence[Step]
    outputs: Collection[str]
    abilities: Sequence[Sequence[Ability]]
    """By step, for each provider but the CPU. With no such provider, one entry still gives the work."""
    sizes: Mapping[str, int]
    resident: Collection[str] = ()
    """Inputs and outputs that stay where they are used from run to run, so that they cost no copy."""

    @cached_property
    def tensors(self) -> dict[str, int]:
        names = (name for step in self.steps for name in (*step.inputs, *step.outputs))
        return {name: number for number, name in enumerate(dict.fromkeys(names))}

    def work(self, task: int, provider: int) -> Sequence[Work]:
        abilities = self.abilities[task]
        if provider != HOST or len(abilities) == 1:
            return abilities[provider - 1].work
        return max((ability.work for ability in abilities), key=lambda work: sum(w.flops for w in work))

    def compute_cost(self, machine: Machine, placed: Iterable[tuple[int, int]]) -> int:
        """The cost of running these tasks, each paired with its provider. Copies and stages come on top."""
        return sum(machine.work_cost(self.work(task, provider), provider) for task, provider in placed)


def build_problem(
    workload: Workload, machine: Machine, allowed: Mapping[int, Collection[int]], copy_price: int = 0
) -> Problem:
    """`allowed` limits some steps, by node, to some providers. `copy_price` is added to each copy."""
    numbers, tasks = workload.tensors, []
    for task, (step, abilities) in enumerate(zip(workload.steps, workload.abilities, strict=True)):
        inputs = tuple([numbers[name] for name in step.inputs])
        cost = machine.work_cost(workload.work(task, HOST), HOST)
        options: list[Option | None] = [
            Option(cost, tuple([(tensor, HOST) for tensor in sorted(inputs)]), (HOST,) * len(step.outputs))
        ]
        for index, ability in zip(machine.devices, abilities, strict=False):
            # The nanosecond breaks ties, as for a Shape, toward the device.
            cost = max(machine.work_cost(ability.work, index) - 1, 0)
            if ability.inner_copies:
                cost += machine.copies_cost(ability.inner_copies) + copy_price * len(ability.inner_copies)
            memory = machine.memory(index)
            options.append(None if ability.refusal else _option(step, ability, inputs, memory, cost))
        if step.node in allowed:
            options = [option if p in allowed[step.node] else None for p, option in enumerate(options)]
        preferring = frozenset(
            [p for p, ability in zip(machine.devices, abilities, strict=False) if ability.cpu_preferred]
        )
        tasks.append(
            Task(inputs, tuple([numbers[name] for name in step.outputs]), tuple(options), preferring)
        )

    @cache
    def prices(size: int, upward: bool, extra: int) -> tuple[int, ...]:
        memories = map(machine.memory, range(len(machine.providers)))
        return tuple(0 if at == HOST else machine.transfer_cost(size, at, upward) + extra for at in memories)

    made = {name for step in workload.steps for name in step.outputs}
    outputs = made.intersection(workload.outputs)
    free = (0,) * len(machine.providers)
    tensors = tuple(
        Tensor(free, free)
        if name in workload.resident
        # Feeds and fetches do not count as copies.
        else Tensor(
            prices(workload.sizes.get(name, 0), True, copy_price * (name in made)),
            prices(workload.sizes.get(name, 0), False, copy_price * (name not in outputs)),
        )
        for name in numbers
    )
    return Problem(tuple(tasks), tensors, frozenset(numbers[name] for name in outputs), machine.stage_costs)


def _option(step: Step, ability: Ability, inputs: tuple[int, ...], memory: int, cost: int) -> Option:
    reads, implicit = [], []
    for name, tensor in zip(step.inputs, inputs, strict=True):
        reads.append((tensor, HOST if name in ability.host_reads else memory))
        if name in ability.both_reads:
            reads.append((tensor, memory))
        if name in ability.implicit_reads:
            implicit.append(tensor)
    writes = tuple([HOST if name in ability.host_writes else memory for name in step.outputs])
    return Option(cost, tuple(sorted(reads)), writes, frozenset(implicit))
