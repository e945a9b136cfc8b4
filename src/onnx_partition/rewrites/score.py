"""Whether one model is better for a target than another, and worth what it costs.

A step may add no hazard, no copy and no arithmetic on the CPU, and may at most double the bytes copied. It
must lower one of: copies, warnings, arithmetic on the CPU, clusters, partitions, CPU nodes. Among several
targets, one may give back part of its gain if failures, or else copies and clusters, fall in sum. To cure a
failure the others also bear a higher estimate and fallbacks that cost no copy, and one that fails anyway
has no say.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from onnx_partition.analysis.analysis import CPU, Analysis, fallback_nodes
from onnx_partition.cost.machine import Machine
from onnx_partition.cost.session import SessionCost

_FLOPS_NOISE = 1e-4
"""A share of the model's arithmetic below which a change, such as a few more shape nodes, does not count."""
_SMALL_BYTES = 64_000
"""A copy below this size costs its latency, whatever it holds."""
_PRICE_NOISE, _SMALL_PRICE = 0.02, 20_000
"""A share of the price, and nanoseconds, that the estimate cannot resolve."""
_PRICE_OF_A_BYTE = 0.05
"""Nanoseconds a run: a file that loads at 1 GB/s must repay its growth within 20 runs."""
NO_GAIN = "the placement is no better with it"


@dataclass(frozen=True)
class Score:
    errors: Counter[str]
    warnings: Counter[str]
    risks: int
    """The warnings of a failure or a wrong result, as opposed to those of a loss of speed."""
    copies: int
    copied_bytes: int
    cpu_flops: float
    flops: float
    clusters: int
    partitions: int
    cpu_nodes: int
    fallback_nodes: int
    optimized: bool

    @classmethod
    def of(cls, analysis: Analysis) -> "Score":
        on_cpu = [node for node in analysis.nodes if node.provider == CPU]
        harmless = {index for index, fallback in enumerate(analysis.fallbacks) if fallback.harmless}
        warnings = [hazard for hazard in analysis.hazards if hazard.severity == "warning"]
        return cls(
            errors=Counter(hazard.code for hazard in analysis.errors),
            warnings=Counter(hazard.code for hazard in warnings),
            risks=sum(hazard.when != "speed" for hazard in warnings),
            copies=len(analysis.crossings),
            copied_bytes=sum(copy.nominal_bytes for copy in analysis.crossings),
            cpu_flops=sum(node.flops for node in on_cpu if node.fallback not in harmless),
            flops=analysis.flops(),
            clusters=len(analysis.groups) if analysis.target.preferred.claims_subgraphs else 0,
            partitions=len(analysis.partitions),
            cpu_nodes=len(on_cpu),
            fallback_nodes=len(fallback_nodes(analysis)),
            optimized=analysis.optimizer is not None,
        )

    def objection(self, other: "Score") -> str:
        """Why it is not better, if it is not. Against a model that fails, only failures count."""
        if self.optimized < other.optimized:
            return "ONNX Runtime cannot optimise its result"
        if added := self.errors - other.errors:
            return f"it adds the error {min(added)}"
        if self.errors != other.errors:
            return ""
        if added := self.warnings - other.warnings:
            return f"it adds the warning {min(added)}"
        if self.copies > other.copies:
            return f"it raises the copies from {other.copies:,} to {self.copies:,}"
        if self.copied_bytes > 2 * other.copied_bytes + _SMALL_BYTES:
            return "it more than doubles the bytes copied"
        if self._more_on_cpu(other) > 0:
            return "it adds arithmetic on the CPU"
        return "" if ranks_better([self], [other]) else NO_GAIN

    def harm(self, other: "Score", for_safety: bool = False) -> str:
        """How it is worse, if it is. Where it gains nothing, it may not lose what a gain would excuse.

        For another target's safety, it bears more fallbacks that cost no copy, cluster or arithmetic.
        """
        if (objection := self.objection(other)) != NO_GAIN:
            return objection
        if self.clusters > other.clusters:
            return f"it raises the clusters from {other.clusters:,} to {self.clusters:,}"
        if self.fallback_nodes > other.fallback_nodes and not for_safety:
            return f"it raises the fallbacks from {other.fallback_nodes:,} to {self.fallback_nodes:,}"
        return "it raises the bytes copied" if self.copied_bytes > other.copied_bytes + _SMALL_BYTES else ""

    def is_safer_than(self, other: "Score") -> bool:
        return self.errors.total() < other.errors.total() or self.risks < other.risks

    def gains_on(self, other: "Score") -> bool:
        """Whether a user would call it an improvement. Less shape arithmetic, which did no harm, is none."""
        return self._harms() < other._harms() or (
            self._harms() == other._harms() and self.cpu_flops < other.cpu_flops - _FLOPS_NOISE * other.flops
        )

    def loses_to(self, other: "Score") -> bool:
        return self._harms() > other._harms()

    def _harms(self) -> tuple[int, ...]:
        return (
            self.errors.total(),
            self.copies,
            self.warnings.total(),
            self.clusters,
            self.fallback_nodes,
        )

    def _more_on_cpu(self, other: "Score") -> float:
        more = self.cpu_flops - other.cpu_flops
        return more if abs(more) > _FLOPS_NOISE * other.flops else 0

    def _growth(self, other: "Score") -> tuple[float, ...]:
        return (
            self.errors.total() - other.errors.total(),
            self.copies - other.copies,
            self.warnings.total() - other.warnings.total(),
            self._more_on_cpu(other),
            self.clusters - other.clusters,
            self.partitions - other.partitions,
            self.cpu_nodes - other.cpu_nodes,
        )


def ranks_better(new: Sequence[Score], old: Sequence[Score]) -> bool:
    """Whether, summed over the targets, the weightiest figure that changes falls."""
    growths = [mine._growth(theirs) for mine, theirs in zip(new, old, strict=True)]
    return next(filter(None, map(sum, zip(*growths, strict=True))), 0) < 0


def is_worth_a_loss(new: Sequence[Score], old: Sequence[Score]) -> bool:
    """Whether some targets gain more than others give up: in failures, risks, or copies and clusters."""

    def totals(scores: Sequence[Score]) -> tuple[int, int, int]:
        return (
            sum(each.errors.total() for each in scores),
            sum(each.risks for each in scores),
            sum(each.copies + each.clusters for each in scores),
        )

    return totals(new) < totals(old)


def price(analysis: Analysis, file_bytes: int, machine: Machine) -> float:
    """The planner's estimate of a run in nanoseconds, with a charge for the file's size.

    A provider's own work counts at the fast end of the estimate's range, since providers fuse the small
    nodes that rewrites make. So only growth that cannot pay is held against a rewrite. Feeds and fetches are
    left out: they come with the choice of a device, which the user has made.
    """
    cost = SessionCost.of(replace(analysis, copies=analysis.crossings), machine)
    return cost.total - cost.on_devices * (1 - 1 / machine.spread) + file_bytes * _PRICE_OF_A_BYTE


def is_dearer(new: float, old: float) -> bool:
    return new > old * (1 + _PRICE_NOISE) + _SMALL_PRICE
