"""What a graph reveals about the inputs that it expects: table sizes, channel counts, magic numbers."""

from collections import defaultdict
from dataclasses import dataclass, field

from onnx import ModelProto, NodeProto, TensorProto

from onnx_partition.model.walk import all_graphs, attribute
from onnx_partition.model.weights import is_deferred, tensor_array

_KEEPS_SHAPE = {"Cast", "Identity", "DequantizeLinear", "QuantizeLinear", "DynamicQuantizeLinear"}
_KEEPS_VALUES = {
    "Cast", "Identity", "Reshape", "Unsqueeze", "Squeeze", "Flatten", "Transpose", "Slice", "Expand", "Tile",
    "Concat", "Split", "Gather", "Pad",
}  # fmt: skip
_LOOKUPS = {"Gather", "GatherElements", "GatherBlockQuantized"}


@dataclass(slots=True)
class Hints:
    limit: int | None = None
    """The rows of the smallest table that the input indexes."""
    compared_with: list[int] = field(default_factory=list)
    sizes: dict[int, int] = field(default_factory=dict)
    """By axis, the size that a weight demands; -1 is the last axis."""
    words: list[str] = field(default_factory=list)
    """Strings that the model knows."""


def find_hints(proto: ModelProto, names: list[str]) -> dict[str, Hints]:
    readers: dict[str, list[NodeProto]] = defaultdict(list)
    weights: dict[str, TensorProto] = {}
    for graph in all_graphs(proto.graph):
        weights.update((tensor.name, tensor) for tensor in graph.initializer)
        for node in graph.node:
            for name in node.input:
                readers[name].append(node)
            if node.op_type == "Constant" and (value := attribute(node, "value")) is not None:
                weights[node.output[0]] = value
            elif node.op_type in _KEEPS_SHAPE and node.input and node.input[0] in weights:
                weights[node.output[0]] = weights[node.input[0]]
    hints = {name: Hints() for name in names}
    for name, found in hints.items():
        for alias in _aliases(name, readers, _KEEPS_VALUES):
            for node in readers[alias]:
                _note_values(found, alias, node, weights)
        for alias in _aliases(name, readers, _KEEPS_SHAPE):
            for node in readers[alias]:
                _note_sizes(found, alias, node, weights)
    return hints


def _aliases(name: str, readers: dict[str, list[NodeProto]], through: set[str]) -> list[str]:
    found, seen = [name], {name}
    for alias in found:  # The list grows.
        for node in readers[alias]:
            if node.op_type in through and (node.input[0] == alias or node.op_type == "Concat"):
                fresh = [output for output in node.output if output not in seen]
                found += fresh
                seen.update(fresh)
    return found


def _note_values(hints: Hints, name: str, node: NodeProto, weights: dict[str, TensorProto]) -> None:
    inputs, rows = list(node.input), None
    if node.op_type in _LOOKUPS and inputs[1:2] == [name] and inputs[0] in weights:
        dims, axis = weights[inputs[0]].dims, attribute(node, "axis", 0)
        rows = dims[axis] if -len(dims) <= axis < len(dims) else None
    elif node.op_type == "EmbedLayerNormalization" and name in inputs[:2]:
        table = inputs[2] if inputs[0] == name else inputs[4]
        rows = weights[table].dims[0] if table in weights else None
    elif node.op_type == "Equal":
        for other in (weights[other] for other in inputs if other in weights):
            if not is_deferred(other) and (value := tensor_array(other)).size == 1:
                hints.compared_with += [value.item()] * (value.dtype.kind in "iu")
    if rows:
        hints.limit = min(rows, hints.limit or rows)
    for key in ("keys_strings", "cats_strings", "pool_strings", "string_vocabulary"):
        hints.words += attribute(node, key, [])[:64]


def _note_sizes(hints: Hints, name: str, node: NodeProto, weights: dict[str, TensorProto]) -> None:
    if len(node.input) < 2 or node.input[0] != name or node.input[1] not in weights:
        return
    dims = weights[node.input[1]].dims
    if node.op_type in ("Conv", "ConvInteger") and len(dims) > 2:
        hints.sizes[1] = dims[1] * attribute(node, "group", 1)
    elif node.op_type in ("MatMul", "MatMulInteger", "Gemm") and len(dims) == 2:
        hints.sizes[-1] = dims[1 if attribute(node, "transB", 0) else 0]
    elif node.op_type in ("LSTM", "GRU", "RNN") and len(dims) == 3:
        hints.sizes[-1] = dims[2]
