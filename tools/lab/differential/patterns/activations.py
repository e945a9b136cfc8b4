"""Activation functions."""

from dataclasses import replace

import numpy as np

from tools.lab.differential.drawing import const
from tools.lab.differential.patterns import case, unary

unary("softplus", "Softplus", finite=True)
unary("swish", "HardSwish", "Mish", "com.microsoft:QuickGelu", finite=True)
unary("function-body", "Softsign", "Selu", "Elu", "Shrink", "ThresholdedRelu", opset=13, finite=True)


@case("gelu")
def gelu(d):
    return d.node("Gelu", 3 * d.floats(*d.shape()), opset=20, approximate=d.one("none", "tanh"))


@case("gelu")
def microsoft_gelu(d):
    operator = d.one("Gelu", "BiasGelu", "FastGelu")
    return d.node(
        f"com.microsoft:{operator}",
        d.floats(2, 3),
        None if operator == "Gelu" else const(d.floats(3)),
        opset=12,
    )


@case("unfuse-gelu")
def unfuse_gelu(d):
    text = "q = Div(x, root) e = Erf(q) s = Add(e, one) p = Mul(x, s) y = Mul(p, half)"
    return d.graph(text, 20, x=d.floats(*d.shape()), root=const(2**0.5), one=const(1.0), half=const(0.5))


@case("swish")
def swish(d):
    return d.node("Swish", d.floats(*d.shape()), opset=24, alpha=d.one(1.0, 0.5))


@case("log-softmax")
def log_softmax(d):
    shape = d.shape(1, smallest=1)
    return d.node("LogSoftmax", 50 * d.floats(*shape), opset=d.one(11, 13, 18), axis=d.axis(len(shape)))


@case("hardmax")
def hardmax(d):
    shape = d.shape(1, smallest=1)
    return d.node("Hardmax", d.integers(0, 2, *shape, dtype=np.float32), axis=d.axis(len(shape)))


@case("function-body")
def bodies_with_attributes(d):
    return d.one(
        lambda: d.node("DynamicQuantizeLinear", d.floats(3, 4), outputs=3, opset=d.one(11, 18)),
        lambda: d.node("Celu", d.floats(3), alpha=0.7),
        lambda: d.node("HardSigmoid", d.floats(3), opset=11, alpha=0.3),
        lambda: d.node("GreaterOrEqual", d.awkward(9), d.awkward(9), opset=16),
    )()


unary("function-body", "Selu", "Elu", "Shrink", "ThresholdedRelu", "LeakyRelu", "Softsign")


@case("softplus")
def softplus_of_awkward_values(d):
    return replace(d.node("Softplus", d.awkward(*d.shape())), keeps_types=True)


@case("swish")
def gates_of_awkward_values(d):
    return replace(d.node(d.one("HardSwish", "Mish"), d.awkward(*d.shape())), keeps_types=True)


@case("log-softmax")
def log_softmax_of_masked_scores(d):
    x = d.floats(3, 4)
    return d.node("LogSoftmax", np.where(np.arange(4) > d.number(0, 3), -np.inf, x), axis=-1)
