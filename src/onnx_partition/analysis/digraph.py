"""An analysis as a networkx graph."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import networkx

from onnx_partition.analysis.records import Copy, Edge, Group, PlacedNode
from onnx_partition.model.editing import Names
from onnx_partition.model.types import UNKNOWN, ValueType


@dataclass(frozen=True)
class DigraphBuilder:
    nodes: Sequence[PlacedNode]
    edges: Sequence[Edge]
    copies: Sequence[Copy]
    types: Mapping[str, ValueType]

    def of_nodes(self) -> "networkx.DiGraph[Any]":
        graph: networkx.DiGraph[Any] = networkx.DiGraph()
        names = Names(node.name for node in self.nodes)
        for index, node in enumerate(self.nodes):
            key = names.fresh(node.name) if node.name in graph else node.name
            graph.add_node(
                key, provider=node.provider, op_type=node.op_type, partition=node.partition, index=index
            )
        self._connect(graph, list(graph), self.edges)
        return graph

    def of_partitions(self, partitions: Sequence[Group]) -> "networkx.DiGraph[Any]":
        graph: networkx.DiGraph[Any] = networkx.DiGraph()
        for index, partition in enumerate(partitions):
            graph.add_node(index, provider=partition.provider, graph=partition.graph, nodes=partition.nodes)
        # A nested graph's results would close a cycle with the partition that both feeds and holds it.
        depths = [len(node.graph) for node in self.nodes]
        edges = (
            edge
            for edge in self.edges
            if edge.producer is not None and depths[edge.producer] <= depths[edge.reader]
        )
        self._connect(graph, [node.partition for node in self.nodes], edges)
        return graph

    def _connect(
        self, graph: "networkx.DiGraph[Any]", keys: Sequence[Hashable], edges: Iterable[Edge]
    ) -> None:
        """Adds one edge for all the tensors between two vertices. `keys` has each node's vertex."""
        copied = {(reader, copy.tensor) for copy in self.copies for reader in copy.readers}
        between = defaultdict(list)
        for edge in edges:
            if edge.producer is not None and keys[edge.producer] != keys[edge.reader]:
                between[keys[edge.producer], keys[edge.reader]].append(edge)
        for (start, end), parallel in between.items():
            tensors = tuple(dict.fromkeys(edge.tensor for edge in parallel))
            sizes = [self.types.get(name, UNKNOWN).bytes for name in tensors]
            graph.add_edge(
                start,
                end,
                tensor=", ".join(tensors),
                tensors=tensors,
                bytes=None if None in sizes else sum(filter(None, sizes)),
                copied=any((edge.reader, edge.tensor) in copied for edge in parallel),
            )
