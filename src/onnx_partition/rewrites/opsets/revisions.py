"""What raising and lowering share: the form of an adapter, and the revisions that both treat alike."""

from collections.abc import Callable

from onnx import NodeProto

from onnx_partition.model.walk import attribute
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.nodes import InapplicableError, input_at, require, set_attribute

Adapter = Callable[[Builder, NodeProto], list[str] | None]
"""Edits the node, or builds a replacement and returns its results."""
Revision = tuple[str, int, Adapter]
"""Operators, the version that changed them, and the adapter for one direction."""
Slot = tuple[str, int, str]
"""An attribute that became an input: its name, its slot, and its element type if not the first input's."""

AXES = ("axes", 1, "int64")
REDUCTIONS = """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSumSquare"""
"""All but ReduceSum, whose axes became an input sooner."""
NEW_INPUTS: list[tuple[str, int, list[Slot]]] = [
    ("Clip", 11, [("min", 1, ""), ("max", 2, "")]),
    ("Pad", 11, [("pads", 1, "int64"), ("value", 2, "")]),
    ("Slice", 10, [("starts", 1, "int64"), ("ends", 2, "int64"), ("axes", 3, "int64")]),
    ("Split", 13, [("split", 1, "int64")]),
    ("Squeeze Unsqueeze", 13, [AXES]),
]


def _rename_mode(g: Builder, node: NodeProto) -> None:
    require({g.type(name).rank for name in node.input} - {None} == {4})
    for old, new in (("bilinear", "linear"), ("bicubic", "cubic")):
        if attribute(node, "mode") == (old if g.opset >= 20 else new):
            set_attribute(node, "mode", new if g.opset >= 20 else old)


def inference_only(g: Builder, node: NodeProto) -> None:
    require(not any(node.output[1:]) and attribute(node, "spatial", 1))
    set_attribute(node, "spatial", None)


def _without_masks(g: Builder, node: NodeProto) -> None:
    """Attention 25 runs as ONNX's function body, which masks in other ways than the older kernels."""
    require(not input_at(node, 3) and not attribute(node, "is_causal"))


def _other_meaning(g: Builder, node: NodeProto) -> None:
    raise InapplicableError


BOTH_WAYS: list[Revision] = [
    ("Attention", 25, _without_masks),
    ("BatchNormalization", 14, inference_only),
    ("GridSample", 20, _rename_mode),
    ("GroupNormalization", 21, _other_meaning),
    ("HammingWindow", 29, _other_meaning),
    ("Scan", 9, _other_meaning),
]
