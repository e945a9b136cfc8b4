"""Integer-quantised operators."""

import numpy as np

from tools.lab.differential.drawing import Fixed, const
from tools.lab.differential.patterns import case


@case("dequantize")
def dynamic_product(d):
    convolves, by_channel = d.flag(), d.flag()
    x, weights = (d.floats(1, 4, 3, 3), (2, 4, 2, 2)) if convolves else (d.floats(3, 4), (4, 2))
    bias = "t = Div(bias, k) r = Floor(t) i = Cast<to=6>(r) o = Reshape(i, channels) p = Add(m, o)"
    text = f"""q, qs, qz = DynamicQuantizeLinear(x) k = Mul(qs, ws)
        m = {"ConvInteger" if convolves else "MatMulInteger"}(q, w, qz, wz)
        {bias if convolves else ""} f = Cast<to=1>({"p" if convolves else "m"}) y = Mul(f, k)"""
    scale = const([0.002, 0.004] if by_channel and not convolves else 0.003)
    constants = {"w": const(d.integers(0, 255, *weights), np.uint8), "wz": const(120, np.uint8), "ws": scale}
    return d.graph(
        text, x=x, bias=const(d.floats(2)), channels=const([1, -1, 1, 1]), tolerance=0.03, **constants
    )


@case("dequantize")
def integer_product(d):
    a, b = d.integers(0, 255, 3, 4, dtype=np.uint8), d.integers(0, 255, 4, 2, dtype=np.uint8)
    return d.node("MatMulInteger", a, Fixed(b), const(3, np.uint8), d.one(None, const([5, 9], np.uint8)))


@case("dequantize")
def quantized_lstm(d):
    directions = d.one(1, 2)
    weights = [const(d.integers(-60, 60, directions, size, 12), np.int8) for size in (4, 3)]
    shape = d.one((directions,), (directions, 12))
    scales = [const(0.005 + 0.005 * d.random.random(shape)), const(np.zeros(shape), np.int8)] * 2
    inputs = d.floats(5, 2, 4), *weights, const(d.floats(directions, 24)), None, None, None, None, *scales
    direction = ["forward", "bidirectional"][directions - 1]
    return d.node(
        "com.microsoft:DynamicQuantizeLSTM",
        *inputs,
        outputs=3,
        free=(),
        tolerance=0.02,
        hidden_size=3,
        direction=direction,
    )


@case("dequantize")
def linear_operators(d):
    first, opset = d.one(
        ("QLinearConv(x, s, z, w, ws, wz, s, z, b)", 13),
        ("QLinearMatMul(x, s, z, w, s, z, t, z)", 11),
        ("com.microsoft.QLinearAdd(x, s, z, x, t, z, t, z)", 13),
        ("com.microsoft.QLinearConcat<axis=1>(t, z, x, s, z, x, t, z)", 13),
        ("com.microsoft.QLinearGlobalAveragePool(x, s, z, s, z)", 13),
    )
    text = f"a = {first} c = com.microsoft.QLinearLeakyRelu<alpha=0.5>(a, s, z, s, z) y = Cast<to=1>(c)"
    tensors = {
        "x": d.integers(100, 150, 2, 2, 2, 2, dtype=np.uint8),
        "w": const(d.integers(110, 140, 2, 2, 2, 2), np.uint8),
    }
    tensors |= {"s": const(0.05), "t": const(0.1), "z": const(128, np.uint8), "b": const([30, -70], np.int32)}
    return d.graph(
        text, opset, tolerance=0.016, ws=const([0.01, 0.02]), wz=const([128, 128], np.uint8), **tensors
    )


@case("dequantize")
def rounded_and_restored(d):
    text = "q = QuantizeLinear(x, scale, zero) y = DequantizeLinear(q, scale, zero)"
    zero = d.one(const(0, np.uint8), const(-5, np.int8))
    return d.graph(text, tolerance=0.0051, x=2 * d.floats(*d.shape()), scale=const(0.01), zero=zero)
