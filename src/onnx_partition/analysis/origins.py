"""Traces the nodes that providers see back to those of the file."""

from collections.abc import Iterator, Sequence

from onnx import GraphProto

from onnx_partition.analysis.records import GraphPath, Origin
from onnx_partition.model.typed_graph import Node
from onnx_partition.model.walk import subgraphs


class FileNodes:
    """`names` has the name that each node of the file bore through the optimiser, in the file's order."""

    def __init__(self, graph: GraphProto, names: Sequence[str]) -> None:
        self.by_name: dict[str, Origin] = {}
        self._producers: dict[str, dict[GraphPath, Origin]] = {}
        self._enter(graph, (), enumerate(names))

    def origins(self, nodes: Sequence[Node]) -> dict[Node, tuple[Origin, ...]]:
        """`nodes` are in running order."""
        found = {}
        pieces: dict[str, tuple[Origin, ...]] = {}  # For a tensor, the origins of the piece that reads it.
        for node in reversed(nodes):
            origins = self._own_origins(node) or next((pieces[n] for n in node.outputs if n in pieces), ())
            if origins and origins[0].op_type != node.op_type:
                pieces.update(dict.fromkeys(node.reads, origins))
            found[node] = origins
        return found

    def _own_origins(self, node: Node) -> tuple[Origin, ...]:
        """The name comes first: a fusion, or a Transpose that moves past it, gives a node other outputs."""
        named = self.by_name.get(node.name)
        origins = [named] if named and named.op_type == node.op_type else []
        # The proto still has the outputs from before the layout changed.
        for tensor in (*node.proto.output, *node.outputs):
            if producers := self._producers.get(tensor):
                # Sibling graphs may use the same names, and an inlined branch has left its own graph.
                origins.append(producers.get(node.graph.path) or next(iter(producers.values())))
        return tuple(dict.fromkeys(origins))

    def _enter(self, graph: GraphProto, path: GraphPath, names: Iterator[tuple[int, str]]) -> None:
        for node in graph.node:
            position, name = next(names)
            origin = Origin(position, node.name, node.op_type, tuple(filter(None, node.output)))
            self.by_name[name] = origin
            for tensor in origin.outputs:
                self._producers.setdefault(tensor, {})[path] = origin
            for attribute, nested in subgraphs(node):
                self._enter(nested, (*path, f"{name}:{attribute}"), names)
