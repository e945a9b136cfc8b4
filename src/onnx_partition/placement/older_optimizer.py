"""Keeps a newer ONNX Runtime from making the rewrites that an older target's optimiser would not."""

from onnx import GraphProto, ModelProto

from onnx_partition.model.walk import opsets
from onnx_partition.providers.folders import release_number

_OLDER = (1, 24)
# From this opset on, the older releases do not know the operators' versions, and leave the graph alone.
_FIRST_OPSET_MISSED = {
    "SliceConcatToSpaceToDepthFusion": 1,
    "NotWhereFusion": 16,
    "ReshapeFusion": 19,
    "GemmTransposeFusion": 21,
    "Pad_Fusion": 21,
    "PreShapeNodeElimination": 21,
    "ConvAddFusion": 22,
    "ConvBNFusion": 22,
    "ConvMulFusion": 22,
    "EliminateDropout": 22,
}


def is_too_new(installed: str, target: str) -> bool:
    return release_number(target) <= _OLDER < release_number(installed)


def passes_to_skip(model: ModelProto) -> tuple[str, ...]:
    opset = opsets(model).get("", 0)
    return tuple(name for name, first in _FIRST_OPSET_MISSED.items() if opset >= first)


def expose_transposed_convs(graph: GraphProto) -> set[str]:
    """The pass that folds a BatchNormalization in is still needed for Conv. It spares a graph's output."""
    normalized = {node.input[0] for node in graph.node if node.op_type == "BatchNormalization"}
    made = {node.output[0] for node in graph.node if node.op_type == "ConvTranspose"}
    exposed = (normalized & made) - {value.name for value in graph.output}
    for name in sorted(exposed):
        graph.output.add(name=name)
    return exposed


def withdraw_outputs(graph: GraphProto, exposed: set[str]) -> None:
    for index in reversed(range(len(graph.output))):
        if graph.output[index].name in exposed:
            graph.value_info.append(graph.output.pop(index))
