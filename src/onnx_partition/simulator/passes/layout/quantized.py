"""Keeps each Transpose of a quantised model between a DequantizeLinear and a QuantizeLinear."""

from onnx_partition.model.typed_graph import Node
from onnx_partition.model.walk import attribute
from onnx_partition.simulator.passes.layout.editor import LayoutEditor, perm_of
from onnx_partition.simulator.passes.layout.perms import permuted

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
_TYPED_QUANTIZE = 21


def plain_dequantizer(editor: LayoutEditor, name: str) -> Node | None:
    """The DequantizeLinear that makes a tensor, unless it works in blocks."""
    node = editor.made_by(name, DEQUANTIZE)
    return node if node and _is_plain(editor, node) else None


def weight_dequantizer(editor: LayoutEditor, name: str) -> Node | None:
    """As `plain_dequantizer`, if it turns a constant into one node's weight."""
    node = plain_dequantizer(editor, name)
    if node is None or editor.graph.constant(node.inputs[0]) is None or editor.keeps_name(node.inputs[0]):
        return None
    return node if editor.only_reader(name) else None


def requantize_after(editor: LayoutEditor, dequantizer: Node) -> None:
    """Turns `DequantizeLinear, node` into `DequantizeLinear, node, QuantizeLinear, DequantizeLinear`."""
    node, element = editor.only_reader(dequantizer.outputs[0]), editor.graph.type(dequantizer.inputs[0]).name
    untyped = len(dequantizer.inputs) < 3 and (editor.opset < _TYPED_QUANTIZE or dequantizer.domain)
    can_make = element == "uint8" if untyped else element != "int32"
    if node and can_make and _is_plain(editor, dequantizer):
        _insert_pair(editor, node, 0, dequantizer, element)


def fix_quantized_units(editor: LayoutEditor, nodes: list[Node]) -> None:
    """Folds Transposes of weights, and completes or drops pairs of quantisers around the others.

    `nodes` are those that may be changed, in running order.
    """
    for node in nodes:
        if node.op_type in ("Transpose", "Squeeze"):
            _fold(editor, node)
    for node in nodes:
        if node not in editor.nodes:
            continue
        if node.op_type == QUANTIZE:
            _drop_empty_pair(editor, node)
        elif node.op_type == "Transpose":
            _complete_unit(editor, node)


def _is_plain(editor: LayoutEditor, node: Node) -> bool:
    scale = editor.shape(node.inputs[1]) if len(node.inputs) > 1 else None
    if scale is None:
        return False
    if scale in ((), (1,)):
        return True
    return not attribute(node.proto, "block_size", 0) and editor.shape(node.inputs[0]) is not None


def _insert_pair(editor: LayoutEditor, node: Node, slot: int, like: Node, element: str) -> None:
    result = node.outputs[slot]
    shape = editor.shape(result)
    source = editor.displace(node, slot, shape, "unquantized")
    packed = editor.derive(result, shape, "quantized", element)
    editor.add(QUANTIZE, [source, *like.inputs[1:]], packed, like.domain)
    editor.add(DEQUANTIZE, [packed, *like.inputs[1:]], result, like.domain)


def _fold(editor: LayoutEditor, node: Node) -> None:
    source, result = node.inputs[0], node.outputs[0]
    shape, perm = editor.shape(source), perm_of(node)
    if shape is None or not editor.is_own_constant(source) or not editor.readers(result):
        return
    if perm is not None and len(perm) == len(shape):
        shape = permuted(shape, perm)
    elif node.op_type == "Squeeze" and editor.axes(node) is not None:
        shape = editor.shape(result) or ()
    else:
        return
    editor.redirect(result, editor.derive_constant(source, shape))
    editor.remove_if_unused(node)


def _complete_unit(editor: LayoutEditor, transpose: Node) -> None:
    source, result = transpose.inputs[0], transpose.outputs[0]
    readers, producer = editor.readers(result), editor.graph.producers.get(source)
    if producer and producer.op_type == DEQUANTIZE:
        if len(readers) <= 1 and all(reader.op_type != QUANTIZE for reader in readers):
            requantize_after(editor, producer)
        return
    quantizer = editor.only_reader(result)
    if producer and quantizer and quantizer.op_type == QUANTIZE and len(editor.readers(source)) == 1:
        element = editor.graph.type(quantizer.outputs[0]).name
        if _is_plain(editor, quantizer):
            _insert_pair(editor, producer, producer.outputs.index(source), quantizer, element)


def _drop_empty_pair(editor: LayoutEditor, quantizer: Node) -> None:
    dequantizer = editor.made_by(quantizer.inputs[0], DEQUANTIZE)
    if not dequantizer or not editor.only_reader(quantizer.inputs[0]):
        return
    source, result = dequantizer.inputs[0], quantizer.outputs[0]
    if not _undo_each_other(editor, dequantizer, quantizer):
        return
    producer = editor.graph.producers.get(source)
    if editor.only_reader(result):
        editor.redirect(result, source)
    elif (
        result in editor.graph.outputs
        and not editor.readers(result)
        and producer
        and editor.only_reader(source)
    ):
        editor.set_output(producer, producer.outputs.index(source), result)
    else:
        return
    editor.remove(quantizer)
    editor.remove(dequantizer)


def _undo_each_other(editor: LayoutEditor, dequantizer: Node, quantizer: Node) -> bool:
    kinds = {editor.graph.type(name).name for name in (dequantizer.inputs[0], quantizer.outputs[0])}
    if dequantizer.domain != quantizer.domain or len(kinds) > 1:
        return False
    for slot in (1, 2):
        names = [node.input(slot) for node in (dequantizer, quantizer)]
        found = [editor.values(name) for name in names if name]
        if names[0] != names[1] and (None in found or found[0] != found[-1]):
            return False
        if len(found) == 1 and any(found[0] or ()):
            return False
    return True
