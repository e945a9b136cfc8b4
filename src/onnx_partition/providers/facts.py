"""What a rule's condition may ask about one node."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from onnx_partition.model import symbolic
from onnx_partition.model.typed_graph import Node
from onnx_partition.model.types import UNKNOWN, Dim, ValueType
from onnx_partition.model.walk import attribute
from onnx_partition.model.weights import elements_at_hand
from onnx_partition.providers.lineage import Lineage
from onnx_partition.providers.windows import Window, sliding_windows

Insight = Callable[[], symbolic.ModelFacts]


@dataclass(slots=True)
class Facts:
    """What a condition may ask. Slots count from 0, and what is absent or unknown is None."""

    _node: Node
    device: str
    layout: str
    without: Collection[str]
    """The capabilities that the adapter lacks."""
    pinned: Collection[int] = ()
    _companions: Collection[Node] = ()
    _insight: Insight | None = None
    _fusable: Collection[Node] = ()
    _lineage: Lineage | None = None
    numbered: bool = False
    """Whether the device was named with a number, as in `gpu.1`."""
    in_a_run: bool = False
    """Whether shapes are the best known, and not those that ONNX Runtime infers at load."""
    _operators: Collection[str] = ()

    @property
    def op(self) -> str:
        return self._node.op_type

    @property
    def version(self) -> int:
        return self._node.version

    @property
    def inputs(self) -> list[int]:
        """The input slots that are present."""
        return [slot for slot, name in enumerate(self._node.inputs) if name]

    @property
    def outputs(self) -> list[int]:
        return [slot for slot, name in enumerate(self._node.outputs) if name]

    @property
    def input_slots(self) -> int:
        """How many inputs it lists, omitted ones included."""
        return len(self._node.inputs)

    @property
    def output_slots(self) -> int:
        return len(self._node.outputs)

    @property
    def types(self) -> list[str]:
        """The known types of all inputs and outputs."""
        return self._type_names(self._node.inputs + self._node.outputs)

    @property
    def device_types(self) -> list[str]:
        """As `types`, without the inputs that stay on the host."""
        names = [name for slot, name in enumerate(self._node.inputs) if slot not in self.pinned]
        return self._type_names(names + self._node.outputs)

    @property
    def nested(self) -> bool:
        return self._node.graph.parent is not None

    @property
    def domain(self) -> str:
        return self._node.domain

    @property
    def alone(self) -> bool:
        """Whether it is the only node of its graph."""
        return len(self._node.graph.nodes) == 1

    @property
    def outer_types(self) -> list[str]:
        """The types of the values that its nested graphs read from outside."""
        return self._type_names(self._node.implicit_inputs)

    @property
    def outer_values(self) -> list[str]:
        """The fed or computed values that its nested graphs read from outside."""
        return [name for name in self._node.implicit_inputs if self._node.graph.constant(name) is None]

    @property
    def nested_sizes(self) -> list[int | None]:
        """The number of elements in each result of its nested graphs."""
        return [graph.type(name).elements for graph in self._node.subgraphs for name in graph.outputs]

    @property
    def inner_empty_outputs(self) -> list[str]:
        """The outputs of its nested graphs that are constants with no elements."""
        return [
            name
            for nested in self._node.subgraphs
            for graph in nested.all_graphs()
            for name in graph.outputs
            if name in graph.initializers and 0 in graph.initializers[name].dims
        ]

    @property
    def computed_shapes(self) -> list[tuple[Dim, ...]]:
        """The known shapes of all that it reads and makes, but the constants."""
        node = self._node
        names = [name for name in (*node.reads, *node.outputs) if name and node.graph.constant(name) is None]
        return [shape for name in names if (shape := node.graph.type(name).shape) is not None]

    @property
    def windows(self) -> list[Window]:
        """For each axis of a convolution or a pool: size, reach, stride, padding before, padding after."""
        kernel = self.attr("kernel_shape") or (self.shape(3 if self.op == "QLinearConv" else 1) or ())[2:]
        return sliding_windows(self._node.proto, kernel, self.shape(0))

    def attr(self, name: str, default: Any = None) -> Any:
        return attribute(self._node.proto, name, default)

    def name(self, slot: int) -> str:
        return self._node.inputs[slot] if slot < len(self._node.inputs) else ""

    def type(self, slot: int) -> str:
        return self._typed(self._node.inputs, slot).name

    def shape(self, slot: int) -> tuple[Dim, ...] | None:
        return self._typed(self._node.inputs, slot).shape

    def rank(self, slot: int) -> int | None:
        return self._typed(self._node.inputs, slot).rank

    def size(self, slot: int) -> int | None:
        return self._typed(self._node.inputs, slot).elements

    def out_type(self, slot: int = 0) -> str:
        return self._typed(self._node.outputs, slot).name

    def out_shape(self, slot: int = 0) -> tuple[Dim, ...] | None:
        return self._typed(self._node.outputs, slot).shape

    def out_size(self, slot: int = 0) -> int | None:
        return self._typed(self._node.outputs, slot).elements

    def constant(self, slot: int) -> bool:
        return self._node.graph.constant(self.name(slot)) is not None

    def value(self, slot: int) -> list[Any] | None:
        """A small constant input's elements, flattened."""
        return elements_at_hand(self._node.graph.constant(self.name(slot)))

    def itemized(self, slot: int) -> bool:
        """Whether a constant input is stored as a list of integers, and not as raw bytes."""
        tensor = self._node.graph.constant(self.name(slot))
        return tensor is not None and len(tensor.int32_data) > 0

    def producer(self, *slots: int) -> str | None:
        """The operator that makes an input; further slots go further back."""
        node = self._producer(slots)
        return node.op_type if node else None

    def siblings(self, slots: tuple[int, ...], others: tuple[int, ...]) -> bool:
        """Whether two ways back, as for `producer`, end at different outputs of one node."""
        node = self._producer(slots)
        return (
            node is not None
            and node is self._producer(others)
            and self._tensor(slots) != self._tensor(others)
        )

    def sole_reader(self, *slots: int) -> bool:
        """Whether nothing else wants the tensor at the end of that way back."""
        return self._node.graph.only_reader(self._tensor(slots)) is not None

    def producer_attr(self, name: str, *slots: int) -> Any:
        node = self._producer(slots)
        return attribute(node.proto, name) if node else None

    def producer_inputs(self, *slots: int) -> int | None:
        node = self._producer(slots)
        return len(node.inputs) if node else None

    def producer_values(self, *slots: int) -> list[Any]:
        """The elements of that producer's small constant inputs."""
        node = self._producer(slots)
        tensors = [node.graph.constant(name) for name in node.inputs] if node else []
        return [element for tensor in tensors for element in elements_at_hand(tensor) or ()]

    def producer_shapes(self, *slots: int) -> list[tuple[Dim, ...] | None]:
        """The shapes of that producer's inputs."""
        node = self._producer(slots)
        return [node.graph.type(name).shape for name in node.inputs] if node else []

    def fusable(self, *slots: int) -> bool:
        """For a hazard: whether late fusions are on, and that producer has the same provider."""
        return self._producer(slots) in self._fusable

    def readers(self, *slots: int) -> list[str]:
        """The operators that read an output; further slots go further on."""
        nodes = [self._node]
        for slot in slots or (0,):
            names = [node.outputs[slot] for node in nodes if slot < len(node.outputs)]
            nodes = [reader for name in names for reader in self._node.graph.consumers.get(name, ())]
        return [node.op_type for node in nodes]

    def kin(self, fact: str, *arguments: Any) -> list[Any]:
        """A fact, such as `kin('size', 0)`, of each other node of this operator in the graph."""
        if fact not in FACT_NAMES:
            raise ValueError(fact)
        others = (n for n in self._node.graph.nodes if n.key == self._node.key and n is not self._node)
        return [getattr(replace(self, _node=node), fact)(*arguments) for node in others]

    def rivals(self, slot: int) -> int:
        """How many others want an input: nodes, and the graph's outputs."""
        graph, name = self._node.graph, self.name(slot)
        return len(graph.consumers[name]) - 1 + (name in graph.outputs) if name else 0

    def returned(self, slot: int) -> bool:
        """Whether an input is also an output of the graph."""
        return self.name(slot) in self._node.graph.outputs

    def quantized(self, slot: int) -> str:
        """The type that an input is dequantised from, if it is."""
        node = self._producer((slot,))
        return node.graph.type(node.inputs[0]).name if node and node.op_type == "DequantizeLinear" else ""

    def lacks(self, operator: str) -> bool:
        """Whether the provider has no kernel at all for an operator."""
        return operator not in self._operators

    def returns(self, slot: int) -> bool:
        """Whether an output is one of the graph's."""
        return self._node.outputs[slot] in self._node.graph.outputs

    @property
    def outer_producers(self) -> list[str]:
        """The operators that make the outer values that only nested graphs read, or `Constant`."""
        graph = self._node.graph
        names = [n for n in self._node.implicit_inputs if all(n not in r.inputs for r in graph.consumers[n])]
        producers = [graph.producers[name].op_type for name in names if name in graph.producers]
        return producers + ["Constant" for name in names if graph.constant(name) is not None]

    def kept_inside(self, slot: int) -> bool:
        """For a hazard: whether only the node's own group reads an input."""
        return all(node in self._companions for node in self._node.graph.consumers.get(self.name(slot), ()))

    @property
    def grouped(self) -> bool:
        """For a hazard: whether it is in a cluster or a fused graph."""
        return bool(self._companions)

    @property
    def group_is_dead(self) -> bool:
        """For a hazard: whether nothing reads it, and nothing wants any result of its group."""
        graph = self._node.graph
        if not self._companions or graph.successors(self._node):
            return False
        return not any(
            name in graph.outputs or any(n not in self._companions for n in graph.consumers.get(name, ()))
            for node in (self._node, *self._companions)
            for name in node.outputs
        )

    @property
    def scaled(self) -> bool:
        """For a hazard: whether its group does nothing with its result but multiply it by one number."""
        graph, name = self._node.graph, self._node.outputs[0]
        if self.leaves() or len(readers := graph.consumers.get(name, [])) != 1:
            return False
        reader = readers[0]
        factors = {"Mul": reader.inputs, "Div": reader.inputs[1:]}.get(reader.op_type, ())
        return reader.op_type == "Neg" or any(
            graph.constant(factor) is not None and graph.type(factor).elements == 1 for factor in factors
        )

    def leaves_adjusted(self, slot: int) -> bool:
        """For a hazard: whether an output leaves the cluster negated, or after arithmetic with one number."""
        graph = self._node.graph
        for reader in graph.consumers.get(self._node.outputs[slot], ()):
            other = replace(self, _node=reader)
            has_number = any(other.constant(each) and other.size(each) == 1 for each in other.inputs)
            adjusts = other.op == "Neg" or (other.op in ("Add", "Div", "Mul", "Sub") and has_number)
            if adjusts and reader in self._companions and other.leaves():
                return True
        return False

    def enters(self, slot: int) -> bool:
        """For a hazard: whether a computed or fed input comes from outside the node's cluster."""
        name = self.name(slot)
        made_outside = self._node.graph.producers.get(name) not in self._companions
        return bool(name) and made_outside and not self.constant(slot)

    def inferred_shape(self, slot: int) -> tuple[Dim, ...] | None:
        """For a hazard: the shape that follows from the cluster's inputs; a compiler skips value_info."""
        return self._insight().type(self.name(slot)).shape if self._insight else None

    def inferred_out_shape(self, slot: int = 0) -> tuple[Dim, ...] | None:
        return self._insight().type(self._node.outputs[slot]).shape if self._insight else None

    def inferred_constant(self, slot: int) -> bool:
        """For a hazard: whether an input has the same value in every run, as far as its cluster shows."""
        return self.constant(slot) or bool(
            self._insight and self._insight().constant(self.name(slot)) is not None
        )

    def real_shape(self, slot: int) -> tuple[Dim, ...] | None:
        """For a hazard: the shape that follows from the model's inputs, whatever the file declares."""
        return self._lineage.shape(self.name(slot)) if self._lineage else None

    def real_out_shape(self, slot: int = 0) -> tuple[Dim, ...] | None:
        return self._lineage.shape(self._node.outputs[slot]) if self._lineage else None

    @property
    def stale_size(self) -> str:
        """For a hazard: `seq is 8`, if an output is declared with a fixed size where its real one is free."""
        node, lineage = self._node, self._lineage
        sizes = (lineage.stale_size(n, node.graph.type(n).shape or ()) for n in node.outputs if lineage)
        return next(filter(None, sizes), "")

    @property
    def outputs_vary(self) -> bool:
        """For a hazard: whether any output of the model has a free size."""
        return self._lineage is not None and self._lineage.outputs_vary

    def unbounded(self, slot: int) -> bool:
        """For a hazard: whether the caller decides how large an input's values are, as with an id."""
        return self._lineage is not None and self.name(slot) in self._lineage.unbounded

    @property
    def returns_unbounded(self) -> bool:
        """For a hazard: whether it makes an output of the model whose values the caller decides."""
        name, graph = self._node.outputs[0], self._node.graph
        is_output = graph.parent is None and name in graph.outputs
        return is_output and self._lineage is not None and name in self._lineage.unbounded

    def empty(self, slot: int) -> str:
        """For a hazard: when an input has no elements, as in `if seq is 0`."""
        return self._lineage.emptiness(self.name(slot)) if self._lineage else ""

    def emptied(self, slot: int, result: int = 0) -> str:
        """For a hazard: when an input has no elements and that output has some."""
        return self._lineage.emptiness(self.name(slot), self._node.outputs[result]) if self._lineage else ""

    @property
    def empty_output(self) -> str:
        """For a hazard: when it makes an empty output of the model, while its provider makes a full one."""
        graph, lineage = self._node.graph, self._lineage
        own = [name for name in self._node.outputs if name in graph.outputs]
        if not own or graph.parent or lineage is None:
            return ""
        others = [name for name in graph.outputs if graph.producers.get(name) in self._fusable]
        return next(filter(None, (lineage.emptiness(name, other) for name in own for other in others)), "")

    def default(self, slot: int) -> bool:
        """For a hazard: whether an input is an initializer that a feed may override."""
        return self._lineage is not None and self.name(slot) in self._lineage.defaults

    def leaves(self, slot: int = 0) -> bool:
        """For a hazard: whether an output is wanted outside the node's cluster."""
        graph, name = self._node.graph, self._node.outputs[slot]
        return name in graph.outputs or any(n not in self._companions for n in graph.consumers.get(name, ()))

    @property
    def shape_leaves(self) -> bool:
        """For a hazard: whether its result leaves the cluster, or that of a node that keeps its shape."""
        graph, nodes = self._node.graph, [self._node]
        for node in nodes:
            if replace(self, _node=node).leaves():
                return True
            name = node.outputs[0]
            for reader in graph.consumers.get(name, ()):
                if len(reader.inputs) == 1 and graph.type(reader.outputs[0]).shape == graph.type(name).shape:
                    nodes.append(reader)
        return False

    def _producer(self, slots: tuple[int, ...]) -> Node | None:
        node: Node | None = self._node
        for slot in slots:
            node = node.graph.producers.get(node.inputs[slot]) if node and slot < len(node.inputs) else None
        return node

    def _tensor(self, slots: tuple[int, ...]) -> str:
        node = self._producer(slots[:-1])
        return node.inputs[slots[-1]] if node and slots[-1] < len(node.inputs) else ""

    def _typed(self, names: list[str], slot: int) -> ValueType:
        if slot >= len(names) or not names[slot]:
            return UNKNOWN
        seen = self._node.graph.type(names[slot])
        return self._lineage.completed(names[slot], seen) if self.in_a_run and self._lineage else seen

    def _type_names(self, names: list[str]) -> list[str]:
        return [kind for name in names if name and (kind := self._node.graph.type(name).name)]


FACT_NAMES = {name for name in dir(Facts) if not name.startswith("_")}
