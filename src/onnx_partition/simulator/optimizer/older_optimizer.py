"""Keeps a newer ONNX Runtime from making the rewrites that an older target's optimiser would not."""

from onnx import ModelProto

from onnx_partition.model.walk import all_nodes, opsets
from onnx_partition.providers.folders import release_number

_OLDER = (1, 24)
_TO_DEPTH, _FUSES_CHAINED_SLICES = "SliceConcatToSpaceToDepthFusion", (1, 32)
# From this opset on, the older releases do not know the operators' versions, and leave the graph alone.
_FIRST_OPSET_MISSED = {
    _TO_DEPTH: 1,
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
    older, newer = release_number(target), release_number(installed)
    if older <= _OLDER < newer:
        opset = opsets(model).get("", 0)
        return tuple(name for name, first in _FIRST_OPSET_MISSED.items() if opset >= first)
    if older < _FUSES_CHAINED_SLICES <= newer and _joins_chained_slices(model):
        return (_TO_DEPTH,)
    return ()


def _joins_chained_slices(model: ModelProto) -> bool:
    """Whether a Concat reads four Slices of Slices, as in YOLO's focus layer."""
    nodes = list(all_nodes(model.graph))
    sources = {out: name for n in nodes if n.op_type == "Slice" for out in n.output for name in n.input[:1]}
    joined = (node.input for node in nodes if node.op_type == "Concat" and len(node.input) == 4)
    return any(all(sources.get(name) in sources for name in names) for names in joined)
