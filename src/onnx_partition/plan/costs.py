"""The cost model: turns steps, abilities and a device profile into the planner's problem, in nanoseconds."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from onnx_partition.plan.abilities import Ability, Work
from onnx_partition.plan.problem import HOST, Option, Problem, Task, Tensor
from onnx_partition.plan.profiles import Processor, Profile, load_profile
from onnx_partition.plan.steps import Step
from onnx_partition.providers.provider import Provider
from onnx_partition.providers.target import Target
from onnx_partition.runtime.text import StrPath

PER_SECOND = 10**9


@dataclass(frozen=True)
class Machine:
    """The providers, the CPU first and then by priority, each with the profile that prices it."""

    providers: tuple[Provider, ...]
    profiles: tuple[Profile, ...]

    @classmethod
    def of(cls, target: Target, device: StrPath | None = None) -> "Machine":
        others = [provider for provider in target.providers if not provider.is_cpu]
        chosen = load_profile(device) if device is not None else None
        profiles = [chosen or load_profile(_usual_device(provider)) for provider in others or [target.cpu]]
        return cls((target.cpu, *others), (profiles[0], *profiles[: len(others)]))

    @property
    def name(self) -> str:
        return " and ".join(dict.fromkeys(profile.name for profile in self.profiles))

    @property
    def spread(self) -> float:
        return max(profile.spread for profile in self.profiles)

    def knows_speed(self, index: int) -> bool:
        """A generic profile says nothing about a second provider on the CPU's own cores."""
        provider = self.providers[index]
        return provider.has_memory or self.profiles[index].provider in (provider.label, provider.key)

    def processor(self, index: int) -> Processor:
        cpu = self.profiles[HOST].cpu
        if index == HOST:
            return cpu
        # The slight edge breaks ties toward the provider that the user asked for.
        return (
            self.profiles[index].device if self.knows_speed(index) else replace(cpu, node_us=cpu.node_us / 2)
        )

    def memory(self, index: int) -> int:
        return index if self.providers[index].has_memory else HOST


@dataclass(frozen=True)
class Workload:
    steps: Sequence[Step]
    outputs: Collection[str]
    abilities: Sequence[Sequence[Ability]]
    """For each provider but the CPU, by step. With no such provider, one row still gives the work."""
    sizes: Mapping[str, int]

    def tensor_numbers(self) -> dict[str, int]:
        names = (name for step in self.steps for name in (*step.inputs, *step.outputs))
        return {name: number for number, name in enumerate(dict.fromkeys(names))}


def build_problem(
    workload: Workload,
    machine: Machine,
    allowed: Mapping[int, Collection[int]] | None = None,
    crossing_price: int = 0,
) -> Problem:
    """`allowed` limits some steps, by node, to some providers. `crossing_price` is added to every crossing."""
    numbers = workload.tensor_numbers()
    devices = range(1, len(machine.providers))
    processors = [machine.processor(index) for index in range(len(machine.providers))]
    tasks = []
    for step, abilities in zip(workload.steps, zip(*workload.abilities, strict=True), strict=True):
        inputs = tuple([numbers[name] for name in step.inputs])
        work = max([ability.work for ability in abilities], key=lambda work: sum([w.flops for w in work]))
        cost = _compute_cost(work, processors[HOST], processors[HOST])
        options: list[Option | None] = [
            Option(cost, tuple([(tensor, HOST) for tensor in inputs]), (HOST,) * len(step.outputs))
        ]
        for index, ability in zip(devices, abilities, strict=False):
            cost = _compute_cost(ability.work, processors[HOST], processors[index])
            cost += _inner_copy_cost(ability, machine.profiles[index], crossing_price)
            # The nanosecond breaks ties, as for a Shape, toward the device.
            option = _option(step, ability, inputs, machine.memory(index), max(cost - 1, 0))
            options.append(None if ability.refusal else option)
        if allowed and step.node in allowed:
            options = [option if p in allowed[step.node] else None for p, option in enumerate(options)]
        guest_of = frozenset(
            [index for index, ability in zip(devices, abilities, strict=False) if ability.guest]
        )
        tasks.append(Task(inputs, tuple([numbers[name] for name in step.outputs]), tuple(options), guest_of))
    made = {name for step in workload.steps for name in step.outputs}
    outputs = made.intersection(workload.outputs)
    prices: dict[tuple[int, int, int], Tensor] = {}
    tensors = []
    for name in numbers:
        key = (
            workload.sizes.get(name, 0),
            crossing_price * (name in made),
            crossing_price * (name not in outputs),
        )
        if key not in prices:
            prices[key] = _prices(machine, *key)
        tensors.append(prices[key])
    stage_costs = tuple(round(profile.stage_us * 1000) for profile in machine.profiles)
    return Problem(tuple(tasks), tuple(tensors), frozenset(numbers[name] for name in outputs), stage_costs)


def dearest(problem: Problem) -> int:
    """More than any placement of this problem can cost."""
    compute = sum(max(option.cost for option in task.options if option) for task in problem.tasks)
    copies = sum(sum(tensor.upload) + max(tensor.download) for tensor in problem.tensors)
    return compute + copies + max(problem.stage_costs) * (len(problem.tasks) + 1) + 1


def _usual_device(provider: Provider) -> str:
    if provider.device == "npu":
        return "npu"
    return "integrated-gpu" if provider.compiles else "discrete-gpu"


def _compute_cost(work: Sequence[Work], cpu: Processor, device: Processor) -> int:
    times = [w.runs * (cpu if w.on_host else device).seconds(w.flops, w.moved_bytes) for w in work]
    return round(sum(times) * PER_SECOND)


def _inner_copy_cost(ability: Ability, profile: Profile, crossing_price: int) -> int:
    total = 0
    for copy, runs in ability.inner_copies:
        transfer = profile.upload if copy.direction == "to_device" else profile.download
        total += round(runs * transfer.seconds(copy.nominal_bytes) * PER_SECOND) + crossing_price
    return total


def _option(step: Step, ability: Ability, inputs: tuple[int, ...], memory: int, cost: int) -> Option:
    reads, loose = [], []
    for name, tensor in zip(step.inputs, inputs, strict=True):
        reads.append((tensor, HOST if name in ability.host_reads else memory))
        if name in ability.both_reads:
            reads.append((tensor, memory))
        if name in ability.loose_reads:
            loose.append(tensor)
    writes = tuple([HOST if name in ability.host_writes else memory for name in step.outputs])
    return Option(cost, tuple(reads), writes, frozenset(loose))


def _prices(machine: Machine, size: int, upload_extra: int, download_extra: int) -> Tensor:
    uploads, downloads = [], []
    for provider, profile in zip(machine.providers, machine.profiles, strict=True):
        uploads.append(
            (round(profile.upload.seconds(size) * PER_SECOND) + upload_extra) * provider.has_memory
        )
        downloads.append(
            (round(profile.download.seconds(size) * PER_SECOND) + download_extra) * provider.has_memory
        )
    return Tensor(tuple(uploads), tuple(downloads))
