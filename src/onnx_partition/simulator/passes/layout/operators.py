"""The operators that a Transpose can pass, and the order that it then has to restore."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from onnx_partition.model.typed_graph import Node
from onnx_partition.model.walk import attribute
from onnx_partition.simulator.passes.layout.editor import LayoutEditor
from onnx_partition.simulator.passes.layout.perms import (
    Perm,
    counted_from_zero,
    inverse,
    moves_channels,
    permuted,
    with_axes,
    without_axes,
)
from onnx_partition.simulator.passes.layout.transposing import raise_rank, reorder_list

Slots = Callable[[LayoutEditor, Node], list[int]]


def _first(editor: LayoutEditor, node: Node) -> list[int]:
    return [0]


def _all(editor: LayoutEditor, node: Node) -> list[int]:
    return list(range(len(node.inputs)))


def _not_scalars(editor: LayoutEditor, node: Node) -> list[int]:
    return [slot for slot, name in enumerate(node.inputs) if editor.shape(name) != ()]


@dataclass(frozen=True, slots=True)
class Handler:
    prepare: Callable[[LayoutEditor, Node, Perm], Perm | None]
    """Readies the node's other inputs, and gives the Transpose for its outputs. None if it cannot pass."""
    slots: Slots = _first


def _always(editor: LayoutEditor, node: Node, perm: Perm) -> Perm:
    return perm


def _broadcasting(slots: Slots) -> Handler:
    def prepare(editor: LayoutEditor, node: Node, perm: Perm) -> Perm | None:
        chosen = slots(editor, node)
        shapes = [editor.shape(node.inputs[slot]) for slot in chosen]
        if any(shape is None or len(shape) > len(perm) for shape in shapes):
            return None
        for slot in chosen:
            raise_rank(editor, node, slot, len(perm))
        return perm

    return Handler(prepare, slots)


def _dropping(
    editor: LayoutEditor, node: Node, perm: Perm, axes: Iterable[int] | None, keep: int = 0
) -> Perm | None:
    found = None if axes is None else counted_from_zero(axes, len(perm))
    if found is None:
        return None
    if keep:
        return perm
    return without_axes(perm, permuted(editor.layout.axis_orders.get(node, range(len(perm))), found))


def _softmax(editor: LayoutEditor, node: Node, perm: Perm) -> Perm | None:
    """Before opset 13 the axis splits the tensor into rows and columns, and no axis may change sides."""
    if editor.opset >= 13:
        return perm
    axis = counted_from_zero([attribute(node.proto, "axis", 1)], len(perm))
    return perm if axis and all(source < axis[0] for source in perm[: axis[0]]) else None


def _reduce(editor: LayoutEditor, node: Node, perm: Perm) -> Perm | None:
    axes, keep = editor.axes(node), attribute(node.proto, "keepdims", 1)
    if axes == [] or (axes is None and not any(node.inputs[1:])):
        return perm if keep or attribute(node.proto, "noop_with_empty_axes", 0) else ()
    return _dropping(editor, node, perm, axes, keep)


def _arg_extreme(editor: LayoutEditor, node: Node, perm: Perm) -> Perm | None:
    return _dropping(
        editor, node, perm, [attribute(node.proto, "axis", 0)], attribute(node.proto, "keepdims", 1)
    )


def _squeeze(editor: LayoutEditor, node: Node, perm: Perm) -> Perm | None:
    return _dropping(editor, node, perm, editor.axes(node))


def _gather(editor: LayoutEditor, node: Node, perm: Perm) -> Perm | None:
    is_one_index = editor.graph.constant(node.inputs[1]) is not None and editor.shape(node.inputs[1]) == ()
    if not is_one_index or editor.shape(node.inputs[0]) is None:
        return None
    return _dropping(editor, node, perm, [attribute(node.proto, "axis", 0)])


def _unsqueeze(editor: LayoutEditor, node: Node, perm: Perm) -> Perm | None:
    axes = editor.axes(node)
    added = None if axes is None else counted_from_zero(axes, len(perm) + len(axes))
    return None if added is None else with_axes(perm, added)


def _slice(editor: LayoutEditor, node: Node, perm: Perm) -> Perm | None:
    if node.input(3):
        return None if editor.axes(node, 3) is None else perm
    starts = editor.shape(node.inputs[1]) if len(node.inputs) > 1 else (1,)
    return perm if starts and isinstance(starts[0], int) else None


def _both_ends(perm: Perm) -> Perm:
    return (*perm, *(axis + len(perm) for axis in perm))


def _pad(editor: LayoutEditor, node: Node, perm: Perm) -> Perm:
    reorder_list(editor, node, 1, _both_ends(inverse(perm)))
    return perm


def _tile(editor: LayoutEditor, node: Node, perm: Perm) -> Perm:
    reorder_list(editor, node, 1, inverse(perm))
    return perm


def _resize(editor: LayoutEditor, node: Node, perm: Perm) -> Perm | None:
    if len(perm) != 4 or not moves_channels(perm):
        return None
    for slot in range(1, len(node.inputs)):
        is_region = slot == 1 and len(node.inputs) > 2
        reorder_list(editor, node, slot, _both_ends(inverse(perm)) if is_region else inverse(perm))
    return perm


def _pool(editor: LayoutEditor, node: Node, perm: Perm) -> Perm | None:
    """The CPU has channels-last pools for 8-bit integers."""
    is_quantized = editor.graph.type(node.inputs[0]).name in ("int8", "uint8")
    # A Transpose that has passed the node has switched its layout.
    is_last = bool(attribute(node.proto, "channels_last", 0)) != (node in editor.layout.axis_orders)
    wanted = (0, len(perm) - 1, *range(1, len(perm) - 1))
    fits = (inverse(perm) if is_last else perm) == wanted
    return perm if is_quantized and fits and not any(node.outputs[1:]) else None


_ELEMENTWISE = """
    Abs Acos Acosh Asin Asinh Atan Atanh Cast CastLike Ceil Celu Clip Cos Cosh DequantizeLinear Elu Erf Exp
    Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Neg Not QuantizeLinear Reciprocal Relu
    Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Split Sqrt Tan Tanh ThresholdedRelu
    com.microsoft:DequantizeLinear com.microsoft:QuantizeLinear com.microsoft:QLinearLeakyRelu
    com.microsoft:QLinearSigmoid
"""
_BROADCASTING = """
    Add And BitShift Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow PRelu Sub
    Sum Where Xor
"""
_REDUCING = """
    ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare com.microsoft:QLinearReduceMean
"""
HANDLERS = {
    key: handler
    for keys, handler in {
        _ELEMENTWISE: Handler(_always),
        _BROADCASTING: _broadcasting(_not_scalars),
        _REDUCING: Handler(_reduce),
        "ArgMax ArgMin": Handler(_arg_extreme),
        "Concat": Handler(_always, _all),
        "Gather": Handler(_gather),
        "Hardmax LogSoftmax Softmax com.microsoft:QLinearSoftmax": Handler(_softmax),
        "MaxPool com.microsoft:QLinearAveragePool com.microsoft:QLinearGlobalAveragePool": Handler(_pool),
        "Pad": Handler(_pad),
        "Resize": Handler(_resize),
        "Slice": Handler(_slice),
        "Squeeze": Handler(_squeeze),
        "Tile": Handler(_tile),
        "Unsqueeze": Handler(_unsqueeze),
        "com.microsoft:QLinearAdd com.microsoft:QLinearMul": _broadcasting(lambda editor, node: [0, 3]),
        "com.microsoft:QLinearConcat": Handler(_always, lambda editor, node: _all(editor, node)[2::3]),
    }.items()
    for key in keys.split()
}
ONLY_ON_CPU = ("MaxPool", "Resize")
"""These pass only once the CPU has them, since other providers know one layout."""
