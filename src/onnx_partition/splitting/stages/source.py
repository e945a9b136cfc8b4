"""The user's graph made ready to cut, and its division into steps.

The providers see the graph after ONNX Runtime's optimiser, but stages are cut from the user's own. A node
that the optimiser removed is no step. It is absorbed by its readers: each stage that needs its output repeats
it, and the optimiser removes it again there. So is a node that computes from weights alone.
"""

import copy
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto, helper, numpy_helper

from onnx_partition.cost.work import SIZE_READERS
from onnx_partition.model.editing import rewired
from onnx_partition.model.order import node_reads, reachable, running_indices
from onnx_partition.model.schemas import RANDOM
from onnx_partition.model.signature import overridable_inputs, weight_names
from onnx_partition.model.types import ValueType
from onnx_partition.model.walk import attribute, subgraphs
from onnx_partition.splitting.stages.steps import Step

TypeOf = Callable[[str], ValueType]
_NONE: frozenset[str] = frozenset()
_MOST_FUSED_INPUTS = 16


@dataclass(frozen=True)
class Source:
    """`nodes` stand for the model's own, index for index, and `ranks` has the live ones in running order."""

    proto: ModelProto
    nodes: list[NodeProto]
    reads: list[list[str]]
    """Each node's inputs, implicit ones too."""
    producers: dict[str, int]
    ranks: dict[int, int]
    weights: frozenset[str]
    """The initializers that no feed can override."""
    surviving: Collection[int]
    """The nodes that the optimiser keeps."""

    @classmethod
    def of(cls, proto: ModelProto, surviving: Collection[int], types: TypeOf) -> "Source":
        graph = proto.graph
        weights = weight_names(graph).difference(value.name for value in overridable_inputs(proto))
        nodes = [node if i in surviving else _folded(node, types) for i, node in enumerate(graph.node)]
        nodes = _without_repeats(proto, nodes, surviving, weights, types)
        reads = [[name for name in node_reads(node) if name] for node in nodes]
        producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
        ends = [producers[value.name] for value in graph.output if value.name in producers]
        live = set(
            reachable(ends, lambda node: [producers[name] for name in reads[node] if name in producers])
        )
        ranks = {node: rank for rank, node in enumerate(running_indices(nodes)) if node in live}
        return cls(proto, nodes, reads, producers, ranks, frozenset(weights), surviving)

    def steps(self, forced_steps: Collection[int] = ()) -> list[Step]:
        """The steps in running order. `forced_steps` are nodes that may not be absorbed."""
        outputs = {value.name for value in self.proto.graph.output}
        # For a weight or an absorbed node's output: the tensors that it varies with, and by which operators.
        sources: dict[str, tuple[str, ...]] = dict.fromkeys(self.weights, ())
        operators: dict[str, frozenset[str]] = {}
        from_shapes: set[str] = set()
        steps = []
        for index in self.ranks:
            node = self.nodes[index]
            made = tuple([name for name in node.output if name])
            inputs = tuple(
                {found: None for name in self.reads[index] for found in sources.get(name, (name,))}
            )
            if index in self.surviving:
                absorbed = not inputs and is_repeatable(node)
            else:
                # Shape arithmetic stays where its tensor is, or that tensor would travel for its shape alone.
                arithmetic = node.op_type in SIZE_READERS or from_shapes.issuperset(inputs)
                absorbed = not inputs or (
                    not arithmetic and outputs.isdisjoint(made) and len(inputs) <= _MOST_FUSED_INPUTS
                )
            fused = tuple({name: None for name in self.reads[index] if name in operators})
            kinds = _NONE
            if fused or absorbed:
                kinds = frozenset([node.op_type]).union(*(operators[name] for name in fused))
            if absorbed and index not in forced_steps:
                sources.update(dict.fromkeys(made, inputs))
                operators.update(dict.fromkeys(made if inputs else (), kinds))
                continue
            if node.op_type in SIZE_READERS or (inputs and from_shapes.issuperset(inputs)):
                from_shapes.update(made)
            steps.append(Step(index, node.name, node.op_type, inputs, made, tuple(node.input), fused, kinds))
        return steps

    def absorbed_nodes(self, names: Iterable[str], steps: Collection[int]) -> set[int]:
        """The absorbed nodes that these tensors need."""

        def producers(tensors: Iterable[str]) -> list[int]:
            found = (self.producers[name] for name in tensors if name in self.producers)
            return [node for node in found if node not in steps]

        return set(reachable(producers(names), lambda node: producers(self.reads[node])))


def is_repeatable(node: NodeProto) -> bool:
    """Whether running it twice is sure to give the same result."""
    known = node.domain in ("", "com.microsoft")
    return known and node.op_type not in RANDOM and not any(subgraphs(node))


def _folded(node: NodeProto, types: TypeOf) -> NodeProto:
    """The Shape of a static tensor as a constant, so that the tensor need not be there."""
    if node.op_type not in SIZE_READERS or node.domain:
        return node
    kind = types(node.input[0])
    if kind.shape is None or kind.elements is None:
        return node
    sizes = kind.shape[attribute(node, "start", 0) : attribute(node, "end")]
    value = np.array(kind.elements if node.op_type == "Size" else sizes, np.int64)
    return helper.make_node("Constant", [], node.output, node.name, value=numpy_helper.from_array(value))


def _without_repeats(
    proto: ModelProto,
    nodes: list[NodeProto],
    surviving: Collection[int],
    weights: Collection[str],
    types: TypeOf,
) -> list[NodeProto]:
    """Points readers past the no-ops and repeated computations that the optimiser removed."""
    numbers: dict[object, int] = {}
    values = {
        tensor.name: numbers.setdefault((tensor.data_type, *tensor.dims, tensor.raw_data), len(numbers))
        for tensor in proto.graph.initializer
        if tensor.name in weights and 0 < len(tensor.raw_data) <= 64
    }

    def value(name: str) -> object:
        return values.get(name, name)

    same: dict[str, str] = {}
    for index, node in enumerate(nodes):
        if index not in surviving and _is_no_op(node, types):
            same[node.output[0]] = same.get(node.input[0], node.input[0])
        elif is_repeatable(node):
            inputs = tuple([value(same.get(name, name)) for name in node.input])
            key = node.domain, node.op_type, len(node.output), inputs, *map(_attribute_key, node.attribute)
            for slot, name in enumerate(node.output):
                if name:
                    values[name] = numbers.setdefault((key, slot), len(numbers))
    kept = {value(name): name for index in sorted(surviving, reverse=True) for name in nodes[index].output}
    for index, node in enumerate(nodes):
        if index not in surviving:
            same.update((name, kept[value(name)]) for name in node.output if name and value(name) in kept)
    return [rewired(node, {n: same.get(same[n], same[n]) for n in node.input if n in same}) for node in nodes]


def _is_no_op(node: NodeProto, types: TypeOf) -> bool:
    if node.domain or node.op_type not in ("Identity", "Cast"):
        return False
    before, after = (types(name).name for name in (node.input[0], node.output[0]))
    return node.op_type == "Identity" or bool(before and before == after)


def _attribute_key(found: AttributeProto) -> bytes:
    if found.HasField("t") and found.t.name:  # A Constant's tensor may carry a name of its own.
        found = copy.deepcopy(found)
        found.t.ClearField("name")
    return found.SerializeToString()
