"""Rules for matrix products, convolutions, pools and resizing, whose sizes ONNX loses once one is free."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_partition.model.inference.expressions import Size, at_least, ceil_divide, maximum, minimum, opaque
from onnx_partition.model.inference.facts import (
    Call,
    Fact,
    Shape,
    UndecidedError,
    broadcast_shapes,
    product,
    rule,
    with_size,
)


def matrix_product(left: Shape, right: Shape) -> Shape:
    rows, columns = left[-2:-1], right[-1:] if len(right) > 1 else ()
    return (*broadcast_shapes(left[:-2], right[:-2]), *rows, *columns)


@rule("MatMul")
def _matmul(call: Call) -> Fact:
    return call.like_input(matrix_product(call.shape(0), call.shape(1)))


@rule("MatMulInteger ms:MatMulInteger16")
def _integer_matmul(call: Call) -> Fact:
    return Fact("int32", matrix_product(call.shape(0), call.shape(1)))


def gemm_shape(call: Call, right: int) -> Shape:
    rows, _ = call.shape(0)[:: -1 if call.attribute("transA") else 1]
    _, columns = call.shape(right)[:: -1 if call.attribute("transB") else 1]
    return rows, columns


@rule("Gemm ms:FusedGemm")
def _gemm(call: Call) -> Fact:
    return call.like_input(gemm_shape(call, 1))


@rule("Attention")
def _attention(call: Call) -> list[Fact]:
    def by_head(shape: Shape, heads: str) -> Shape:
        if len(shape) == 4:
            return shape
        return shape[0], call.attribute(heads), shape[1], shape[2] // call.attribute(heads)

    batch, heads, length, _ = by_head(call.shape(0), "q_num_heads")
    key, value = by_head(call.shape(1), "kv_num_heads"), by_head(call.shape(2), "kv_num_heads")
    total = key[2] + (call.shape(4)[2] if call.has(4) else 0)
    result = (batch, heads, length, value[3]) if len(call.shape()) == 4 else (batch, length, heads * value[3])
    caches = [
        call.like_input(with_size(key, 2, total)),
        Fact(call.inputs[2].type, with_size(value, 2, total)),
    ]
    return [call.like_input(result), *caches, call.like_input((batch, heads, length, total))]


def split_channels(shape: Shape, channels_last: bool) -> tuple[Size, Size, Shape]:
    """The batch, the channels and the spatial sizes."""
    return (shape[0], shape[-1], shape[1:-1]) if channels_last else (shape[0], shape[1], shape[2:])


def join_channels(batch: Size, channels: Size, spatial: Sequence[Size], channels_last: bool) -> Shape:
    return (batch, *spatial, channels) if channels_last else (batch, channels, *spatial)


def _windows(call: Call, kernel: Sequence[Size]) -> list[tuple[Size, int, int, int]]:
    """For each spatial axis: the kernel's reach, the stride, and the padding before and after."""
    rank = len(kernel)
    dilations, strides = call.attribute("dilations") or [1] * rank, call.attribute("strides") or [1] * rank
    pads = (call.attribute("auto_pad") != "VALID" and call.attribute("pads")) or [0] * 2 * rank
    reaches = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    return list(zip(reaches, strides, pads[:rank], pads[rank:], strict=True))


def _pads_to_same(call: Call) -> bool:
    return call.attribute("auto_pad") in ("SAME_UPPER", "SAME_LOWER")


def _convolved(call: Call, spatial: Shape, kernel: Sequence[Size]) -> list[Size]:
    same = _pads_to_same(call)
    return [
        ceil_divide(size, stride) if same else (size + (before + after - reach)) // stride + 1
        for size, (reach, stride, before, after) in zip(spatial, _windows(call, kernel), strict=True)
    ]


@rule("Conv ConvInteger ms:FusedConv")
def _conv(call: Call) -> Fact:
    shape, weights = call.shape(0), call.shape(1)
    type_name = "int32" if call.node.op_type == "ConvInteger" else call.inputs[0].type
    spatial = _convolved(call, shape[2:], weights[2:])
    call.unknowns.learn_positive(*spatial)
    return Fact(type_name, (shape[0], weights[0], *spatial))


@rule("ms:NhwcConv")
def _channels_last_conv(call: Call) -> Fact:
    shape, weights = call.shape(0), call.shape(1)
    return call.like_input((shape[0], *_convolved(call, shape[1:-1], weights[1:-1]), weights[0]))


@rule("QLinearConv ms:QLinearConv")
def _quantized_conv(call: Call) -> Fact:
    last, weights = call.attribute("channels_last", 0), call.shape(3)
    batch, _, spatial = split_channels(call.shape(), last)
    shape = join_channels(batch, weights[0], _convolved(call, spatial, weights[2:]), last)
    return Fact(call.inputs[7].type, shape)


@rule("ConvTranspose")
def _conv_transpose(call: Call) -> Fact:
    shape, weights = call.shape(0), call.shape(1)
    extras = call.attribute("output_padding") or [0] * (len(shape) - 2)
    spatial = []
    for size, extra, (reach, stride, before, after) in zip(
        shape[2:], extras, _windows(call, weights[2:]), strict=True
    ):
        full = (size - 1) * stride + extra + reach
        spatial.append(minimum(size * stride, full) if _pads_to_same(call) else full - before - after)
    if given := call.attribute("output_shape"):
        spatial = given[-len(spatial) :]
    return call.like_input((shape[0], weights[1] * call.attribute("group", 1), *spatial))


@rule("MaxPool AveragePool LpPool ms:QLinearAveragePool ms:NhwcMaxPool")
def _pool(call: Call) -> list[Fact]:
    last = call.attribute("channels_last", call.node.op_type == "NhwcMaxPool")
    batch, channels, spatial = split_channels(call.shape(), last)
    kernel, rounds_up = call.attribute("kernel_shape"), call.attribute("ceil_mode")
    sizes = []
    for size, width, (reach, stride, before, after) in zip(
        spatial, kernel, _windows(call, kernel), strict=True
    ):
        if _pads_to_same(call):
            # With a dilation, ONNX Runtime 1.24 and the standard give different sizes.
            count = ceil_divide(size, stride)
            sizes.append(count if reach == width else call.unknowns.size(count))
        elif rounds_up:
            # A window that would start in the padding at the end is dropped.
            count = ceil_divide(size + (before + after - reach), stride) + 1
            sizes.append(minimum(count, ceil_divide(size + before, stride)))
        else:
            count = (size + (before + after - reach)) // stride + 1
            # ONNX Runtime rounds toward zero, so a window may overhang an input that is too small.
            if isinstance(count, int) and count < 1:
                count = 1 - (reach - size - before - after) // stride
            elif (
                call.unknowns.strict and stride > 1 and not at_least(maximum(size, 1) + before + after, reach)
            ):
                count = opaque("pooled", (size + (before + after - reach), stride), 0)
            sizes.append(count)
    shape = join_channels(batch, channels, sizes, last)
    return [call.like_input(shape), Fact("int64", shape)]


@rule("GlobalAveragePool GlobalMaxPool GlobalLpPool ms:QLinearGlobalAveragePool")
def _global_pool(call: Call) -> Fact:
    last = call.attribute("channels_last", 0)
    batch, channels, spatial = split_channels(call.shape(), last)
    return call.like_input(join_channels(batch, channels, [1] * len(spatial), last))


@rule("Resize Upsample")
def _resize(call: Call) -> Fact:
    shape = list(call.shape())
    axes = call.attribute("axes") or range(len(shape))
    sizes: Sequence[Size]
    if call.has(3) and call.inputs[3].shape != (0,):
        if call.attribute("keep_aspect_ratio_policy", "stretch") != "stretch":
            raise UndecidedError
        sizes = call.sizes(3, [shape[axis] for axis in axes])
    else:
        given = call.inputs[min(len(call.inputs), 3) - 1].values if len(call.inputs) > 1 else None
        scales = call.attribute("scales", given) or [None] * len(axes)
        sizes = [_scaled(call, shape[axis], scale) for axis, scale in zip(axes, scales, strict=True)]
    for axis, size in zip(axes, sizes, strict=True):
        shape[axis] = size
    return call.like_input(shape)


def _scaled(call: Call, size: Size, scale: Any) -> Size:
    if scale is None:
        return call.unknowns.size(size)
    if isinstance(scale, float) and isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    if isinstance(scale, float) and scale.is_integer():
        return size * int(scale)
    return opaque("scale", (size, scale), 0)


@rule("DepthToSpace SpaceToDepth")
def _move_blocks(call: Call) -> Fact:
    (batch, channels, height, width), block = call.shape(), call.attribute("blocksize")
    if call.node.op_type == "DepthToSpace":
        return call.like_input((batch, channels // block**2, height * block, width * block))
    return call.like_input((batch, channels * block**2, height // block, width // block))


@rule("STFT")
def _short_time_fourier(call: Call) -> Fact:
    batch, samples = call.shape()[:2]
    window = call.sizes(3)[0] if call.has(3) else call.shape(2)[0]
    bins = window // 2 + 1 if call.attribute("onesided", 1) else window
    return call.like_input((batch, (samples - window) // call.sizes(1)[0] + 1, bins, 2))


@rule("NonMaxSuppression")
def _suppress(call: Call) -> Fact:
    candidates = product(call.inputs[1].shape or [100])
    return Fact("int64", (call.unknowns.size(minimum(candidates, 100)), 3))
