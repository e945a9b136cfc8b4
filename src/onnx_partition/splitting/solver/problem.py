"""The solver's problem in bare numbers: tasks, what each costs on each provider, and what copies cost.

Providers, tensors and tasks are indices, and costs are integers. Provider 0 is the CPU. A memory is the
index of the provider that owns it, so memory 0 is the host's.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx_partition.cost.machine import HOST

Placement = Sequence[int]
"""A provider for each task."""


@dataclass(frozen=True, slots=True)
class Option:
    """How one provider would run a task."""

    cost: int
    reads: tuple[tuple[int, int], ...]
    """Each tensor read, with the memory that it must be in, sorted. One tensor may be read in two."""
    writes: tuple[int, ...]
    """The memory of each output."""
    implicit: frozenset[int] = frozenset()
    """Inputs that reach the task from any memory with no copy node, as a nested graph's do."""


@dataclass(frozen=True, slots=True)
class Task:
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: tuple[Option | None, ...]
    """By provider; None where it may not run."""
    cpu_preferred_by: frozenset[int] = frozenset()
    """Providers that leave this shape arithmetic to the CPU, so that it can join their stages."""

    @property
    def least_cost(self) -> int:
        return min(option.cost for option in self.options if option)


@dataclass(frozen=True, slots=True)
class Tensor:
    upload: tuple[int, ...]
    """By memory; the host's entry is 0."""
    download: tuple[int, ...]


@dataclass(frozen=True)
class Problem:
    """Tasks are in running order. A tensor that none makes starts on the host, where the outputs end."""

    tasks: tuple[Task, ...]
    tensors: tuple[Tensor, ...]
    outputs: frozenset[int]
    stage_costs: tuple[int, ...]
    """By provider."""
    apart: frozenset[tuple[int, int]] = frozenset()
    """Pairs of a tensor and a reader that may not share a device stage with the tensor's producer."""

    @property
    def providers(self) -> range:
        return range(len(self.stage_costs))

    @cached_property
    def producers(self) -> list[tuple[int, int] | None]:
        """For each tensor, the task that makes it and which of its outputs it is."""
        producers: list[tuple[int, int] | None] = [None] * len(self.tensors)
        for index, task in enumerate(self.tasks):
            for slot, tensor in enumerate(task.outputs):
                producers[tensor] = index, slot
        return producers

    @cached_property
    def readers(self) -> list[list[int]]:
        readers: list[list[int]] = [[] for _ in self.tensors]
        for index, task in enumerate(self.tasks):
            for tensor in task.inputs:
                readers[tensor].append(index)
        return readers

    def option(self, task: int, provider: int) -> Option:
        option = self.tasks[task].options[provider]
        assert option is not None
        return option

    def nearest(self, providers: Iterable[int]) -> list[int]:
        """The placement with each task on its wanted provider, or else on the first that can run it."""
        return [
            wanted if task.options[wanted] else next(p for p in self.providers if task.options[p])
            for task, wanted in zip(self.tasks, providers, strict=True)
        ]

    def home(self, tensor: int, placement: Placement) -> int:
        """The memory that a tensor is made in."""
        producer = self.producers[tensor]
        return (
            HOST if producer is None else self.option(producer[0], placement[producer[0]]).writes[producer[1]]
        )

    def wanted(self, tensor: int, placement: Placement) -> set[int]:
        """The memories that a tensor is read in."""
        memories = {HOST} if tensor in self.outputs else set()
        for reader in self.readers[tensor]:
            memories.update(self.read_in(tensor, reader, placement[reader]))
        return memories

    def read_in(self, tensor: int, task: int, provider: int) -> list[int]:
        """The memories that one task reads a tensor in."""
        reads = self.option(task, provider).reads
        start = bisect_left(reads, (tensor, HOST))  # A Concat may read thousands.
        return [memory for read, memory in reads[start : start + 2] if read == tensor]

    def copy_cost(self, tensor: int, home: int, wanted: Iterable[int]) -> int:
        """The cost of one download, and of one upload to each device, however many tasks read the tensor."""
        away = [memory for memory in wanted if memory != home]
        if not away:
            return 0
        prices = self.tensors[tensor]
        return prices.download[home] + sum([prices.upload[memory] for memory in away])

    def cost(self, placement: Placement) -> int:
        """The cost of compute and copies, without the stages' own."""
        homes = [HOST] * len(self.tensors)
        away: dict[int, set[int]] = {}
        total = 0
        for task, provider in zip(self.tasks, placement, strict=True):
            option = task.options[provider]
            assert option is not None
            total += option.cost
            for tensor, memory in option.reads:
                if memory != homes[tensor]:
                    away.setdefault(tensor, set()).add(memory)
            for tensor, memory in zip(task.outputs, option.writes, strict=True):
                homes[tensor] = memory
        for tensor in self.outputs:
            away.setdefault(tensor, set()).add(HOST)
        return total + sum(self.copy_cost(tensor, homes[tensor], wanted) for tensor, wanted in away.items())
