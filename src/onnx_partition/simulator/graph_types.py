"""Builds the typed graph of a model, inferring the types that the model does not state."""

import copy

from onnx import ModelProto

from onnx_partition.model.shapes import infer_types
from onnx_partition.model.typed_graph import Graph, SignatureLookup
from onnx_partition.model.walk import all_graphs, opsets


def typed_graph(proto: ModelProto, signatures: SignatureLookup, trust_stated: bool = False) -> Graph:
    """`trust_stated` keeps the stated types as they are, for a model that ONNX Runtime wrote."""
    typed = copy.deepcopy(proto)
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
