"""Builds the nodes that replace one node.

Rewrites are written once, in opset `DIALECT`. The builder respells each node for the model's own opset and
checks it against the operator's schema, so a rewrite that does not fit raises `InapplicableError`.
"""

import re
from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto, TensorProto, helper, numpy_helper

from onnx_partition.model.editing import Names
from onnx_partition.model.schemas import find_schema
from onnx_partition.model.shapes import type_proto
from onnx_partition.model.types import ELEMENT_NAMES, Dim, ValueType
from onnx_partition.model.walk import attribute, identity
from onnx_partition.model.weights import SMALL_BYTES, is_deferred
from onnx_partition.rewrites import adapters
from onnx_partition.rewrites.elements import ELEMENT_NUMBERS, HALVES, holds, numpy_type
from onnx_partition.rewrites.graph import Graph
from onnx_partition.rewrites.nodes import (
    InapplicableError,
    OpsetTooOldError,
    input_at,
    require,
    set_attribute,
)
from onnx_partition.rewrites.portability import runs_on_cpu

DIALECT = 21
LAST = 2**63 - 1
_FIRST_ALLOWZERO = 14

Array = np.ndarray[Any, Any]
Operand = str | None | float | Sequence[float] | Array
"""A tensor's name, or a literal. A literal takes the type of the operands that it must agree with."""


class Builder:
    def __init__(self, graph: Graph, opset: int | None = None) -> None:
        self.graph = graph
        self.opset = opset or graph.opset
        self.nodes: list[NodeProto] = []
        self.initializers: dict[str, TensorProto] = {}
        self.made: dict[str, NodeProto] = {}
        """The producers of new tensors, and of old ones that have been replaced."""
        self.emitted: set[str] = set()
        """The results of the nodes that were made here, and not copied from a nested graph."""
        self.seen: dict[object, str] = {}
        """For rewrites that share work between nodes: tensors in scope, by a key of their choosing."""
        self._stem = ""
        self._replaced = NodeProto()
        self._types: dict[str, ValueType] = {}
        self._constants: dict[tuple[str, tuple[int, ...], bytes], str] = {}
        self._measured: dict[str, tuple[str, int]] = {}
        """For each result of `dim`, the tensor and the axis."""
        self._names = Names.of(graph.proto.graph, first=1)

    def start(self, node: NodeProto) -> None:
        """Begins a replacement. New names are made from the node's, so that users can trace them."""
        self.nodes = []
        self._stem = node.name or identity(node)
        self._replaced = node

    def fresh(self, hint: str) -> str:
        return self._names.fresh(f"{self._stem}/{hint}")

    # What is known about a tensor.

    def type(self, name: str) -> ValueType:
        return self._types.get(name) or self.graph.facts.type(name)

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

    # New tensors.

    def constant(self, value: Any, element: str | None = None) -> str:
        require(element != "string")
        array = np.asarray(value)
        if element:
            with np.errstate(over="ignore", invalid="ignore"):
                array = array.astype(numpy_type(element))
        elif not isinstance(value, np.ndarray | np.generic):
            array = array.astype("float32" if array.size and array.dtype.kind == "f" else "int64")
        key = (array.dtype.name, array.shape, array.tobytes())
        if key not in self._constants:
            digits = re.sub(r"[^\w.-]+", "_", str(array.tolist())).strip("_") if array.size <= 4 else "table"
            tensor = numpy_helper.from_array(array, self._names.fresh(f"{array.dtype.name}_{digits}"))
            self._constants[key] = self.add_initializer(tensor)
        return self._constants[key]

    def add_initializer(self, tensor: TensorProto) -> str:
        self.initializers[tensor.name] = tensor
        self._types[tensor.name] = ValueType.from_tensor(tensor)
        return tensor.name

    def op(self, op_type: str, *inputs: Operand, **attributes: Any) -> str:
        return self.ops(1, op_type, *inputs, **attributes)[0]

    def ops(self, outputs: int, op_type: str, *inputs: Operand, **attributes: Any) -> list[str]:
        """Adds a standard node with several outputs. Attributes that are None are left out."""
        if op_type.startswith("Reduce") and len(inputs) > 1 and isinstance(inputs[1], list):
            inputs = (inputs[0], self._from_front(str(inputs[0]), inputs[1]))
        names = self._operands(op_type, inputs)
        if op_type == "MatMul" and self.type(names[0]).name == "double":
            names = self._unfusable(names)
        node = NodeProto(op_type=op_type, name=self.fresh(op_type), input=names)
        node.output.extend(self._names.fresh(f"{node.name}_output_{slot}") for slot in range(outputs))
        node.attribute.extend(
            value if isinstance(value, AttributeProto) else helper.make_attribute(name, value)
            for name, value in attributes.items()
            if value is not None
        )
        return self.emit(node, DIALECT)

    def emit(self, node: NodeProto, opset: int) -> list[str]:
        """Adds a node that is written in `opset`, and returns the tensors that hold its results."""
        if not node.domain and (results := adapters.adapt(self, node, opset)):
            return results
        self._infer(node)
        if not self._runs_on_cpu(node, self.opset) and self._runs_on_cpu(self._replaced, self.graph.opset):
            raise OpsetTooOldError
        self.keep(node)
        self.emitted.update(node.output)
        return list(node.output)

    def again(self, node: NodeProto, inputs: Iterable[str], **changes: Any) -> list[str]:
        """A copy of a node that reads other tensors. An attribute that is changed to None is removed."""
        copy = deepcopy(node)
        copy.name = self.fresh(node.op_type)
        copy.input[:] = inputs
        while copy.input and not copy.input[-1]:
            copy.input.pop()
        copy.output[:] = [name and self.fresh(f"{node.op_type}_output") for name in node.output]
        for name, value in changes.items():
            set_attribute(copy, name, value)
        return self.emit(copy, self.opset)

    def keep(self, node: NodeProto) -> None:
        """Adds a node as it is."""
        self.nodes.append(node)
        self.made.update(dict.fromkeys(node.output, node))

    def declare(self, name: str, value_type: ValueType) -> None:
        self._types[name] = value_type

    def constant_of(self, node: NodeProto) -> str:
        """The value of a Constant node that is held in memory."""
        value = helper.get_attribute_value(node.attribute[0])
        return self.constant(numpy_helper.to_array(value) if isinstance(value, TensorProto) else value)

    def narrowest(self, name: str) -> str:
        """The tensor from which this one came by casts that lost nothing; itself if there is none."""
        while (cast := self.producer(name, "Cast")) and holds(target_of(cast), self.type(cast.input[0]).name):
            name = cast.input[0]
        return name

    def count(self, size: int | str, start: int | str = 0) -> str:
        """`size` whole numbers from `start`, as int32, which more kernels take than int64."""
        if isinstance(size, int) and isinstance(start, int):
            return self.constant(np.arange(start, start + size), "int32")
        first, length = self.scalar(start), self.scalar(size)
        return self.op("Range", first, length if start == 0 else self.op("Add", first, length), 1)

    def scalar(self, dim: int | str) -> str:
        """A dimension as an int32 of rank 0. OpenVINO takes a Squeeze to that rank, and no Reshape."""
        if isinstance(dim, int):
            return self.constant(dim, "int32")
        return self.cast(
            self.op("Squeeze", dim, [0]) if self.type(dim).rank == 1 else self.reshape(dim), "int32"
        )

    def number(self, dim: int | str, element: str) -> str:
        """A dimension as a tensor of one element, for arithmetic in that type."""
        return self.constant([dim], element) if isinstance(dim, int) else self.cast(dim, element)

    def polynomial(self, x: str, terms: Sequence[float]) -> str:
        """`terms` are the coefficients, from the highest power down."""
        result = self.constant(terms[0], self.element(x))
        for term in terms[1:]:
            result = self.op("Add", self.op("Mul", result, x), term)
        return result

    def stack(self, names: Iterable[str], axis: int) -> str:
        return self.op("Concat", *(self.op("Unsqueeze", name, [axis]) for name in names), axis=axis)

    def reverse(self, name: str, axis: int) -> str:
        return self.slice(name, axis, -1, -LAST, -1)

    def cast(self, name: str, element: str) -> str:
        """Casts, looking through earlier casts that lost nothing."""
        if element not in (self.element(name), "string"):
            name = self.narrowest(name)
        return name if self.element(name) == element else self.op("Cast", name, to=ELEMENT_NUMBERS[element])

    def widened(self, name: str) -> str:
        """A 16-bit float in float32, in which the CPU's kernels compute it. Any other tensor as it is."""
        return self.cast(name, "float") if name and self.type(name).name in HALVES else name

    def slice(
        self, name: str, axis: int, start: Operand | int, end: Operand | int = LAST, step: int = 1
    ) -> str:
        bounds = ([bound] if isinstance(bound, int) else bound for bound in (start, end))
        return self.op("Slice", name, *bounds, [axis], None if step == 1 else [step])

    def transpose(self, name: str, order: Iterable[int]) -> str:
        order = list(order)
        return name if order == sorted(order) else self.op("Transpose", name, perm=order)

    def dim(self, name: str, axis: int) -> int | str:
        """A dimension: a number if it is fixed, or else a tensor of one element."""
        try:
            return self.size(name, axis)
        except InapplicableError:
            size = self.op("Gather", self.op("Shape", name), [axis])
            self._measured[size] = name, axis
            return size

    def dims(self, name: str) -> list[int | str]:
        return [self.dim(name, axis) for axis in range(self.rank(name))]

    def same_size(self, first: str, first_axis: int, second: str, second_axis: int) -> bool:
        """Whether two axes have one size in every run."""
        if (first, first_axis) == (second, second_axis):
            return True
        shapes = self.type(first).shape, self.type(second).shape
        if not shapes[0] or not shapes[1] or first_axis >= len(shapes[0]) or second_axis >= len(shapes[1]):
            return False
        return shapes[0][first_axis] is not None and shapes[0][first_axis] == shapes[1][second_axis]

    def join(self, *dims: int | str) -> str:
        """A shape tensor made of numbers and 1-D tensors."""
        if all(isinstance(dim, int) for dim in dims):
            return self.constant(list(dims), "int64")
        return self.op("Concat", *([dim] if isinstance(dim, int) else dim for dim in dims), axis=0)

    def sum(self, dims: Iterable[int | str]) -> int | str:
        result: int | str = 0
        for dim in dims:
            if isinstance(result, int) and isinstance(dim, int):
                result += dim
            elif dim != 0:
                result = dim if result == 0 else self.op("Add", result, dim)
        return result

    def product(self, dims: Iterable[int | str]) -> int | str:
        result: int | str = 1
        for dim in dims:
            if isinstance(result, int) and isinstance(dim, int):
                result *= dim
            elif dim != 1:
                result = dim if result == 1 else self.op("Mul", result, dim)
        return result

    def reshape(self, name: str, *dims: int | str) -> str:
        """Reshapes to dimensions as `dim` gives them, any of which may be 0. A -1 needs fixed neighbours."""
        doubtful = [axis for axis, dim in enumerate(dims) if self._may_be_zero(dim)]
        moved = [axis for axis in doubtful if not self._is_size_of(dims[axis], name, axis)]
        if not moved:
            stated = (0 if axis in doubtful else dim for axis, dim in enumerate(dims))
            result = self.op("Reshape", name, self.join(*stated))
        elif len(doubtful) == 1:
            require(-1 not in dims)
            stated = (-1 if axis in doubtful else dim for axis, dim in enumerate(dims))
            result = self.op("Reshape", name, self.join(*stated))
        else:
            result = self.reshape_to(name, self.join(*dims))
        self.declare(result, ValueType(self.type(name).name, tuple(map(self._size_in, dims))))
        return result

    def reshape_to(self, name: str, shape: str) -> str:
        """Reshapes to a computed shape with no -1, in which 0 means 0."""
        if self.opset >= _FIRST_ALLOWZERO:
            return self.op("Reshape", name, shape, allowzero=1)
        # Here a 0 copies the input's size, so an empty input first gets a 0 wherever the shape has one.
        ones = self.op("Cast", self.op("Cast", shape, to=TensorProto.BOOL), to=TensorProto.INT64)
        return self.op("Reshape", self.op("Expand", self.op("Reshape", name, [-1]), ones), shape)

    def _may_be_zero(self, dim: int | str) -> bool:
        if isinstance(dim, int):
            return dim == 0
        return dim not in self._measured or not self.graph.facts.has_size(*self._measured[dim])

    def _is_size_of(self, dim: int | str, name: str, axis: int) -> bool:
        return (
            isinstance(dim, str)
            and dim in self._measured
            and self.same_size(*self._measured[dim], name, axis)
        )

    def _size_in(self, dim: int | str) -> Dim:
        if isinstance(dim, int):
            return dim if dim >= 0 else None
        name, axis = self._measured.get(dim, ("", 0))
        shape = self.type(name).shape
        return shape[axis] if shape else None

    def _unfusable(self, factors: list[str]) -> list[str]:
        """The optimiser fuses a Transpose into a MatMul even in float64, for which it then has no kernel."""
        if any(self.producer(name, "Transpose") for name in factors):
            return [self.op("Neg", name) for name in factors]
        return factors

    def _from_front(self, name: str, axes: list[Any]) -> list[int]:
        """ONNX Runtime ignores a reduction's negative axes when its input is empty."""
        rank = self.type(name).rank
        return [axis % rank for axis in axes] if rank else axes

    def _operands(self, op_type: str, inputs: Sequence[Operand]) -> list[str]:
        formals = [formal.type_str for formal in onnx.defs.get_schema(op_type, DIALECT).inputs]
        kinds = [formals[min(slot, len(formals) - 1)] for slot in range(len(inputs))]
        tensors = {
            kind: given for kind, given in zip(kinds, inputs, strict=True) if isinstance(given, str) and given
        }
        names = [
            (given or "")
            if given is None or isinstance(given, str)
            else self.constant(given, self.element(tensors[kind]) if kind in tensors else None)
            for kind, given in zip(kinds, inputs, strict=True)
        ]
        while names and not names[-1]:
            names.pop()
        return names

    def _runs_on_cpu(self, node: NodeProto, opset: int) -> bool:
        schema = None if node.domain else find_schema("", node.op_type, opset)
        elements = [self.type(name).name if self.type(name).is_tensor else "" for name in node.input]
        return schema is None or runs_on_cpu(schema, opset, elements, self.graph.release)

    def _infer(self, node: NodeProto) -> None:
        types = {name: self.type(name) for name in node.input if name}
        if node.domain or not all(found.name and found.is_tensor for found in types.values()):
            return
        if any(entry.type == AttributeProto.GRAPH for entry in node.attribute):
            return
        data = {
            name: numpy_helper.from_array(value)
            for name in types
            if (types[name].bytes or 0) <= SMALL_BYTES and (value := self.value(name)) is not None
        }
        schema = onnx.defs.get_schema(node.op_type, self.opset)
        try:
            protos = {name: type_proto(found) for name, found in types.items()}
            inferred = onnx.shape_inference.infer_node_outputs(schema, node, protos, data)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            raise OpsetTooOldError from None
        for name, proto in inferred.items():
            if name not in self.graph.producers:  # Of the model's own tensors, the facts know more.
                self._types[name] = ValueType.from_proto(proto)


def saturates(cast: NodeProto) -> bool:
    """Whether a Cast to an 8-bit float has the default rounding, as those that `Builder.cast` makes do."""
    return bool(attribute(cast, "saturate", 1)) and attribute(cast, "round_mode", "up") == "up"


def target_of(cast: NodeProto) -> str:
    return ELEMENT_NAMES.get(attribute(cast, "to"), "")
