"""One plain call of each operator that QNN has a builder for, at any rank and in any type."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, helper, numpy_helper

ELEMENTS = (
    "bool",
    "double",
    "float",
    "float16",
    *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)),
)


@dataclass(frozen=True)
class Operand:
    shape: tuple[int, ...]
    element: str = ""
    """Empty for the type that is tried."""
    constant: bool = False
    is_bias: bool = False
    """A quantised model has it in int32."""


@dataclass(frozen=True)
class Call:
    operator: str
    operands: tuple[Operand | np.ndarray | None, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1
    opset: int = 24


_UNARY = """
    Abs Atan Bernoulli Ceil Cos Elu Exp Floor Gelu HardSigmoid HardSwish Identity IsNaN LeakyRelu Log
    LogSoftmax LpNormalization Neg Not RandomNormalLike RandomUniformLike Reciprocal Relu Round Selu Sigmoid
    Sign Sin Softmax Softplus Sqrt Swish Tan Tanh ThresholdedRelu Transpose ArgMax ArgMin Flatten
    GlobalAveragePool GlobalMaxPool GlobalLpPool com.microsoft:Gelu com.microsoft:QuickGelu
    com.microsoft:Inverse
"""
_BINARY = """
    Add And Div Equal Greater GreaterOrEqual Less LessOrEqual MatMul Max Mean Min Mod Mul Or Pow Sub Sum Xor
    com.microsoft:FusedMatMul
"""
_REDUCING = "ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum"


def calls(rank: int) -> Iterator[Call]:
    """Not all are valid at every rank. Those of one fixed shape come with their own rank."""
    shape, spatial = (2,) * rank, max(rank - 2, 0)
    x, w, indices = Operand(shape), Operand(shape, constant=True), Operand(shape, "int64")
    row, bias = Operand((2,), constant=True), Operand((2,), constant=True, is_bias=True)
    number, rows = Operand((), constant=True), Operand((2, 1), "int64")
    scales = np.float32([1, 1, *[2] * spatial])

    def each(operators: str, *operands: Any, outputs: int = 1, opset: int = 24, **attributes: Any) -> Any:
        operands = tuple(np.int64(one) if isinstance(one, int | list) else one for one in operands)
        return [Call(operator, operands, attributes, outputs, opset) for operator in operators.split()]

    yield from each(_UNARY, x)
    yield from each(_BINARY, x, x)
    yield from each(_REDUCING, x, [-1])
    for element in ELEMENTS:
        yield from each("Cast", x, to=getattr(TensorProto, element.upper()))
        yield from each("CastLike", x, Operand((), element, constant=True))
    yield from each("PRelu RMSNormalization", x, row)
    yield from each("SimplifiedLayerNormalization", x, row, opset=17)
    yield from each("LayerNormalization InstanceNormalization", x, row, bias)
    yield from each("GroupNormalization", x, row, bias, num_groups=2)
    yield from each("BatchNormalization", x, row, bias, row, row)
    yield from each("LRN", x, size=3)
    branches = {f"{name}_branch": _filled(f"{name}{rank}", shape) for name in ("then", "else")}
    yield from each("If", Operand(()), **branches)
    yield from each("Clip", x, None, number)
    yield from each("Where", Operand(shape, "bool"), x, x)
    yield from each("Reshape", x, [-1])
    yield from each("Squeeze", Operand((1, *shape[1:])), [0])
    yield from each("Unsqueeze Gather", x, [0])
    yield from each("Expand", x, [2])
    yield from each("Tile", x, [2] * rank)
    yield from each("Concat", x, x, axis=0)
    yield from each("Split", x, num_outputs=2, outputs=2)
    yield from each("Slice", x, [0], [1])
    yield from each("Pad", x, [0, 1] * rank)
    yield from each("GatherElements", x, indices, axis=min(rank - 1, 1))
    yield from each("GatherND com.microsoft:GatherND", x, rows)
    yield from each("ScatterElements", x, indices, x)
    yield from each("ScatterND", x, rows, x)
    yield from each("CumSum", x, 0)
    yield from each("TopK", x, [1], outputs=2)
    yield from each("ai.onnx.ml:ArrayFeatureExtractor", x, [0])
    yield from each("OneHot", indices, 3, row)
    yield from each("Conv ConvTranspose Gemm", x, w)
    yield from each("AveragePool LpPool MaxPool", x, kernel_shape=[2] * spatial or [2])
    yield from each("MaxPool", x, kernel_shape=[2] * spatial or [2], opset=17)
    yield from each("Resize", x, None, scales)
    packed, scale, zero = np.ones(shape, "uint8"), np.float32(1), np.uint8(0)
    yield from each("QLinearConv QLinearMatMul", x, scale, zero, packed, scale, zero, scale, zero)
    yield from each("Upsample", x, scales, opset=9)
    yield from each("GridSample com.microsoft:GridSample", x, Operand((*shape[1:], spatial)))
    letters = "abcdef"[:spatial]
    yield from each("Einsum", x, x, equation=f"{letters}ij,{letters}jk->{letters}ik")
    for domain in ("", "com.microsoft:"):
        for element in ("uint8", "int8", "uint16", "int16"):
            yield from each(f"{domain}QuantizeLinear", x, number, np.zeros((), element))
        yield from each(f"{domain}DequantizeLinear", x, np.float32(1))
    for element in ("float32", "float16"):
        packed = Operand((*shape[1:], 32)), np.ones((32, 1, 16), "uint8"), np.ones(32, element)
        yield from each("com.microsoft:MatMulNBits", *packed, K=32, N=32, bits=4, block_size=32)
    if rank == 4:
        yield from each("DepthToSpace SpaceToDepth", Operand((1, 4, 2, 2)), blocksize=2)
        yield from each("Attention", x, x, x)
        yield from each("RotaryEmbedding", x, *[Operand((2, 2, 1), constant=True)] * 2)
        yield from each("RoiAlign", x, Operand((1, 4)), [0], sampling_ratio=1, opset=10)
        yield from each("MaxRoiPool", x, Operand((1, 5), constant=True), pooled_shape=[1, 1])
        yield from each("STFT", Operand((1, 16, 1)), 4, Operand((8,), constant=True), 8)
        for operator, gates in (("GRU", 3), ("LSTM", 4)):
            weights = Operand((1, 2 * gates, 2), constant=True)
            yield from each(operator, Operand((2, 2, 2)), weights, weights, hidden_size=2)


def _filled(name: str, shape: tuple[int, ...]) -> GraphProto:
    result = helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
    node = helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.ones(shape, "float32")))
    return helper.make_graph([node], name, [], [result])
