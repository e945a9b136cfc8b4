"""Operators on quantised tensors."""

from collections.abc import Sequence

import numpy as np

from tools.lab.cases.drawn.windows import convolution_shapes, image, window
from tools.lab.cases.trial import FLOATS, Draw, Size, between, draws, integers

_BYTES = ("uint8", "int8")


def _bytes(d: Draw, shape: Sequence[Size], dtype: str, fed: float = 1) -> str:
    """Seven bits: with eight, the CPU's own products saturate on some processors."""
    return d.weight(shape, dtype, integers(0, 128) if dtype == "uint8" else integers(-64, 64), fed)


def _zero(d: Draw, dtype: str, shape: Sequence[Size] = ()) -> str:
    return d.weight(shape, dtype, integers(50, 70) if dtype == "uint8" else integers(-5, 5), fed=0.1)


def _scale(d: Draw, shape: Sequence[Size] = (), size: float = 0.03, dtype: str = "float32") -> str:
    return d.weight(shape, dtype, between(size / 2, size), fed=0.1)


def quantization(d: Draw, dtype: str, shape: Sequence[Size] = (), size: float = 0.03) -> list[str]:
    """A scale and a zero point."""
    return [_scale(d, shape, size), _zero(d, dtype, shape)]


@draws("QuantizeLinear DequantizeLinear")
def linear(d: Draw, op: str) -> None:
    shape, stored = d.shape(1, 6), d.pick(*_BYTES)
    real = d.pick(*FLOATS) if d.opset >= 19 else "float32"
    axis = d.since(13, d.maybe(d.axis(len(shape)), probability=0.6))
    scales, block = [], None
    if axis is not None:
        shape[axis], block = d.pick(4, 6), d.since(21, d.maybe(2, 4))
        scales = list(shape) if block else [shape[axis]]
    if block and axis is not None:
        scales[axis] = -(-shape[axis] // block)
    zero = _zero(d, stored, scales) if stored == "int8" or d.chance(0.7) else None
    x, gives = (d.input(shape, real), stored) if op == "QuantizeLinear" else (_bytes(d, shape, stored), real)
    d.node(op, x, _scale(d, scales, dtype=real), zero, gives=gives, axis=axis, block_size=block)


@draws("DynamicQuantizeLinear")
def dynamic(d: Draw, op: str) -> None:
    x = d.input(d.shape(), "float32", d.maybe(between(1, 2), between(-2, -1)))
    d.nodes_of(op, [x], ["uint8", "float32", "uint8"])


@draws("MatMulInteger QLinearMatMul ms.MatMulIntegerToFloat ms.DynamicQuantizeMatMul")
def product(d: Draw, op: str) -> None:
    left, right, columns = d.pick("uint8", "uint8", "int8"), d.pick(*_BYTES), d.pick(3, 8)
    right = "int8" if left == "int8" else right
    shape, each = [*d.shape(0, 2, free=False), d.dim(), d.pick(4, 7)], d.pick([], [], [columns])
    b = _bytes(d, [shape[-1], columns], right, fed=0.2)
    b_zero = _zero(d, right, each) if op == "QLinearMatMul" or d.chance(0.7) else None
    bias = d.weight([columns], "float32") if op.startswith("ms.") and d.chance(0.5) else None
    if op == "ms.DynamicQuantizeMatMul":
        d.node(op, d.input(shape, "float32"), b, _scale(d, each), b_zero, bias)
        return
    a = _bytes(d, shape, left)
    a_zero = _zero(d, left) if op == "QLinearMatMul" or d.chance(0.7) else None
    if op == "MatMulInteger":
        d.node(op, a, b, a_zero, b_zero, gives="int32")
    elif op == "QLinearMatMul":
        d.node(op, a, _scale(d), a_zero, b, _scale(d, each), b_zero, *quantization(d, left, size=0.1))
    else:
        d.node(op, a, b, _scale(d), _scale(d, each), a_zero, b_zero, bias, gives="float32")


@draws("ConvInteger QLinearConv")
def convolution(d: Draw, op: str) -> None:
    shape, weight, channels, attributes = convolution_shapes(d)
    stored = d.pick(*_BYTES)
    x, w = _bytes(d, shape, "uint8"), _bytes(d, weight, stored, fed=0.2)
    if op == "ConvInteger":
        zeros = [_zero(d, "uint8"), _zero(d, stored)][: d.pick(0, 1, 2, 2)]
        d.node(op, x, w, *zeros, gives="int32", **attributes)
        return
    bias = d.weight([channels], "int32", integers(-900, 900)) if d.chance(0.5) else None
    each = d.pick([], [channels])
    weights = [w, _scale(d, each), d.constant(np.full(d.pick([], each, each), 3), stored)]
    d.node(
        op, x, *quantization(d, "uint8"), *weights, *quantization(d, "uint8", size=0.2), bias, **attributes
    )


@draws("ms.QLinearAdd ms.QLinearSigmoid ms.QLinearConcat ms.QLinearAveragePool ms.QLinearGlobalAveragePool")
def wrapped(d: Draw, op: str) -> None:
    dtype, attributes = d.pick(*_BYTES), {}
    shape = d.shape(1, 5)
    if op == "ms.QLinearAveragePool":
        attributes = window(d, dilates=False) | {"ceil_mode": d.maybe(1), "count_include_pad": d.maybe(1)}
        shape = image(d, 3, len(attributes["kernel_shape"]))
    elif op == "ms.QLinearGlobalAveragePool":
        shape, attributes = image(d, 3), {"channels_last": d.pick(0, 1)}
    x, result = [_bytes(d, shape, dtype), *quantization(d, dtype)], quantization(d, dtype)
    if op == "ms.QLinearAdd":
        x += [_bytes(d, d.broadcast(shape), dtype), *quantization(d, dtype)]
    if op == "ms.QLinearConcat":
        other = [_bytes(d, shape, dtype), *quantization(d, dtype)]
        d.node(op, *result, *x, *other, gives=dtype, axis=d.axis(len(shape)))
    else:
        d.node(op, *x, *result, **attributes)


@draws("ms.MatMulNBits")
def packed(d: Draw, op: str) -> None:
    dtype, bits, block = d.pick(*FLOATS), d.pick(4, 4, 8), d.pick(16, 32, 32, 64)
    inner, columns = d.pick(32, 48, 64, 128), d.pick(1, 3, 8, 16)
    blocks = -(-inner // block)
    zeros = d.pick(None, None, "uint8", "uint8", dtype if bits == 4 else "uint8")
    if zeros == "uint8":
        zeros = d.weight([columns * -(-blocks * bits // 8)], "uint8", integers(0, 256), fed=0)
    elif zeros:
        zeros = d.weight([columns * blocks], dtype, integers(0, 16), fed=0)
    d.takes_large_values = False
    d.node(
        op, d.input([*d.pick([], [1], [2]), d.dim(), inner], dtype),
        d.weight([columns, blocks, block * bits // 8], "uint8", integers(0, 256), fed=0),
        d.weight([columns * blocks], dtype, between(0.01, 0.03), fed=0), zeros, None,
        d.weight([columns], dtype) if d.chance(0.25) else None,
        K=inner, N=columns, bits=bits, block_size=block,
    )  # fmt: skip
