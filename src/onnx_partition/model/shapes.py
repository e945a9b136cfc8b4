"""The types that ONNX's own inference finds, which is what ONNX Runtime knows when it places nodes."""

import onnx
from onnx import ModelProto, TypeProto, helper

from onnx_partition.model.walk import all_graphs


def infer_types(proto: ModelProto) -> dict[str, TypeProto]:
    """The type of every value that has one, in all graphs. Never raises, and reads no deferred weight."""
    try:
        inferred = onnx.shape_inference.infer_shapes(proto)
    except Exception:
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
