"""The placement as it grows, which the steps hand to each other."""

from dataclasses import dataclass, field

from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.placement.layout.state import Layout
from onnx_partition.providers.provider import Provider, Refusal
from onnx_partition.providers.target import Target


@dataclass(frozen=True, slots=True, eq=False)
class Cluster:
    """Nodes that a provider compiles into one."""

    provider: Provider
    nodes: list[Node]


@dataclass(eq=False)
class Placement:
    graph: Graph
    target: Target
    providers: dict[Node, Provider] = field(default_factory=dict)
    refusals: dict[Node, Refusal] = field(default_factory=dict)
    """Why the preferred provider did not take a node."""
    clusters: list[Cluster] = field(default_factory=list)
    widened: set[Node] = field(default_factory=set)
    """float16 nodes that the CPU runs in float32."""
    orphans: list[Node] = field(default_factory=list)
    """Nodes that no provider can run. They are counted on the CPU."""
    layout: Layout = field(default_factory=Layout)

    @property
    def device(self) -> Provider | None:
        """The provider that copy nodes are made for: the first whose tensors leave the host."""
        return next((p for p in self.target.providers if p.has_memory and not p.compiles), None)

    def refuse(self, provider: Provider, node: Node, refusal: Refusal) -> None:
        if provider is self.target.preferred and node not in self.providers:
            self.refusals[node] = refusal

    def on_cpu(self, node: Node) -> bool:
        return self.providers[node].is_cpu
