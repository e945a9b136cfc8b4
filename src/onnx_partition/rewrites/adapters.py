"""Respells one standard node from one opset for another, in either direction.

Most revisions of an operator only add a type or an attribute; `_fit` handles those from the schemas alone.
`_CHANGES` lists the others: for each, the version that made it, and how to cross it upwards and downwards.
An adapter edits the node, or builds a replacement and returns its results.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper
from onnx.defs import OpSchema

from onnx_partition.model.schemas import find_schema
from onnx_partition.model.walk import attribute
from onnx_partition.rewrites import pooling
from onnx_partition.rewrites.nodes import (
    InapplicableError,
    OpsetTooOldError,
    attributes,
    input_at,
    require,
    set_attribute,
    set_input,
)

if TYPE_CHECKING:
    from onnx_partition.rewrites.builder import Builder

Adapter = Callable[["Builder", NodeProto], list[str] | None]
OLDEST = 11
"""Earlier opsets have no negative axes or indices, so only nodes that need none are lowered to them."""

_POOLS = ("AveragePool", "LpPool", "MaxPool")
_FIRST_WITH_ZERO_BESIDE_INFERRED = "1.26"
"""From this release Reshape with `allowzero` accepts a 0 beside a -1, which ONNX forbids."""
_REDUCTIONS = """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare"""


def adapt(g: "Builder", node: NodeProto, source: int) -> list[str] | None:
    """Makes a node of opset `source` mean the same at `g.opset`."""
    before = find_schema("", node.op_type, source)
    if before is None or source == g.opset:
        return None
    if node.op_type in _POOLS and (results := pooling.adapted(g, node, source)):
        return results
    changes = _CHANGES.get(node.op_type, [])
    steps = [up for version, up, _ in changes if source < version <= g.opset]
    steps += [down for version, _, down in reversed(changes) if g.opset < version <= source]
    for step in steps:
        if results := step(g, node):
            return results
    after = find_schema("", node.op_type, g.opset)
    if after is None or after.deprecated:
        raise OpsetTooOldError
    if g.opset < source and after.since_version != before.since_version:
        _fit(g, node, before, after)
    return None


def _fit(g: "Builder", node: NodeProto, before: OpSchema, after: OpSchema) -> None:
    for entry in list(node.attribute):
        if entry.name not in after.attributes:
            if not _is_default(entry, before):
                raise OpsetTooOldError
            set_attribute(node, entry.name, None)
    for names, most in ((node.input, after.max_input), (node.output, after.max_output)):
        if any(names[most:]):
            raise OpsetTooOldError
        del names[most:]
    axes = [attribute(node, "axis", 0), *attribute(node, "axes", [])]
    if g.opset < OLDEST and (min(axes) < 0 or node.op_type in ("Gather", "Slice", "Resize")):
        raise OpsetTooOldError


def _is_default(entry: onnx.AttributeProto, schema: OpSchema) -> bool:
    value = helper.get_attribute_value(entry)
    if entry.name == "dilations":
        return set(value) <= {1}
    # These bear only on 8-bit floats, which the older version refuses by type.
    if entry.name in ("saturate", "round_mode"):
        return True
    declared = schema.attributes.get(entry.name)
    default = declared.default_value if declared else None
    return bool(default and default.type and helper.get_attribute_value(default) == value)


def _unchanged(g: "Builder", node: NodeProto) -> None:
    pass


def _refuse(g: "Builder", node: NodeProto) -> None:
    raise OpsetTooOldError


def _moved(version: int, *slots: tuple[str, int, str]) -> tuple[int, Adapter, Adapter]:
    """Attributes that became inputs: (name, slot, element type), where "" is that of the first input."""

    def up(g: "Builder", node: NodeProto) -> None:
        for name, slot, element in slots:
            if (value := attribute(node, name)) is not None:
                set_attribute(node, name, None)
                set_input(node, slot, g.constant(value, element or g.element(node.input[0])))

    def down(g: "Builder", node: NodeProto) -> None:
        for name, slot, element in slots:
            if source := input_at(node, slot):
                if (value := g.value(source)) is None:
                    raise OpsetTooOldError
                set_input(node, slot, "")
                if value.size:
                    set_attribute(node, name, value.ravel().tolist() if element else float(value.item()))

    return version, up, down


def _raise_softmax(g: "Builder", node: NodeProto) -> list[str] | None:
    """Before 13, the axis and all later ones count as one."""
    x, axis = node.input[0], attribute(node, "axis", 1)
    if axis == -1 or axis == g.rank(x) - 1:
        set_attribute(node, "axis", -1)
        return None
    rows = g.op(node.op_type, g.op("Flatten", x, axis=axis), axis=-1)
    return [g.reshape(rows, *g.dims(x))]


def _lower_softmax(g: "Builder", node: NodeProto) -> list[str] | None:
    x, axis = node.input[0], attribute(node, "axis", -1)
    if axis == -1 or axis == g.rank(x) - 1:
        set_attribute(node, "axis", axis)
        return None
    order = list(range(g.rank(x)))
    order[axis], order[-1] = order[-1], order[axis]
    return [g.transpose(g.op(node.op_type, g.transpose(x, order), axis=-1), order)]


def _lower_reduction(g: "Builder", node: NodeProto) -> list[str] | None:
    axes = input_at(node, 1)
    if attribute(node, "noop_with_empty_axes") and not (axes and g.known(axes).size):
        require(node.op_type in ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"))
        return [node.input[0]]
    set_attribute(node, "noop_with_empty_axes", None)
    return _moved(0, ("axes", 1, "int64"))[2](g, node)


def _lower_boolean_extreme(g: "Builder", node: NodeProto) -> list[str] | None:
    if g.type(node.input[0]).name != "bool":
        return None
    numbers = g.op(node.op_type, g.cast(node.input[0], "float"), *node.input[1:], **attributes(node))
    return [g.op("Greater", numbers, 0)]


def _raise_split(g: "Builder", node: NodeProto) -> None:
    """The kernel refuses `num_outputs` for an empty axis, so the sizes are stated where it may be one."""
    x, axis, count = node.input[0], attribute(node, "axis", 0), len(node.output)
    if input_at(node, 1):
        return
    if g.graph.facts.has_size(x, axis):
        set_attribute(node, "num_outputs", count)
        return
    size = g.dim(x, axis)
    set_input(
        node, 1, g.join(*[size // count if isinstance(size, int) else g.op("Div", size, count)] * count)
    )


def _lower_split(g: "Builder", node: NodeProto) -> None:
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


def _lower_shape(g: "Builder", node: NodeProto) -> list[str] | None:
    start, end = attribute(node, "start", 0), attribute(node, "end")
    if not start and end is None:
        return None
    return [g.slice(g.op("Shape", node.input[0]), 0, start, *([] if end is None else [end]))]


def _lower_reshape(g: "Builder", node: NodeProto) -> list[str] | None:
    if not attribute(node, "allowzero"):
        return None
    x, shape = node.input
    value = g.value(shape)
    if value is not None and 0 in value and -1 not in value:
        return [g.reshape(x, *value.tolist())]
    if has_no_zero(g, shape) and not may_hold_zero(g, shape):
        set_attribute(node, "allowzero", None)
    return None


def may_hold_zero(g: "Builder", shape: str) -> bool:
    """Whether the runtime may be given a 0 beside a shape's -1, and accept it."""
    value, facts = g.value(shape), g.graph.facts
    is_ruled_out = facts.is_never_zero(shape) if value is None else 0 not in value
    return not is_ruled_out and g.graph.has_release(_FIRST_WITH_ZERO_BESIDE_INFERRED)


def has_no_zero(g: "Builder", shape: str) -> bool:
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


def _lower_pad_axes(g: "Builder", node: NodeProto) -> None:
    if axes := input_at(node, 3):
        pads = spread(g.known(node.input[1]), g.known(axes).tolist(), g.rank(node.input[0]), 0)
        set_input(node, 1, g.constant(pads))
        set_input(node, 3, "")


def _lower_resize_axes(g: "Builder", node: NodeProto) -> None:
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


def _lower_resize_optionals(g: "Builder", node: NodeProto) -> None:
    for slot in (1, 2):
        if not input_at(node, slot):
            set_input(node, slot, g.constant([], "float"))


def _raise_resize_optionals(g: "Builder", node: NodeProto) -> None:
    require(attribute(node, "coordinate_transformation_mode") != "tf_half_pixel_for_nn")
    for slot in (1, 2):
        if input_at(node, slot) and g.type(node.input[slot]).elements == 0:
            set_input(node, slot, "")


def _raise_old_resize(g: "Builder", node: NodeProto) -> list[str]:
    """Upsample, and Resize before 11. Nearest rounds down when it enlarges, and up when it shrinks."""
    scales = input_at(node, 1) or g.constant(attribute(node, "scales"), "float")
    mode, rounding = attribute(node, "mode", "nearest"), "floor"
    if mode == "nearest" and node.op_type == "Resize" and (factors := g.known(scales)).min() < 1:
        require(factors.max() <= 1)
        rounding = "ceil"
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
    return [g.op("Resize", node.input[0], None, scales, mode=mode.removeprefix("bi"), **options)]


def _raise_scatter(g: "Builder", node: NodeProto) -> list[str]:
    return [g.op("ScatterElements", *node.input, **attributes(node))]


def _without(name: str, *values: str) -> Adapter:
    """Refuses attribute values that the older version lacks."""

    def down(g: "Builder", node: NodeProto) -> None:
        if attribute(node, name) in values:
            raise OpsetTooOldError

    return down


def _renamed_modes(names: dict[str, str]) -> Adapter:
    def rename(g: "Builder", node: NodeProto) -> None:
        require({g.type(name).rank for name in node.input} - {None} == {4})
        if (mode := attribute(node, "mode")) in names:
            set_attribute(node, "mode", names[mode])

    return rename


def _raise_dft(g: "Builder", node: NodeProto) -> None:
    set_input(node, 2, g.constant(attribute(node, "axis", 1)))
    set_attribute(node, "axis", None)


def _lower_dft(g: "Builder", node: NodeProto) -> None:
    axis = g.setting(node, "axis", 2, -2)
    set_attribute(node, "axis", axis if axis >= 0 else axis + g.rank(node.input[0]))
    set_input(node, 2, "")


def _raise_roi_align(g: "Builder", node: NodeProto) -> None:
    set_attribute(node, "coordinate_transformation_mode", "output_half_pixel")


def _lower_roi_align(g: "Builder", node: NodeProto) -> None:
    require(attribute(node, "coordinate_transformation_mode") == "output_half_pixel")
    set_attribute(node, "coordinate_transformation_mode", None)


def _inference_only(g: "Builder", node: NodeProto) -> None:
    require(not any(node.output[1:]) and attribute(node, "spatial", 1))
    set_attribute(node, "spatial", None)


def _raise_dropout(g: "Builder", node: NodeProto) -> None:
    """Before 12, ONNX Runtime's mask for inference is all false; from then on, all true."""
    require(not any(map(g.graph.is_used, node.output[1:])))
    _moved(0, ("ratio", 1, "float"))[1](g, node)


def _lower_dropout(g: "Builder", node: NodeProto) -> list[str]:
    require(not g.setting(node, "training_mode", 2) and not any(map(g.graph.is_used, node.output[1:])))
    return [node.input[0]]


def _lower_constant(g: "Builder", node: NodeProto) -> None:
    (entry,) = node.attribute
    if entry.name.startswith("value_"):
        element = {"i": "int64", "f": "float32", "s": "object"}[entry.name.removeprefix("value_")[0]]
        set_attribute(node, "value", numpy_helper.from_array(np.array(attribute(node, entry.name), element)))
        del node.attribute[0]


def _lower_cast_like(g: "Builder", node: NodeProto) -> list[str]:
    return [g.cast(node.input[0], g.element(node.input[1]))]


def _lower_comparison(g: "Builder", node: NodeProto) -> list[str]:
    strict = g.op(node.op_type.removesuffix("OrEqual"), *node.input)
    return [g.op("Or", strict, g.op("Equal", *node.input))]


def _lower_quantization_axis(g: "Builder", node: NodeProto) -> None:
    if g.type(node.input[1]).elements != 1:
        raise OpsetTooOldError
    set_attribute(node, "axis", None)


def _lower_quantization(g: "Builder", node: NodeProto) -> None:
    """Below 23 the optimiser repeats it ahead of such nodes, and in float16 that changes the result."""
    follows_a_move = g.producer(
        node.input[0], "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"
    )
    require(not (follows_a_move and g.type(node.input[0]).name == "float16"))


def _lower_gemm(g: "Builder", node: NodeProto) -> None:
    if not input_at(node, 2):
        set_input(node, 2, g.constant(0, g.element(node.input[0])))


def _without_broadcasting(g: "Builder", node: NodeProto) -> None:
    shapes = {g.type(name).shape for name in node.input}
    if len(node.input) > 1 and (len(shapes) > 1 or g.type(node.input[0]).elements is None):
        raise OpsetTooOldError


def _without_masks(g: "Builder", node: NodeProto) -> None:
    """Attention 25 runs as ONNX's function body, which masks in other ways than the older kernels."""
    require(not input_at(node, 3) and not attribute(node, "is_causal"))


def _matrices_only(g: "Builder", node: NodeProto) -> None:
    require(g.rank(node.input[0]) == g.rank(node.input[1]) == 2)


def _lower_gather_nd(g: "Builder", node: NodeProto) -> None:
    set_input(node, 1, g.cast(node.input[1], "int64"))


def _raise_top_k(g: "Builder", node: NodeProto) -> None:
    set_input(node, 1, g.constant([attribute(node, "k")]))
    set_attribute(node, "k", None)


def _other_meaning(g: "Builder", node: NodeProto) -> None:
    raise InapplicableError


def _integers_only(g: "Builder", node: NodeProto) -> None:
    require(attribute(node, "fmod") or "int" in g.element(node.input[0]))


_AXES = ("axes", 1, "int64")
_CHANGES: dict[str, list[tuple[int, Adapter, Adapter]]] = {
    **{
        op: [(13 if op == "ReduceSum" else 18, _moved(0, _AXES)[1], _lower_reduction)]
        for op in _REDUCTIONS.split()
    },
    **{op: [(13, _raise_softmax, _lower_softmax)] for op in ("Softmax", "LogSoftmax", "Hardmax")},
    **{
        op: [
            (18, _unchanged, _without("reduction", "max", "min")),
            (29, _unchanged, _without("reduction", "mean")),
        ]
        for op in ("ScatterElements", "ScatterND")
    },
    **{op: [(12, _unchanged, _lower_comparison)] for op in ("GreaterOrEqual", "LessOrEqual")},
    **{op: [(13, _unchanged, _lower_quantization_axis)] for op in ("QuantizeLinear", "DequantizeLinear")},
    **{op: [(8, _unchanged, _without_broadcasting)] for op in ("Max", "Mean", "Min", "Sum")},
    "Attention": [(25, _without_masks, _without_masks)],
    "BatchNormalization": [(9, _inference_only, _unchanged), (14, _inference_only, _inference_only)],
    "CastLike": [(15, _unchanged, _lower_cast_like)],
    "Clip": [_moved(11, ("min", 1, ""), ("max", 2, ""))],
    "Constant": [(12, _unchanged, _lower_constant)],
    "DFT": [(20, _raise_dft, _lower_dft)],
    "Dropout": [(12, _raise_dropout, _lower_dropout)],
    "GatherND": [(29, _unchanged, _lower_gather_nd)],
    "Gemm": [(11, _unchanged, _lower_gemm), (29, _unchanged, _matrices_only)],
    "GridSample": [
        (
            20,
            _renamed_modes({"bilinear": "linear", "bicubic": "cubic"}),
            _renamed_modes({"linear": "bilinear", "cubic": "bicubic"}),
        )
    ],
    "GroupNormalization": [(21, _other_meaning, _other_meaning)],
    "HammingWindow": [(29, _other_meaning, _other_meaning)],
    "Mod": [(28, _unchanged, _integers_only)],
    "Pad": [
        _moved(11, ("pads", 1, "int64"), ("value", 2, "")),
        (18, _unchanged, _lower_pad_axes),
        (19, _unchanged, _without("mode", "wrap")),
    ],
    "Reshape": [(14, _unchanged, _lower_reshape)],
    "Resize": [
        (11, _raise_old_resize, _refuse),
        (13, _raise_resize_optionals, _lower_resize_optionals),
        (18, _unchanged, _lower_resize_axes),
        (19, _unchanged, _without("coordinate_transformation_mode", "half_pixel_symmetric")),
    ],
    "RoiAlign": [(16, _raise_roi_align, _lower_roi_align)],
    "Scan": [(9, _other_meaning, _other_meaning)],
    "Scatter": [(11, _raise_scatter, _unchanged)],
    "Shape": [(15, _unchanged, _lower_shape)],
    "Slice": [_moved(10, ("starts", 1, "int64"), ("ends", 2, "int64"), ("axes", 3, "int64"))],
    "Split": [_moved(13, ("split", 1, "int64")), (18, _raise_split, _lower_split)],
    "Squeeze": [_moved(13, _AXES)],
    "TopK": [(10, _raise_top_k, _refuse)],
    "Unsqueeze": [_moved(13, _AXES)],
    "Upsample": [(10, _raise_old_resize, _unchanged)],
}
_CHANGES["QuantizeLinear"].append((23, _unchanged, _lower_quantization))
for _op in ("ReduceMax", "ReduceMin"):
    _CHANGES[_op].append((20, _unchanged, _lower_boolean_extreme))
