"""Seeded random graphs that are dense in what a channels-last layout has to move Transposes through."""

import math
import random

from onnx import ModelProto, TensorProto, helper

from onnx_partition.observe.cutting import prune_model
from tools.lab.cases import moves
from tools.lab.cases.builder import FLOAT, INT64, Builder, Value
from tools.lab.cases.case import Case

_OPSETS = (11, 12, 13, 15, 17, 18, 19, 21, 22, 25)
_UNARY = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu HardSigmoid LogSoftmax Selu Sinh Softsign Tan "
    "ThresholdedRelu"
)


def image_case(seed: int, index: int) -> Case:
    return Case(f"image-{seed}-{index}", "", _model(random.Random(f"{seed}/{index}")).SerializeToString())


def _model(generator: random.Random) -> ModelProto:
    b = Builder(generator, generator.choice(_OPSETS))
    shape = generator.choice([("batch", 4, 4, 4), (2, 4, 6, 8), (1, 4, 1, 8), ("batch", 4, "height", 8)])
    inputs = [b.fresh("x", FLOAT, shape) for _ in range(generator.choice([1, 2]))]
    b.values += inputs
    moves.convolve(b, inputs[0])
    for _ in range(generator.randint(2, 7)):
        floats = [value for value in b.values if value.element == FLOAT and value.rank]
        generator.choice(_MOVES)(b, floats[-1] if b.chance(0.7) else generator.choice(floats))
    read = {name for node in b.nodes for name in node.input}
    outputs = [value for value in b.values[len(inputs) :] if value.name not in read or b.chance(0.05)]
    declared = ([value.declared() for value in side] for side in (inputs, outputs))
    graph = helper.make_graph(b.nodes, "image", *declared, b.weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", b.opset)], ir_version=10)
    prune_model(model)
    return model


def _unary(b: Builder, x: Value) -> None:
    b.add(b.random.choice(_UNARY.split()), x)


def _drop_axis(b: Builder, x: Value) -> None:
    axis = b.random.randrange(x.rank)
    shape = (*x.shape[:axis], *x.shape[axis + 1 :])
    if b.chance(0.4):
        y = b.add("Gather", x, b.constant(0), axis=axis, shape=shape)
    elif x.shape[axis] == 1:
        y = b.with_axes("Squeeze", x, [axis], 13, shape=shape)
    else:
        y = b.with_axes("ReduceMean", x, [axis], 18, keepdims=0, shape=shape)
    if axis == 0 and b.chance(0.5):
        b.add("Add", x, y)
    elif b.chance(0.7):
        b.add("Mul", x, b.with_axes("Unsqueeze", y, [axis], 13, shape=(*shape[:axis], 1, *shape[axis:])))


def _regroup(b: Builder, x: Value) -> None:
    sizes = [size for size in x.shape if isinstance(size, int)]
    if len(sizes) == x.rank > 1:
        split = [sizes[0], math.gcd(2, sizes[1]), sizes[1] // math.gcd(2, sizes[1]), *sizes[2:]]
        shape = b.random.choice([split, sorted(sizes, key=lambda size: size == 1), [math.prod(sizes)]])
        b.add("Reshape", x, b.constant(shape), shape=shape)


def _computed_list(b: Builder, x: Value) -> None:
    shape = b.add("Shape", x, element=INT64, shape=(x.rank,))
    if b.chance(0.5):
        b.add("Tile", x, b.add("Div", shape, shape))
    else:
        zeros = b.add("Sub", shape, shape)
        b.add("Pad", x, b.add("Concat", zeros, zeros, axis=0, shape=(2 * x.rank,)))


def _quantized_weight(b: Builder, x: Value) -> None:
    if isinstance(x.shape[-1], int):
        scale, zero = b.constant(0.1, FLOAT), b.constant(0, TensorProto.UINT8)
        weight = b.weight(TensorProto.UINT8, x.shape[-1:])
        b.add("Add", x, b.add("DequantizeLinear", weight, scale, zero, element=FLOAT))


def _join(b: Builder, x: Value) -> None:
    if isinstance(x.shape[-1], int):
        b.add("Concat", x, b.partner(x), axis=-1, shape=(*x.shape[:-1], 2 * x.shape[-1]))


_MOVES = (
    *[moves.convolve, moves.binary, moves.pool, moves.rare_unary, moves.quantize] * 2,
    moves.common_unary, moves.cast, moves.select, moves.clip, moves.resize, moves.transpose, moves.reduce,
    moves.cut_and_join, moves.search, moves.scale_by_size, moves.fill_by_shape,
    _unary, _drop_axis, _regroup, _computed_list, _quantized_weight, _join,
)  # fmt: skip
