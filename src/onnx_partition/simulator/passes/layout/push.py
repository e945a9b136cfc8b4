"""ONNX Runtime's transpose optimiser: one pass that pushes Transposes down until they cancel."""

from collections.abc import Mapping

from onnx_partition.model.typed_graph import Node
from onnx_partition.model.walk import attribute
from onnx_partition.providers.folders import release_number
from onnx_partition.providers.provider import Provider
from onnx_partition.simulator.passes.layout.absorbers import ABSORBERS
from onnx_partition.simulator.passes.layout.editor import LayoutEditor, perm_of
from onnx_partition.simulator.passes.layout.operators import HANDLERS, ONLY_ON_CPU
from onnx_partition.simulator.passes.layout.perms import Perm, inverse, moves_channels, permuted
from onnx_partition.simulator.passes.layout.quantized import (
    DEQUANTIZE,
    fix_quantized_units,
    weight_dequantizer,
)
from onnx_partition.simulator.passes.layout.transposing import transpose_input, transpose_outputs

_UNKNOWN_RANK = 5
# After 1.24, a Transpose is pushed onto a tensor with several readers only towards one that undoes it.
_CHECKS_SHARED_OUTPUTS = (1, 25)


class Pusher:
    """Pushes Transposes past one provider's nodes, and past those that no provider has claimed yet."""

    def __init__(self, editor: LayoutEditor, provider: Provider, placed: Mapping[Node, Provider]) -> None:
        self._editor, self._provider, self._placed = editor, provider, placed
        self._ahead: dict[str, set[Perm | None]] = {}
        """For a tensor, the orders of the Transposes that one pushed from there could meet."""
        self._checks_shared_outputs = release_number(provider.release) >= _CHECKS_SHARED_OUTPUTS
        self._blocker: dict[str, Node | None] = {}
        """For a tensor, a reader that no Transpose can pass."""

    def run(self) -> None:
        editor = self._editor
        nodes = editor.in_order()
        for node in reversed(nodes):
            handler = self._has_handler(node) and HANDLERS.get(node.key)
            if node.key == "Transpose":
                self._ahead.setdefault(node.inputs[0], set()).add(perm_of(node))
            elif handler and (met := {perm for name in node.outputs for perm in self._ahead.get(name, ())}):
                for slot in handler.slots(editor, node):
                    self._ahead.setdefault(node.inputs[slot], set()).update(met)
        for node in nodes:
            if self._has_handler(node) and self._may_change(node) and node in editor.nodes:
                self._visit(node)
        if any(node.op_type == DEQUANTIZE for node in nodes):
            fix_quantized_units(editor, list(filter(self._may_change, editor.in_order())))

    def _may_change(self, node: Node) -> bool:
        return self._placed.get(node, self._provider) is self._provider

    def _has_handler(self, node: Node) -> bool:
        known = node.key in HANDLERS or node.key in ABSORBERS
        return known and node.signature is not None and node not in self._editor.layout.converted

    def _visit(self, node: Node) -> None:
        editor = self._editor
        if not any(editor.made_by(name, "Transpose") for name in node.inputs):
            return
        if node.key in ONLY_ON_CPU and not self._provider.is_cpu:
            return
        slots = HANDLERS[node.key].slots(editor, node) if node.key in HANDLERS else [0]
        tried = set()
        for slot in slots:
            transpose = editor.graph.producers.get(node.inputs[slot])
            perm = perm_of(transpose)
            if transpose is None or perm is None or perm in tried:
                continue
            tried.add(perm)
            if self._lowers_cost(node, slots, perm) and self._push(node, slots, transpose, perm):
                return

    def _push(self, node: Node, slots: list[int], transpose: Node, perm: Perm) -> bool:
        editor, axis_orders = self._editor, self._editor.layout.axis_orders
        if node.key in ABSORBERS:
            return ABSORBERS[node.key](editor, node, transpose, perm)
        after = HANDLERS[node.key].prepare(editor, node, perm)
        if after is None:
            return False
        for slot in slots:
            transpose_input(editor, node, slot, inverse(perm))
        transpose_outputs(editor, node, after)
        axis_orders[node] = permuted(perm, axis_orders[node]) if node in axis_orders else perm
        return True

    def _lowers_cost(self, node: Node, slots: list[int], perm: Perm) -> bool:
        """Whether the push lowers the cost of the Transposes, each of which counts its axes longer than 1."""
        if node.key == "Transpose" or self._is_eager(node, perm):
            return True
        cost = sum(self._input_cost(node.inputs[slot], perm) for slot in slots)
        if cost < 0 and node.key in HANDLERS and not any(self._may_end(name, perm) for name in node.outputs):
            cost += max(map(self._cost, node.outputs))
        return cost < 0

    def _may_end(self, name: str, perm: Perm) -> bool:
        """Whether a Transpose put after this output is expected to merge with a later one."""
        ahead = self._ahead.get(name, set())
        if not self._checks_shared_outputs or self._editor.only_reader(name):
            return bool(ahead)
        return inverse(perm) in ahead and not self._editor.keeps_name(name)

    def _is_eager(self, node: Node, perm: Perm) -> bool:
        """Whether ONNX Runtime pushes whatever the cost, as it does a change of layout for a device."""
        if not self._provider.is_cpu:
            return node.op_type != "Concat" and moves_channels(perm)
        is_quantized = node.graph.type(node.inputs[0]).name in ("int8", "uint8")
        is_linear = node.key == "Resize" and attribute(node.proto, "mode") == "linear"
        return node.key == "MaxPool" or (is_linear and is_quantized)

    def _input_cost(self, name: str, perm: Perm) -> int:
        editor = self._editor
        if editor.graph.constant(name) is not None or weight_dequantizer(editor, name):
            return 0
        producer = editor.graph.producers.get(name)
        if producer and producer.op_type == DEQUANTIZE:
            producer = editor.graph.producers.get(producer.inputs[0])
            if producer and producer.op_type == "Squeeze":
                producer = editor.graph.producers.get(producer.inputs[0])
        found = perm_of(producer)
        if producer is None or found is None:
            return self._cost(name)
        return -self._cost(name) if found == perm and self._may_vanish(producer.outputs[0]) else 0

    def _may_vanish(self, name: str) -> bool:
        """Whether every reader could let a Transpose pass. Remembered, since a tensor may have many."""
        known = self._blocker.get(name)
        if name not in self._blocker or (known and name not in known.inputs):
            readers = self._editor.readers(name)
            self._blocker[name] = next((node for node in readers if not self._has_handler(node)), None)
        return self._blocker[name] is None and not self._editor.keeps_name(name)

    def _cost(self, name: str) -> int:
        shape = self._editor.shape(name)
        return _UNKNOWN_RANK if shape is None else sum(size != 1 for size in shape)
