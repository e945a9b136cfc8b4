"""Einsum, and operators of other domains."""

from dataclasses import replace

import numpy as np

from tools.lab.differential.drawing import const
from tools.lab.differential.patterns import case


@case("einsum")
def einsum(d):
    sizes = dict(zip("abcde", d.shape(5, 5, smallest=1), strict=True))
    terms = ["".join(d.random.permutation(list("abcde"))[: d.number(1, 4)]) for _ in range(d.number(1, 3))]
    used = sorted(set("".join(terms)))
    output = "".join(d.random.permutation(used)[: d.number(0, len(used))])
    dots, hidden = d.one(("", ()), ("...", (2,)), ("...", (2, 3)))
    equation = ",".join(dots + term for term in terms) + d.one(f"->{dots}{output}", "")
    inputs = [d.floats(*hidden, *(sizes[label] for label in term)) for term in terms]
    return d.node("Einsum", *inputs, opset=d.one(12, 18), tolerance=1e-4, equation=equation)


@case("standard-operator")
def standard_operator(d):
    x = d.floats(1, 2, 4, 4)
    return d.one(
        lambda: d.node(
            "com.microsoft:GridSample", x, d.floats(1, 3, 3, 2), mode=d.one("bilinear", "bicubic", "nearest")
        ),
        lambda: d.node("com.microsoft:GatherND", x, np.array([[0, 1]], np.int32)),
    )()


@case("unfuse-activation")
def unfuse_activation(d):
    if d.flag():
        options = {"activation": "LeakyRelu", "activation_alpha": 0.3, "transB": 1}
        return d.node("com.microsoft:FusedGemm", d.floats(2, 3), d.floats(4, 3), d.floats(4), **options)
    activation, parameters = d.one(("Relu", None), ("Clip", [0.0, 1.0]), ("HardSigmoid", [0.3, 0.4]))
    inputs = (
        d.floats(1, 2, 4, 4),
        const(d.floats(3, 2, 2, 2)),
        const(d.floats(3)),
        d.one(None, d.floats(1, 3, 3, 3)),
    )
    return d.node(
        "com.microsoft:FusedConv", *inputs, free=(0,), activation=activation, activation_params=parameters
    )


@case("unfuse-matmul")
def unfuse_matmul(d):
    flags = {name: d.flag() for name in ("transA", "transB", "transBatchA", "transBatchB")}
    return d.node("com.microsoft:FusedMatMul", d.floats(3, 3, 3, 3), d.floats(3, 3, 3, 3), alpha=0.5, **flags)


@case("skip-norm")
def skip_norm(d):
    simplified = d.flag()
    inputs = [
        d.floats(2, 3, 4),
        d.floats(2, 3, 4),
        *(const(d.floats(4)) for _ in range(d.number(1, 3 - simplified))),
    ]
    operator = f"com.microsoft:Skip{'Simplified' * simplified}LayerNormalization"
    return replace(d.node(operator, *inputs, outputs=[1, 0, 0, 1], free=(0, 1), epsilon=0.01), tied=True)


@case("ml-arithmetic")
def ml_arithmetic(d):
    operator, options = d.one(
        ("Scaler", {"offset": [1.0, 2.0], "scale": [0.5, 3.0]}),
        ("Binarizer", {"threshold": 0.3}),
        (
            "LinearRegressor",
            {"coefficients": d.floats(6).tolist(), "intercepts": [1.0, 2.0, 3.0], "targets": 3},
        ),
    )
    return d.node(f"ai.onnx.ml:{operator}", d.floats(4, 2), free=(0,), **options)


@case("einsum")
def einsum_that_broadcasts(d):
    inner = d.one((3, 1), (1, 3), (3, 3))
    return d.node("Einsum", d.floats(2, 4, inner[0]), d.floats(2, inner[1], 5), equation="bij,bjk->bik")


@case("unfuse-matmul")
def scaled_product_in_float16(d):
    a, b = (np.abs(200 * d.floats(3, 8, dtype=np.float16)) for _ in "ab")
    return d.node("com.microsoft:FusedMatMul", a, b, tolerance=0.002, alpha=1 / 64, transB=1)
