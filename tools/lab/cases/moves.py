"""The pieces of a random graph. Each adds nodes after a float value, or nothing if it does not fit."""

import math

from onnx import TensorProto, helper

from tools.lab.cases.builder import BOOL, DOUBLE, FLOAT, FLOAT16, INT32, INT64, Builder, Value

_COMMON = "Relu Sigmoid Tanh Neg Abs Exp Sqrt Erf Softmax LeakyRelu Identity Floor Sin Log Reciprocal"
_FIRST_OPSET = {
    "Hardmax": 1, "Mish": 18, "Gelu": 20, "HardSwish": 14, "Celu": 12, "Softplus": 1, "Round": 11, "Sign": 9,
    "Shrink": 9, "Dropout": 7, "HardSigmoid": 6, "LpNormalization": 1, "Elu": 6, "Atan": 7, "LogSoftmax": 1,
}  # fmt: skip


def common_unary(b: Builder, x: Value) -> None:
    b.add(b.random.choice(_COMMON.split()), x)


def rare_unary(b: Builder, x: Value) -> None:
    choices = [name for name, since in _FIRST_OPSET.items() if since <= b.opset]
    b.add(b.random.choice([name for name in choices if name != "Celu" or x.element == FLOAT]), x)


def binary(b: Builder, x: Value) -> None:
    shape = b.random.choice([(), (1,), x.shape[-1:], x.shape[-2:], x.shape[1:]])
    is_static = all(isinstance(size, int) for size in shape)
    other = b.weight(x.element, shape) if is_static and b.chance(0.5) else b.partner(x)
    op_type = b.random.choice(["Add", "Add", "Mul", "Mul", "Sub", "Div", "Pow", "Max", "Min"])
    b.add(op_type, *((x, other) if b.chance(0.8) else (other, x)), shape=x.shape)


def cast(b: Builder, x: Value) -> None:
    element = b.random.choice([FLOAT16] * 4 + [FLOAT] * 3 + [DOUBLE, INT64, INT32])
    result = b.add("Cast", x, to=element, element=element)
    if element in (INT64, INT32, DOUBLE):
        result = b.add(b.random.choice(["Add", "Mul", "Sub"]), result, b.weight(element, ()))
        b.add("Cast", result, to=x.element, element=x.element)


def select(b: Builder, x: Value) -> None:
    if b.chance(0.3):
        mask = b.add(
            b.random.choice(["IsNaN", "IsInf"] if x.element == FLOAT else ["IsNaN"]), x, element=BOOL
        )
    else:
        mask = b.add(b.random.choice(["Greater", "Less", "Equal"]), x, b.weight(x.element, ()), element=BOOL)
    mask = b.add("Not", mask) if b.chance(0.3) else mask
    b.add("Where", mask, b.partner(x), x, element=x.element)


def clip(b: Builder, x: Value) -> None:
    computed = b.chance(0.4)
    high = b.add("ReduceMax", b.partner(x), keepdims=0, shape=()) if computed else b.constant(6, x.element)
    b.add("Clip", x, b.constant(0, x.element), high)


def linear(b: Builder, x: Value) -> None:
    if isinstance(width := x.shape[-1], int):
        columns = b.random.choice([width, width, 16])
        shape, matrix = (*x.shape[:-1], columns), b.weight(x.element, (width, columns))
        if x.rank == 2 and b.chance(0.4):
            b.add("Gemm", x, matrix, b.weight(x.element, (columns,)), shape=shape)
        elif (product := b.add("MatMul", x, matrix, shape=shape)) and b.chance(0.6):
            b.add("Add", product, b.weight(x.element, (columns,)))


def attend(b: Builder, x: Value) -> None:
    if x.rank >= 2:
        order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        keys = b.add("Transpose", b.partner(x), perm=order, shape=[x.shape[axis] for axis in order])
        scores = b.add("MatMul", x, keys, shape=(*x.shape[:-1], x.shape[-2]))
        scores = b.add("Softmax", b.add("Mul", scores, b.constant(0.25, x.element)), axis=-1)
        b.add("MatMul", scores, x, shape=x.shape)


def convolve(b: Builder, x: Value) -> None:
    if x.rank == 4 and isinstance(channels := x.shape[1], int):
        size = b.random.choice([1, 3])
        kernel, bias = b.weight(x.element, (channels, channels, size, size)), b.weight(x.element, (channels,))
        op_type = "Conv" if b.chance(0.85) else "ConvTranspose"
        y = b.add(op_type, x, kernel, bias, kernel_shape=[size, size], pads=[size // 2] * 4)
        if b.chance(0.3):
            y = b.add("BatchNormalization", y, *(b.weight(x.element, (channels,)) for _ in range(4)))
        if b.chance(0.5):
            b.add(b.random.choice(["Relu", "Sigmoid", "LeakyRelu"]), y)


def pool(b: Builder, x: Value) -> None:
    if x.rank == 4 and isinstance(channels := x.shape[1], int):
        match b.random.choice(["MaxPool", "AveragePool", "global", "instance"]):
            case "global":
                b.add("Mul", x, b.add("GlobalAveragePool", x, shape=(*x.shape[:2], 1, 1)))
            case "instance":
                b.add("InstanceNormalization", x, *(b.weight(x.element, (channels,)) for _ in range(2)))
            case op_type:
                b.add(op_type, x, kernel_shape=[3, 3], pads=[1] * 4)


def resize(b: Builder, x: Value) -> None:
    if x.rank == 4 and all(isinstance(size, int) and size <= 8 for size in x.shape[2:]):
        region = b.constant([], FLOAT) if b.opset < 13 else None
        shape = (*x.shape[:2], *(2 * int(size) for size in x.shape[2:]))
        mode = b.random.choice(["nearest", "linear", "cubic"])
        b.add("Resize", x, region, b.constant([1, 1, 2, 2], FLOAT), mode=mode, shape=shape)


def transpose(b: Builder, x: Value) -> None:
    order = b.random.sample(range(x.rank), x.rank)
    b.add("Transpose", x, perm=order, shape=[x.shape[axis] for axis in order])


def reduce(b: Builder, x: Value) -> None:
    op_type = b.random.choice(["ReduceMean", "ReduceSum", "ReduceMax", "ReduceL2"])
    since = 13 if op_type == "ReduceSum" else 18
    b.add("Sub", x, b.with_axes(op_type, x, [-1], since, shape=(*x.shape[:-1], 1)))


def normalize(b: Builder, x: Value) -> None:
    if not isinstance(x.shape[-1], int):
        return
    gain, bias, row = b.weight(x.element, x.shape[-1:]), b.weight(x.element, x.shape[-1:]), (*x.shape[:-1], 1)
    if b.opset >= 17 and b.chance(0.5):
        b.add("LayerNormalization", x, gain, bias)
        return
    centred = b.add("Sub", x, b.with_axes("ReduceMean", x, [-1], 18, shape=row))
    variance = b.with_axes("ReduceMean", b.add("Pow", centred, b.constant(2, x.element)), [-1], 18, shape=row)
    spread = b.add("Sqrt", b.add("Add", variance, b.constant(1e-3, x.element)))
    b.add("Add", b.add("Mul", b.add("Div", centred, spread), gain), bias)


def spelled_activation(b: Builder, x: Value) -> None:
    if b.chance(0.5):
        b.add("Mul", x, b.add("Sigmoid", x))
        return
    curve = b.add("Erf", b.add("Div", x, b.constant(math.sqrt(2), x.element)))
    b.add("Mul", b.add("Mul", x, b.add("Add", curve, b.constant(1, x.element))), b.constant(0.5, x.element))


def cut_and_join(b: Builder, x: Value) -> None:
    if not isinstance(width := x.shape[-1], int) or width % 2:
        return
    half, axis = (*x.shape[:-1], width // 2), x.rank - 1
    match b.random.choice(["split", "slice", "gather", "pad"]):
        case "split":
            second, count = b.fresh("half", x.element, half), {"num_outputs": 2} if b.opset >= 18 else {}
            first = b.add("Split", x, axis=axis, shape=half, more_outputs=[second], **count)
            b.add("Concat", b.add("Neg", second), first, axis=axis, shape=x.shape)
        case "slice":
            part = b.add("Slice", x, *(b.constant([n]) for n in (0, width // 2, axis)), shape=half)
            b.add("Concat", part, part, axis=axis, shape=x.shape)
        case "gather":
            b.add("Gather", x, b.constant(range(0, width, 2)), axis=axis, shape=half)
        case "pad":
            b.add("Pad", x, b.constant([0] * (2 * x.rank - 1) + [2]), shape=(*x.shape[:-1], width + 2))


def search(b: Builder, x: Value) -> None:
    row, axis = (*x.shape[:-1], 1), x.rank - 1
    match b.random.choice(["argmax", "top", "nonzero", "scatter", "cumsum"]):
        case "argmax":
            b.add(
                "GatherElements",
                x,
                b.add("ArgMax", x, axis=axis, element=INT64, shape=row),
                axis=axis,
                shape=row,
            )
        case "top":
            b.add(
                "Sub",
                x,
                b.add("TopK", x, b.constant([1]), shape=row, more_outputs=[b.fresh("at", INT64, row)]),
            )
        case "nonzero":
            found = f"found{next(b.serial)}"
            places = b.add("NonZero", x, element=INT64, shape=(x.rank, found))
            b.add(
                "GatherND", x, b.add("Transpose", places, perm=[1, 0], shape=(found, x.rank)), shape=(found,)
            )
        case "scatter":
            places = b.add("ArgMin", x, axis=axis, element=INT64, shape=row)
            b.add("ScatterElements", x, places, b.with_axes("ReduceMax", x, [axis], 18, shape=row), axis=axis)
        case "cumsum" if x.element == FLOAT:
            b.add("CumSum", x, b.constant(axis))


def quantize(b: Builder, x: Value) -> None:
    if x.element == FLOAT:
        element = b.random.choice([TensorProto.UINT8, TensorProto.INT8])
        scale, zero = b.constant(0.1, FLOAT), b.constant(0, element)
        b.add(
            "DequantizeLinear",
            b.add("QuantizeLinear", x, scale, zero, element=element),
            scale,
            zero,
            element=FLOAT,
        )


def reshape_by_shape(b: Builder, x: Value) -> None:
    """As exporters write `x.view(x.size(0), -1)` and back."""
    shape, size = _shape_and_size(b, x, 0)
    wanted = b.add(
        "Concat", b.with_axes("Unsqueeze", size, [0], 13, shape=(1,)), b.constant([-1]), axis=0, shape=(2,)
    )
    rest = [size for size in x.shape[1:] if isinstance(size, int)]
    columns = math.prod(rest) if len(rest) == x.rank - 1 else f"columns{next(b.serial)}"
    flat = b.add("Reshape", x, wanted, shape=(x.shape[0], columns))
    if b.chance(0.7):
        b.add("Reshape", b.add(b.random.choice(["Relu", "Softmax", "Hardmax"]), flat), shape, shape=x.shape)


def scale_by_size(b: Builder, x: Value) -> None:
    _, size = _shape_and_size(b, x, b.random.choice([0, x.rank - 1]))
    if b.chance(0.5):
        size = b.add(b.random.choice(["Add", "Mul", "Div", "Mod"]), size, b.constant(3))
    scale = b.add("Cast", size, to=x.element, element=x.element)
    scale = b.add("Sqrt", scale) if b.chance(0.5) else scale
    b.add(b.random.choice(["Mul", "Div"]), b.partner(x), scale)


def fill_by_shape(b: Builder, x: Value) -> None:
    shape, size = _shape_and_size(b, x, x.rank - 1)
    match b.random.choice(["fill", "expand", "range", "slice"]):
        case "fill":
            one = helper.make_tensor("one", x.element, [1], [1])
            b.add("Add", x, b.add("ConstantOfShape", shape, value=one, element=x.element, shape=x.shape))
        case "expand":
            b.add("Add", x, b.add("Expand", b.weight(x.element, (1,)), shape, shape=x.shape))
        case "range":
            steps = b.add("Range", b.constant(0), size, b.constant(1), shape=x.shape[-1:])
            b.add("Add", x, b.add("Cast", steps, to=x.element, element=x.element))
        case "slice":
            end = b.with_axes("Unsqueeze", size, [0], 13, shape=(1,))
            b.add("Slice", b.partner(x), b.constant([0]), end, b.constant([-1]))


def _shape_and_size(b: Builder, x: Value, axis: int) -> tuple[Value, Value]:
    shape = b.add("Shape", x, element=INT64, shape=(x.rank,))
    return shape, b.add("Gather", shape, b.constant(axis), shape=())


MOVES = {
    common_unary: 10,
    rare_unary: 8,
    binary: 9,
    cast: 6,
    select: 3,
    clip: 2,
    linear: 5,
    attend: 1,
    convolve: 7,
    pool: 4,
    resize: 2,
    transpose: 2,
    reduce: 2,
    normalize: 2,
    spelled_activation: 2,
    cut_and_join: 3,
    search: 3,
    quantize: 1,
    reshape_by_shape: 5,
    scale_by_size: 4,
    fill_by_shape: 4,
}
"""Each with its weight in the draw."""
