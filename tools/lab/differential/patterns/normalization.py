"""Normalisations, reductions and pools."""

import numpy as np

from tools.lab.differential.drawing import const
from tools.lab.differential.patterns import case
from tools.lab.differential.patterns.opset import window


@case("rms-norm")
def rms_norm(d):
    shape, dtype = d.shape(1, smallest=1), d.one(np.float32, np.float16)
    axis = d.axis(len(shape))
    x, scale = d.floats(*shape, dtype=dtype), d.floats(*shape[axis:], dtype=dtype)
    return d.node(
        "RMSNormalization", x, scale, opset=23, axis=axis, epsilon=0.01, tolerance=20 * np.finfo(dtype).eps
    )


@case("layer-norm")
def layer_norm(d):
    shape = d.shape(1, smallest=1)
    axis, statistics = d.axis(len(shape)), d.flag()
    inputs = d.floats(*shape), d.floats(*shape[axis:]), d.one(d.floats(*shape[axis:]), None)
    return d.node(
        "LayerNormalization", *inputs, opset=17, outputs=[1, statistics, statistics], axis=axis, epsilon=0.1
    )


@case("group-norm")
def group_norm(d):
    groups = d.one(1, 2, 3, 6)
    x = d.floats(2, 6, *d.shape(1, 2, smallest=1))
    return d.node("GroupNormalization", x, d.floats(6), d.floats(6), opset=21, num_groups=groups, epsilon=0.1)


@case("batch-norm")
def batch_norm(d):
    parameters = d.floats(3), d.floats(3), d.floats(3), abs(d.floats(3))
    return d.node("BatchNormalization", d.floats(2, 3, *d.shape(0, 2, smallest=1)), *parameters, opset=15)


@case("lrn")
def lrn(d):
    return d.node(
        "LRN", d.floats(2, 6, 3, 2), free=(0, 2, 3), size=d.one(1, 3, 5), alpha=0.5, beta=0.6, bias=2.0
    )


@case("lp-norm")
def lp_norm(d):
    shape = d.shape(1, smallest=1)
    x = d.integers(-1, 1, *shape, dtype=np.float32)
    return d.node("LpNormalization", x, axis=d.axis(len(shape)), p=d.one(1, 2))


@case("lp-pool")
def lp_pool(d):
    x, p = d.floats(2, 2, 6, 5), d.one(1, 2, 3)
    if d.flag():
        return d.node("GlobalLpPool", x, p=p)
    return d.node("LpPool", x, p=p, kernel_shape=[2, 3], strides=d.numbers(2, 1, 2), pads=d.numbers(4, 0, 1))


@case("max-pool")
def max_pool(d):
    return d.node(
        "MaxPool", d.floats(1, 2, 4, 4), outputs=[1, 0], kernel_shape=[2, 2], storage_order=d.flag()
    )


@case("last-index")
def last_index(d):
    shape = d.shape(1, smallest=1)
    x, options = (
        d.integers(0, 1, *shape, dtype=np.float32),
        {"axis": d.axis(len(shape)), "keepdims": d.flag()},
    )
    return d.node(d.one("ArgMax", "ArgMin"), x, free=(), select_last_index=1, **options)


@case("last-index")
def last_index_among_awkward_values(d):
    x = d.one(d.awkward, lambda *shape: d.integers(0, 2, *shape, dtype=np.int32))(3, 5)
    return d.node(d.one("ArgMax", "ArgMin"), x, free=(0,), axis=1, keepdims=d.flag(), select_last_index=1)


@case("dropout")
def dropout(d):
    return d.node(
        "Dropout", d.awkward(*d.shape()), const(0.5), d.one(None, const(False)), outputs=d.one(1, 2)
    )


@case("mean-variance")
def mean_variance(d):
    return d.node("MeanVarianceNormalization", d.floats(3, 2, 4, 5), axes=d.one(None, [-1], [0, 2]), opset=13)


@case("lp-pool")
def lp_pool_that_overhangs(d):
    options = window(d)
    options.pop("auto_pad", None)
    return d.node(
        "LpPool", d.floats(2, 2, *d.numbers(2, 3, 6)), opset=d.one(18, 22), p=d.one(1, 2), **options
    )


@case("lrn")
def lrn_as_in_alexnet(d):
    return d.node("LRN", d.floats(2, 6, 3, 2), free=(0, 2, 3), size=5, opset=13)


@case("mean-variance")
def mean_variance_of_a_constant(d):
    return d.node("MeanVarianceNormalization", np.ones((2, 2, 2, 2), np.float32), opset=13)
