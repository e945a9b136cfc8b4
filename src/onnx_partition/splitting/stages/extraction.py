"""Builds one stage's model from the user's nodes. Weights stay deferred references."""

import copy
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from google.protobuf.message import Message
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

from onnx_partition.errors import CheckError
from onnx_partition.model.editing import rewired
from onnx_partition.model.functions import local_functions
from onnx_partition.model.order import node_reads, reachable
from onnx_partition.model.shapes import type_proto
from onnx_partition.model.walk import all_graphs, all_nodes, defined_names
from onnx_partition.splitting.stages.border_types import BorderTypes
from onnx_partition.splitting.stages.source import Source

_GRAPH_CONTENTS = (
    "node", "initializer", "sparse_initializer", "input", "output", "value_info", "quantization_annotation",
)  # fmt: skip


@dataclass(frozen=True, slots=True)
class Member:
    """A node in a stage. `renames` point it at recomputed tensors, or make it the one that recomputes."""

    node: int
    renames: tuple[tuple[str, str], ...] = ()


class Extractor:
    def __init__(self, source: Source, types: BorderTypes) -> None:
        self.source, self.types = source, types
        proto, graph = source.proto, source.proto.graph
        self._initializers = {tensor.name: tensor for tensor in graph.initializer}
        self._sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        self._inputs = {value.name: value for value in graph.input}
        self._outputs = {value.name: value for value in graph.output}
        self._value_info = {value.name: value for value in graph.value_info}
        self._functions = local_functions(proto)
        self._names = {name for nested in all_graphs(graph) for name in defined_names(nested)}
        self._origins: dict[str, str] = {}
        self._header = ModelProto()
        _copy_fields(proto, self._header, ("graph", "functions", "training_info"))
        _copy_fields(graph, self._header.graph, _GRAPH_CONTENTS)
        self._header.graph.name = graph.name or "stage"

    def second_name(self, name: str, suffix: str) -> str:
        """An unused name for the same value; the same one each time."""
        second = f"{name}_{suffix}"
        while second in self._names or self._origins.setdefault(second, name) != name:
            second += "_"
        return second

    def origin(self, name: str) -> str:
        while name in self._origins:
            name = self._origins[name]
        return name

    def extract(
        self, members: Sequence[Member], outputs: Sequence[str], steps: Collection[int]
    ) -> tuple[ModelProto, list[int]]:
        """The stage, and the source's index of each of its nodes. `steps` are the plan's steps."""
        source = self.source
        needed = [*outputs, *(name for member in members for name in source.reads[member.node])]
        members = [*members, *map(Member, source.absorbed_nodes(needed, steps))]
        members.sort(key=lambda member: source.ranks[member.node])
        stage = copy.deepcopy(self._header)
        graph = stage.graph
        graph.node.extend(rewired(source.nodes[member.node], dict(member.renames)) for member in members)
        made = dict.fromkeys(name for node in graph.node for name in node.output if name)
        read = (name for node in graph.node for name in node_reads(node))
        for name in dict.fromkeys((*read, *outputs)):
            if name and name not in made:
                self._provide(stage, name, name)
        graph.output.extend(map(self._output, outputs))
        inner = made.keys() - set(outputs)
        graph.value_info.extend(self._declare(n) for n in made if n in inner and self._is_described(n))
        graph.quantization_annotation.extend(
            note for note in source.proto.graph.quantization_annotation if note.tensor_name in made
        )
        stage.functions.extend(self._called(graph) if self._functions else ())
        return stage, [member.node for member in members]

    def feed_twice(self, stage: ModelProto, name: str, slots: Iterable[tuple[NodeProto, int]]) -> str:
        """Gives these slots of the stage's nodes the input `name` under a second name, which it returns."""
        second = self.second_name(name, "host")
        if all(value.name != second for value in stage.graph.input):
            self._provide(stage, name, second)
        for node, slot in slots:
            node.input[slot] = second
        return second

    def _provide(self, stage: ModelProto, name: str, called: str) -> None:
        """Adds a weight, an input, or an input with its default."""
        graph = stage.graph
        if name in self._initializers:
            graph.initializer.append(self._initializers[name])
            graph.initializer[-1].name = called
        elif name in self._sparse:
            graph.sparse_initializer.append(self._sparse[name])
            graph.sparse_initializer[-1].values.name = called
        if name in self._inputs or name not in self.source.weights:
            is_fed = name in self._inputs
            graph.input.append(self.types.as_input(self._inputs[name]) if is_fed else self._declare(name))
            graph.input[-1].name = called

    def _output(self, name: str) -> ValueInfoProto:
        """An output of the model keeps its declared rank if none is proven; no run checks it."""
        if name not in self._outputs:
            return self._declare(name)
        value, proven = copy.deepcopy(self._outputs[name]), self.types.declared(name)
        if proven.shape is not None or (proven.name and not value.type.WhichOneof("value")):
            value.type.CopyFrom(type_proto(proven))
        else:
            for dim in value.type.tensor_type.shape.dim:
                dim.ClearField("value")
        return value

    def _declare(self, name: str) -> ValueInfoProto:
        found = self.types.declared(self.origin(name))
        if not found.name:
            raise CheckError(
                f"cannot cut at {name!r}, whose type is unknown; declare it in the model's value_info, "
                "or --pin its producer and its readers to one provider"
            )
        value = copy.deepcopy(self._value_info.get(name) or ValueInfoProto(name=name))
        value.type.CopyFrom(type_proto(found))
        return value

    def _is_described(self, name: str) -> bool:
        """Whether it gets a value_info: the user's, or a rank that ONNX would lose and providers need."""
        is_wanted = name in self._value_info or self.types.lost_by_onnx(name)
        return is_wanted and bool(self.types.value_type(name).name)

    def _called(self, graph: GraphProto) -> list[FunctionProto]:
        """The local functions that a graph calls, directly or not."""

        def calls(body: GraphProto | FunctionProto) -> set[tuple[str, str, str]]:
            return self._functions.keys() & {(n.domain, n.op_type, n.overload) for n in all_nodes(body)}

        called = set(reachable(calls(graph), lambda key: calls(self._functions[key])))
        return [function for key, function in self._functions.items() if key in called]


def _copy_fields(source: Message, target: Message, skipped: Collection[str]) -> None:
    kept = {field.name: value for field, value in source.ListFields() if field.name not in skipped}
    target.MergeFrom(type(source)(**kept))
