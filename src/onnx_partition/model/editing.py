"""Edits protos in place: new names, renaming, and dead-code removal."""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from typing import Any

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from onnx import GraphProto, ModelProto, NodeProto

from onnx_partition.model.walk import all_graphs, defined_names, subgraphs


class Names:
    """Hands out unused names. A name that is taken gets a number, counted from `first`."""

    def __init__(self, taken: Iterable[str], first: int = 2) -> None:
        self._taken, self._first = set(taken), first
        self._next: dict[str, int] = {}

    @classmethod
    def of(cls, graph: GraphProto, first: int = 2) -> "Names":
        """Names that no node or tensor has, in this graph or those nested in it."""
        taken: set[str] = set()
        for inner in all_graphs(graph):
            taken.update(defined_names(inner), (node.name for node in inner.node))
        return cls(taken, first)

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            number = self._next.get(wanted, self._first)
            name, self._next[wanted] = f"{wanted}_{number}", number + 1
        self._taken.add(name)
        return name


def keep_only(entries: "RepeatedCompositeFieldContainer[Any]", wanted: Callable[[Any], object]) -> None:
    """Filters a repeated field. Nothing is copied, so the entries that a caller holds stay in it."""
    kept = sum(1 for entry in entries if wanted(entry))
    if kept < len(entries):
        entries.sort(key=lambda entry: not wanted(entry))
        del entries[kept:]


def set_nodes(graph: GraphProto, nodes: Iterable[NodeProto]) -> None:
    """Fills the graph with copies of these nodes, which may include its own."""
    nodes = list(nodes)
    del graph.node[:]
    graph.node.extend(nodes)


def prune(graph: GraphProto) -> set[str]:
    """Removes the nodes, weights and value_info that no output needs. Returns the names that are still read.

    The nodes must be in running order. Inputs stay, with their defaults.
    """
    read = {value.name for value in graph.output}
    for node in reversed(graph.node):
        if not read.isdisjoint(node.output):
            read.update(filter(None, node.input))
            for _, nested in subgraphs(node):
                read |= prune(nested) - defined_names(nested)
    keep_only(graph.node, lambda node: not read.isdisjoint(node.output))
    inputs = {value.name for value in graph.input}
    keep_only(graph.initializer, lambda tensor: tensor.name in read or tensor.name in inputs)
    defined = defined_names(graph)
    keep_only(graph.value_info, lambda value: value.name in defined)
    return read


def rename(graph: GraphProto, names: Mapping[str, str]) -> None:
    """Renames tensors wherever this graph and those nested in it mention them."""
    for inner in all_graphs(graph):
        sparse = [tensor.values for tensor in inner.sparse_initializer]
        for values in (inner.input, inner.output, inner.value_info, inner.initializer, sparse):
            for value in values:
                if value.name in names:
                    value.name = names[value.name]
        for node in inner.node:
            rewire(node, names)


def rewire(node: NodeProto, names: Mapping[str, str]) -> None:
    """Renames a node's own inputs and outputs."""
    for slots in (node.input, node.output):
        if not names.keys().isdisjoint(slots):
            slots[:] = [names.get(name, name) for name in slots]


def rewired(node: NodeProto, names: Mapping[str, str]) -> NodeProto:
    """Like `rewire`, but leaves the node as it is and returns a copy, if there is anything to rename."""
    if names:
        node = deepcopy(node)
        rewire(node, names)
    return node


def unlist_weights(proto: ModelProto) -> None:
    """Raises IR version 3 to 4. Weights had to be listed as inputs then, and were constant all the same."""

    def unlist(graph: GraphProto) -> None:
        weights = {tensor.name for tensor in graph.initializer}
        keep_only(graph.input, lambda value: value.name not in weights)

    if proto.ir_version < 4:
        proto.ir_version = 4
        for graph in all_graphs(proto.graph):
            unlist(graph)
