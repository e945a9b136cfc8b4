"""Whether one placement is better than another."""

from collections import Counter
from dataclasses import dataclass

from onnx_partition.placement.analysis import CPU, Analysis

_FLOPS_NOISE = 1e-4
"""A share of the model's arithmetic below which a change, such as a few more shape nodes, does not count."""
_SMALL_BYTES = 64_000
"""A copy below this size costs its latency, whatever it holds."""


@dataclass(frozen=True)
class Score:
    errors: Counter[str]
    warnings: Counter[str]
    crossings: int
    crossing_bytes: int
    cpu_flops: float
    flops: float
    clusters: int
    partitions: int
    cpu_nodes: int
    optimized: bool

    @classmethod
    def of(cls, analysis: Analysis) -> "Score":
        on_cpu = [node for node in analysis.nodes if node.provider == CPU]
        harmless = {index for index, fallback in enumerate(analysis.fallbacks) if fallback.harmless}
        return cls(
            errors=Counter(hazard.code for hazard in analysis.errors),
            warnings=Counter(hazard.code for hazard in analysis.hazards if hazard.severity == "warning"),
            crossings=len(analysis.crossings),
            crossing_bytes=sum(copy.nominal_bytes for copy in analysis.crossings),
            cpu_flops=sum(node.flops for node in on_cpu if node.fallback not in harmless),
            flops=analysis.flops(),
            clusters=len(analysis.groups) if analysis.target.preferred.compiles else 0,
            partitions=len(analysis.partitions),
            cpu_nodes=len(on_cpu),
            optimized=analysis.optimizer is not None,
        )

    def beats(self, other: "Score") -> bool:
        """Something is better and nothing is worse. Against a model that fails, only failures count."""
        if self.errors - other.errors or self.optimized < other.optimized:
            return False
        if self.errors != other.errors:
            return True
        more_on_cpu = self.cpu_flops - other.cpu_flops
        if abs(more_on_cpu) <= _FLOPS_NOISE * other.flops:
            more_on_cpu = 0
        more_bytes = self.crossing_bytes > 2 * other.crossing_bytes + _SMALL_BYTES
        if self.warnings - other.warnings or more_on_cpu > 0 or more_bytes:
            return False
        return self._ranking(more_on_cpu) < other._ranking(0)

    def _ranking(self, more_on_cpu: float) -> tuple[float, ...]:
        return (
            self.crossings,
            self.warnings.total(),
            more_on_cpu,
            self.clusters,
            self.partitions,
            self.cpu_nodes,
        )
