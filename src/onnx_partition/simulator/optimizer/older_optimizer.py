"""Keeps a newer ONNX Runtime from making the rewrites that an older target's optimiser would not."""

from onnx import ModelProto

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


def passes_to_skip(model: ModelProto, installed: str, target: str) -> tuple[str, ...]:
    if not release_number(target) <= _OLDER < release_number(installed):
        return ()
    opset = opsets(model).get("", 0)
    return tuple(name for name, first in _FIRST_OPSET_MISSED.items() if opset >= first)
