"""Recurrent layers step by step, for the settings that a provider's own cells lack or ignore."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from onnx import NodeProto, TensorProto, ValueInfoProto, helper

from onnx_partition.model.types import ValueType
from onnx_partition.model.walk import attribute
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.families import attention
from onnx_partition.rewrites.nodes import padded_inputs, require
from onnx_partition.rewrites.rule import HAZARD, in_float32, rewrite

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_PARAMETERS = {
    "Elu": ["alpha"], "HardSigmoid": ["alpha", "beta"], "LeakyRelu": ["alpha"], "Relu": [], "Sigmoid": [],
    "Softplus": [], "Softsign": [], "Tanh": [],
}  # fmt: skip

Activation = Callable[[str], str]


@rewrite("recurrent-scan", "RNN GRU LSTM", (HAZARD,))
@in_float32
def recurrent_scan(g: Builder, node: NodeProto) -> list[str]:
    """RNN, GRU and LSTM as a Scan for each direction."""
    require(not attribute(node, "layout") and g.element(node.input[0]) == "float")
    x, direction = node.input[0], attribute(node, "direction", "forward")
    count, lengths = g.dim(x, 0), padded_inputs(node, 5)[4]
    lengths = g.op("Unsqueeze", lengths or g.number(count, "int32"), [1])
    # Scan needs a step, so there is one more, which no sequence reaches.
    x = g.op("Concat", x, g.op("Expand", 0.0, g.join(1, g.dim(x, 1), g.dim(x, 2))), axis=0)
    is_running = g.op("Less", g.op("Unsqueeze", g.count(g.sum([count, 1])), [1, 2]), lengths)
    backwards = {"forward": [0], "reverse": [1], "bidirectional": [0, 1]}[direction]
    activations = _activations(g, node, len(backwards))
    runs = [
        _Direction(g, node, index, activations[index]).scanned(x, is_running, backward)
        for index, backward in enumerate(backwards)
    ]
    *states, steps = zip(*runs, strict=True)
    has_run = g.op("Greater", lengths, 0)  # A sequence of no steps ends in zeros.
    finals = [g.op("Where", has_run, g.stack(state, 0), 0) for state in states]
    return [g.slice(g.stack(steps, 1), 0, 0, -1), *finals]


def _activations(g: Builder, node: NodeProto, directions: int) -> list[list[Activation]]:
    """Those of each direction. Each takes the next alpha and beta, if it has a use for them."""
    usual = _USUAL[node.op_type]
    spelled = {name.lower(): name for name in _PARAMETERS}
    names = [spelled.get(name.lower(), "") for name in attribute(node, "activations", usual * directions)]
    # The kernel of RNN shares out the parameters in another way.
    require(all(names) and not (node.op_type == "RNN" and any(_PARAMETERS[name] for name in names)))
    values = {key: iter(attribute(node, f"activation_{key}", [])) for key in ("alpha", "beta")}
    made: list[Activation] = [
        partial(g.op, name, **{key: next(values[key], None) for key in _PARAMETERS[name]}) for name in names
    ]
    return [made[index * len(usual) :][: len(usual)] for index in range(directions)]


@dataclass(frozen=True)
class _Direction:
    g: Builder
    node: NodeProto
    index: int
    activations: list[Activation]

    def scanned(self, x: str, is_running: str, backward: int) -> list[str]:
        """The last states, and the output of every step."""
        g, kind, size = self.g, self.node.op_type, self.g.size(self.node.input[2], 2)
        zeros = g.op("Expand", 0.0, g.join(g.dim(x, 1), size))
        starts = [self._own(slot) or zeros for slot in ((5, 6) if kind == "LSTM" else (5,))]
        weights, recurrent = (g.transpose(self._own(slot), (1, 0)) for slot in (1, 2))
        projected, bias = g.op("MatMul", x, weights), self._own(3)
        biases = self._parts(bias, 2) if bias else ["", ""]
        projected = g.plus(projected, biases[0])
        matrices = self._parts(recurrent, _GATES[kind])
        offsets = self._parts(biases[1], _GATES[kind]) if bias else [""] * _GATES[kind]
        peepholes = self._parts(self._own(7), 3) if self._own(7) else [""] * 3

        first = len(g.nodes)
        widths = [size] * len(starts) + [size * _GATES[kind]]
        formals = [
            *(self._formal(TensorProto.FLOAT, width) for width in widths),
            self._formal(TensorProto.BOOL, 1),
        ]
        *states, inputs, running = (value.name for value in formals)
        recurrences = [partial(self._affine, *pair) for pair in zip(matrices, offsets, strict=True)]
        updated = self._step(states, self._parts(inputs, _GATES[kind]), recurrences, peepholes)
        results = [g.op("Where", running, *pair) for pair in zip(updated, states, strict=True)]
        results.append(g.op("Where", running, updated[0], 0))
        declared = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, size]) for name in results]
        body = helper.make_graph(g.nodes[first:], g.fresh("step"), formals, declared)
        del g.nodes[first:]

        ways = {"scan_input_directions": [backward] * 2, "scan_output_directions": [backward]}
        scanned = g.ops(
            len(results), "Scan", *starts, projected, is_running, body=body, num_scan_inputs=2, **ways
        )
        for name, like in zip(scanned, (*starts, projected), strict=True):
            g.declare(name, ValueType("float", (None,) * g.rank(like)))
        return scanned

    def _step(
        self, states: list[str], inputs: list[str], recurrences: Sequence[Activation], peepholes: list[str]
    ) -> list[str]:
        """The states after one step. The gates are in ONNX's order: z r h, or i o f c."""
        g, hidden, (gate, *others) = self.g, states[0], self.activations

        def activated(function: Activation, slot: int, recurrence: str = "", extra: str = "") -> str:
            total = g.plus(g.op("Add", inputs[slot], recurrence or recurrences[slot](hidden)), extra)
            clip = attribute(self.node, "clip")
            return function(g.op("Clip", total, -clip, clip) if clip else total)

        if self.node.op_type == "RNN":
            return [activated(gate, 0)]
        if self.node.op_type == "GRU":
            update, reset = activated(gate, 0), activated(gate, 1)
            if attribute(self.node, "linear_before_reset"):
                new = activated(others[0], 2, g.op("Mul", reset, recurrences[2](hidden)))
            else:
                new = activated(others[0], 2, recurrences[2](g.op("Mul", reset, hidden)))
            return [g.op("Add", g.op("Mul", g.op("Sub", 1, update), new), g.op("Mul", update, hidden))]

        def peeping(slot: int, cell: str) -> str:
            return activated(gate, slot, extra=peepholes[slot] and g.op("Mul", peepholes[slot], cell))

        admit = peeping(0, states[1])
        keep = g.op("Sub", 1, admit) if attribute(self.node, "input_forget") else peeping(2, states[1])
        cell = g.op("Add", g.op("Mul", keep, states[1]), g.op("Mul", admit, activated(others[0], 3)))
        return [g.op("Mul", peeping(1, cell), others[1](cell)), cell]

    def _own(self, slot: int) -> str:
        """This direction's share of an input; empty if the node has none."""
        name = padded_inputs(self.node, 8)[slot]
        return name and self.g.op("Gather", name, self.index)

    def _parts(self, name: str, count: int) -> list[str]:
        """Equal parts of the last axis. Not a Split, whose parts DirectML mixes up in a gate."""
        width = self.g.size(name, -1) // count
        return attention.cut(self.g, name, [width] * count) if count > 1 else [name]

    def _affine(self, matrix: str, offset: str, x: str) -> str:
        return self.g.plus(self.g.op("MatMul", x, matrix), offset)

    def _formal(self, element: int, width: int) -> ValueInfoProto:
        value = helper.make_tensor_value_info(self.g.fresh("step_input"), element, [None, width])
        self.g.declare(value.name, ValueType.from_proto(value.type))
        return value
