"""The operators at which a Transpose ends: another Transpose, a Reshape, a Shape."""

import math
from collections.abc import Callable
from copy import deepcopy

from onnx_partition.model.typed_graph import Node
from onnx_partition.model.walk import attribute
from onnx_partition.simulator.passes.layout.editor import LayoutEditor, perm_of
from onnx_partition.simulator.passes.layout.perms import Perm, inverse, is_identity, permuted
from onnx_partition.simulator.passes.layout.transposing import transpose_input, transpose_output


def _shape(editor: LayoutEditor, node: Node, transpose: Node, perm: Perm) -> bool:
    result = node.outputs[0]
    transpose_input(editor, node, 0, inverse(perm))
    order = perm[attribute(node.proto, "start", 0) : attribute(node.proto, "end")]
    editor.add("Gather", [editor.displace(node, 0, (len(perm),)), editor.integers(result, order)], result)
    return True


def _transpose(editor: LayoutEditor, node: Node, transpose: Node, perm: Perm) -> bool:
    second = perm_of(node)
    if second is None or len(second) != len(perm):
        return False
    _merge(editor, node, transpose, permuted(perm, second))
    return True


def _reshape(editor: LayoutEditor, node: Node, transpose: Node, perm: Perm) -> bool:
    before, after = (_static_shape(editor, name) for name in (node.inputs[0], node.outputs[0]))
    if not before or not after or len(node.inputs) < 2 or editor.graph.constant(node.inputs[1]) is None:
        return False
    if (second := _as_transpose(before, after)) is not None:
        _merge(editor, node, transpose, permuted(perm, second))
    elif len(before) == len(perm) and (pieces := _pieces(before, after)):
        editor.set_input(node, 0, transpose.inputs[0])
        order = inverse([axis for piece in permuted(pieces, inverse(perm)) for axis in piece])
        if not is_identity(order):
            transpose_output(editor, node, 0, order)
        editor.remove_if_unused(transpose)
    else:
        return False
    return True


def _merge(editor: LayoutEditor, node: Node, transpose: Node, both: Perm) -> None:
    source, result = transpose.inputs[0], node.outputs[0]
    if is_identity(both):
        editor.remove(node)
        _equate(editor, source, result)
    elif node.op_type == "Transpose":
        editor.set_input(node, 0, source)
        node.proto = deepcopy(node.proto)
        next(found for found in node.proto.attribute if found.name == "perm").ints[:] = both
    else:
        editor.remove(node)
        editor.add("Transpose", [source], result, perm=both)
    editor.remove_if_unused(transpose)


def _equate(editor: LayoutEditor, source: str, result: str) -> None:
    producer = editor.graph.producers.get(source)
    if not editor.keeps_name(result):
        editor.redirect(result, source)
    elif producer and not editor.keeps_name(source):
        editor.redirect(source, result)
        editor.set_output(producer, producer.outputs.index(source), result)
    else:
        editor.add("Identity", [source], result)


def _static_shape(editor: LayoutEditor, name: str) -> list[int] | None:
    shape = editor.shape(name) or ()
    sizes = [size for size in shape if isinstance(size, int) and size > 0]
    return sizes if len(sizes) == len(shape) else None


def _as_transpose(before: list[int], after: list[int]) -> Perm | None:
    """A Reshape that only moves axes of size 1 is a Transpose."""
    if len(before) != len(after) or [n for n in before if n > 1] != [n for n in after if n > 1]:
        return None
    axes = {is_one: iter([a for a, n in enumerate(before) if (n == 1) == is_one]) for is_one in (True, False)}
    return tuple(next(axes[size == 1]) for size in after)


def _pieces(before: list[int], after: list[int]) -> list[range] | None:
    """If a Reshape only splits axes: the new axes that each old one becomes."""
    pieces, start = [], 0
    for size in before:
        end = next((n for n in range(start + 1, len(after) + 1) if math.prod(after[start:n]) == size), None)
        if end is None:
            return None
        pieces.append(range(start, end))
        start = end
    return pieces if start == len(after) > len(before) else None


ABSORBERS: dict[str, Callable[[LayoutEditor, Node, Node, Perm], bool]] = {
    "Reshape": _reshape,
    "Shape": _shape,
    "Transpose": _transpose,
}
"""Each takes the node, the Transpose before it and its order, and tells whether it changed the graph."""
