"""Gives a node an input or an output in another order, at the least cost that ONNX Runtime finds."""

from onnx_partition.model.typed_graph import Node
from onnx_partition.simulator.passes.layout.editor import LayoutEditor, perm_of
from onnx_partition.simulator.passes.layout.perms import Perm, inverse, is_identity, permuted, with_axes
from onnx_partition.simulator.passes.layout.quantized import (
    DEQUANTIZE,
    plain_dequantizer,
    requantize_after,
    weight_dequantizer,
)
from onnx_partition.simulator.passes.layout.state import Shape


def transpose_input(editor: LayoutEditor, node: Node, slot: int, perm: Perm) -> None:
    name = node.inputs[slot]
    shape = _permuted_shape(editor, name, perm)
    if weight := _editable_weight(editor, node, slot):
        if editor.graph.type(name).elements != 1:
            _change_weight(editor, weight, name, shape, "Transpose", perm=inverse(perm))
        return
    dequantizer = plain_dequantizer(editor, name)
    earlier = editor.graph.producers.get(dequantizer.inputs[0] if dequantizer else name)
    first = perm_of(earlier)
    if earlier and first == inverse(perm):
        _bypass(editor, node, slot, dequantizer, earlier, shape)
    elif earlier and first is not None and len(first) == len(perm) and not dequantizer:
        made = editor.derive(name, shape)
        editor.add("Transpose", earlier.inputs[:1], made, perm=permuted(first, perm))
        editor.set_input(node, slot, made)
        editor.remove_if_unused(earlier)
    elif (known := editor.transposed(name, perm)) and known not in node.outputs:
        editor.set_input(node, slot, known)
    else:
        made = editor.derive(name, shape)
        editor.add("Transpose", [name], made, perm=perm)
        editor.set_input(node, slot, made)
        _requantize(editor, name)


def raise_rank(editor: LayoutEditor, node: Node, slot: int, rank: int) -> None:
    """Spells out the leading axes that broadcasting implies."""
    name = node.inputs[slot]
    old = editor.shape(name) or ()
    axes = tuple(range(rank - len(old)))
    if not axes:
        return
    shape = (1,) * len(axes) + old
    if weight := _editable_weight(editor, node, slot):
        _change_weight(editor, weight, name, shape, "Squeeze", axes=axes)
        return
    dequantizer = plain_dequantizer(editor, name)
    squeeze = editor.made_by(dequantizer.inputs[0] if dequantizer else name, "Squeeze")
    if squeeze and squeeze not in editor.layout.axis_orders and editor.axes(squeeze) == list(axes):
        _bypass(editor, node, slot, dequantizer, squeeze, shape)
        return
    made = editor.derive(name, shape, "unsqueezed")
    unsqueeze = editor.add("Unsqueeze", [name], made, axes=axes)
    editor.set_input(node, slot, made)
    if (perm := perm_of(editor.graph.producers.get(name))) is not None:
        transpose_input(editor, unsqueeze, 0, inverse(perm))
        transpose_output(editor, unsqueeze, 0, with_axes(perm, axes))
    else:
        _requantize(editor, name)


def transpose_output(editor: LayoutEditor, node: Node, slot: int, perm: Perm) -> None:
    """The node's result now lacks `perm`, which a Transpose after it supplies."""
    if name := node.outputs[slot]:
        made = editor.displace(node, slot, _permuted_shape(editor, name, inverse(perm)))
        editor.add("Transpose", [made], name, perm=perm)


def transpose_outputs(editor: LayoutEditor, node: Node, perm: Perm) -> None:
    if not is_identity(perm):
        for slot in range(len(node.outputs)):
            transpose_output(editor, node, slot, perm)


def reorder_list(editor: LayoutEditor, node: Node, slot: int, perm: Perm) -> None:
    """For an input with an entry for each axis, such as pads. A computed one needs a Gather."""
    name = node.input(slot)
    if not name or (editor.graph.constant(name) is not None and editor.shape(name) in ((0,), (len(perm),))):
        return
    made = editor.derive(name, editor.shape(name))
    editor.add("Gather", [name, editor.integers(name, perm)], made)
    editor.set_input(node, slot, made)


def _permuted_shape(editor: LayoutEditor, name: str, perm: Perm) -> Shape | None:
    shape = editor.shape(name)
    return permuted(shape, perm) if shape is not None and len(shape) == len(perm) else shape


def _editable_weight(editor: LayoutEditor, node: Node, slot: int) -> tuple[Node, int] | None:
    """The slot at which a constant is read, by the node itself or by a DequantizeLinear before it."""
    if dequantizer := weight_dequantizer(editor, node.inputs[slot]):
        node, slot = dequantizer, 0
    name = node.inputs[slot]
    return (node, slot) if editor.is_own_constant(name) and not editor.keeps_name(name) else None


def _change_weight(
    editor: LayoutEditor, weight: tuple[Node, int], seen_as: str, shape: Shape | None, undo: str, **how: Perm
) -> None:
    """The constant changes in place, and its other readers get a node that changes it back in each run."""
    reader, slot = weight
    name = reader.inputs[slot]
    editor.set_input(reader, slot, "")
    if editor.readers(name):
        restored = editor.derive(name, editor.shape(name), "restored")
        editor.redirect(name, restored)
        editor.add(undo, [name], restored, "", **how)
    editor.set_input(reader, slot, name)
    editor.set_shape(name, shape)
    editor.set_shape(seen_as, shape)


def _bypass(
    editor: LayoutEditor, node: Node, slot: int, dequantizer: Node | None, undone: Node, shape: Shape | None
) -> None:
    if dequantizer:
        editor.set_shape(node.inputs[slot], shape)
        node, slot = dequantizer, 0
    editor.set_input(node, slot, undone.inputs[0])
    editor.remove_if_unused(undone)


def _requantize(editor: LayoutEditor, name: str) -> None:
    if dequantizer := editor.made_by(name, DEQUANTIZE):
        requantize_after(editor, dequantizer)
