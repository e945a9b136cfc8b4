"""The providers of a target, each with the device profile that prices its work. Costs are nanoseconds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from onnx_partition.analysis.analysis import Copy
from onnx_partition.cost.profiles import Processor, Profile, Transfer, load_profile
from onnx_partition.cost.work import Work, runs
from onnx_partition.providers.provider import Provider
from onnx_partition.providers.target import Target
from onnx_partition.support.text import StrPath

HOST = 0
"""The index of the CPU among providers, and of its memory among memories."""
PER_SECOND = 10**9


@dataclass(frozen=True, slots=True)
class Estimate:
    """The time of one run, from a device profile."""

    seconds: float
    low: float
    high: float


@dataclass(frozen=True)
class Machine:
    providers: tuple[Provider, ...]
    """The CPU first, then the others by priority."""
    profiles: tuple[Profile, ...]

    @classmethod
    def of(cls, target: Target, device: StrPath | None = None) -> "Machine":
        others = [provider for provider in target.providers if not provider.is_cpu]
        chosen = load_profile(device) if device is not None else None
        profiles = [chosen or load_profile(provider.profile) for provider in others or [target.cpu]]
        return cls((target.cpu, *others), (profiles[0], *profiles[: len(others)]))

    @property
    def name(self) -> str:
        return " and ".join(dict.fromkeys(profile.name for profile in self.profiles))

    @property
    def devices(self) -> range:
        """The indices of the providers but the CPU."""
        return range(1, len(self.providers))

    @property
    def spread(self) -> float:
        return max(profile.spread for profile in self.profiles)

    def with_borders_times(self, factor: float) -> "Machine":
        """The same machine, with each copy and each stage that many times as slow."""

        def slower(transfer: Transfer) -> Transfer:
            return Transfer(transfer.latency_us * factor, transfer.gb_per_s / factor)

        profiles = (
            replace(p, upload=slower(p.upload), download=slower(p.download), stage_us=p.stage_us * factor)
            for p in self.profiles
        )
        return replace(self, profiles=tuple(profiles))

    @cached_property
    def stage_costs(self) -> tuple[int, ...]:
        return tuple(round(profile.stage_us * 1000) for profile in self.profiles)

    def knows_speed(self, index: int) -> bool:
        """Whether the profile covers this provider. A generic one covers none on the CPU's own cores."""
        provider = self.providers[index]
        return provider.has_memory or self.profiles[index].provider in (provider.label, provider.key)

    def memory(self, index: int) -> int:
        return index if self.providers[index].has_memory else HOST

    def work_cost(self, work: Iterable[Work], index: int) -> int:
        cpu, own = self._processors[HOST], self._processors[index]
        times = [w.runs * (cpu if w.on_host else own).seconds(w.flops, w.accessed_bytes) for w in work]
        return round(sum(times) * PER_SECOND)

    def transfer_cost(self, size: int, index: int, upward: bool) -> int:
        profile = self.profiles[index]
        return round((profile.upload if upward else profile.download).seconds(size) * PER_SECOND)

    def copies_cost(self, copies: Iterable[Copy], branches: Mapping[str, bool] | None = None) -> int:
        """The cost of these copies in one run, at the first device's prices: a Copy names no device."""
        device = next((index for index in self.devices if self.memory(index)), HOST)
        total = 0
        for copy in copies:
            once = self.transfer_cost(copy.nominal_bytes, device, copy.direction == "to_device")
            total += round(runs(copy.graph, branches) * once)
        return total

    def estimate(self, cost: int) -> Estimate:
        seconds = cost / PER_SECOND
        return Estimate(seconds, seconds / self.spread, seconds * self.spread)

    @cached_property
    def _processors(self) -> list[Processor]:
        cpu = self.profiles[HOST].cpu
        # The slight edge breaks ties toward the provider that the user asked for.
        alike = replace(cpu, node_us=cpu.node_us / 2)
        return [cpu, *(self.profiles[i].device if self.knows_speed(i) else alike for i in self.devices)]
