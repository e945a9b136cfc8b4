"""What a graph reveals about the inputs that it expects: table sizes, channel counts, magic numbers."""

from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass, field

from onnx import ModelProto, NodeProto, TensorProto, helper

from onnx_partition.model.symbolic import infer_facts
from onnx_partition.model.types import Dim, ValueType
from onnx_partition.model.walk import all_graphs, all_nodes, attribute
from onnx_partition.model.weights import elements_at_hand, is_deferred, tensor_array
from onnx_partition.verify.flow import feeding
from onnx_partition.verify.instrument import inline_functions

_KEEPS_SHAPE = {"Cast", "Identity", "DequantizeLinear", "QuantizeLinear", "DynamicQuantizeLinear"}
_KEEPS_VALUES = {
    "Cast", "Identity", "Reshape", "Unsqueeze", "Squeeze", "Flatten", "Transpose", "Slice", "Expand", "Tile",
    "Concat", "Split", "Gather", "Pad",
}  # fmt: skip
_LOOKUPS = {"Gather", "GatherElements", "GatherBlockQuantized"}
COMPARISONS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
_BOUNDED = COMPARISONS | {
    "Shape", "Size", "ArgMax", "ArgMin", "NonZero", "NonMaxSuppression", "IsNaN", "IsInf",
}  # fmt: skip
_SIZE_SLOTS = {
    "ConstantOfShape": (0,), "Range": (0, 1, 2), "Loop": (0,), "Expand": (1,), "Tile": (1,), "Pad": (1,),
    "OneHot": (1,), "Resize": (1, 2, 3), "Upsample": (1,), "MaxUnpool": (1, 2), "Col2Im": (1, 2), "DFT": (1,),
    "STFT": (1, 3), "AffineGrid": (1,), "CenterCropPad": (1,), "HannWindow": (0,), "HammingWindow": (0,),
    "BlackmanWindow": (0,), "MelWeightMatrix": (0, 1), "RotaryEmbedding": (1, 3), "TensorScatter": (2,),
    "GroupQueryAttention": (5, 6), "MultiHeadAttention": (8,),
}  # fmt: skip
"""The inputs that set a size or a count, or that a kernel takes for an index without checking it."""
_KEY_COUNT_SLOTS: dict[str, tuple[int, ...]] = {"GroupQueryAttention": (5, 6)}
_NONZERO_SLOTS: dict[str, tuple[int, ...]] = {"Div": (1,), "Mod": (1,), "ReverseSequence": (1,)}
_MASK_SLOTS: dict[str, tuple[int, ...]] = {
    "Attention": (3, 5),
    "MultiHeadAttention": (4, 5),
    "GroupQueryAttention": (10,),
}


@dataclass(frozen=True, slots=True)
class KeyCount:
    """An input that tells a GroupQueryAttention the number of its keys, plus `offset`."""

    offset: int
    total: int | None
    """The number, if the model states it. Otherwise it is the length of `query` and `past`."""
    query: str
    past: str


@dataclass(slots=True)
class Hints:
    limit: int | None = None
    """The rows of the smallest table that the input indexes."""
    compared_with: list[int] = field(default_factory=list)
    sizes: dict[int, int] = field(default_factory=dict)
    """By axis, the size that a weight demands; -1 is the last axis."""
    words: list[str] = field(default_factory=list)
    """Strings that the model knows."""
    thresholds: list[float] = field(default_factory=list)
    """The numbers that it is compared with or clipped to."""
    sets_a_size: bool = False
    """An extreme value could exhaust the memory, or loop for ever."""
    is_mask: bool = False
    """It masks attention scores, whatever its name."""
    nonzero: bool = False
    """At 0 an integer division may end the process, and an older ReverseSequence returns stale memory."""
    unpadded: bool = False
    """It sets a GroupQueryAttention's lengths, whose CPU kernel returns stale memory for padded queries."""
    key_count: KeyCount | None = None


def find_hints(proto: ModelProto, names: list[str]) -> dict[str, Hints]:
    if proto.functions:
        inline_functions(proto := deepcopy(proto))
    readers: dict[str, list[NodeProto]] = defaultdict(list)
    weights: dict[str, TensorProto] = {}
    for graph in all_graphs(proto.graph):
        weights.update((tensor.name, tensor) for tensor in graph.initializer)
        for node in graph.node:
            for name in node.input:
                readers[name].append(node)
            if node.op_type == "Constant" and (value := attribute(node, "value")) is not None:
                weights[node.output[0]] = value
            elif node.op_type == "Constant" and (number := attribute(node, "value_int")) is not None:
                weights[node.output[0]] = helper.make_tensor("", TensorProto.INT64, [], [number])
            elif node.op_type in _KEEPS_SHAPE and node.input and node.input[0] in weights:
                weights[node.output[0]] = weights[node.input[0]]
    shapes = {value.name: ValueType.from_proto(value.type).shape or () for value in proto.graph.input}
    shapes |= {name: tuple(tensor.dims) for name, tensor in weights.items()}
    sizes = _setting_sizes(proto)
    lengths = [name for node in all_nodes(proto.graph) for name in _at(node, _KEY_COUNT_SLOTS)]
    unpadded = feeding(proto.graph, lengths, _values_read)
    hints = {name: Hints(sets_a_size=name in sizes, unpadded=name in unpadded) for name in names}
    for name, found in hints.items():
        for alias in _aliases(name, readers, _KEEPS_VALUES):
            for node in readers[alias]:
                _note_values(found, node, weights)
                if rows := _rows_indexed(alias, node, shapes):
                    found.limit = min(rows, found.limit or rows)
                if alias in _at(node, _KEY_COUNT_SLOTS):
                    found.key_count = _key_count(alias, node, weights)
                found.nonzero |= alias in _at(node, _NONZERO_SLOTS)
                found.is_mask |= _masks(alias, node, readers)
        for alias in _aliases(name, readers, _KEEPS_SHAPE):
            for node in readers[alias]:
                _note_sizes(found, alias, node, weights)
    if lengths:
        _note_head_sizes(hints, proto)
    return hints


def _note_head_sizes(hints: dict[str, Hints], proto: ModelProto) -> None:
    """Exports leave the head size of a GroupQueryAttention's cache free, though its query decides it."""
    facts = infer_facts(proto)
    for node in all_nodes(proto.graph):
        if node.op_type == "GroupQueryAttention":
            for past, present in zip(node.input[3:5], node.output[1:3], strict=False):
                shape = facts.type(present).shape
                if past in hints and shape and isinstance(shape[-1], int):
                    hints[past].sizes[-1] = shape[-1]


def _values_read(node: NodeProto) -> list[str]:
    """The inputs whose values can make the node's result extreme."""
    return [] if node.op_type in _BOUNDED else node.input[: 1 if node.op_type in _LOOKUPS else None]


def _key_count(name: str, node: NodeProto, weights: dict[str, TensorProto]) -> KeyCount:
    stated = elements_at_hand(weights.get(node.input[6])) if len(node.input) > 6 else None
    return KeyCount(
        -1 if name == node.input[5] else 0, stated[0] if stated else None, node.input[0], node.input[3]
    )


def _setting_sizes(proto: ModelProto) -> set[str]:
    sizes = []
    for node in all_nodes(proto.graph):
        sizes += _at(node, _SIZE_SLOTS)
        if node.op_type == "Loop" and node.input:  # Any value may keep its condition true.
            goes_on = attribute(node, "body").output[0].name
            sizes += feeding(proto.graph, [goes_on, *node.input[1:2]], lambda other: other.input)
    return feeding(proto.graph, filter(None, sizes), _values_read)


def _at(node: NodeProto, slots: dict[str, tuple[int, ...]]) -> list[str]:
    return [node.input[slot] for slot in slots.get(node.op_type, ()) if slot < len(node.input)]


def _masks(name: str, node: NodeProto, readers: dict[str, list[NodeProto]]) -> bool:
    if node.op_type in ("Add", "Where"):
        return any(reader.op_type == "Softmax" for reader in readers[node.output[0]])
    return name in _at(node, _MASK_SLOTS)


def _aliases(name: str, readers: dict[str, list[NodeProto]], through: set[str]) -> list[str]:
    found, seen = [name], {name}
    for alias in found:  # The list grows.
        for node in readers[alias]:
            if node.op_type in through and (node.input[0] == alias or node.op_type == "Concat"):
                fresh = [output for output in node.output if output not in seen]
                found += fresh
                seen.update(fresh)
    return found


def _rows_indexed(name: str, node: NodeProto, shapes: dict[str, tuple[Dim, ...]]) -> int | None:
    """The rows of the table in which the node looks this input up, where they are known."""
    inputs = list(node.input)

    def size(slot: int, axis: int) -> int | None:
        shape = shapes.get(inputs[slot], ()) if slot < len(inputs) else ()
        dim = shape[axis] if -len(shape) <= axis < len(shape) else None
        return dim if isinstance(dim, int) else None

    if node.op_type in _LOOKUPS and inputs[1:2] == [name]:
        return size(0, attribute(node, "axis", 0))
    if node.op_type == "EmbedLayerNormalization" and name in inputs[:2]:
        return size(2 if inputs[0] == name else 4, 0)
    if node.op_type == "RotaryEmbedding" and name in inputs[1 if node.domain else 3 :][:1]:
        # Its kernel reads past the table unchecked. A single position is the first of many.
        return 1 if len(shapes.get(name, ())) == 1 else size(2, 0) or 1
    return None


def _note_values(hints: Hints, node: NodeProto, weights: dict[str, TensorProto]) -> None:
    if node.op_type in COMPARISONS or node.op_type in ("Clip", "Min", "Max"):
        for other in (weights[other] for other in node.input if other in weights):
            if not is_deferred(other) and (value := tensor_array(other)).size == 1:
                if value.dtype.kind in "iuf":
                    hints.thresholds.append(value.item())
                if value.dtype.kind in "iu" and node.op_type == "Equal":
                    hints.compared_with.append(value.item())
    for key in ("keys_strings", "cats_strings", "pool_strings", "string_vocabulary"):
        hints.words += attribute(node, key, [])[:64]


def _note_sizes(hints: Hints, name: str, node: NodeProto, weights: dict[str, TensorProto]) -> None:
    if len(node.input) < 2 or node.input[0] != name or node.input[1] not in weights:
        return
    dims = weights[node.input[1]].dims
    if node.op_type in ("Conv", "ConvInteger") and len(dims) > 2:
        hints.sizes[1] = dims[1] * attribute(node, "group", 1)
    elif node.op_type == "ConvTranspose" and len(dims) > 2:
        hints.sizes[1] = dims[0]
    elif node.op_type in ("MatMul", "MatMulInteger", "Gemm") and len(dims) == 2:
        hints.sizes[-1] = dims[1 if attribute(node, "transB", 0) else 0]
    elif node.op_type == "AffineGrid" and (size := elements_at_hand(weights[node.input[1]])):
        hints.sizes.update({0: size[0], 1: len(size) - 2, 2: len(size) - 1})  # Its kernel checks none.
    elif node.op_type == "DynamicQuantizeLSTM" and len(dims) == 3:
        hints.sizes[-1] = dims[1]
    elif node.op_type in ("LSTM", "GRU", "RNN") and len(dims) == 3:
        hints.sizes[-1] = dims[2]
