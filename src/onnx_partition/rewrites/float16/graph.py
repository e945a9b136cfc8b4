"""The index of a model's float32 tensors, and of the nodes that could compute them in float16."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from onnx import ModelProto, NodeProto, TensorProto
from onnx.defs import OpSchema

from onnx_partition.model.editing import keep_only
from onnx_partition.model.index import ModelIndex
from onnx_partition.model.order import node_reads
from onnx_partition.model.schemas import GENERATORS, find_schema
from onnx_partition.model.walk import all_graphs, attribute, identity, subgraphs
from onnx_partition.model.weights import SMALL_BYTES, largest_magnitude
from onnx_partition.rewrites.editing import prepared
from onnx_partition.verify.accumulation import PRODUCTS

SHAPE_READERS = ("Shape", "Size")
"""They read a tensor in whichever type it has."""
_TYPED_BY_ATTRIBUTE = ("Cast", "ConstantOfShape")


class FloatGraph(ModelIndex):
    """Its `proto` has float32 Constants as initializers. Only the main graph's nodes are converted."""

    def __init__(self, proto: ModelProto) -> None:
        super().__init__(_with_constants_as_weights(prepared(proto)))

    def is_float(self, name: str) -> bool:
        return self.facts.type(name).name == "float"

    @cached_property
    def main(self) -> dict[str, NodeProto]:
        """The main graph's nodes by identity, in order."""
        return {identity(node): node for node in self.proto.graph.node}

    @cached_property
    def reads(self) -> dict[str, list[str]]:
        """The tensors whose values each of those nodes needs, in its nested graphs too."""
        return {
            key: [] if node.op_type in SHAPE_READERS else list(filter(None, node_reads(node)))
            for key, node in self.main.items()
        }

    @cached_property
    def float_nodes(self) -> dict[str, NodeProto]:
        """Those that read or make float32 in a run. ONNX Runtime folds the nodes that read weights alone."""
        return {
            key: node
            for key, node in self.main.items()
            if key not in self.weights and any(map(self.is_float, (*self.reads[key], *node.output)))
        }

    @cached_property
    def half_slots(self) -> dict[str, list[int]]:
        """For each node that has a float16 form, the inputs that are float16 in it."""
        found = {key: self._half_slots(node) for key, node in self.float_nodes.items()}
        return {key: slots for key, slots in found.items() if slots is not None}

    @cached_property
    def stored(self) -> dict[str, TensorProto]:
        """The float32 initializers of every graph, apart from the defaults of inputs."""
        tensors = (tensor for graph in all_graphs(self.proto.graph) for tensor in graph.initializer)
        return {
            tensor.name: tensor
            for tensor in tensors
            if tensor.data_type == TensorProto.FLOAT and tensor.name in self.weights
        }

    @cached_property
    def large_weights(self) -> dict[str, int]:
        """The bytes of those that are worth storing in float16 even for a float32 reader."""
        sizes = {name: 4 * math.prod(tensor.dims) for name, tensor in self.stored.items()}
        return {name: size for name, size in sizes.items() if size > SMALL_BYTES}

    @cached_property
    def stored_magnitudes(self) -> dict[str, float]:
        return {name: largest_magnitude(tensor) for name, tensor in self.stored.items()}

    @cached_property
    def heavy(self) -> set[str]:
        """The nodes that gain by float16 in themselves: products, and lookups in a large table."""
        return {
            key
            for key, node in self.float_nodes.items()
            if node.op_type in PRODUCTS or (node.op_type == "Gather" and node.input[0] in self.large_weights)
        }

    def spread(self, sources: Iterable[str], passes: Callable[[NodeProto], bool]) -> set[str]:
        """These tensors, and what is made of their values by nodes that pass them on."""
        reached = set(sources)
        for key, node in self.main.items():
            if not reached.isdisjoint(self.reads[key]) and passes(node):
                reached.update(filter(None, node.output))
        return reached

    def touching(self, tensors: set[str]) -> list[str]:
        """The float nodes that make one of these tensors or read its values."""
        return [
            key
            for key, node in self.float_nodes.items()
            if not tensors.isdisjoint((*self.reads[key], *node.output))
        ]

    def _half_slots(self, node: NodeProto) -> list[int] | None:
        schema = None if node.domain else find_schema("", node.op_type, self.opset)
        if schema is None or node.op_type in GENERATORS or any(subgraphs(node)):
            return None
        types = [self.facts.type(name) for name in (*node.input, *node.output) if name]
        if not all(each.name and each.is_tensor for each in types):
            return None
        inputs = self._float_formals(node.input, schema.inputs)
        inputs = {slot: formal for slot, formal in inputs.items() if formal.name not in ("roi", "scales")}
        outputs = self._float_formals(node.output, schema.outputs).values()
        if any("tensor(float16)" not in formal.types for formal in (*inputs.values(), *outputs)):
            return None
        bound = {formal.type_str for formal in inputs.values()}
        if node.op_type in _TYPED_BY_ATTRIBUTE or all(formal.type_str in bound for formal in outputs):
            return list(inputs)
        return None

    def _float_formals(
        self, names: Iterable[str], formals: Sequence[OpSchema.FormalParameter]
    ) -> dict[int, OpSchema.FormalParameter]:
        return {
            slot: formals[min(slot, len(formals) - 1)]
            for slot, name in enumerate(names)
            if self.is_float(name)
        }


def _with_constants_as_weights(proto: ModelProto) -> ModelProto:
    for graph in all_graphs(proto.graph):
        outputs, moved = {value.name for value in graph.output}, set()
        for node in graph.node:
            value = attribute(node, "value") if node.op_type == "Constant" and not node.domain else None
            if value is not None and value.data_type == TensorProto.FLOAT and node.output[0] not in outputs:
                graph.initializer.append(value)
                graph.initializer[-1].name = node.output[0]
                moved.add(node.output[0])
        keep_only(graph.node, lambda node: identity(node) not in moved)  # noqa: B023 (it is called at once)
    return proto
