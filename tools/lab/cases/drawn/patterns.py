"""Pairs and triples of nodes that providers fuse, and declared shapes that contradict the real ones."""

from typing import Any

from tools.lab.cases.drawn.layers import by_channel, gemm, product
from tools.lab.cases.drawn.quantized import quantization
from tools.lab.cases.drawn.windows import convolution, image, window
from tools.lab.cases.trial import FLOATS, Draw, between, draws

_ACTIVATIONS = (
    "Relu", "Relu", "Sigmoid", "Sigmoid", "Tanh", "LeakyRelu", "Elu", "HardSigmoid", "Selu", "Softplus",
    "Softsign", "Softmax", "Clip", "Neg", "Abs", "Erf", "swish",
)  # fmt: skip


def _activate(d: Draw, x: str) -> str:
    op, dtype = d.pick(*_ACTIVATIONS), d.type_of(x)
    if op == "Clip":
        return d.node(op, x, d.constant(-0.5, dtype), d.constant(1, dtype))
    if op == "swish":
        return d.node("Mul", x, d.node("Sigmoid", x))
    factor = d.maybe(0.3) if op in ("LeakyRelu", "Elu", "HardSigmoid") else None
    return d.node(op, x, alpha=factor, axis=-1 if op == "Softmax" else None)


def _scale(d: Draw, x: str, shape: list[Any]) -> str:
    op = d.pick("Mul", "Add", "Sub", "Div")
    operands = [x, d.weight(shape, d.type_of(x), between(0.5, 2))]
    return d.node(op, *(operands if op == "Div" else d.random.sample(operands, 2)))


@draws("conv-activation product-activation norm-activation sum-activation")
def activated(d: Draw, pattern: str) -> None:
    if pattern == "conv-activation":
        x = convolution(d, d.pick("Conv", "Conv", "ConvTranspose"))
    elif pattern == "product-activation":
        x = gemm(d, "Gemm") if d.chance(0.4) else product(d, "MatMul")
    elif pattern == "norm-activation":
        x = by_channel(d, d.pick("BatchNormalization", "InstanceNormalization"))
    else:
        shape, dtype = d.shape(1, 6), d.pick(*FLOATS)
        x = d.node(d.pick("Add", "Sum"), d.input(shape, dtype), d.input(d.broadcast(shape), dtype))
    if d.chance(0.1):
        d.results.append(x)
    _activate(d, _scale(d, x, d.pick([], [1])) if d.chance(0.4) else x)
    d.takes_large_values = False


@draws("split-gate split-chain")
def gated(d: Draw, pattern: str) -> None:
    shape, dtype, count = d.shape(1, 5), d.pick(*FLOATS), d.pick(2, 2, 3)
    axis = d.axis(len(shape))
    shape[axis] = count * d.pick(1, 2, 4)
    x = d.input(shape, dtype)
    x = _activate(d, x) if d.chance(0.4) else x
    parts = d.nodes_of("Split", [x], [dtype] * count, axis=axis, num_outputs=d.since(18, count))
    first, second = d.random.sample(parts, 2)
    if pattern == "split-gate":
        d.node("Mul", first, d.node("Sigmoid", second) if d.chance(0.4) else _activate(d, second))
    elif d.chance(0.5):
        d.node(d.pick("Add", "Sub", "Mul", "Max"), _activate(d, first), d.pick(second, first))
    else:
        d.node("Concat", _activate(d, first), second, axis=d.axis(len(shape)))
    d.takes_large_values = False


@draws("chain-of-moves chain-of-arithmetic chain-to-product")
def chain(d: Draw, pattern: str) -> None:
    """Providers turn moves into strides, and merge arithmetic into one kernel."""
    shape, dtype = d.shape(2, 5), d.pick(*FLOATS)
    x = d.input(shape, dtype)
    for _ in range(d.pick(2, 3, 4)):
        if d.chance(0.25 if pattern == "chain-of-arithmetic" else 0.7):
            x, shape = _move(d, x, shape)
        else:
            x = _activate(d, x) if d.chance(0.5) else _scale(d, x, d.broadcast(shape))
    if pattern == "chain-to-product":
        x = d.node("MatMul", x, d.weight([*d.pick([], shape[-3:-2]), shape[-1], 3], dtype))
        _scale(d, x, d.pick([], [3]))
    d.takes_large_values = False


def _move(d: Draw, x: str, shape: list[Any]) -> tuple[str, list[Any]]:
    op, axis = (
        d.pick("Transpose", "Transpose", "Slice", "Concat", "Reduce", "Gather", "Tile"),
        d.axis(len(shape)),
    )
    size, after = shape[axis], list(shape)
    if op == "Transpose" or isinstance(size, str):
        order = d.random.sample(range(len(shape)), len(shape))
        return d.node("Transpose", x, perm=order), [shape[index] for index in order]
    if op == "Slice":
        start, end, step = d.pick((0, 1, 1), (size // 2, size, 1), (0, size, 2), (-1, -99, -1))
        after[axis] = len(range(size)[start:end:step])
        return d.node(op, x, *(d.constant([n]) for n in (start, end, axis, step))), after
    if op == "Reduce":
        after[axis], kind = 1, d.pick("Sum", "Mean", "Max")
        return d.with_axes(f"Reduce{kind}", x, [axis], 13 if kind == "Sum" else 18), after
    if op == "Gather":
        after[axis] = 2
        return d.node(op, x, d.constant([size - 1, 0]), axis=axis), after
    after[axis] = 2 * size
    if op == "Tile":
        return d.node(op, x, d.constant([1 + (n == axis % len(shape)) for n in range(len(shape))])), after
    return d.node(op, x, d.node("Neg", x), axis=axis), after


@draws("pad-window")
def padded(d: Draw, _: str) -> None:
    attributes, dtype = window(d, dilates=False), d.pick(*FLOATS)
    kernel, op = attributes["kernel_shape"], d.pick("Conv", "AveragePool", "MaxPool")
    pads = [0, 0, *(d.pick(0, 1) for _ in kernel)] * 2
    value = d.constant(d.pick(0, 1), dtype) if d.chance(0.4) else None
    x = d.node("Pad", d.input(image(d, 4, len(kernel)), dtype), d.constant(pads), value, mode=d.maybe("edge"))
    weight = d.weight([2, 4, *kernel], dtype) if op == "Conv" else None
    d.node(op, x, weight, count_include_pad=d.maybe(1) if op == "AveragePool" else None, **attributes)


@draws("spelled-norm spelled-attention")
def spelled(d: Draw, pattern: str) -> None:
    dtype = d.pick(*FLOATS)
    d.takes_large_values = False
    if pattern == "spelled-attention":
        batch, length = d.pick([2], [1, 2], [2, 2]), d.dim(empty=False)
        q, k, v = (d.input([*batch, length, 8], dtype) for _ in range(3))
        turned = d.node("Transpose", k, perm=[*range(len(batch)), len(batch) + 1, len(batch)])
        scores = d.node(d.pick("Mul", "Div"), d.node("MatMul", q, turned), d.constant(0.7, dtype))
        if d.chance(0.6):
            scores = d.node("Add", scores, d.input(d.broadcast([*batch, length, length]), dtype))
        d.node("MatMul", d.node("Softmax", scores, axis=d.pick(-1, -1, -2)), v)
        return
    shape = [*d.shape(1, 3), 8]
    x, axes = d.input(shape, dtype), d.pick([-1], [-1], [-2, -1])
    if d.chance(0.4):
        x = d.node("Add", x, d.input(d.broadcast(shape), dtype))
    if d.chance(0.6):
        x = d.node("Sub", x, d.with_axes("ReduceMean", x, axes, 18))
    variance = d.with_axes("ReduceMean", d.node("Pow", x, d.constant(2, dtype)), axes, 18)
    x = d.node("Div", x, d.node("Sqrt", d.node("Add", variance, d.constant(d.pick(1e-3, 0.5), dtype))))
    d.node("Add", d.node("Mul", x, d.weight([8], dtype)), d.weight([8], dtype))


@draws("quantized-unit")
def between_quantizers(d: Draw, _: str) -> None:
    """The model ends in bytes, so that a step's difference in rounding can be told from a fault."""
    stored, op = d.pick("uint8", "int8"), d.pick("Conv", "MatMul", "Add", "Sigmoid", "MaxPool", "Transpose")
    d.needs_opset(13)

    def operand(shape: list[Any], fed: float) -> str:
        values = d.weight(shape, stored, between(0, 60), fed)
        return d.node("DequantizeLinear", values, *quantization(d, stored), gives="float32")

    shape = [d.dim(), 4, 5, 6]
    weight = {"Conv": [4, 4, 3, 3], "MatMul": [6, 3], "Add": [6]}.get(op)
    kernel = [2, 2] if op == "MaxPool" else None
    x = d.node(op, operand(shape, 1), operand(weight, 0) if weight else None, kernel_shape=kernel)
    d.node("QuantizeLinear", x, *quantization(d, stored, size=0.3), gives=stored)


@draws("stale-shape")
def stale(d: Draw, _: str) -> None:
    """As when a model is exported with fixed sizes, and only its input is then made free."""
    rows, dtype = d.dim((1, 2, 3, 4), empty=False), d.pick(*FLOATS)
    inner = _activate(d, d.input([rows, 4], dtype))
    last = d.node("MatMul", inner, d.weight([4, 4], dtype)) if d.chance(0.5) else _scale(d, inner, [4])
    d.declared[d.pick(inner, last)] = d.pick([2, 4], [2, 4], [1, 4], [rows, 5], [None, 4, 1])
    d.takes_large_values = False
