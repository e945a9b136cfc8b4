"""Turns a finished placement into the sized, indexed, frozen parts of an Analysis."""

from collections.abc import Iterable

from onnx_partition.analysis.causes import find_causes
from onnx_partition.analysis.origins import FileNodes
from onnx_partition.analysis.partitions import find_partitions
from onnx_partition.analysis.records import Copy, Edge, Fallback, Group, PlacedNode
from onnx_partition.model.arithmetic import node_flops
from onnx_partition.model.sizes import Sizes
from onnx_partition.model.typed_graph import Node
from onnx_partition.model.types import UNKNOWN, ValueType
from onnx_partition.simulator.copies import TensorCopy
from onnx_partition.simulator.optimizer.optimize import Optimized
from onnx_partition.simulator.state import Cluster, Placement


class Outcome:
    def __init__(
        self, placement: Placement, copies: list[TensorCopy], result: Optimized, sizes: Sizes, file: FileNodes
    ) -> None:
        self._placement, self._copies, self._names = placement, copies, result.names_in_file
        self._index = {node: index for index, node in enumerate(placement.graph.all_nodes())}
        self._file = file
        self.types: dict[str, ValueType] = dict(sizes.exact)
        nominal = dict(sizes.nominal)
        for node in self._index:
            self._size_late_tensors(node, nominal)
        self.nominal_bytes = {name: kind.bytes or 0 for name, kind in nominal.items()}
        self._flops = {node: node_flops(node.proto, nominal) for node in self._index}
        self._causes = find_causes(
            placement, copies, lambda name: self.nominal_bytes.get(name, 0), self._flops
        )
        self._groups = placement.groups
        harmless = {node for cause in self._causes if cause.harmless for node in cause.nodes}
        self._partitions = find_partitions(placement, harmless)

    def _size_late_tensors(self, node: Node, nominal: dict[str, ValueType]) -> None:
        """Placement itself makes tensors. One of unknown size is taken to be like its node's first input."""
        for name in filter(None, (*node.inputs, *node.outputs)):
            if not self.types.get(name, UNKNOWN).name:
                kind = self.types[name] = node.graph.type(name)
                origin = self._placement.layout.origins.get(name, node.input(0))
                like = nominal.get(origin, UNKNOWN)
                nominal[name] = kind if kind.elements is not None else ValueType(kind.name, like.shape or ())

    def nodes(self) -> tuple[PlacedNode, ...]:
        placement = self._placement
        cause = _numbered([n for n in c.nodes if placement.on_cpu(n)] for c in self._causes)
        group = _numbered(cluster.nodes for cluster in self._groups)
        partition = _numbered(cluster.nodes for cluster in self._partitions)
        preferred = placement.target.preferred
        made = {name for node in self._index for name in node.outputs}
        origins = self._file.origins(list(self._index))
        nodes = []
        for node in self._index:
            kernel = preferred.kernel(node) if preferred.has_memory else None
            named = self._file.by_name.get(node.name)
            nodes.append(
                PlacedNode(
                    name=self._names.get(node.name, node.name),
                    op_type=node.op_type,
                    domain=node.domain,
                    version=node.version,
                    graph=node.graph.path,
                    inputs=tuple(node.inputs),
                    outputs=tuple(node.outputs),
                    implicit_inputs=tuple(node.implicit_inputs),
                    provider=placement.providers[node].name,
                    pinned_inputs=kernel.host_inputs if kernel else (),
                    pinned_outputs=kernel.host_outputs if kernel else (),
                    fallback=cause.get(node),
                    group=group.get(node),
                    partition=partition[node],
                    added=named is None,
                    flops=self._flops[node],
                    former_outputs=tuple(n for n in named.outputs if n not in made) if named else (),
                    origins=origins[node],
                )
            )
        return tuple(nodes)

    def edges(self) -> tuple[Edge, ...]:
        edges = []
        for node, reader in self._index.items():
            for name in dict.fromkeys(node.reads):
                producer = node.graph.scope_of(name).producers.get(name)
                edges.append(Edge(self._index[producer] if producer else None, reader, name))
            for nested in node.subgraphs:
                results = (name for name in dict.fromkeys(nested.outputs) if name in nested.producers)
                edges += [Edge(self._index[nested.producers[name]], reader, name) for name in results]
        return tuple(edges)

    def copies(self) -> tuple[Copy, ...]:
        cause = {copy: index for index, found in enumerate(self._causes) for copy in found.copies}
        return tuple(
            Copy(
                tensor=copy.tensor,
                direction="to_device" if copy.to_device else "to_host",
                kind=copy.kind,
                graph=copy.graph.path,
                type=self.types.get(copy.tensor, UNKNOWN),
                bytes=self.types.get(copy.tensor, UNKNOWN).bytes,
                nominal_bytes=self.nominal_bytes.get(copy.tensor, 0),
                per_iteration=copy.graph.repeats,
                producer=self._index[copy.producer] if copy.producer else None,
                readers=self._indexes(copy.readers),
                fallback=cause.get(copy),
            )
            for copy in self._copies
        )

    def fallbacks(self) -> tuple[Fallback, ...]:
        position = {copy: index for index, copy in enumerate(self._copies)}
        return tuple(
            Fallback(
                code=cause.refusal.code,
                cures=cause.refusal.cures,
                provider=self._placement.target.preferred.name,
                op_type=cause.op_type,
                reason=cause.refusal.reason,
                help=cause.refusal.help,
                nodes=self._indexes(cause.nodes),
                copies=tuple(position[copy] for copy in cause.copies),
                harmless=cause.harmless,
                safe_opset=cause.refusal.safe_opset,
            )
            for cause in self._causes
        )

    def groups(self) -> tuple[Group, ...]:
        return tuple(map(self._group, self._groups))

    def partitions(self) -> tuple[Group, ...]:
        return tuple(map(self._group, self._partitions))

    def _group(self, cluster: Cluster) -> Group:
        return Group(cluster.provider.name, cluster.nodes[0].graph.path, self._indexes(cluster.nodes))

    def _indexes(self, nodes: Iterable[Node]) -> tuple[int, ...]:
        return tuple(sorted(self._index[node] for node in nodes))


def _numbered(groups: Iterable[list[Node]]) -> dict[Node, int]:
    return {node: index for index, nodes in enumerate(groups) for node in nodes}
