"""Convolutions, pools and the operators that sample images."""

import math
from typing import Any

import numpy as np

from tools.lab.cases.trial import FLOATS, Draw, between, draws, integers

_COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")


def image(d: Draw, channels: int, axes: int = 2) -> list[Any]:
    sizes: list[int | str] = [d.pick(5, 6, 7, 8) for _ in range(axes)]
    if d.chance(0.5):
        sizes[d.random.randrange(axes)] = d.dim((5, 6, 7, 8, 9), empty=False)
    return [d.dim((1, 2, 3)), channels, *sizes]


def window(d: Draw, dilates: bool = True) -> dict[str, Any]:
    """The attributes that every sliding window has."""
    axes = range(d.pick(1, 2, 2, 2, 3))
    kernel = [d.pick(1, 2, 3, 3) for _ in axes]
    auto_pad = d.maybe("SAME_UPPER", "SAME_LOWER", "VALID", probability=0.25)
    pads = [d.random.randrange(length) for length in kernel * 2]
    dilations = d.maybe([d.pick(1, 2) for _ in axes], probability=0.3)
    return {
        "kernel_shape": kernel,
        "strides": d.maybe([d.pick(1, 2, 2, 3) for _ in axes], probability=0.6),
        "dilations": dilations if dilates and auto_pad in (None, "VALID") else None,
        "auto_pad": auto_pad,
        "pads": None if auto_pad else d.maybe(pads, pads[: len(kernel)] * 2, probability=0.7),
    }


def convolution_shapes(d: Draw, transposed: bool = False) -> tuple[list[Any], list[int], int, dict[str, Any]]:
    """The input's shape, the weight's, the number of output channels, and the attributes."""
    attributes, group = window(d), d.pick(1, 1, 1, 2, 4)
    inputs, outputs = d.pick(1, 1, 2, 3, 4, 6, 8), d.pick(1, 2, 3, 4, 8)
    kernel = attributes["kernel_shape"]
    weight = [inputs * group, outputs] if transposed else [outputs * group, inputs]
    return (
        image(d, inputs * group, len(kernel)),
        weight + kernel,
        outputs * group,
        attributes | {"group": group},
    )


@draws("Conv ConvTranspose ms.FusedConv")
def convolution(d: Draw, op: str) -> str:
    dtype = d.pick(*FLOATS)
    shape, weight, channels, attributes = convolution_shapes(d, op == "ConvTranspose")
    if op == "ConvTranspose" and attributes["strides"] and d.chance(0.4):
        attributes["output_padding"] = [d.random.randrange(stride) for stride in attributes["strides"]]
    if op == "ms.FusedConv":
        activations = {"Relu": None, "Tanh": None, "Sigmoid": None, "LeakyRelu": [0.2], "Clip": [0.0, 1.0]}
        name, factors = d.pick(*activations.items(), ("HardSigmoid", [0.3, 0.4]))
        attributes |= {"activation": name, "activation_params": factors}
    bias = d.weight([channels], dtype) if d.chance(0.6) else None
    return d.node(op, d.input(shape, dtype), d.weight(weight, dtype), bias, **attributes)


@draws("AveragePool MaxPool LpPool")
def pool(d: Draw, op: str) -> None:
    newer = {"AveragePool": 19, "MaxPool": 10, "LpPool": 18}[op]
    attributes, dtype = window(d, d.opset >= newer), d.pick(*FLOATS)
    if op != "LpPool" or d.opset >= newer:
        attributes["ceil_mode"] = d.maybe(1)
    extra = {"AveragePool": {"count_include_pad": d.maybe(1)}, "LpPool": {"p": d.maybe(1, 3)}}.get(op, {})
    x = d.input(image(d, d.pick(1, 3, 4), len(attributes["kernel_shape"])), dtype)
    indices = d.maybe("int64", probability=0.25) if op == "MaxPool" else None
    d.nodes_of(op, [x], [dtype, indices], **attributes, **extra)


@draws("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def global_pool(d: Draw, op: str) -> None:
    x = d.input(image(d, d.pick(1, 3, 4), d.pick(1, 2, 2, 3)), d.pick(*FLOATS))
    d.node(op, x, p=d.maybe(1, 3) if op == "GlobalLpPool" else None)


@draws("Resize resize-images")
def resize(d: Draw, op: str) -> None:
    d.needs_opset(13)
    mode, rank = d.pick("nearest", "nearest", "linear", "linear", "cubic"), 4
    if op == "Resize" and mode != "cubic":
        rank = d.pick(3, 4, 5)
    shape = image(d, d.pick(1, 3), rank - 2)
    axes = d.since(18, d.maybe(list(range(2, rank)), list(range(2 - rank, 0)), probability=0.3))
    scales = sizes = None
    if d.chance(0.6):
        factors = [d.pick(2, 2, 3, 0.5, 1.5, 0.75, 1) for _ in shape[2:]]
        scales = d.setting(factors if axes else [1, 1, *factors], "float32")
    else:
        shape[0], lengths = 1, [d.pick(1, 3, 4, 11, 16) for _ in shape[2:]]
        sizes = d.setting(lengths if axes else shape[:2] + lengths)
    d.node(
        "Resize", d.input(shape, d.pick(*FLOATS, *FLOATS, "uint8" if mode == "nearest" else "float32")),
        None, scales, sizes, mode=mode, axes=axes,
        coordinate_transformation_mode=d.pick(*_COORDINATES, d.since(19, "half_pixel_symmetric")),
        nearest_mode=d.maybe("floor", "ceil", "round_prefer_ceil", probability=0.7 * (mode == "nearest")),
        cubic_coeff_a=d.maybe(-0.5) if mode == "cubic" else None,
        exclude_outside=d.maybe(1) if mode == "cubic" else None,
        antialias=d.since(18, d.maybe(1, probability=0.25)) if mode != "nearest" else None,
        keep_aspect_ratio_policy=d.maybe("not_larger", "not_smaller") if sizes and axes else None,
    )  # fmt: skip


@draws("GridSample")
def grid_sample(d: Draw, op: str) -> None:
    d.needs_opset(16)
    shape, dtype, prefix = image(d, d.pick(1, 3)), d.pick(*FLOATS), "" if d.opset >= 20 else "bi"
    d.node(
        op, d.input(shape, dtype), d.input([shape[0], 3, 4, 2], dtype, between(-1.4, 1.4)),
        mode=d.pick(None, f"{prefix}linear", "nearest", f"{prefix}cubic"),
        padding_mode=d.pick(None, "border", "reflection"), align_corners=d.maybe(1),
    )  # fmt: skip


@draws("RoiAlign MaxRoiPool")
def regions(d: Draw, op: str) -> None:
    x, count, scale = d.input([2, 3, 8, 9], "float32"), d.dim(), d.maybe(0.5)
    corners = [0, 0, 4, 4] if op == "RoiAlign" else [0, 0, 0, 4, 4]
    spread = [3, 3, 3, 3] if op == "RoiAlign" else [0, 3, 3, 3, 3]
    boxes = d.input([count, len(corners)], "float32", lambda rng, s, _: corners + spread * rng.random(s))
    if op == "MaxRoiPool":
        d.node(op, x, boxes, pooled_shape=[2, 3], spatial_scale=scale)
        return
    d.node(
        op, x, boxes, d.input([count], "int64", integers(0, 2)), spatial_scale=scale, mode=d.maybe("max"),
        output_height=d.pick(1, 2), output_width=3, sampling_ratio=d.maybe(1, 2),
        coordinate_transformation_mode=d.since(16, d.maybe("half_pixel", "output_half_pixel")),
    )  # fmt: skip


@draws("NonMaxSuppression")
def suppression(d: Draw, op: str) -> None:
    batch, count, centred = d.pick(1, 2), d.dim((3, 6, 9)), d.maybe(1)
    boxes = d.input([batch, count, 4], "float32", lambda rng, s, _: [0, 0, 4, 4] + 3 * rng.random(s))
    scores = d.input([batch, d.pick(1, 3), count], "float32", between(0, 1))
    limits = [d.setting([d.pick(2, 20)]), d.setting([0.4], "float32"), d.setting([0.3], "float32")]
    d.node(op, boxes, scores, *limits, gives="int64", center_point_box=centred)


@draws("Col2Im")
def columns(d: Draw, op: str) -> None:
    d.needs_opset(18)
    block, stride, pad, dilation = d.pick(1, 2, 3), d.pick(1, 2), d.pick(0, 1), d.pick(1, 2)
    count = math.prod((size + 2 * pad - dilation * (block - 1) - 1) // stride + 1 for size in (5, 6))
    x = d.input([d.dim(), 2 * block**2, count], "float32")
    steps = {"strides": [stride] * 2, "pads": [pad] * 4, "dilations": [dilation] * 2}
    d.node(op, x, d.setting([5, 6]), d.setting([block] * 2), **steps)


@draws("DFT STFT")
def fourier(d: Draw, op: str) -> None:
    d.needs_opset(17)
    parts, dtype = d.pick(1, 1, 2), "float32"
    inverse = d.maybe(1) if op == "DFT" else None
    onesided = int(parts == 1 and not inverse and d.chance(0.5))
    if op == "STFT":
        length = d.pick(8, 10)
        taper = d.constant(np.hanning(length), dtype) if d.chance(0.6) else None
        parts = 1 if taper else parts  # The CPU misreads a window on a complex signal.
        x = d.input([d.dim(), d.dim((24, 31, 40), empty=False), parts], dtype)
        d.node(op, x, d.setting(d.pick(2, 5)), taper, d.setting(length), onesided=onesided)
        return
    x, axis = d.input([d.dim(), d.pick(4, 6, 8), d.pick(5, 8), parts], dtype), d.pick(1, 2, -2)
    length = d.setting(d.pick(4, 7, 16)) if d.chance(0.3) else None
    if d.opset < 20:
        d.node(op, x, length, axis=axis, inverse=inverse, onesided=onesided)
    else:
        d.node(op, x, length, d.setting(axis), inverse=inverse, onesided=onesided)
