"""Builds the typed graph of a model, inferring the types that the model does not state."""

from onnx import ModelProto

from onnx_partition.model.shapes import infer_types
from onnx_partition.model.typed_graph import Graph, SignatureLookup
from onnx_partition.model.walk import all_graphs, opsets


def typed_graph(proto: ModelProto, signatures: SignatureLookup, trust_stated: bool = False) -> Graph:
    """With `trust_stated`, a stated type is all that is known of a tensor: ONNX Runtime itself wrote it."""
    typed = ModelProto()
    typed.CopyFrom(proto)
    inferred = None
    for graph in all_graphs(typed.graph):
        stated = {v.name: v for v in (*graph.value_info, *graph.output, *graph.input)}
        for name in [
            *(v.name for v in graph.input),
            *(name for n in graph.node for name in n.output if name),
        ]:
            if trust_stated and name in stated and stated[name].type.WhichOneof("value"):
                continue
            inferred = infer_types(proto) if inferred is None else inferred
            if name in inferred:
                (stated.get(name) or graph.value_info.add(name=name)).type.CopyFrom(inferred[name])
    return Graph(typed.graph, opsets(typed), signatures)
