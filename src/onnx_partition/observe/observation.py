"""What a real provider did with a model, in one form for every target."""

from dataclasses import dataclass, field
from typing import Any

from onnx_partition.analysis.analysis import CPU


@dataclass(frozen=True)
class Observation:
    error: str | None = None
    """Why the load failed, in ONNX Runtime's words. The other fields are then empty."""
    placed: dict[str, str] = field(default_factory=dict)
    """The provider that makes each tensor of the file that survives optimisation."""
    copies: list[dict[str, str]] = field(default_factory=list)
    """The copy nodes, as `{tensor, direction}`."""
    nodes: list[dict[str, Any]] = field(default_factory=list)
    """The final nodes but the copies, as `{name, op_type, domain, provider, inputs, outputs}`.

    On OpenVINO they are the nodes as claimed, and those of a cluster have its number as `group`.
    """
    groups: int | None = None
    """OpenVINO's clusters, or DirectML's fused graphs where they were counted."""

    @property
    def cpu_nodes(self) -> list[dict[str, Any]]:
        return [node for node in self.nodes if node["provider"] == CPU]

    def lines(self) -> list[str]:
        """The final graph and its copies, for a person to read."""
        lines = []
        for node in self.nodes:
            where = str(node["provider"]).removesuffix("ExecutionProvider") + str(node.get("group", ""))
            operator = ".".join(filter(None, (node["domain"], node["op_type"])))
            lines.append(
                f"    {where:11}{', '.join(node['outputs'])} = {operator}({', '.join(node['inputs'])})"
            )
        return lines + [f"    {copy['direction']:11}{copy['tensor']}" for copy in self.copies]
