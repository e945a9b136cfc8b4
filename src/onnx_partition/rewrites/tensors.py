"""What a rewrite may ask about a tensor. Asking for what is not known makes the rewrite decline."""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, numpy_helper

from onnx_partition.model.types import Dim, ValueType
from onnx_partition.model.walk import attribute
from onnx_partition.model.weights import is_deferred
from onnx_partition.rewrites.graph import SourceGraph
from onnx_partition.rewrites.nodes import InapplicableError, input_at, require

Array = np.ndarray[Any, Any]


class Tensors:
    """The model's own tensors, and those that rewrites have added."""

    def __init__(self, graph: SourceGraph) -> None:
        self.graph = graph
        self.initializers: dict[str, TensorProto] = {}
        self.made: dict[str, NodeProto] = {}
        """The producers of new tensors, and of old ones that have been replaced."""
        self._types: dict[str, ValueType] = {}

    def declare(self, name: str, value_type: ValueType) -> None:
        self._types[name] = value_type

    def add_initializer(self, tensor: TensorProto) -> str:
        self.initializers[tensor.name] = tensor
        self._types[tensor.name] = ValueType.from_tensor(tensor)
        return tensor.name

    def type(self, name: str) -> ValueType:
        if name not in self._types:
            self._types[name] = self.graph.facts.type(name)
        return self._types[name]

    def element(self, name: str) -> str:
        found = self.type(name)
        require(found.name and found.is_tensor)
        return found.name

    def shape(self, name: str) -> tuple[Dim, ...]:
        shape = self.type(name).shape
        if shape is None:
            raise InapplicableError
        return shape

    def rank(self, name: str) -> int:
        return len(self.shape(name))

    def size(self, name: str, axis: int) -> int:
        """A dimension that must be a fixed number."""
        shape = self.shape(name)
        size = shape[axis] if -len(shape) <= axis < len(shape) else None
        if not isinstance(size, int):
            raise InapplicableError
        return size

    def sizes(self, name: str) -> list[int]:
        return [self.size(name, axis) for axis in range(self.rank(name))]

    def value(self, name: str) -> Array | None:
        """A small tensor's value, if it is the same in every run."""
        tensor = self.initializers.get(name)
        if tensor is not None and not is_deferred(tensor):
            return numpy_helper.to_array(tensor)
        return self.graph.facts.constant(name) if name else None

    def known(self, name: str) -> Array:
        value = self.value(name)
        if value is None:
            raise InapplicableError
        return value

    def setting(self, node: NodeProto, name: str, slot: int, default: Any = None) -> Any:
        """What older opsets give as an attribute and newer ones as an input, which must then be known."""
        if source := input_at(node, slot):
            return self.known(source).tolist()
        return attribute(node, name, default)

    def producer(self, name: str, *op_types: str) -> NodeProto | None:
        """The standard node that makes a tensor, if it is one of these operators."""
        node = self.made.get(name) or self.graph.producers.get(name)
        return node if node is not None and not node.domain and node.op_type in op_types else None

    def made_by(self, name: str, *op_types: str) -> NodeProto:
        """The producer, which must be one of these operators."""
        if (node := self.producer(name, *op_types)) is None:
            raise InapplicableError
        return node

    def same_size(self, first: str, first_axis: int, second: str, second_axis: int) -> bool:
        """Whether two axes have one size in every run."""
        if (first, first_axis) == (second, second_axis):
            return True
        shapes = self.type(first).shape, self.type(second).shape
        if not shapes[0] or not shapes[1] or first_axis >= len(shapes[0]) or second_axis >= len(shapes[1]):
            return False
        return shapes[0][first_axis] is not None and shapes[0][first_axis] == shapes[1][second_axis]
