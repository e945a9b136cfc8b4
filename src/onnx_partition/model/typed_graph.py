"""A graph as ONNX Runtime holds it: typed, indexed, in running order, with constants as initializers."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from onnx_partition.model.order import post_order
from onnx_partition.model.schemas import Signature
from onnx_partition.model.types import ELEMENT_NAMES, UNKNOWN, ValueType
from onnx_partition.model.walk import attribute, operator_key, subgraphs

SignatureLookup = Callable[[str, str, int], Signature | None]
_ATTRIBUTE_TYPES = {"value_float": np.float32, "value_int": np.int64, "value_string": np.object_}


@dataclass(eq=False, slots=True)
class Node:
    """`inputs` and `outputs` are the live ones; `proto` serves for the attributes."""

    proto: NodeProto
    graph: "Graph"
    index: int
    """The order of creation, which breaks ties in the running order."""
    name: str
    op_type: str
    domain: str
    signature: Signature | None
    inputs: list[str]
    outputs: list[str]
    implicit_inputs: list[str] = field(default_factory=list)
    subgraphs: list["Graph"] = field(default_factory=list)

    @property
    def key(self) -> str:
        return operator_key(self.domain, self.op_type)

    @property
    def version(self) -> int:
        return self.signature.since if self.signature else self.graph.opsets.get(self.domain, 1)

    @property
    def reads(self) -> list[str]:
        return [name for name in (*self.inputs, *self.implicit_inputs) if name]

    def input(self, slot: int) -> str:
        """An optional input's name; empty when it is absent."""
        return self.inputs[slot] if slot < len(self.inputs) else ""

    def __repr__(self) -> str:
        return f"Node({self.op_type} {self.name!r})"


class Graph:
    """Its methods keep the index true. After any other change, call `reindex` or `reorder`."""

    def __init__(
        self,
        proto: GraphProto,
        opsets: Mapping[str, int],
        signature_of: SignatureLookup,
        parent: Node | None = None,
        attribute_name: str = "",
    ) -> None:
        self.name, self.opsets, self.signature_of = proto.name, opsets, signature_of
        self.parent, self.attribute_name = parent, attribute_name
        self.untouched = False
        """Of a main graph: the optimiser left the model's nodes as they were."""
        self.initializers = {tensor.name: tensor for tensor in proto.initializer}
        for sparse in proto.sparse_initializer:
            self.initializers[sparse.values.name] = _without_data(sparse.values.data_type, sparse.dims)
        self.defaults = {value.name for value in proto.input if value.name in self.initializers}
        self.inputs = [value.name for value in proto.input if value.name not in self.defaults]
        self.outputs = [value.name for value in proto.output]
        self.type_protos: dict[str, TypeProto] = {}
        self._types = {name: ValueType.from_tensor(tensor) for name, tensor in self.initializers.items()}
        self._own = {*self.inputs, *self.initializers, *(name for n in proto.node for name in n.output)}
        self._next_index = 0
        self.declare((value.name, value.type) for value in (*proto.value_info, *proto.output, *proto.input))
        self.nodes = self.adopt(proto.node)
        self.reindex()

    def declare(self, types: Iterable[tuple[str, TypeProto]]) -> None:
        for name, kind in types:
            found = ValueType.from_proto(kind)
            if found.name and (found.shape is not None or self._types.get(name, UNKNOWN).shape is None):
                self.type_protos[name], self._types[name] = kind, found

    def set_type(self, name: str, kind: ValueType) -> None:
        self._own.add(name)
        self._types[name] = kind

    def adopt(self, protos: Iterable[NodeProto]) -> list[Node]:
        """Nodes for this graph, not yet in `nodes`. A Constant becomes an initializer."""
        nodes = []
        for proto in protos:
            self._own.update(proto.output)
            if proto.op_type == "Constant" and not proto.domain and (tensor := constant_tensor(proto)):
                self.initializers[proto.output[0]] = tensor
                self._types[proto.output[0]] = ValueType.from_tensor(tensor)
            else:
                nodes.append(self._make_node(proto))
        return nodes

    def _make_node(self, proto: NodeProto) -> Node:
        signature = self.signature_of(proto.domain, proto.op_type, self.opsets.get(proto.domain, 1))
        node = Node(
            proto, self, self._next_index, proto.name, proto.op_type, proto.domain, signature,
            list(proto.input), list(proto.output),
        )  # fmt: skip
        self._next_index += 1
        for name, nested in subgraphs(proto):
            node.subgraphs.append(Graph(nested, self.opsets, self.signature_of, node, name))
        node.implicit_inputs = list(dict.fromkeys(n for graph in node.subgraphs for n in graph.outer_names()))
        self._guess_missing_types(node)
        return node

    def renew(self, node: Node) -> None:
        """Makes it the newest node, as when ONNX Runtime replaces a node by a changed copy."""
        node.index = self._next_index
        self._next_index += 1

    def _guess_missing_types(self, node: Node) -> None:
        """ONNX cannot infer through ONNX Runtime's own operators, but their constraints say enough."""
        for slot, name in enumerate(node.outputs):
            if not name or self._types.get(name, UNKNOWN).name:
                continue
            formal = node.signature.outputs[: slot + 1][-1:] if node.signature else ()
            twins = zip(node.signature.inputs, node.inputs, strict=False) if node.signature else ()
            sources = [tensor for constraint, tensor in twins if tensor and (constraint,) == formal]
            kinds = [self.type(tensor).name for tensor in sources or node.inputs[:1]]
            if formal and formal[0].startswith("tensor("):
                kinds = [formal[0][7:-1]]
            elif node.op_type == "Cast":
                kinds = [ELEMENT_NAMES.get(attribute(node.proto, "to"), "")]
            elif node.op_type in ("Shape", "Size"):
                kinds = ["int64"]
            elif node.signature and not sources:
                kinds = []
            self._types[name] = ValueType(kinds[0] if kinds else "")

    def remove(self, nodes: Collection[Node]) -> None:
        self.nodes = [node for node in self.nodes if node not in nodes]
        self.reindex()

    def connect(self, node: Node) -> None:
        """Enters a new node in `producers` and `consumers`."""
        self.producers.update((name, node) for name in node.outputs if name)
        for name in dict.fromkeys(node.reads):
            self.consumers.setdefault(name, []).append(node)

    def set_input(self, node: Node, slot: int, name: str) -> None:
        old = node.inputs[slot]
        if name and name not in node.inputs and name not in node.implicit_inputs:
            self.consumers.setdefault(name, []).append(node)
        node.inputs[slot] = name
        if old and old not in node.inputs and old not in node.implicit_inputs:
            self.consumers[old].remove(node)

    def set_output(self, node: Node, slot: int, name: str) -> None:
        if self.producers.get(node.outputs[slot]) is node:
            del self.producers[node.outputs[slot]]
        node.outputs[slot], self.producers[name] = name, node

    def redirect(self, readers: Iterable[Node], old: str, new: str) -> None:
        """These readers of one tensor read another in its place."""
        for reader in list(readers):
            for slot, name in enumerate(reader.inputs):
                if name == old:
                    self.set_input(reader, slot, new)

    def reindex(self) -> None:
        self.producers = {name: node for node in self.nodes for name in node.outputs if name}
        consumers = defaultdict(list)
        for node in self.nodes:
            for name in dict.fromkeys(node.reads):
                consumers[name].append(node)
        self.consumers: dict[str, list[Node]] = dict(consumers)

    def reorder(self) -> None:
        """ONNX Runtime's order: depth first, back from the unread nodes, the newest node first."""
        self.reindex()
        age = attrgetter("index")
        unread = sorted((node for node in self.nodes if not self.successors(node)), key=age)
        self.nodes = post_order(unread, lambda node: sorted(self.predecessors(node), key=age))
        self.reindex()

    def only_reader(self, name: str) -> Node | None:
        """The one node that reads a tensor, if nothing else needs it."""
        readers = self.consumers.get(name, ())
        return readers[0] if len(readers) == 1 and name not in self.outputs else None

    def predecessors(self, node: Node) -> list[Node]:
        return [self.producers[name] for name in node.reads if name in self.producers]

    def successors(self, node: Node) -> list[Node]:
        return [reader for name in node.outputs for reader in self.consumers.get(name, ())]

    def outer_names(self) -> list[str]:
        read = dict.fromkeys([*self.consumers, *self.outputs])
        return [name for name in read if name not in self._own]

    def scope_of(self, name: str) -> "Graph":
        """The graph that defines a tensor: this one, or one around it."""
        graph = self
        while name not in graph._own and graph.parent:
            graph = graph.parent.graph
        return graph

    def type(self, name: str) -> ValueType:
        return (self.scope_of(name) if self.parent else self)._types.get(name, UNKNOWN)

    def type_proto(self, name: str) -> TypeProto | None:
        kind = self.type(name)
        if kind.name and kind.is_tensor:
            return helper.make_tensor_type_proto(TensorProto.DataType.Value(kind.name.upper()), kind.shape)
        return self.scope_of(name).type_protos.get(name)

    def initializer(self, name: str) -> TensorProto | None:
        return self.scope_of(name).initializers.get(name)

    def constant(self, name: str) -> TensorProto | None:
        """An initializer that no feed can override."""
        return None if name in self.scope_of(name).defaults else self.initializer(name)

    def all_graphs(self) -> Iterator["Graph"]:
        """Nested graphs before the graph that holds them, the order in which providers see them."""
        for node in self.nodes:
            for nested in node.subgraphs:
                yield from nested.all_graphs()
        yield self

    def all_nodes(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for nested in node.subgraphs:
                yield from nested.all_nodes()

    @property
    def path(self) -> tuple[str, ...]:
        parent = self.parent
        return (*parent.graph.path, f"{parent.name}:{self.attribute_name}") if parent else ()

    @property
    def repeats(self) -> bool:
        """Whether it is, or is inside, the body of a loop."""
        return self.parent is not None and (self.parent.op_type != "If" or self.parent.graph.repeats)


def constant_tensor(node: NodeProto) -> TensorProto | None:
    """A Constant node's value. A sparse one gives its type and shape alone."""
    if len(node.attribute) != 1 or len(node.output) != 1:
        return None
    value = node.attribute[0]
    if value.HasField("t"):
        return value.t
    if value.HasField("sparse_tensor"):
        return _without_data(value.sparse_tensor.values.data_type, value.sparse_tensor.dims)
    element = _ATTRIBUTE_TYPES.get(value.name.removesuffix("s"))
    if element is None or value.ref_attr_name:
        return None
    return numpy_helper.from_array(np.array(helper.get_attribute_value(value), element))


def _without_data(element: int, dims: Iterable[int]) -> TensorProto:
    return TensorProto(data_type=element, dims=dims)
