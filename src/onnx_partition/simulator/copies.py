"""Finds every copy of a tensor between the host and a device in a run."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.simulator.state import Cluster, Placement

Kind = Literal["memcpy", "feed", "fetch", "implicit", "cluster"]


@dataclass(frozen=True, slots=True, eq=False)
class TensorCopy:
    """A copy in the simulated graph. `Copy` is what an Analysis says of it."""

    tensor: str
    to_device: bool
    kind: Kind
    graph: Graph
    producer: Node | None
    readers: list[Node]
    host_nodes: list[Node]
    """The nodes that make it or want it on the host: one of them is to blame."""


def find_copies(placement: Placement) -> list[TensorCopy]:
    copies: list[TensorCopy] = []
    if placement.device:
        copies += _Sides(placement, placement.graph, None).copies()
    compiled = placement.clustered_nodes()
    for cluster in placement.clusters:
        if cluster.provider.has_memory and not _is_inside(cluster.nodes[0].graph, compiled):
            copies += _cluster_copies(placement, cluster)
    return copies


class _Sides:
    """Which side each tensor of one graph is made on and read on."""

    def __init__(self, placement: Placement, graph: Graph, outer: "_Sides | None") -> None:
        self._placement, self._graph, self._outer = placement, graph, outer
        self._device_readers: dict[str, list[Node]] = defaultdict(list)
        self._host_readers: dict[str, list[Node]] = defaultdict(list)
        self._on_device: dict[str, bool] = {}
        for node in graph.nodes:
            for slot, name in enumerate(node.inputs):
                readers = self._device_readers if self._reads_on_device(node, slot) else self._host_readers
                if name and node not in readers[name][-1:]:
                    readers[name].append(node)
            for slot, name in enumerate(node.outputs):
                if name:
                    self._on_device[name] = self._writes_on_device(node, slot)

    def copies(self) -> Iterator[TensorCopy]:
        graph = self._graph
        for name in (*graph.inputs, *graph.outer_names()):
            yield from self._on_entry(name)
        for node in graph.nodes:
            for nested in node.subgraphs:
                yield from _Sides(self._placement, nested, self).copies()
            for name in filter(None, node.outputs):
                made_on_device = self._on_device[name]
                if readers := (self._host_readers if made_on_device else self._device_readers).get(name):
                    blamed = readers if made_on_device else [node]
                    yield TensorCopy(name, not made_on_device, "memcpy", graph, node, readers, blamed)
        for slot, name in enumerate(graph.outputs):
            yield from self._on_exit(slot, name)

    def _on_entry(self, name: str) -> Iterator[TensorCopy]:
        """The copies of an input of the graph, or of a tensor that it reads from outside."""
        graph, parent = self._graph, self._graph.parent
        on_device, on_host = self._device_readers.get(name, []), self._host_readers.get(name, [])
        if on_device and on_host:
            yield TensorCopy(name, True, "memcpy", graph, None, on_device, on_host)
        if graph.initializer(name) is not None:
            return
        wanted = self.is_on_device(name)
        if parent is None:
            if wanted:
                yield TensorCopy(name, True, "feed", graph, None, on_device or graph.consumers[name], [])
        elif (on_device or on_host) and wanted != self._given_on_device(name):
            producer = graph.scope_of(name).producers.get(name)
            blamed = on_host or [parent if producer is None else producer]
            yield TensorCopy(
                name, wanted, "implicit", graph, producer, on_device if wanted else on_host, blamed
            )

    def _on_exit(self, slot: int, name: str) -> Iterator[TensorCopy]:
        graph, parent = self._graph, self._graph.parent
        if graph.initializer(name) is not None:
            return
        producer, on_device = graph.producers.get(name), self.is_on_device(name)
        if parent is None:
            if on_device:
                yield TensorCopy(name, False, "fetch", graph, producer, [], [])
            return
        # A Loop's body gives its condition first, which the host reads.
        outer_slot = slot - 1 if parent.op_type == "Loop" else slot
        wanted = outer_slot >= 0 and self._writes_on_device(parent, outer_slot)
        if on_device != wanted:
            blamed = producer if wanted and producer else parent
            yield TensorCopy(name, wanted, "implicit", graph, producer, [parent], [blamed])

    def is_on_device(self, name: str) -> bool:
        """Whether this name means a device tensor. Where one is downloaded, the name goes to its copy."""
        if self._host_readers.get(name):
            return False
        if name in self._on_device:
            return self._on_device[name]
        if self._device_readers.get(name):
            return True
        if self._outer:
            return self._given_on_device(name)
        holders = self._graph.consumers.get(name, [])
        return bool(holders) and all(map(self._is_device_node, holders))

    def _given_on_device(self, name: str) -> bool:
        parent = self._graph.parent
        assert parent and self._outer
        if name not in self._graph.inputs:
            return self._outer.is_on_device(name)
        return self._reads_on_device(parent, self._graph.inputs.index(name))

    def _reads_on_device(self, node: Node, slot: int) -> bool:
        kernel = self._placement.providers[node].kernel(node) if self._is_device_node(node) else None
        return self._is_device_node(node) and not (kernel and slot in kernel.host_inputs)

    def _writes_on_device(self, node: Node, slot: int) -> bool:
        kernel = self._placement.providers[node].kernel(node) if self._is_device_node(node) else None
        return self._is_device_node(node) and not (kernel and slot in kernel.host_outputs)

    def _is_device_node(self, node: Node) -> bool:
        return self._placement.providers[node] is self._placement.device


def _is_inside(graph: Graph, compiled: set[Node]) -> bool:
    return graph.parent is not None and (graph.parent in compiled or _is_inside(graph.parent.graph, compiled))


def _cluster_copies(placement: Placement, cluster: Cluster) -> Iterator[TensorCopy]:
    """A compiled cluster takes and gives host tensors, even from and to another cluster."""
    graph, members = cluster.nodes[0].graph, set(cluster.nodes)

    def blamed(*ends: Node) -> list[Node]:
        return [node for node in ends if placement.on_cpu(node) or node in placement.expanded]

    entering = defaultdict(list)
    for node in cluster.nodes:
        for name in dict.fromkeys(node.reads):
            if graph.producers.get(name) not in members and graph.initializer(name) is None:
                entering[name].append(node)
    for name, readers in entering.items():
        producer = graph.producers.get(name)
        kind: Kind = "feed" if producer is None and graph.parent is None else "cluster"
        yield TensorCopy(
            name, True, kind, graph, producer, readers, blamed(producer, *readers) if producer else []
        )
    for node in cluster.nodes:
        for name in node.outputs:
            outside = [reader for reader in graph.consumers.get(name, ()) if reader not in members]
            if outside or name in graph.outputs:
                kind = "cluster" if outside or graph.parent else "fetch"
                yield TensorCopy(
                    name, False, kind, graph, node, outside, blamed(node, *outside) if outside else []
                )
