"""How a model will be run: the optimisation level, the provider and its options."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from onnx_partition.pipeline.providers import KnownProvider, find_provider


@dataclass(frozen=True)
class Deployment:
    optimization: str = "all"
    provider: str | KnownProvider = "cpu"
    provider_options: Mapping[str, str] = field(default_factory=dict)
    config: Mapping[str, str] = field(default_factory=dict)
    """Session configuration entries."""

    @property
    def known_provider(self) -> KnownProvider:
        return find_provider(self.provider) if isinstance(self.provider, str) else self.provider

    @property
    def on_cpu(self) -> bool:
        return self.known_provider.key == "cpu"

    @property
    def title(self) -> str:
        """Such as `OpenVINO GPU`."""
        return f"{self.known_provider.title} {self.provider_options.get('device_type', '')}".strip()


UNOPTIMIZED = Deployment("disable")
"""Here equal graphs give equal bits, wherever they are cut."""
