"""Runs a node in another element type. All but `narrow` provably lose nothing."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from onnx import NodeProto

from onnx_partition.model.schemas import RANDOM, find_schema
from onnx_partition.model.walk import attribute, subgraphs
from onnx_partition.rewrites.builder import Builder, saturates, target_of
from onnx_partition.rewrites.elements import holds, numpy_type
from onnx_partition.rewrites.families import shapes
from onnx_partition.rewrites.graph import SourceGraph
from onnx_partition.rewrites.nodes import InapplicableError, input_at, padded_inputs, require
from onnx_partition.rewrites.rule import HAZARD, TYPE_REFUSED, rewrite
from onnx_partition.rewrites.tensors import Array

_RESHAPES = (
    "DepthToSpace Expand Flatten Gather Identity Reshape Slice SpaceToDepth Squeeze Tile Transpose Unsqueeze"
)
PICKS = f"""{_RESHAPES} ArgMax ArgMin Clip Concat Equal GatherElements GatherND Greater GreaterOrEqual
    IsInf IsNaN Less LessOrEqual Max MaxPool Min NonZero Pad Relu Shape Sign Size Split TopK Trilu Where"""
"""These only move, pick or compare values, so they give the same result in any type that holds them."""
_ROUNDED_ONCE = "Add Sub Mul Div Sqrt"
"""Computing one of these in float64 and rounding to float32 gives exactly the float32 result."""
SMALL = ("bool", "int8", "uint8", "int16", "uint16")


def _slots(g: Builder, node: NodeProto, element: str) -> list[int]:
    """The inputs that hold data, and may be of this type."""
    schema = None if node.domain else find_schema("", node.op_type, g.opset)
    if schema is None or not schema.inputs or any(subgraphs(node)) or node.op_type in RANDOM:
        raise InapplicableError
    formals = [schema.inputs[min(slot, len(schema.inputs) - 1)] for slot in range(len(node.input))]
    return [
        slot
        for slot, formal in enumerate(formals)
        if node.input[slot] and f"tensor({element})" in formal.types and formal.type_str != "Tind"
    ]


def _in_types(g: Builder, node: NodeProto, changes: Mapping[str, str]) -> list[str]:
    """The node with inputs cast as `changes` says, and its results cast back."""
    inputs = list(node.input)
    for old, new in changes.items():
        for slot in _slots(g, node, new):
            if g.element(node.input[slot]) == old:
                inputs[slot] = _converted(g, node.input[slot], new)
    require(inputs != list(node.input))
    results = g.again(node, inputs)
    return [old and g.cast(new, g.element(old)) for old, new in zip(node.output, results, strict=True)]


def _converted(g: Builder, name: str, element: str) -> str:
    """Constants beyond the type's range stand for "no limit", so they stop at its ends."""
    value = g.value(name)
    if value is None:
        return g.cast(name, element)
    if not holds(element, g.element(name)) and element in ("int32", "float"):
        limits = np.iinfo(np.int32) if element == "int32" else np.finfo(np.float32)
        value = np.where(np.isfinite(value), value.clip(limits.min, limits.max), value)
    return g.constant(value, element)


@rewrite("undo-widening", f"Cast {PICKS} {_ROUNDED_ONCE}", TYPE_REFUSED, suggested=False)
def undo_widening(g: Builder, node: NodeProto) -> list[str]:
    """Works in the narrow type where every input was cast up from it and the result cannot differ."""
    if node.op_type == "Cast":
        source = g.narrowest(node.input[0])
        require(source != node.input[0] and saturates(node) and target_of(node) != "string")
        return [g.cast(source, target_of(node))]
    wide = g.element(node.input[-1 if node.op_type == "Where" else 0])
    fitting = (kind for kind in ("float", "int32") if _can_work_in(g, node, wide, kind))
    narrow = next(fitting, wide)
    require(narrow != wide and (holds(wide, narrow) or wide == "int64"))
    # A bound that is left out is the largest number of the type.
    require(node.op_type != "Clip" or wide != "double" or all(padded_inputs(node, 3)))
    if node.op_type in _ROUNDED_ONCE.split():
        readers = g.graph.readers.get(node.output[0], [])
        require(wide == "double" and narrow == "float" and node.output[0] not in g.graph.outputs)
        require(all(reader.op_type == "Cast" and target_of(reader) == narrow for reader in readers))
    return _in_types(g, node, {wide: narrow})


def _can_work_in(g: Builder, node: NodeProto, wide: str, narrow: str) -> bool:
    """Whether the narrow type holds every input that would be cast to it, of which one at least varies."""
    names = [node.input[slot] for slot in _slots(g, node, narrow) if g.element(node.input[slot]) == wide]
    varying = [name for name in names if g.value(name) is None]
    return (
        bool(varying)
        and all(holds(narrow, g.element(g.narrowest(name))) for name in varying)
        and all(_survives(g.known(name), narrow) for name in names if name not in varying)
    )


def _survives(value: Array, element: str) -> bool:
    """Compares Python's numbers, because NumPy would round a large integer to compare it with a float."""
    with np.errstate(all="ignore"):
        pairs = zip(value.ravel().tolist(), value.astype(numpy_type(element)).ravel().tolist(), strict=True)
    return all(old == new or (math.isnan(old) and math.isnan(new)) for old, new in pairs)


def _cast_after(graph: SourceGraph, node: NodeProto) -> Iterator[NodeProto | None]:
    while reader := graph.only_reader(node.output[0], "Cast", *_RESHAPES.split()):
        if reader.op_type == "Cast" or reader.input[0] != node.output[0]:
            break
        node = reader
    yield from graph.readers.get(node.output[0], [])


@rewrite("cast-early", _RESHAPES, TYPE_REFUSED, locate=_cast_after, suggested=False)
def cast_early(g: Builder, node: NodeProto) -> str:
    """Moves a Cast ahead of the reshaping before it; the indices of a Gather count as cast to int32."""
    require(node.op_type in ("Cast", "Gather") and not node.domain and saturates(node))
    gathers = node.op_type == "Gather"
    require(not gathers or g.size(node.input[0], attribute(node, "axis", 0)) < 2**31)
    name = node.input[1 if gathers else 0]
    chain: list[NodeProto] = []
    while len(chain) < 16 and (step := g.producer(name, *_RESHAPES.split())):
        chain.append(step)
        name = step.input[0]
    element = "int32" if gathers else target_of(node)
    require(chain and g.element(name) not in (element, "string") and name not in g.graph.weights)
    name = g.cast(name, element)
    for step in reversed(chain):
        (name,) = g.again(step, [name, *step.input[1:]])
    return g.again(node, [node.input[0], name])[0] if gathers else name


@rewrite("cast-as-select", codes=TYPE_REFUSED, locate=SourceGraph.feeders)
def cast_as_select(g: Builder, node: NodeProto) -> str:
    """A Cast of booleans as Where, which stays with the other nodes of its result's type."""
    require(node.op_type == "Cast" and g.element(node.input[0]) == "bool")
    require(target_of(node) in ("int64", "double"))
    one, zero = (g.constant(value, target_of(node)) for value in (1, 0))
    if negation := g.producer(node.input[0], "Not"):
        return g.op("Where", negation.input[0], zero, one)
    return g.op("Where", node.input[0], one, zero)


@rewrite("fold-quantized", codes=("pinned",), locate=SourceGraph.feeders)
def fold_quantized(g: Builder, node: NodeProto) -> str:
    """Replaces a quantised constant by its value, which ONNX Runtime would compute in every run."""
    require(node.op_type == "DequantizeLinear")
    scale, zero = scale_and_zero(g, node)
    if (rounding := g.producer(node.input[0], "QuantizeLinear")) is not None:
        step, offset = scale_and_zero(g, rounding)
        whole = np.clip(np.rint(g.known(rounding.input[0]) / step) + offset, *integer_range(g, rounding))
    else:
        whole = g.known(node.input[0])
    require(whole.size)  # The optimiser takes an Add or a Mul with an empty constant to do nothing.
    return g.constant((whole.astype(np.float32) - zero) * scale, g.element(node.output[0]))


@rewrite("round-in-float", "QuantizeLinear")
def round_in_float(g: Builder, node: NodeProto) -> str:
    """QuantizeLinear as Div, Round and Cast."""
    require(g.element(node.input[0]) == "float")
    scale, zero = scale_and_zero(g, node)
    whole = g.op("Add", g.op("Round", g.op("Div", node.input[0], scale)), zero)
    low, high = integer_range(g, node)
    # NaN becomes the lowest value, as in the kernel.
    clipped = g.op("Where", g.op("Greater", whole, low), g.op("Clip", whole, low, high), low)
    return g.cast(clipped, g.element(node.output[0]))


def integer_range(g: Builder, quantize: NodeProto) -> tuple[int, int]:
    element = g.element(quantize.output[0])
    require(element in SMALL)
    limits = np.iinfo(numpy_type(element))
    return limits.min, limits.max


def scale_and_zero(g: Builder, node: NodeProto) -> tuple[float, int]:
    """Those of a QuantizeLinear or DequantizeLinear that has one of each."""
    scale, zero = (g.known(name) if name else np.array(0) for name in padded_inputs(node, 3)[1:])
    require(scale.size == 1 and scale.dtype == np.float32)
    return scale.item(), zero.item()


@rewrite("widen-to-float", codes=(*TYPE_REFUSED, "no-provider", "half-shader", "half-overflow"))
def widen_to_float(g: Builder, node: NodeProto) -> list[str]:
    """Computes 16-bit floats in float32, and moves or compares booleans and small integers in it."""
    require(node.op_type not in ("Cast", "CastLike", "BitCast", "QuantizeLinear", "DequantizeLinear"))
    # The rounding of its own type is what hides the scores of a row that is all masked.
    require(node.op_type != "Attention" or not input_at(node, 3))
    exact = SMALL if node.op_type in PICKS.split() else ()
    return _in_types(g, node, dict.fromkeys(("float16", "bfloat16", *exact), "float"))


@rewrite("widen-to-int32", PICKS, TYPE_REFUSED, suggested=False)
def widen_to_int32(g: Builder, node: NodeProto) -> list[str]:
    """Moves or compares booleans and small integers in int32."""
    return _in_types(g, node, dict.fromkeys(SMALL, "int32"))


@rewrite("widen-to-double", "MaxPool RoiAlign", (HAZARD,))
def widen_to_double(g: Builder, node: NodeProto) -> list[str]:
    """Computes in float64, and so on the CPU, a node that the provider gets wrong in every spelling."""
    return _in_types(g, node, dict.fromkeys(("float16", "float"), "double"))


@rewrite("narrow", codes=TYPE_REFUSED, lossy=True)
def narrow(g: Builder, node: NodeProto) -> list[str]:
    """Computes float64 in float32, and int64 in int32."""
    changes = {"double": "float", "int64": "int32"}
    if node.op_type == "Cast":
        source, element = g.narrowest(node.input[0]), target_of(node)
        through = changes.get(element, element) if g.element(source) not in changes else element
        require(source != node.input[0] or through != element)
        return [g.cast(g.cast(source, through), element)]
    if node.op_type == "ConstantOfShape":
        shapes.fill_on_device.replace(g, node)
        node = g.nodes[-1]
    require(node.op_type not in ("CastLike", "BitCast"))
    return _in_types(g, node, changes)
