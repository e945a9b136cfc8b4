"""Nodes that a provider fails on."""

from dataclasses import replace

import numpy as np

from tools.lab.differential.drawing import Fixed, const
from tools.lab.differential.patterns import case


@case("reshape-allowzero")
def reshape_allowzero(d):
    text = "n = Shape<end=1>(x) s = Concat<axis=0>(rest, n) y = Reshape<allowzero=1>(x, s)"
    return d.graph(text, x=d.floats(*d.shape(1, smallest=1)), rest=const([-1]))


@case("flatten-matmul")
def flatten_matmul(d):
    tensors = {
        "x": d.integers(0, 255, 8, dtype=np.uint8),
        "s": np.array(d.one([4, 2], [2, 2, 2], [1, 4, 1, 2])),
    }
    case = d.graph(
        "r = Reshape(x, s) y = MatMulInteger(r, w)", w=const(d.integers(0, 9, 2, 3), np.uint8), **tensors
    )
    case.model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "rank"
    return case


@case("lift-scalars")
def lift_scalars(d):
    return d.one(
        lambda: d.node("Sin", d.floats()),
        lambda: d.node("Less", d.floats(*d.shape()), d.floats()),
        lambda: d.node("ReduceMean", d.floats(*d.shape(1, smallest=1)), keepdims=0),
    )()


@case("merge-batches")
def merge_batches(d):
    batches = d.shape(3, 4, smallest=1)
    a = [d.one(size, size, 1) for size in batches]
    b = [d.one(size, size, 1) for size in batches][d.number(0, len(batches)) :]
    a, b = d.one((a, b), (b, a))
    return d.node("MatMul", d.floats(*a, 2, 3), d.floats(*b, 3, 4), free=range(-6, -2))


@case("swap-factors")
def swap_factors(d):
    return d.node("Mul", d.floats(3), d.floats(2, 3), free=())


@case("gemm")
def gemm(d):
    flips = {"transA": d.flag(), "transB": d.flag()}
    a, b = d.floats(*(2, 3)[:: 1 - 2 * flips["transA"]]), d.floats(*(3, 4)[:: 1 - 2 * flips["transB"]])
    bias = d.one(None, d.floats(4), d.floats(2, 1))
    return d.node("Gemm", a, b, bias, alpha=0.5, beta=d.one(0.0, 1.0, 2.0), free=(), **flips)


@case("vector-product")
def vector_product(d):
    return d.node("MatMul", d.floats(*d.shape(smallest=1), 3), d.floats(3), free=range(-5, -1))


@case("pad-channels")
def pad_channels(d):
    channels, axes = d.one(6, 9, 15), d.number(1, 2)
    kernel = const(d.floats(4, channels, *[3] * axes))
    inputs = d.floats(2, channels, *[5] * axes), kernel, d.one(None, Fixed(d.floats(4)))
    return d.node("Conv", *inputs, opset=d.one(10, 18), pads=d.numbers(2 * axes, 0, 1))


@case("kernel-shape")
def implied_kernel_shape(d):
    axes = d.number(1, 2)
    kernel = const(d.floats(4, 2, *d.numbers(axes, 1, 3)))
    inputs = d.floats(2, 2, *[5] * axes), kernel, d.one(None, Fixed(d.floats(4)))
    return d.node("Conv", *inputs, opset=d.one(10, 18), pads=d.numbers(2 * axes, 0, 1))


@case("separate-bias")
def separate_bias(d):
    weights, scales = const(d.integers(0, 255, 3, 1, 8), np.uint8), const(d.floats(3))
    inputs = d.floats(*d.shape(1, 2, smallest=1), 16), weights, scales, None, None, const(d.floats(3))
    return d.node("com.microsoft:MatMulNBits", *inputs, K=16, N=3, bits=4, block_size=16)


@case("hide-bodies")
def hide_bodies(d):
    branches = "then_branch = t () => (a) { a = Neg(x) }, else_branch = e () => (b) { b = Exp(x) }"
    return d.graph(f"y = If <{branches}> (c)", c=d.booleans(), x=d.awkward(*d.shape()))


@case("shape-length")
def shape_length(d):
    shape = d.shape(1)
    return d.node("Expand", d.awkward(shape[-1]), np.array(shape), free=())


@case("own-constant")
def own_constant(d):
    text = "c = Neg(w) y = Add(x, c)"
    drawn = d.graph(text, outputs="y, c", x=d.integers(-9, 9, *d.shape(), 2), w=const(d.numbers(2, -5, 5)))
    return replace(drawn, bare=True)


@case("lift-scalars")
def zero_points(d):
    x, weights = (
        d.integers(0, 255, 1, 2, 3, 3, dtype=np.uint8),
        const(d.integers(0, 255, 1, 2, 3, 3), np.uint8),
    )
    zeros = d.one(None, d.integers(0, 9, dtype=np.uint8)), const(d.number(0, 9), np.uint8)
    return d.node(d.one("ConvInteger", "MatMulInteger"), x, weights, *zeros)
