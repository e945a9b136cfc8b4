"""Cuts a run of consecutive nodes out of a model, as a model of its own."""

from collections.abc import Collection, Sequence
from copy import deepcopy

import numpy as np
from onnx import ModelProto, NodeProto, TypeProto, ValueInfoProto, helper

from onnx_partition.model.editing import prune, set_nodes
from onnx_partition.model.order import node_reads, running_order
from onnx_partition.model.schemas import RANDOM
from onnx_partition.model.walk import with_nested
from onnx_partition.observe.cutting import known_types, prune_model
from onnx_partition.pipeline.values import Values
from onnx_partition.verify.instrument import random_outputs, seed_random_nodes


class Parts:
    """`steps` are the nodes that a run computes, in order. Those that give constants go with their readers.

    A part keeps the declared types and the nodes' neighbours, so a provider fuses it as it does the whole.
    """

    def __init__(self, model: ModelProto) -> None:
        self._model = deepcopy(model)
        graph = self._model.graph
        set_nodes(graph, running_order(model.graph))
        prune(graph)
        seed_random_nodes(self._model, random_outputs(self._model))
        self._types = known_types(self._model)
        self._declared = {value.name: value for value in (*graph.value_info, *graph.output)}
        self.steps: list[NodeProto] = []
        self._last_read: dict[str, int] = {}
        variable = {value.name for value in graph.input}
        variable -= {tensor.name for tensor in graph.initializer}
        for node in graph.node:
            if is_random(node) or not variable.isdisjoint(node_reads(node)):
                self._last_read.update(dict.fromkeys(node_reads(node), len(self.steps)))
                self.steps.append(node)
                variable.update(filter(None, node.output))
        self._last_read.update({value.name: len(self.steps) for value in graph.output})

    def results(self, start: int, end: int) -> list[str]:
        """The tensors that `steps[start:end]` make for later steps, or for the caller."""
        made = (name for node in self.steps[start:end] for name in node.output if name)
        return [name for name in made if self._last_read.get(name, -1) >= end]

    def cut(self, known: Values, outputs: Sequence[str]) -> tuple[ModelProto, Values]:
        """The model that computes `outputs` from whichever `known` tensors it needs, and its feeds."""
        part = deepcopy(self._model)
        graph, inputs = part.graph, {value.name for value in part.graph.input}
        fed = [name for name in known if name not in inputs and name not in outputs]
        _leave_unread(graph.node, set(fed))
        graph.input.extend(helper.make_value_info(name, self._type(name, known[name])) for name in fed)
        del graph.output[:]
        graph.output.extend(self._declared.get(name) or ValueInfoProto(name=name) for name in outputs)
        prune_model(part)
        return part, {value.name: known[value.name] for value in graph.input if value.name in known}

    def _type(self, name: str, value: object) -> TypeProto:
        kind = self._types.get(name, TypeProto())
        if not isinstance(value, np.ndarray) or kind.tensor_type.HasField("shape"):
            return kind
        return helper.make_tensor_type_proto(
            helper.np_dtype_to_tensor_dtype(value.dtype), [None] * value.ndim
        )


def is_random(node: NodeProto) -> bool:
    return any(each.op_type in RANDOM for each in with_nested([node]))


def _leave_unread(nodes: Sequence[NodeProto], tensors: Collection[str]) -> None:
    """Renames these outputs, since a node may still be needed for its others."""
    for node in nodes:
        node.output[:] = [f"{name}#unread" if name in tensors else name for name in node.output]
