"""Adds the nodes that replace one node.

Rewrites are written once, in opset `DIALECT`. Each new node is converted to the model's own opset, and its
results are typed by ONNX's inference.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from functools import cache, cached_property
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto, TensorProto, helper, numpy_helper

from onnx_partition.model.editing import Names
from onnx_partition.model.schemas import find_schema
from onnx_partition.model.shapes import refuses_inputs, type_proto
from onnx_partition.model.types import ValueType
from onnx_partition.model.walk import identity, subgraphs
from onnx_partition.model.weights import SMALL_BYTES
from onnx_partition.rewrites.elements import numpy_type
from onnx_partition.rewrites.graph import SourceGraph
from onnx_partition.rewrites.nodes import OpsetTooOldError, require, set_attribute
from onnx_partition.rewrites.portability import runs_on_cpu
from onnx_partition.rewrites.tensors import Array, Tensors

DIALECT = 21

Operand = str | None | float | Sequence[float] | Array
"""A tensor's name, or a literal. A literal takes the type of the operands that it must agree with."""


class Emitter(Tensors):
    """`adapt` converts a node from an opset to `opset`, in place or by returning a replacement's results."""

    def __init__(
        self, graph: SourceGraph, opset: int, adapt: Callable[[Any, NodeProto, int], list[str] | None]
    ) -> None:
        super().__init__(graph)
        self.opset, self._adapt = opset, adapt
        self.nodes: list[NodeProto] = []
        self.emitted: set[str] = set()
        """The results of the nodes that were made here, and not copied from a nested graph."""
        self.seen: dict[object, str] = {}
        """For rewrites that share work between nodes: tensors in scope, by a key of their choosing."""
        self._stem, self._replaced = "", NodeProto()
        self._constants: dict[tuple[str, tuple[int, ...], bytes], str] = {}
        self._inferred: dict[tuple[object, ...], list[ValueType | None]] = {}
        self._values: dict[str, bytes | None] = {}

    @cached_property
    def _names(self) -> Names:
        return Names.of(self.graph.proto.graph, first=1)

    def start(self, node: NodeProto) -> None:
        """Begins a replacement. New names are made from the node's, so that users can trace them."""
        self.nodes = []
        self._stem = node.name or identity(node)
        self._replaced = node

    def fresh(self, hint: str) -> str:
        return self._names.fresh(f"{self._stem}/{hint}")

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
        if not node.domain and (results := self._adapt(self, node, opset)):
            return results
        if not node.domain:
            self._infer(node)
            if not self._runs_on_cpu(node, self.opset) and self._runs_on_cpu(
                self._replaced, self.graph.opset
            ):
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
        kinds = _constraints(op_type, len(inputs))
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
        elements = tuple(found.name if found.is_tensor else "" for found in map(self.type, node.input[:]))
        return schema is None or runs_on_cpu(schema, opset, elements, self.graph.release)

    def _infer(self, node: NodeProto) -> None:
        """Types a node's results. Rewrites repeat themselves, so ONNX is asked once for each kind of node."""
        if any(subgraphs(node)):
            return
        outputs, settings = node.output[:], [entry.SerializeToString() for entry in node.attribute[:]]
        key = (node.op_type, *map(self._operand_key, node.input[:]), *settings, *map(bool, outputs))
        if key not in self._inferred:
            self._inferred[key] = self._result_types(node)
        for name, found in zip(outputs, self._inferred[key], strict=False):
            if found and name not in self.graph.producers:  # Of the model's own tensors, the facts know more.
                self.declare(name, found)

    def _operand_key(self, name: str) -> tuple[ValueType, bytes | None] | None:
        """All that inference sees of an operand: its type, and its value if that is small and known."""
        if name not in self._values:
            value = self.value(name) if (self.type(name).bytes or 0) <= SMALL_BYTES else None
            self._values[name] = None if value is None else numpy_helper.from_array(value).SerializeToString()
        return (self.type(name), self._values[name]) if name else None

    def _result_types(self, node: NodeProto) -> list[ValueType | None]:
        types = {name: self.type(name) for name in node.input if name}
        if not all(found.name and found.is_tensor for found in types.values()):
            return []
        schema = onnx.defs.get_schema(node.op_type, self.opset)
        protos = {name: type_proto(found) for name, found in types.items()}
        data = {name: TensorProto.FromString(stored) for name in types if (stored := self._values[name])}
        try:
            inferred = onnx.shape_inference.infer_node_outputs(schema, node, protos, data)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            # This version of the operator lacks a type, or a setting of the model's own node.
            is_own = isinstance(error, onnx.checker.ValidationError) and node.output == self._replaced.output
            if is_own or "has unsupported type" in str(error):
                raise OpsetTooOldError from None
            # A branch that no run takes may hold nodes that are invalid at the model's sizes.
            given = {name: self.type(name) for name in self._replaced.input if name}
            values = {name: value for name in given if (value := self.value(name)) is not None}
            require(not refuses_inputs(self._replaced, self.graph.opset, given, values))
            raise
        return [ValueType.from_proto(inferred[name]) if name in inferred else None for name in node.output]


@cache
def _constraints(op_type: str, count: int) -> list[str]:
    """The type constraint, such as `T`, of each of so many inputs."""
    formals = onnx.defs.get_schema(op_type, DIALECT).inputs
    return [formals[min(slot, len(formals) - 1)].type_str for slot in range(count)]
