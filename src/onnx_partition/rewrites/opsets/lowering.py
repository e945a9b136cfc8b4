"""The adapters that take a node to an older version of its operator."""

from functools import partial
from typing import Any

import numpy as np
from onnx import NodeProto, numpy_helper

from onnx_partition.model.walk import attribute
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.nodes import (
    OpsetTooOldError,
    attributes,
    input_at,
    require,
    set_attribute,
    set_input,
)
from onnx_partition.rewrites.opsets import revisions
from onnx_partition.rewrites.opsets.revisions import AXES, REDUCTIONS, Revision, Slot

_FIRST_WITH_ZERO_BESIDE_INFERRED = "1.26"
"""From this release Reshape with `allowzero` accepts a 0 beside a -1, which ONNX forbids."""


def _to_attributes(slots: list[Slot], g: Builder, node: NodeProto) -> None:
    for name, slot, element in slots:
        if source := input_at(node, slot):
            if (value := g.value(source)) is None:
                raise OpsetTooOldError
            set_input(node, slot, "")
            if value.size:
                set_attribute(node, name, value.ravel().tolist() if element else float(value.item()))


def _refuse_values(name: str, values: list[str], g: Builder, node: NodeProto) -> None:
    """Refuses the values of an attribute that the older version lacks."""
    if attribute(node, name) in values:
        raise OpsetTooOldError


def _refuse(g: Builder, node: NodeProto) -> None:
    raise OpsetTooOldError


def _softmax(g: Builder, node: NodeProto) -> list[str] | None:
    x, axis = node.input[0], attribute(node, "axis", -1)
    if axis == -1 or axis == g.rank(x) - 1:
        set_attribute(node, "axis", axis)
        return None
    order = list(range(g.rank(x)))
    order[axis], order[-1] = order[-1], order[axis]
    return [g.transpose(g.op(node.op_type, g.transpose(x, order), axis=-1), order)]


def _reduction(g: Builder, node: NodeProto) -> list[str] | None:
    axes = input_at(node, 1)
    if attribute(node, "noop_with_empty_axes") and not (axes and g.known(axes).size):
        require(node.op_type in ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"))
        return [node.input[0]]
    set_attribute(node, "noop_with_empty_axes", None)
    _to_attributes([AXES], g, node)
    return None


def _boolean_extreme(g: Builder, node: NodeProto) -> list[str] | None:
    if g.type(node.input[0]).name != "bool":
        return None
    numbers = g.op(node.op_type, g.cast(node.input[0], "float"), *node.input[1:], **attributes(node))
    return [g.op("Greater", numbers, 0)]


def _split(g: Builder, node: NodeProto) -> None:
    """From 18 the last part may be smaller; before, parts with no stated sizes must be equal."""
    if not (count := attribute(node, "num_outputs")):
        return
    set_attribute(node, "num_outputs", None)
    size = g.dim(node.input[0], attribute(node, "axis", 0))
    if isinstance(size, str):
        part = g.op("Div", g.op("Add", size, count - 1), count)
        set_input(node, 1, g.join(*[part] * (count - 1), g.op("Sub", size, g.op("Mul", part, count - 1))))
    elif size % count:
        whole = size // count + 1
        set_input(node, 1, g.join(*[whole] * (count - 1), size - whole * (count - 1)))


def _shape(g: Builder, node: NodeProto) -> list[str] | None:
    start, end = attribute(node, "start", 0), attribute(node, "end")
    if not start and end is None:
        return None
    return [g.slice(g.op("Shape", node.input[0]), 0, start, *([] if end is None else [end]))]


def _reshape(g: Builder, node: NodeProto) -> list[str] | None:
    if not attribute(node, "allowzero"):
        return None
    x, shape = node.input
    value = g.value(shape)
    if value is not None and 0 in value and -1 not in value:
        return [g.reshape(x, *value.tolist())]
    if has_no_zero(g, shape) and not may_hold_zero(g, shape):
        set_attribute(node, "allowzero", None)
    return None


def may_hold_zero(g: Builder, shape: str) -> bool:
    """Whether the runtime may be given a 0 beside a shape's -1, and accept it."""
    value, facts = g.value(shape), g.graph.facts
    is_ruled_out = facts.is_never_zero(shape) if value is None else 0 not in value
    return not is_ruled_out and g.graph.has_release(_FIRST_WITH_ZERO_BESIDE_INFERRED)


def has_no_zero(g: Builder, shape: str) -> bool:
    """Whether a shape for Reshape with `allowzero` has no zero. One that has a -1 may not."""
    value = g.value(shape)
    sizes = g.graph.facts.values(shape) if value is None else value.tolist()
    if sizes is None:
        joined = g.producer(shape, "Concat")
        parts = [g.value(name) for name in joined.input] if joined else []
        return any(part is not None and -1 in part for part in parts)
    return -1 in sizes or g.graph.facts.is_never_zero(shape) or (value is not None and 0 not in sizes)


def spread(values: Any, axes: list[int], rank: int, rest: float) -> Any:
    """Values given for some axes, in one or two rows, as values for all."""
    rows = np.asarray(values).reshape(-1, len(axes))
    full = np.full((len(rows), rank), rest, rows.dtype)
    full[:, axes] = rows
    return full.ravel()


def _pad_axes(g: Builder, node: NodeProto) -> None:
    if axes := input_at(node, 3):
        pads = spread(g.known(node.input[1]), g.known(axes).tolist(), g.rank(node.input[0]), 0)
        set_input(node, 1, g.constant(pads))
        set_input(node, 3, "")


def _resize_axes(g: Builder, node: NodeProto) -> None:
    if not (axes := attribute(node, "axes")):
        return
    require(attribute(node, "coordinate_transformation_mode") != "tf_crop_and_resize")
    x, rank = node.input[0], g.rank(node.input[0])
    set_attribute(node, "axes", None)
    set_input(node, 1, "")
    if sizes := input_at(node, 3):
        given = {axis % rank: g.op("Gather", sizes, [index]) for index, axis in enumerate(axes)}
        set_input(node, 3, g.join(*(given.get(axis) or g.dim(x, axis) for axis in range(rank))))
    else:
        set_input(node, 2, g.constant(spread(g.known(node.input[2]), axes, rank, 1)))


def _resize_optionals(g: Builder, node: NodeProto) -> None:
    for slot in (1, 2):
        if not input_at(node, slot):
            set_input(node, slot, g.constant([], "float"))


def _dft(g: Builder, node: NodeProto) -> None:
    axis = g.setting(node, "axis", 2, -2)
    set_attribute(node, "axis", axis if axis >= 0 else axis + g.rank(node.input[0]))
    set_input(node, 2, "")


def _roi_align(g: Builder, node: NodeProto) -> None:
    require(attribute(node, "coordinate_transformation_mode") == "output_half_pixel")
    set_attribute(node, "coordinate_transformation_mode", None)


def _dropout(g: Builder, node: NodeProto) -> list[str]:
    require(not g.setting(node, "training_mode", 2) and not any(map(g.graph.is_used, node.output[1:])))
    return [node.input[0]]


def _constant(g: Builder, node: NodeProto) -> None:
    (entry,) = node.attribute
    if entry.name.startswith("value_"):
        element = {"i": "int64", "f": "float32", "s": "object"}[entry.name.removeprefix("value_")[0]]
        set_attribute(node, "value", numpy_helper.from_array(np.array(attribute(node, entry.name), element)))
        del node.attribute[0]


def _cast_like(g: Builder, node: NodeProto) -> list[str]:
    return [g.cast(node.input[0], g.element(node.input[1]))]


def _comparison(g: Builder, node: NodeProto) -> list[str]:
    strict = g.op(node.op_type.removesuffix("OrEqual"), *node.input)
    return [g.op("Or", strict, g.op("Equal", *node.input))]


def _quantization_axis(g: Builder, node: NodeProto) -> None:
    if g.type(node.input[1]).elements != 1:
        raise OpsetTooOldError
    set_attribute(node, "axis", None)


def _quantization(g: Builder, node: NodeProto) -> None:
    """Below 23 the optimiser quantises ahead of these operators too, which changes float16 results."""
    x = node.input[0]
    is_rearranged = g.producer(x, "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
    require(not (is_rearranged and g.type(x).name == "float16"))


def _gemm(g: Builder, node: NodeProto) -> None:
    if not input_at(node, 2):
        set_input(node, 2, g.constant(0, g.element(node.input[0])))


def _without_broadcasting(g: Builder, node: NodeProto) -> None:
    shapes = {g.type(name).shape for name in node.input}
    if len(node.input) > 1 and (len(shapes) > 1 or g.type(node.input[0]).elements is None):
        raise OpsetTooOldError


def _matrices_only(g: Builder, node: NodeProto) -> None:
    require(g.rank(node.input[0]) == g.rank(node.input[1]) == 2)


def _gather_nd(g: Builder, node: NodeProto) -> None:
    set_input(node, 1, g.cast(node.input[1], "int64"))


def _integers_only(g: Builder, node: NodeProto) -> None:
    require(attribute(node, "fmod") or "int" in g.element(node.input[0]))


ADAPTERS: list[Revision] = [
    *revisions.BOTH_WAYS,
    *((op, version, partial(_to_attributes, slots)) for op, version, slots in revisions.NEW_INPUTS),
    (REDUCTIONS, 18, _reduction),
    ("ReduceSum", 13, _reduction),
    ("ReduceMax ReduceMin", 20, _boolean_extreme),
    ("CastLike", 15, _cast_like),
    ("Constant", 12, _constant),
    ("DFT", 20, _dft),
    ("Dropout", 12, _dropout),
    ("GatherND", 29, _gather_nd),
    ("Gemm", 11, _gemm),
    ("Gemm", 29, _matrices_only),
    ("GreaterOrEqual LessOrEqual", 12, _comparison),
    ("Max Mean Min Sum", 8, _without_broadcasting),
    ("Mod", 28, _integers_only),
    ("Pad", 18, _pad_axes),
    ("Pad", 19, partial(_refuse_values, "mode", ["wrap"])),
    ("QuantizeLinear DequantizeLinear", 13, _quantization_axis),
    ("QuantizeLinear", 23, _quantization),
    ("Reshape", 14, _reshape),
    ("Resize", 11, _refuse),
    ("Resize", 13, _resize_optionals),
    ("Resize", 18, _resize_axes),
    ("Resize", 19, partial(_refuse_values, "coordinate_transformation_mode", ["half_pixel_symmetric"])),
    ("RoiAlign", 16, _roi_align),
    ("ScatterElements ScatterND", 18, partial(_refuse_values, "reduction", ["max", "min"])),
    ("ScatterElements ScatterND", 29, partial(_refuse_values, "reduction", ["mean"])),
    ("Shape", 15, _shape),
    ("Softmax LogSoftmax Hardmax", 13, _softmax),
    ("Split", 18, _split),
    ("TopK", 10, _refuse),
]
