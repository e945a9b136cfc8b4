"""Estimates how much arithmetic a node does, counting a multiply-add as two operations."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from onnx import NodeProto

from onnx_partition.model.types import UNKNOWN, ValueType
from onnx_partition.model.walk import attribute


class _Operands(NamedTuple):
    node: NodeProto
    types: Mapping[str, ValueType]

    def shape(self, name: str) -> list[int]:
        """A size that is not a number counts as 1."""
        return [size if isinstance(size, int) else 1 for size in self.types.get(name, UNKNOWN).shape or ()]

    def input(self, index: int) -> list[int]:
        return self.shape(self.node.input[index]) if index < len(self.node.input) else []

    @property
    def result(self) -> int:
        """The elements of the first output."""
        return math.prod(self.shape(self.node.output[0]))


def _matrix_product(operands: _Operands) -> float:
    left = operands.input(0)
    inner = left[-2] if attribute(operands.node, "transA") and len(left) > 1 else left[-1]
    return 2 * operands.result * inner


def _convolution(operands: _Operands) -> float:
    weights = operands.input(3 if operands.node.op_type == "QLinearConv" else 1)
    return 2 * operands.result * math.prod(weights[1:])


def _transposed_convolution(operands: _Operands) -> float:
    return 2 * math.prod(operands.input(0)) * math.prod(operands.input(1)[1:])


def _recurrence(operands: _Operands) -> float:
    steps = math.prod(operands.input(0)[:2])
    return 2 * steps * (math.prod(operands.input(1)) + math.prod(operands.input(2)))


def _attention(operands: _Operands) -> float:
    """Each element of the result costs a score and a weighted sum for every key."""
    node, query, key = operands.node, operands.input(0), operands.input(1)
    cache = operands.shape(node.output[1]) if len(node.output) > 1 else []
    projects = bool(node.domain) and node.op_type in ("Attention", "QAttention")
    keys = cache[-2] if cache else query[1] if projects or not key else key[2 if len(key) == 4 else 1]
    projection = 2 * math.prod(query) * key[-1] if projects else 0
    return projection + 4 * operands.result * keys


def _einsum(operands: _Operands) -> float:
    terms = attribute(operands.node, "equation").replace(" ", "").partition("->")[0].split(",")
    sizes: dict[str | int, int] = {}
    for index, term in enumerate(terms):
        shape, (front, _, back) = operands.input(index), term.partition("...")
        labels = [*front, *range(len(front) + len(back) - len(shape), 0), *back]
        for label, size in zip(labels, shape, strict=False):
            sizes[label] = max(size, sizes.get(label, 0))
    return min(len(terms), 2) * math.prod(sizes.values())


def _pool(operands: _Operands) -> float:
    return operands.result * math.prod(attribute(operands.node, "kernel_shape", ()))


def _fourier(operands: _Operands) -> float:
    return 5 * operands.result * math.log2(max(operands.shape(operands.node.output[0])[-2], 2))


def _resize(operands: _Operands) -> float:
    mode = attribute(operands.node, "mode", "linear" if operands.node.op_type == "GridSample" else "nearest")
    return operands.result * (32 if "cubic" in mode else 8 if "linear" in mode else 0)


def _per_element(cost: int) -> Callable[[_Operands], float]:
    return lambda operands: cost * max(operands.result, math.prod(operands.input(0)))


_GROUPS: dict[str, Callable[[_Operands], float]] = {
    "MatMul MatMulInteger MatMulInteger16 QLinearMatMul Gemm FusedGemm QGemm FusedMatMul TransposeMatMul "
    "FusedMatMulActivation MatMulNBits MatMulBnb4 DynamicQuantizeMatMul "
    "MatMulIntegerToFloat": _matrix_product,
    "Conv ConvInteger QLinearConv FusedConv NhwcConv DeformConv": _convolution,
    "ConvTranspose": _transposed_convolution,
    "LSTM GRU RNN DynamicQuantizeLSTM": _recurrence,
    "Attention QAttention MultiHeadAttention GroupQueryAttention": _attention,
    "Einsum": _einsum,
    "MaxPool AveragePool LpPool QLinearAveragePool NhwcMaxPool": _pool,
    "DFT STFT": _fourier,
    "Resize Upsample GridSample": _resize,
    "Softmax LogSoftmax QLinearSoftmax LayerNormalization SimplifiedLayerNormalization RMSNormalization "
    "SkipLayerNormalization SkipSimplifiedLayerNormalization EmbedLayerNormalization InstanceNormalization "
    "GroupNormalization GroupNorm SkipGroupNorm MeanVarianceNormalization LRN Gelu FastGelu BiasGelu "
    "QuickGelu Mish": _per_element(5),
    "BatchNormalization QuantizeLinear DequantizeLinear DynamicQuantizeLinear": _per_element(2),
    # These only move data, or hold the graphs whose own nodes do the work.
    "Constant ConstantOfShape Identity Dropout Shape Size Reshape Flatten Squeeze Unsqueeze Transpose Concat "
    "Split Slice Gather GatherElements GatherND Expand Tile Pad DepthToSpace SpaceToDepth MemcpyFromHost "
    "MemcpyToHost If Loop Scan SequenceMap SequenceAt SequenceConstruct SequenceEmpty SequenceErase "
    "SequenceInsert SequenceLength SplitToSequence ConcatFromSequence Optional OptionalGetElement "
    "OptionalHasElement": _per_element(0),
}
_ESTIMATES = {op_type: estimate for op_types, estimate in _GROUPS.items() for op_type in op_types.split()}
_ONE_PER_ELEMENT = _per_element(1)


def node_flops(node: NodeProto, types: Mapping[str, ValueType]) -> float:
    """The operations in one run of the node, not counting its nested graphs. Pass nominal types."""
    operands = _Operands(node, types)
    for estimate in (_ESTIMATES.get(node.op_type, _ONE_PER_ELEMENT), _ONE_PER_ELEMENT):
        try:
            return float(estimate(operands))
        except (IndexError, TypeError, AttributeError, OverflowError):  # A rank or an attribute is missing.
            continue
    return 0.0
