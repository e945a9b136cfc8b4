"""The types that ONNX's own inference finds, which is what ONNX Runtime knows when it places nodes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TypeProto, helper, numpy_helper

from onnx_partition.model.schemas import find_schema
from onnx_partition.model.types import ELEMENT_NAMES, ValueType
from onnx_partition.model.walk import all_graphs, subgraphs

_ELEMENT_NUMBERS = {name: number for number, name in ELEMENT_NAMES.items()}


def infer_types(proto: ModelProto) -> dict[str, TypeProto]:
    """The type of every value that has one, in all graphs. Never raises, and reads no deferred weight."""
    try:
        inferred = onnx.shape_inference.infer_shapes(proto)
    except Exception:  # Its C++ errors arrive as many unrelated Python types.
        inferred = proto
    types: dict[str, TypeProto] = {}
    for graph in all_graphs(inferred.graph):
        found = {
            tensor.name: helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
            for tensor in graph.initializer
        }
        for value in (*graph.value_info, *graph.output, *graph.input):
            if value.type.WhichOneof("value"):
                found[value.name] = value.type
        for name, value_type in found.items():
            types.setdefault(name, value_type)
    return types


def refuses_inputs(
    node: NodeProto, opset: int, types: Mapping[str, ValueType], values: Mapping[str, np.ndarray[Any, Any]]
) -> bool:
    """Whether a standard operator is invalid for inputs of these types, of which some have known values."""
    schema = None if node.domain else find_schema("", node.op_type, opset)
    if (
        schema is None
        or any(subgraphs(node))
        or not all(each.name and each.is_tensor for each in types.values())
    ):
        return False
    protos = {name: type_proto(each) for name, each in types.items()}
    data = {name: numpy_helper.from_array(value) for name, value in values.items()}
    try:
        onnx.shape_inference.infer_node_outputs(schema, node, protos, data)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return True
    return False


def type_proto(value: ValueType) -> TypeProto:
    """The inverse of `ValueType.from_proto`."""
    kind, _, inner = value.name.removesuffix(")").partition("(")
    if kind == "seq":
        return helper.make_sequence_type_proto(type_proto(ValueType(inner)))
    if kind == "optional":
        return helper.make_optional_type_proto(type_proto(ValueType(inner)))
    if kind == "map":
        key, _, item = inner.partition(",")
        return helper.make_map_type_proto(_ELEMENT_NUMBERS.get(key, 0), type_proto(ValueType(item)))
    if kind == "sparse":
        return helper.make_sparse_tensor_type_proto(_ELEMENT_NUMBERS.get(inner, 0), None)
    return helper.make_tensor_type_proto(_ELEMENT_NUMBERS.get(kind, 0), value.shape)
