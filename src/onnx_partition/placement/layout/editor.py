"""Edits one graph in constant time a step, and names what it makes after the user's tensors."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from onnx import AttributeProto, TensorProto, helper

from onnx_partition.model.editing import Names
from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.model.types import ValueType
from onnx_partition.model.walk import attribute
from onnx_partition.model.weights import elements_at_hand
from onnx_partition.placement.layout.perms import Perm
from onnx_partition.placement.layout.state import Layout, Shape

_AXES_AS_INPUT = 13


class Editor:
    """`suffix` marks a made-up tensor, as in `features/nhwc`. Call `finish` to hand the graph back."""

    def __init__(self, graph: Graph, layout: Layout, names: Names, suffix: str) -> None:
        self.graph, self.layout, self._names, self._suffix = graph, layout, names, suffix
        self.opset = graph.opsets.get("", 1)
        self.nodes: dict[Node, None] = {}
        self.added: list[Node] = []
        self.producers: dict[str, Node] = {}
        self._readers: dict[str, dict[Node, int]] = defaultdict(dict)
        self._transposers: dict[str, dict[Node, None]] = defaultdict(dict)
        self._held = {*graph.outputs, *(name for node in graph.nodes for name in node.implicit_inputs)}
        self._displaced: list[str] = []
        self._changed = False
        for node in graph.nodes:
            self._enter(node)

    def readers(self, name: str) -> dict[Node, int]:
        """The nodes that list it as an input, and how often."""
        return self._readers[name]

    def is_held(self, name: str) -> bool:
        """Whether its name must stay: it is an output, or a nested graph reads it."""
        return name in self._held

    def is_used(self, name: str) -> bool:
        return name in self._held or bool(self._readers[name])

    def only_reader(self, name: str) -> Node | None:
        readers = self._readers[name]
        return next(iter(readers)) if len(readers) == 1 and name not in self._held else None

    def made_by(self, name: str, op_type: str) -> Node | None:
        node = self.producers.get(name)
        return node if node and node.op_type == op_type else None

    def transposed(self, name: str, perm: Perm) -> str | None:
        """The result of a Transpose that already does this."""
        return next((node.outputs[0] for node in self._transposers[name] if perm_of(node) == perm), None)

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
        if slot < len(node.inputs) and node.inputs[slot]:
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
        """Nothing reads its elements, so it has none."""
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
        self._enter(node)
        self.added.append(node)
        self._changed = True
        return node

    def remove(self, node: Node) -> None:
        for slot in range(len(node.inputs)):
            self.set_input(node, slot, "")
        for name in node.outputs:
            if self.producers.get(name) is node:
                del self.producers[name]
        del self.nodes[node]

    def remove_if_unused(self, node: Node) -> None:
        if node in self.nodes and not self.is_used(node.outputs[0]):
            self.remove(node)

    def set_input(self, node: Node, slot: int, name: str) -> None:
        if old := node.inputs[slot]:
            self._readers[old][node] -= 1
            if not self._readers[old][node]:
                del self._readers[old][node]
                self._transposers[old].pop(node, None)
        node.inputs[slot] = name
        self._note_reader(node, name)
        self._changed = True

    def redirect(self, readers: Iterable[Node], old: str, new: str) -> None:
        for reader in list(readers):
            for slot, name in enumerate(reader.inputs):
                if name == old:
                    self.set_input(reader, slot, new)

    def set_output(self, node: Node, slot: int, name: str) -> None:
        if self.producers.get(node.outputs[slot]) is node:
            del self.producers[node.outputs[slot]]
        node.outputs[slot], self.producers[name] = name, node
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
        """A tensor that is left only in its new order takes the name that the user knows."""
        for made in self._displaced:
            origin, maker = self.layout.origins[made], self.producers.get(made)
            if (
                maker
                and origin not in self.producers
                and not self.is_used(origin)
                and origin in maker.proto.output
            ):
                self.set_shape(origin, self.shape(made))
                self.set_output(maker, maker.outputs.index(made), origin)
                self.redirect(self._readers[made], made, origin)

    def _enter(self, node: Node) -> None:
        self.nodes[node] = None
        self.producers.update((name, node) for name in node.outputs if name)
        for name in node.inputs:
            self._note_reader(node, name)

    def _note_reader(self, node: Node, name: str) -> None:
        if name:
            self._readers[name][node] = self._readers[name].get(node, 0) + 1
            if node.key == "Transpose":
                self._transposers[name][node] = None


def perm_of(node: Node | None) -> Perm | None:
    """None unless it is a Transpose that states a valid order."""
    perm = attribute(node.proto, "perm") if node and node.key == "Transpose" else None
    return tuple(perm) if isinstance(perm, list) and sorted(perm) == list(range(len(perm))) else None
