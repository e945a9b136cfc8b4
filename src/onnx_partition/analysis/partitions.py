"""Divides each graph into partitions: as few runs of one provider as can follow each other."""

from collections.abc import Collection

from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.providers.provider import Provider
from onnx_partition.simulator.state import Cluster, Placement


def find_partitions(placement: Placement, harmless: Collection[Node]) -> list[Cluster]:
    """Harmless shape arithmetic belongs to the device run that it serves."""
    graphs = [placement.graph, *(g for node in placement.graph.all_nodes() for g in node.subgraphs)]
    partitions: list[Cluster] = []
    for graph in graphs:
        owners = {
            node: placement.target.preferred if node in harmless else placement.providers[node]
            for node in graph.nodes
        }
        present = list(dict.fromkeys(owners.values()))
        rotations = [present[first:] + present[:first] for first in range(len(present))]
        if rotations:
            fewest = min((_runs(graph, owners, turns) for turns in rotations), key=len)
            partitions += fewest
    return partitions


def _runs(graph: Graph, owners: dict[Node, Provider], turns: list[Provider]) -> list[Cluster]:
    """Providers take turns, and each node runs in its provider's first turn after its inputs are made."""
    turn: dict[Node, int] = {}
    runs: dict[int, list[Node]] = {}
    for node in graph.nodes:
        earliest = max((turn.get(other, 0) for other in graph.predecessors(node)), default=0)
        turn[node] = earliest + (turns.index(owners[node]) - earliest) % len(turns)
        runs.setdefault(turn[node], []).append(node)
    return [Cluster(turns[index % len(turns)], runs[index]) for index in sorted(runs)]
