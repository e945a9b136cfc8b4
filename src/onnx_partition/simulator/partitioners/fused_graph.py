"""A graph as ONNX Runtime sees it once each compiled cluster has become one node."""

from collections.abc import Sequence

from onnx_partition.model.order import post_order
from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.simulator.state import Cluster

Unit = Node | Cluster


class FusedGraph:
    def __init__(self, graph: Graph, clusters: Sequence[Cluster]) -> None:
        self._graph, self._clusters = graph, clusters
        self._cluster_of = {node: cluster for cluster in clusters for node in cluster.nodes}

    def unit(self, node: Node) -> Unit:
        return self._cluster_of.get(node, node)

    def running_order(self) -> list[Node]:
        """ONNX Runtime breaks ties by age, and a fused node is new. So fusing reorders the others too."""
        if not self._clusters:
            return self._graph.nodes
        before, after = self._edges()
        unread = [unit for unit in before if not after[unit]]
        # Units on a cycle may lead to no unread one. They come last.
        order = post_order([*reversed(before), *unread], before.__getitem__)
        return [node for unit in order for node in (unit.nodes if isinstance(unit, Cluster) else [unit])]

    def loops(self) -> dict[Unit, Unit]:
        """Maps each unit to a leader. Units share one if each waits for the other."""
        import networkx  # Few models get here, so few pay for the import.

        _, after = self._edges()
        graph: networkx.DiGraph[Unit] = networkx.DiGraph()
        graph.add_nodes_from(after)
        graph.add_edges_from((unit, reader) for unit, readers in after.items() for reader in readers)
        loops = map(list, networkx.strongly_connected_components(graph))
        return {unit: loop[0] for loop in loops for unit in loop}

    def _edges(self) -> tuple[dict[Unit, list[Unit]], dict[Unit, list[Unit]]]:
        """Each unit's producers and readers, all from the oldest to the newest."""
        ages: dict[Unit, tuple[int, int]] = {
            n: (n.index, 0) for n in self._graph.nodes if n not in self._cluster_of
        }
        ages |= {cluster: (cluster.age, turn) for turn, cluster in enumerate(self._clusters, 1)}
        before: dict[Unit, list[Unit]] = {unit: [] for unit in sorted(ages, key=ages.__getitem__)}
        after: dict[Unit, list[Unit]] = {}
        for unit in before:
            nodes = unit.nodes if isinstance(unit, Cluster) else [unit]
            readers = dict.fromkeys(self.unit(n) for node in nodes for n in self._graph.successors(node))
            after[unit] = [reader for reader in readers if reader is not unit]
            for reader in after[unit]:
                before[reader].append(unit)
        return before, after
