"""Which provider has each node so far: the state that the passes of place.py share."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.providers.provider import Provider, Refusal
from onnx_partition.providers.target import Target
from onnx_partition.simulator.passes.layout.state import Layout

Culprit = tuple[str, Node | None, str]
"""A fault's code, the node that causes it if one is left, and the tensor that the message names."""


@dataclass(frozen=True, slots=True, eq=False)
class Cluster:
    """Nodes that a provider runs as one: a cluster that it claims, or a graph that it fuses later."""

    provider: Provider
    nodes: list[Node]
    whole: bool = False
    """The provider asked for its graph in one piece."""
    joined: tuple[Node, ...] = ()
    """Nodes that would have been clusters of one, and were added to this one."""
    age: int = 0
    """The index of the graph's newest node when it was claimed, which decides when it runs."""

    def all_nodes(self) -> list[Node]:
        """Its nodes, and those of their nested graphs."""
        return self.nodes + [n for node in self.nodes for graph in node.subgraphs for n in graph.all_nodes()]


@dataclass(eq=False)
class Placement:
    graph: Graph
    target: Target
    providers: dict[Node, Provider] = field(default_factory=dict)
    refusals: dict[Node, Refusal] = field(default_factory=dict)
    """Why the preferred provider did not take a node."""
    copying: dict[Node, Refusal] = field(default_factory=dict)
    """Why a device node that a fusion made needs copies."""
    expanded: set[Node] = field(default_factory=set)
    """Pieces of a function that were compiled apart, since it was expanded after the rest had been."""
    clusters: list[Cluster] = field(default_factory=list)
    fused: list[Cluster] = field(default_factory=list)
    faults: dict[Provider, list[Culprit]] = field(default_factory=dict)
    """What may keep each provider's clusters from loading."""
    _by_graph: dict[Graph, list[Cluster]] = field(default_factory=dict)
    widened: set[Node] = field(default_factory=set)
    """float16 nodes that the CPU runs in float32."""
    orphans: list[Node] = field(default_factory=list)
    """Nodes that no provider can run. They are counted on the CPU."""
    layout: Layout = field(default_factory=Layout)

    @property
    def device(self) -> Provider | None:
        """The provider that copy nodes are made for: the first whose tensors leave the host."""
        return next((p for p in self.target.providers if p.has_device_tensors), None)

    @property
    def groups(self) -> list[Cluster]:
        """The clusters, then the fused graphs."""
        return self.clusters + self.fused

    def clustered_nodes(self) -> set[Node]:
        return {node for cluster in self.clusters for node in cluster.nodes}

    def refuse(self, provider: Provider, node: Node, refusal: Refusal) -> None:
        """Notes why a free node was not taken, if it is the preferred provider that left it."""
        if provider is self.target.preferred and node not in self.providers:
            self.refusals[node] = refusal

    def add_cluster(self, cluster: Cluster) -> None:
        """Places its nodes, and their nested graphs with them."""
        self.clusters.append(cluster)
        self._by_graph.setdefault(cluster.nodes[0].graph, []).append(cluster)
        self.providers |= dict.fromkeys(cluster.all_nodes(), cluster.provider)

    def remove_clusters(self, graph: Graph) -> list[Cluster]:
        gone = self._by_graph.pop(graph, [])
        if gone:
            self.clusters = [cluster for cluster in self.clusters if cluster not in gone]
        return gone

    def blame(self, provider: Provider, culprits: Iterable[Culprit]) -> None:
        self.faults.setdefault(provider, []).extend(culprits)

    def clusters_in(self, graph: Graph) -> list[Cluster]:
        return self._by_graph.get(graph, [])

    def on_cpu(self, node: Node) -> bool:
        return self.providers[node].is_cpu
