"""The index of a model as its file has it. `typed_graph` has the graph as ONNX Runtime holds it."""

from collections import defaultdict
from functools import cached_property

from onnx import ModelProto, NodeProto

from onnx_partition.model.schemas import RANDOM
from onnx_partition.model.symbolic import ModelFacts, infer_facts
from onnx_partition.model.walk import all_graphs, all_nodes, identity, opsets


class ModelIndex:
    """Read-only, and built on demand. It covers nested graphs too, so no two graphs may define one name."""

    def __init__(self, proto: ModelProto) -> None:
        self.proto = proto
        self.opsets = opsets(proto)
        self.opset = self.opsets.get("", 0)

    @cached_property
    def facts(self) -> ModelFacts:
        return infer_facts(self.proto)

    @cached_property
    def nodes(self) -> dict[str, NodeProto]:
        """Every node by its identity, in order."""
        return {identity(node): node for node in all_nodes(self.proto.graph)}

    @cached_property
    def producers(self) -> dict[str, NodeProto]:
        return {name: node for node in self.nodes.values() for name in node.output if name}

    @cached_property
    def readers(self) -> dict[str, list[NodeProto]]:
        found = defaultdict(list)
        for node in self.nodes.values():
            for name in dict.fromkeys(node.input):
                found[name].append(node)
        return dict(found)

    @cached_property
    def outputs(self) -> frozenset[str]:
        return frozenset(value.name for graph in all_graphs(self.proto.graph) for value in graph.output)

    @cached_property
    def weights(self) -> frozenset[str]:
        """Initializers that cannot be fed, and what is computed from them alone."""
        fed = {value.name for value in self.proto.graph.input}
        names = {tensor.name for graph in all_graphs(self.proto.graph) for tensor in graph.initializer} - fed
        names.add("")
        for node in self.nodes.values():
            varies = node.op_type in RANDOM or node.op_type in ("If", "Loop", "Scan")
            if not varies and names.issuperset(node.input):
                names.update(node.output)
        return frozenset(names - {""})

    def is_used(self, name: str) -> bool:
        return bool(name) and (name in self.readers or name in self.outputs)

    def feeders(self, node: NodeProto) -> list[NodeProto]:
        return [self.producers[name] for name in node.input if name in self.producers]

    def with_readers(self, node: NodeProto) -> list[NodeProto]:
        return [node, *self.readers.get(node.output[0], [])]

    def only_reader(self, name: str, *op_types: str) -> NodeProto | None:
        """The one node that reads a tensor, if nothing else needs it and it is one of these operators."""
        readers = self.readers.get(name, [])
        if len(readers) == 1 and name not in self.outputs and readers[0].op_type in op_types:
            return readers[0]
        return None
