"""Writes a model with the chosen nodes and weights in float16, and a Cast wherever the two types meet.

A float32 tensor always keeps its name, so the model's inputs and outputs and its nested graphs need no
change. Its float16 twin has a new one.
"""

from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass, replace

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from onnx_partition.model.editing import Names, keep_only, set_nodes
from onnx_partition.model.walk import all_graphs, attribute, defined_names, identity
from onnx_partition.model.weights import in_float16
from onnx_partition.rewrites.dimension_names import DimensionNames, with_own_names
from onnx_partition.rewrites.float16.graph import SHAPE_READERS, FloatGraph


@dataclass(frozen=True)
class Precision:
    """What is in float16: nodes by identity, and large weights. A small weight has its readers' type."""

    nodes: frozenset[str]
    weights: frozenset[str]


@dataclass(frozen=True)
class Converted:
    proto: ModelProto
    originals: dict[str, str]
    """For each float16 tensor, the float32 one that it stands for."""
    casts: tuple[str, ...]
    """The results of those that are left to do in a run."""


def convert(graph: FloatGraph, precision: Precision, shown: Collection[str] = ()) -> Converted:
    """The tensors in `shown` are also made in float32, so that they can be compared."""
    return _Converter(graph, precision, shown).run()


def separate_dimensions(graph: FloatGraph, converted: Converted) -> None:
    """Gives the Casts' results dimension names of their own, if the inputs share any."""
    if not DimensionNames(graph).are_shared:
        return
    body, described = converted.proto.graph, {}
    for name in sorted(set(converted.casts) - graph.outputs):
        found = graph.facts.type(converted.originals.get(name, name))
        if found.shape and found.elements is None:
            element = "float16" if name in converted.originals else "float"
            described[name] = with_own_names(name, replace(found, name=element))
    keep_only(body.value_info, lambda value: value.name not in described)
    body.value_info.extend(described.values())


def reads_by_type(graph: FloatGraph, key: str) -> tuple[list[str], list[str]]:
    """What a node reads as float16 once it is converted, and what it reads as float32 even then."""
    node, slots = graph.main[key], graph.half_slots.get(key)
    if slots is None:
        return [], list(filter(graph.is_float, graph.reads[key]))
    others = [name for slot, name in enumerate(node.input) if slot not in slots]
    return [node.input[slot] for slot in slots], list(filter(graph.is_float, others))


class _Converter:
    def __init__(self, graph: FloatGraph, precision: Precision, shown: Collection[str]) -> None:
        self._graph, self._precision = graph, precision
        self._names = Names.of(graph.proto.graph)
        self._twins: dict[str, str] = {}
        self._casts: list[str] = []
        self._born_half = set(precision.weights)
        self._read_half: set[str] = set()
        self._read_wide = {*shown, *graph.outputs}
        for key, node in graph.nodes.items():
            if key in precision.nodes:
                half, wide = reads_by_type(graph, key)
                self._read_half.update(half)
                self._read_wide.update(wide)
                self._born_half.update(filter(graph.is_float, node.output))
            elif key not in graph.main or node.op_type not in SHAPE_READERS:
                self._read_wide.update(node.input)

    def run(self) -> Converted:
        proto = deepcopy(self._graph.proto)
        main = proto.graph
        for body in reversed(list(all_graphs(main))):  # A graph is rebuilt after those in it.
            nodes = self._convert_weights(body)
            nodes += self._convert_nodes(body) if body is main else body.node
            set_nodes(body, nodes)
            self._redeclare(body)
        return Converted(proto, {twin: name for name, twin in self._twins.items()}, tuple(self._casts))

    def _convert_weights(self, body: GraphProto) -> list[NodeProto]:
        """Returns the Casts that their readers need, which ONNX Runtime folds as it loads the model."""
        graph, casts, replaced = self._graph, [], set()
        for name in [tensor.name for tensor in body.initializer if tensor.name in graph.stored]:
            if name in self._precision.weights:
                body.initializer.append(in_float16(graph.stored[name], self._twin(name)))
                replaced.add(name)
                casts += self._casts_of(name)
            elif name in self._read_half:
                body.initializer.append(in_float16(graph.stored[name], self._twin(name)))
                if name not in self._read_wide:
                    self._born_half.add(name)
                    replaced.add(name)
        keep_only(body.initializer, lambda tensor: tensor.name not in replaced)
        return casts

    def _convert_nodes(self, body: GraphProto) -> list[NodeProto]:
        nodes = [cast for value in body.input for cast in self._casts_of(value.name)]
        for node in body.node:
            key, results = identity(node), list(node.output)
            if key in self._precision.nodes:
                self._halve(node, self._graph.half_slots[key])
            elif node.op_type in SHAPE_READERS and node.input[0] in self._born_half:
                node.input[0] = self._twin(node.input[0])
            nodes.append(node)
            nodes += [cast for name in results for cast in self._casts_of(name)]
        return nodes

    def _halve(self, node: NodeProto, slots: list[int]) -> None:
        for slot in slots:
            node.input[slot] = self._twin(node.input[slot])
        node.output[:] = [self._twin(name) if name in self._born_half else name for name in node.output]
        if node.op_type == "Cast":
            for entry in node.attribute:
                if entry.name == "to" and entry.i == TensorProto.FLOAT:
                    entry.i = TensorProto.FLOAT16
        elif node.op_type == "ConstantOfShape":
            value = attribute(node, "value", helper.make_tensor("", TensorProto.FLOAT, [1], [0]))
            half = helper.make_attribute("value", in_float16(value, value.name))
            del node.attribute[:]
            node.attribute.append(half)

    def _casts_of(self, name: str) -> list[NodeProto]:
        """The Cast to the type that a tensor is not made in, if anything reads it so."""
        if name in self._born_half and name in self._read_wide:
            source, result, element = self._twin(name), name, TensorProto.FLOAT
        elif name not in self._born_half and name in self._read_half:
            source, result, element = name, self._twin(name), TensorProto.FLOAT16
        else:
            return []
        if name not in self._graph.weights:
            self._casts.append(result)
        return [helper.make_node("Cast", [source], [result], self._names.fresh(f"{name}_Cast"), to=element)]

    def _redeclare(self, body: GraphProto) -> None:
        for value in [value for value in body.value_info if value.name in self._twins]:
            body.value_info.append(value)
            body.value_info[-1].name = self._twins[value.name]
            body.value_info[-1].type.tensor_type.elem_type = TensorProto.FLOAT16
        defined = defined_names(body)
        keep_only(body.value_info, lambda value: value.name in defined)

    def _twin(self, name: str) -> str:
        if name not in self._twins:
            self._twins[name] = self._names.fresh(f"{name}_f16")
        return self._twins[name]
