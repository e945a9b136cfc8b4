"""ONNX Runtime's transpose optimiser: one pass that pushes Transposes down until they cancel."""

from collections.abc import Mapping

from onnx_partition.model.typed_graph import Node
from onnx_partition.model.walk import attribute
from onnx_partition.placement.layout.absorbers import ABSORBERS
from onnx_partition.placement.layout.editor import Editor, perm_of
from onnx_partition.placement.layout.operators import ONLY_ON_CPU, PASSAGES
from onnx_partition.placement.layout.perms import Perm, inverse, moves_channels, permuted
from onnx_partition.placement.layout.quantized import DEQUANTIZE, mend_units, weight_dequantizer
from onnx_partition.placement.layout.transposing import transpose_input, transpose_outputs
from onnx_partition.providers.folders import release_number
from onnx_partition.providers.provider import Provider

_UNKNOWN_RANK = 5
# After 1.24, a Transpose is pushed onto a tensor with several readers only towards one that undoes it.
_MINDS_SHARING = (1, 25)


class Pusher:
    """Works for one provider, on its nodes and the free ones. For a device it is eager to move channels."""

    def __init__(self, editor: Editor, provider: Provider, placed: Mapping[Node, Provider]) -> None:
        self._editor, self._provider, self._placed = editor, provider, placed
        self._ahead: dict[str, set[Perm | None]] = {}
        """For a tensor, the orders of the Transposes that one pushed from there could meet."""
        self._minds_sharing = release_number(provider.release) >= _MINDS_SHARING
        self._blocker: dict[str, Node | None] = {}

    def run(self) -> None:
        editor = self._editor
        nodes = editor.in_order()
        for node in reversed(nodes):
            passage = self._has_handler(node) and PASSAGES.get(node.key)
            if node.key == "Transpose":
                self._ahead.setdefault(node.inputs[0], set()).add(perm_of(node))
            elif passage and (met := {perm for name in node.outputs for perm in self._ahead.get(name, ())}):
                for slot in passage.slots(editor, node):
                    self._ahead.setdefault(node.inputs[slot], set()).update(met)
        for node in nodes:
            if self._has_handler(node) and self._may_change(node) and node in editor.nodes:
                self._visit(node)
        if any(node.op_type == DEQUANTIZE for node in nodes):
            mend_units(editor, list(filter(self._may_change, editor.in_order())))

    def _may_change(self, node: Node) -> bool:
        return self._placed.get(node, self._provider) is self._provider

    def _has_handler(self, node: Node) -> bool:
        known = node.key in PASSAGES or node.key in ABSORBERS
        return known and node.signature is not None and node not in self._editor.layout.converted

    def _visit(self, node: Node) -> None:
        editor = self._editor
        if not any(editor.made_by(name, "Transpose") for name in node.inputs):
            return
        if node.key in ONLY_ON_CPU and not self._provider.is_cpu:
            return
        slots = PASSAGES[node.key].slots(editor, node) if node.key in PASSAGES else [0]
        tried = set()
        for slot in slots:
            transpose = editor.producers.get(node.inputs[slot])
            perm = perm_of(transpose)
            if transpose is None or perm is None or perm in tried:
                continue
            tried.add(perm)
            if self._pays(node, slots, perm) and self._push(node, slots, transpose, perm):
                return

    def _push(self, node: Node, slots: list[int], transpose: Node, perm: Perm) -> bool:
        editor, frames = self._editor, self._editor.layout.frames
        if node.key in ABSORBERS:
            return ABSORBERS[node.key](editor, node, transpose, perm)
        after = PASSAGES[node.key].prepare(editor, node, perm)
        if after is None:
            return False
        for slot in slots:
            transpose_input(editor, node, slot, inverse(perm))
        transpose_outputs(editor, node, after)
        frames[node] = permuted(perm, frames[node]) if node in frames else perm
        return True

    def _pays(self, node: Node, slots: list[int], perm: Perm) -> bool:
        """A Transpose costs as much as it has axes longer than 1, and the sum must fall."""
        if node.key == "Transpose" or self._is_eager(node, perm):
            return True
        cost = sum(self._input_cost(node.inputs[slot], perm) for slot in slots)
        if cost < 0 and node.key in PASSAGES and not any(self._may_end(name, perm) for name in node.outputs):
            cost += max(map(self._weight, node.outputs))
        return cost < 0

    def _may_end(self, name: str, perm: Perm) -> bool:
        """Whether a Transpose put after this output is expected to merge with a later one."""
        ahead = self._ahead.get(name, set())
        if not self._minds_sharing or self._editor.only_reader(name):
            return bool(ahead)
        return inverse(perm) in ahead and not self._editor.is_held(name)

    def _is_eager(self, node: Node, perm: Perm) -> bool:
        if not self._provider.is_cpu:
            return node.op_type != "Concat" and moves_channels(perm)
        is_quantized = node.graph.type(node.inputs[0]).name in ("int8", "uint8")
        is_linear = node.key == "Resize" and attribute(node.proto, "mode") == "linear"
        return node.key == "MaxPool" or (is_linear and is_quantized)

    def _input_cost(self, name: str, perm: Perm) -> int:
        editor = self._editor
        if editor.graph.constant(name) is not None or weight_dequantizer(editor, name):
            return 0
        maker = editor.producers.get(name)
        if maker and maker.op_type == DEQUANTIZE:
            maker = editor.producers.get(maker.inputs[0])
            if maker and maker.op_type == "Squeeze":
                maker = editor.producers.get(maker.inputs[0])
        found = perm_of(maker)
        if maker is None or found is None:
            return self._weight(name)
        return -self._weight(name) if found == perm and self._may_vanish(maker.outputs[0]) else 0

    def _may_vanish(self, name: str) -> bool:
        """Whether every reader could let a Transpose pass. Remembered, since a tensor may have many."""
        readers = self._editor.readers(name)
        known = self._blocker.get(name)
        if name not in self._blocker or (known and known not in readers):
            self._blocker[name] = next((node for node in readers if not self._has_handler(node)), None)
        return self._blocker[name] is None and not self._editor.is_held(name)

    def _weight(self, name: str) -> int:
        shape = self._editor.shape(name)
        return _UNKNOWN_RANK if shape is None else sum(size != 1 for size in shape)
