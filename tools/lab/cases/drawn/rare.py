"""Operators and options that few models use."""

import numpy as np

from tools.lab.cases.drawn.windows import image
from tools.lab.cases.trial import FLOATS, Draw, between, draws, integers


@draws("MaxUnpool")
def unpool(d: Draw, op: str) -> None:
    steps = {"kernel_shape": [2, 2], "strides": [2, 2]}
    x = d.input([d.dim(empty=False), 2, 4, 6], "float32")
    values, indices = d.nodes_of("MaxPool", [x], ["float32", "int64"], **steps)
    d.node(op, values, indices, d.node("Shape", x, gives="int64") if d.chance(0.5) else None, **steps)


@draws("transposed-output-shape")
def stated_output(d: Draw, _: str) -> None:
    dtype, kernel = d.pick(*FLOATS), d.pick(2, 3, 4)
    sizes = [8 + kernel - d.pick(0, 1, 2) for _ in range(2)]
    x = d.input([d.dim(empty=False), 2, 5, 5], dtype)
    d.node(
        "ConvTranspose", x, d.weight([2, 4, kernel, kernel], dtype),
        strides=[2, 2], output_shape=sizes, auto_pad=d.maybe("SAME_UPPER", probability=0.3),
    )  # fmt: skip


@draws("crop-and-resize")
def cropped(d: Draw, _: str) -> None:
    d.needs_opset(13)
    region = d.setting([0, 0, 0.1, 0.2, 1, 1, d.pick(0.8, 1.3), 0.9], "float32")
    d.node(
        "Resize", d.input([1, 2, 5, 6], "float32"), region, None, d.setting([1, 2, d.pick(1, 3), 4]),
        mode=d.pick("linear", "nearest"), coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=d.maybe(9.0),
    )  # fmt: skip


@draws("conv-with-sum")
def with_sum(d: Draw, _: str) -> None:
    shape = image(d, 4)
    inputs = [d.input(shape, "float32"), d.weight([4, 4, 3, 3], "float32"), d.weight([4], "float32")]
    d.node("ms.FusedConv", *inputs, d.input(shape, "float32"), pads=[1] * 4, activation="Relu")


@draws("transposed-batches")
def batches(d: Draw, _: str) -> None:
    turn_a, turn_b, rows = d.maybe(1, probability=0.7), d.maybe(1, probability=0.7), d.dim(empty=False)
    left = d.input([rows, 2, 4] if turn_a else [2, rows, 4], "float32")
    right = d.input([4, 2, 3] if turn_b else [2, 4, 3], "float32")
    d.node("ms.FusedMatMul", left, right, transBatchA=turn_a, transBatchB=turn_b)


@draws("group-query-extras")
def sinks(d: Draw, _: str) -> None:
    d.takes_large_values = False
    length, biased = d.pick(2, 3), d.chance(0.5)
    inputs = [*(d.input([1, length, 32], "float32") for _ in "qkv"), None, None]
    inputs += [d.input([1], "int32", lambda *_: length - 1), d.constant(length, "int32"), None, None, None]
    inputs += [d.input([1, 2, length, length], "float32")] if biased else [None, d.weight([2], "float32")]
    d.nodes_of("ms.GroupQueryAttention", inputs, ["float32"] * 3, num_heads=2, kv_num_heads=2)


@draws("ms.QAttention")
def quantized_attention(d: Draw, op: str) -> None:
    shape = [d.pick(1, 2), d.dim((2, 3), empty=False)]
    inputs = [
        d.input([*shape, 16], "uint8", integers(0, 128)),
        d.weight([16, 48], "uint8", integers(0, 128)),
        d.weight([48], "float32"),
        d.constant(0.01, "float32"),
        d.weight(d.pick([], [], [48]), "float32", between(0.005, 0.01), fed=0),
        d.input(shape, "int32", integers(1, 2)) if d.chance(0.5) else None,
        d.constant(64, "uint8"),
        d.constant(64, "uint8"),
    ]
    d.node(op, *inputs, gives="float32", num_heads=2, unidirectional=d.maybe(1), scale=d.maybe(0.1))


@draws("ms.GatherBlockQuantized")
def quantized_table(d: Draw, op: str) -> None:
    bits, dtype = d.pick(4, 8), d.pick(*FLOATS)
    table = d.weight([6, 64 * bits // 8], "uint8", integers(0, 256), fed=0)
    zeros = d.constant(np.full([6, 2 * bits // 8], 0x35), "uint8") if d.chance(0.5) else None
    indices = d.input(d.shape(1, 2), "int64", integers(d.pick(0, -6), 6))
    scales = d.weight([6, 2], dtype, between(0.01, 0.03), fed=0)
    d.node(op, table, indices, scales, zeros, gives=dtype, bits=bits, block_size=32)


@draws("doubles")
def doubles(d: Draw, _: str) -> None:
    d.node(
        d.pick("Abs", "Sqrt", "Exp", "Relu", "Softmax", "Floor"), d.input(d.shape(), "float64", between(0, 5))
    )
