"""The cost model: turns steps and the providers' abilities into the planner's problem."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from onnx_partition.plan.abilities import Ability
from onnx_partition.plan.machine import Machine
from onnx_partition.plan.problem import HOST, Option, Problem, Task, Tensor
from onnx_partition.plan.steps import Step
from onnx_partition.plan.work import Work

CROSSING_PRICE = 10**13
"""Hours: with it on every crossing, time only breaks ties between placements that cross equally often."""


@dataclass(frozen=True)
class Workload:
    steps: Sequence[Step]
    outputs: Collection[str]
    abilities: Sequence[Sequence[Ability]]
    """By step, for each provider but the CPU. With no such provider, one entry still gives the work."""
    sizes: Mapping[str, int]

    @cached_property
    def tensors(self) -> dict[str, int]:
        names = (name for step in self.steps for name in (*step.inputs, *step.outputs))
        return {name: number for number, name in enumerate(dict.fromkeys(names))}

    def work(self, task: int, provider: int) -> Sequence[Work]:
        abilities = self.abilities[task]
        if provider != HOST or len(abilities) == 1:
            return abilities[provider - 1].work
        return max((ability.work for ability in abilities), key=lambda work: sum(w.flops for w in work))


def build_problem(
    workload: Workload, machine: Machine, allowed: Mapping[int, Collection[int]], crossing_price: int = 0
) -> Problem:
    """`allowed` limits some steps, by node, to some providers. `crossing_price` is added to each crossing."""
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
                cost += machine.copies_cost(ability.inner_copies) + crossing_price * len(ability.inner_copies)
            options.append(
                None if ability.refusal else _option(step, ability, inputs, machine.memory(index), cost)
            )
        if step.node in allowed:
            options = [option if p in allowed[step.node] else None for p, option in enumerate(options)]
        hosts = frozenset(
            [p for p, ability in zip(machine.devices, abilities, strict=False) if ability.guest]
        )
        tasks.append(Task(inputs, tuple([numbers[name] for name in step.outputs]), tuple(options), hosts))

    @cache
    def prices(size: int, upward: bool, extra: int) -> tuple[int, ...]:
        costs = (
            machine.transfer_cost(size, p, upward) + extra if machine.memory(p) else 0
            for p in machine.devices
        )
        return 0, *costs

    made = {name for step in workload.steps for name in step.outputs}
    outputs = made.intersection(workload.outputs)
    tensors = tuple(
        # Feeds and fetches are no crossings.
        Tensor(
            prices(workload.sizes.get(name, 0), True, crossing_price * (name in made)),
            prices(workload.sizes.get(name, 0), False, crossing_price * (name not in outputs)),
        )
        for name in numbers
    )
    return Problem(tuple(tasks), tensors, frozenset(numbers[name] for name in outputs), machine.stage_costs)


def _option(step: Step, ability: Ability, inputs: tuple[int, ...], memory: int, cost: int) -> Option:
    reads, loose = [], []
    for name, tensor in zip(step.inputs, inputs, strict=True):
        reads.append((tensor, HOST if name in ability.host_reads else memory))
        if name in ability.both_reads:
            reads.append((tensor, memory))
        if name in ability.loose_reads:
            loose.append(tensor)
    writes = tuple([HOST if name in ability.host_writes else memory for name in step.outputs])
    return Option(cost, tuple(sorted(reads)), writes, frozenset(loose))
