"""The adapters that take a node to a newer version of its operator."""

from functools import partial

from onnx import NodeProto

from onnx_partition.model.walk import attribute
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.nodes import attributes, input_at, require, set_attribute, set_input
from onnx_partition.rewrites.opsets import revisions
from onnx_partition.rewrites.opsets.revisions import AXES, REDUCTIONS, Revision, Slot


def _to_inputs(slots: list[Slot], g: Builder, node: NodeProto) -> None:
    for name, slot, element in slots:
        if (value := attribute(node, name)) is not None:
            set_attribute(node, name, None)
            set_input(node, slot, g.constant(value, element or g.element(node.input[0])))


def _softmax(g: Builder, node: NodeProto) -> list[str] | None:
    """Before 13, the axis and all later ones count as one."""
    x, axis = node.input[0], attribute(node, "axis", 1)
    if axis == -1 or axis == g.rank(x) - 1:
        set_attribute(node, "axis", -1)
        return None
    rows = g.op(node.op_type, g.op("Flatten", x, axis=axis), axis=-1)
    return [g.reshape(rows, *g.dims(x))]


def _split(g: Builder, node: NodeProto) -> None:
    """The kernel refuses `num_outputs` for an empty axis, so the sizes are stated where it may be one."""
    x, axis, count = node.input[0], attribute(node, "axis", 0), len(node.output)
    if input_at(node, 1):
        return
    if g.graph.facts.has_size(x, axis):
        set_attribute(node, "num_outputs", count)
        return
    set_input(node, 1, g.join(*[g.quotient(g.dim(x, axis), count)] * count))


def _resize_optionals(g: Builder, node: NodeProto) -> None:
    require(attribute(node, "coordinate_transformation_mode") != "tf_half_pixel_for_nn")
    for slot in (1, 2):
        if input_at(node, slot) and g.type(node.input[slot]).elements == 0:
            set_input(node, slot, "")


def _old_resize(g: Builder, node: NodeProto) -> list[str]:
    """Upsample, and Resize before 11. Nearest rounds down when it enlarges, and up when it shrinks."""
    scales = input_at(node, 1) or g.constant(attribute(node, "scales"), "float")
    mode, rounding = attribute(node, "mode", "nearest"), "floor"
    if mode == "nearest" and node.op_type == "Resize" and (factors := g.known(scales)).min() < 1:
        require(factors.max() <= 1)
        rounding = "ceil"
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
    return [g.op("Resize", node.input[0], None, scales, mode=mode.removeprefix("bi"), **options)]


def _scatter(g: Builder, node: NodeProto) -> list[str]:
    return [g.op("ScatterElements", *node.input, **attributes(node))]


def _dft(g: Builder, node: NodeProto) -> None:
    set_input(node, 2, g.constant(attribute(node, "axis", 1)))
    set_attribute(node, "axis", None)


def _roi_align(g: Builder, node: NodeProto) -> None:
    set_attribute(node, "coordinate_transformation_mode", "output_half_pixel")


def _dropout(g: Builder, node: NodeProto) -> None:
    """Before 12, ONNX Runtime's mask for inference is all false; from then on, all true."""
    require(not any(map(g.graph.is_used, node.output[1:])))
    _to_inputs([("ratio", 1, "float")], g, node)


def _top_k(g: Builder, node: NodeProto) -> None:
    set_input(node, 1, g.constant([attribute(node, "k")]))
    set_attribute(node, "k", None)


ADAPTERS: list[Revision] = [
    *revisions.BOTH_WAYS,
    *((op, version, partial(_to_inputs, slots)) for op, version, slots in revisions.NEW_INPUTS),
    (REDUCTIONS, 18, partial(_to_inputs, [AXES])),
    ("ReduceSum", 13, partial(_to_inputs, [AXES])),
    ("BatchNormalization", 9, revisions.inference_only),
    ("DFT", 20, _dft),
    ("Dropout", 12, _dropout),
    ("Resize", 11, _old_resize),
    ("Resize", 13, _resize_optionals),
    ("RoiAlign", 16, _roi_align),
    ("Scatter", 11, _scatter),
    ("Softmax LogSoftmax Hardmax", 13, _softmax),
    ("Split", 18, _split),
    ("TopK", 10, _top_k),
    ("Upsample", 10, _old_resize),
]
