"""Resizing, convolutions and Fourier transforms."""

import numpy as np

from tools.lab.differential.drawing import Fixed, const
from tools.lab.differential.patterns import case


@case("stft")
def stft(d):
    size, windowed = d.one(8, 5, 16), d.flag()
    signal = d.floats(d.one(1, 2), d.number(16, 40), *d.one((1,), ()))
    window, length = d.floats(size) if windowed else None, None if windowed and d.flag() else const(size)
    return d.node(
        "STFT", signal, const(d.number(1, 5)), window, length, free=(1,), tolerance=1e-4, onesided=d.flag()
    )


@case("dft")
def dft(d):
    shape, parts, inverse = d.shape(2, 3, smallest=1), d.one(1, 2), d.flag()
    x, axis = d.floats(*shape, parts), d.number(1, len(shape) - 1)
    length = d.one(None, const(4), const(7))
    options = {
        "inverse": inverse,
        "onesided": parts == 1 and not inverse and d.flag(),
        "free": (0,),
        "tolerance": 1e-4,
    }
    if d.flag():
        return d.node("DFT", x, length, const(axis - x.ndim), opset=20, **options)
    return d.node("DFT", x, length, opset=17, axis=axis, **options)


@case("resize")
def resize(d):
    x, mode = d.floats(1, 2, *d.numbers(2, 4, 8)), d.one("cubic", "linear")
    where = d.one("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric")
    options = {"mode": mode, "coordinate_transformation_mode": where, "cubic_coeff_a": d.one(-0.75, -0.5)}
    options |= {"exclude_outside": mode == "cubic" and d.flag(), "antialias": d.flag()}
    scales = [None, const([1.0, 1.0, d.one(2.0, 0.6, 1.5), d.one(3.0, 0.5)])]
    sizes = [None, None, const([1, 2, *d.numbers(2, 2, 11)])]
    return d.node("Resize", x, *d.one(scales, sizes), opset=19, free=(), tolerance=1e-4, **options)


@case("resize")
def enlarge(d):
    scales, where = const([1.0, 1.0, d.one(2.0, 3.0), d.one(4.0, 1.0)]), d.one("half_pixel", "asymmetric")
    x = d.floats(2, 2, *d.numbers(2, 1, 5))
    return d.node(
        "Resize", x, None, scales, mode=d.one("cubic", "linear"), coordinate_transformation_mode=where
    )


@case("affine-grid")
def affine_grid(d):
    sizes = d.numbers(d.one(2, 3), 2, 4)
    theta = d.floats(2, len(sizes), len(sizes) + 1)
    return d.node("AffineGrid", theta, const([2, 3, *sizes]), opset=20, free=(), align_corners=d.flag())


@case("conv-transpose-pads")
def conv_transpose_pads(d):
    padding = d.one({"pads": [0, d.flag(), 1, 2]}, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"})
    weights = const(d.floats(2, 3, 3, 4))
    return d.node(
        "ConvTranspose",
        d.floats(1, 2, 4, 3),
        weights,
        Fixed(d.floats(3)),
        strides=d.numbers(2, 1, 2),
        **padding,
    )


@case("conv-2d")
def conv_2d(d):
    operator = d.one("Conv", "ConvTranspose")
    options = {"strides": [2], "pads": d.numbers(2, 0, 1), "dilations": [d.number(1, 2)], "group": 2}
    options["output_padding"] = None if operator == "Conv" else [d.flag()]
    return d.node(
        operator,
        d.floats(2, 4, 7),
        Fixed(d.floats(4, 2, 3)),
        d.one(None, Fixed(d.floats(4))),
        opset=d.one(11, 18),
        **options,
    )


@case("recurrent-layout")
def recurrent_layout(d):
    operator, gates = d.one(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    inputs = d.floats(2, 5, 3), d.floats(1, 4 * gates, 3), d.floats(1, 4 * gates, 4)
    return d.node(operator, *inputs, outputs=2, reference=True, hidden_size=4, layout=1)


@case("resize")
def to_a_computed_size(d):
    where = d.one("half_pixel", "pytorch_half_pixel")
    text = f"""s = Concat <axis = 0> (kept, sizes)
        y = Resize <mode = "cubic", coordinate_transformation_mode = "{where}"> (x, "", "", s)"""
    x, sizes = d.floats(1, 2, *d.numbers(2, 2, 6)), np.array(d.numbers(2, 1, 9))
    return d.graph(text, free=(), tolerance=1e-4, x=x, sizes=sizes, kept=const([1, 2]))


@case("resize")
def resize_by_too_little_to_add_a_row(d):
    scales = const([1, 1, 1.1, d.one(1.0, 1.1, 2.0)], np.float32)
    return d.node("Resize", d.floats(1, 2, 4, 4), None, scales, free=(0,), tolerance=1e-4, mode="cubic")
