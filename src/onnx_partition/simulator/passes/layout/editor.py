"""Edits one graph for a change of layout, and names what it makes after the user's tensors."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from onnx import AttributeProto, TensorProto, helper

from onnx_partition.model.editing import Names
from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.model.types import ValueType
from onnx_partition.model.walk import attribute
from onnx_partition.model.weights import elements_at_hand
from onnx_partition.simulator.passes.layout.perms import Perm
from onnx_partition.simulator.passes.layout.state import Layout, Shape

_AXES_AS_INPUT = 13


class LayoutEditor:
    """`suffix` marks a made-up tensor, as in `features/nhwc`. Call `finish` to hand the graph back."""

    def __init__(self, graph: Graph, layout: Layout, names: Names, suffix: str) -> None:
        self.graph, self.layout, self._names, self._suffix = graph, layout, names, suffix
        self.opset = graph.opsets.get("", 1)
        self.nodes = dict.fromkeys(graph.nodes)
        self.added: list[Node] = []
        self._transposes: dict[str, list[Node]] = defaultdict(list)
        """For a tensor, the Transposes that read it or once did. It may have thousands of other readers."""
        self._kept_names = {*graph.outputs, *(name for node in graph.nodes for name in node.implicit_inputs)}
        self._displaced: list[str] = []
        self._changed = False
        for node in graph.nodes:
            self._note_transpose(node)

    def readers(self, name: str) -> list[Node]:
        """The nodes that list it as an input."""
        readers = self.graph.consumers.get(name, [])
        return [node for node in readers if name in node.inputs] if name in self._kept_names else readers

    def keeps_name(self, name: str) -> bool:
        """Whether its name must stay: it is an output, or a nested graph reads it."""
        return name in self._kept_names

    def is_used(self, name: str) -> bool:
        return name in self._kept_names or bool(self.readers(name))

    def only_reader(self, name: str) -> Node | None:
        return None if name in self._kept_names else self.graph.only_reader(name)

    def made_by(self, name: str, op_type: str) -> Node | None:
        node = self.graph.producers.get(name)
        return node if node and node.op_type == op_type else None

    def transposed(self, name: str, perm: Perm) -> str | None:
        """The result of a Transpose that already does this."""
        readers = (node for node in self._transposes[name] if node.inputs[0] == name)
        return next((node.outputs[0] for node in readers if perm_of(node) == perm), None)

    def shape(self, name: str) -> Shape | None:
        return self.layout.shapes.get((self.graph, name), self.graph.type(name).shape)

    def set_shape(self, name: str, shape: Shape | None) -> None:
        self.layout.shapes[self.graph, name] = shape

    def is_own_constant(self, name: str) -> bool:
        return name in self.graph.initializers and name not in self.graph.defaults

    def values(self, name: str) -> list[Any] | None:
        """A small constant's elements."""
        return elements_at_hand(self.graph.constant(name))

    def axes(self, node: Node, slot: int = 1) -> list[int] | None:
        """From the attribute or the constant input, whichever this version has."""
        if node.input(slot):
            return self.values(node.inputs[slot])
        found: list[int] | None = attribute(node.proto, "axes")
        return found

    def derive(self, name: str, shape: Shape | None, suffix: str = "", element: str = "") -> str:
        """A new tensor that holds the elements of another."""
        origin = self.layout.origins.get(name, name)
        made, kind = self._names.fresh(f"{origin}/{suffix or self._suffix}"), self.graph.type(name)
        self.graph.set_type(made, ValueType(element or kind.name, kind.shape))
        self.layout.origins[made] = origin
        self.set_shape(made, shape)
        return made

    def derive_constant(self, name: str, shape: Shape) -> str:
        """As `derive`, for a weight. Only its type is kept, since nothing reads its elements."""
        made, source = self.derive(name, shape), self.graph.initializers[name]
        self.graph.initializers[made] = TensorProto(data_type=source.data_type, dims=source.dims)
        return made

    def integers(self, owner: str, values: Sequence[int]) -> str:
        name = self._names.fresh(f"{self.layout.origins.get(owner, owner)}/axes")
        self.graph.initializers[name] = helper.make_tensor(name, TensorProto.INT64, [len(values)], values)
        self.graph.set_type(name, ValueType("int64", (len(values),)))
        return name

    def add(self, op_type: str, inputs: list[str], output: str, domain: str = "", **attributes: Any) -> Node:
        if "axes" in attributes and self.opset >= _AXES_AS_INPUT:
            inputs = [*inputs, self.integers(output, attributes.pop("axes"))]
        name = self._names.fresh(f"{self.layout.origins.get(output, output)}/{op_type}")
        proto = helper.make_node(op_type, inputs, [output], name, domain=domain or None)
        for key, value in attributes.items():
            kind = AttributeProto.INTS if isinstance(value, tuple) else None
            proto.attribute.append(helper.make_attribute(key, value, attr_type=kind))
        (node,) = self.graph.adopt([proto])
        self.nodes[node] = None
        self.graph.connect(node)
        self._note_transpose(node)
        self.added.append(node)
        self._changed = True
        return node

    def remove(self, node: Node) -> None:
        for slot in range(len(node.inputs)):
            self.set_input(node, slot, "")
        for name in node.outputs:
            if self.graph.producers.get(name) is node:
                del self.graph.producers[name]
        del self.nodes[node]

    def remove_if_unused(self, node: Node) -> None:
        if node in self.nodes and not self.is_used(node.outputs[0]):
            self.remove(node)

    def set_input(self, node: Node, slot: int, name: str) -> None:
        self.graph.set_input(node, slot, name)
        self._note_transpose(node)
        self._changed = True

    def redirect(self, old: str, new: str) -> None:
        """Every node that lists one tensor as an input reads another in its place."""
        readers = list(self.readers(old))
        self.graph.redirect(readers, old, new)
        for reader in readers:
            self._note_transpose(reader)
            self._changed = True

    def set_output(self, node: Node, slot: int, name: str) -> None:
        self.graph.set_output(node, slot, name)
        self._changed = True

    def displace(self, node: Node, slot: int, shape: Shape | None, suffix: str = "") -> str:
        """Gives an output a new name, and returns it. The caller adds the node that makes the old one."""
        made = self.derive(node.outputs[slot], shape, suffix)
        self.set_output(node, slot, made)
        self._displaced.append(made)
        return made

    def in_order(self) -> list[Node]:
        if self._changed:
            self.graph.nodes, self._changed = list(self.nodes), False
            self.graph.reorder()
        return self.graph.nodes

    def finish(self) -> None:
        self._give_names_back()
        self.added = [node for node in self.added if node in self.nodes]
        self.layout.added.update(self.added)
        self.in_order()

    def _give_names_back(self) -> None:
        """Gives a reordered tensor its name in the file, if the tensor of that name is gone."""
        for made in self._displaced:
            origin, producer = self.layout.origins[made], self.graph.producers.get(made)
            if (
                producer
                and origin not in self.graph.producers
                and not self.is_used(origin)
                and origin in producer.proto.output
            ):
                self.set_shape(origin, self.shape(made))
                self.set_output(producer, producer.outputs.index(made), origin)
                self.redirect(made, origin)

    def _note_transpose(self, node: Node) -> None:
        if node.key == "Transpose":
            self._transposes[node.inputs[0]].append(node)


def perm_of(node: Node | None) -> Perm | None:
    """None unless it is a Transpose that states a valid order."""
    perm = attribute(node.proto, "perm") if node and node.key == "Transpose" else None
    return tuple(perm) if isinstance(perm, list) and sorted(perm) == list(range(len(perm))) else None
