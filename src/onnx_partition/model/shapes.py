"""The types that ONNX's own inference finds, which is what ONNX Runtime knows when it places nodes."""

import onnx
from onnx import ModelProto, TypeProto, helper

from onnx_partition.model.types import ELEMENT_NAMES, ValueType
from onnx_partition.model.walk import all_graphs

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
