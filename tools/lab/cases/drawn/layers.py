"""Matrix products, normalisations and recurrent cells."""

from tools.lab.cases.drawn.windows import image
from tools.lab.cases.trial import FLOATS, Draw, between, draws, integers, size_of

_EQUATIONS = (
    "ij,jk->ik", "bij,bjk->bik", "bhqd,bhkd->bhqk", "ij->ji", "ii->i", "ii", "ij->", "i,j->ij", "i,i",
    "ij,ij->i", "ij,jk", "...ij,...jk->...ik", "bij,jk,kl->bil", "bchw,cd->bdhw", "bij->bj", "ij,kj->ki",
    "iij,jk->ik",
)  # fmt: skip
_GATES = {"RNN": (1, ["Tanh"]), "GRU": (3, ["Sigmoid", "Tanh"]), "LSTM": (4, ["Sigmoid", "Tanh", "Tanh"])}


@draws("MatMul ms.FusedMatMul")
def product(d: Draw, op: str) -> str:
    dtype = d.pick(*FLOATS, *FLOATS, "int32" if op == "MatMul" else "float32")
    batch, inner = d.shape(0, d.pick(1, 2, 2, 4), free=False), d.pick(1, 3, 4, 8, 33, d.dim())
    left, right = [*batch, d.dim(), inner], [*d.pick([], d.broadcast(batch)), inner, d.pick(1, 3, 4, 16)]
    attributes = {}
    if op == "MatMul":
        left, right = d.pick(left, left, left, left, [inner]), d.pick(right, right, right, right, [inner])
        d.takes_large_values = dtype in FLOATS
    else:
        attributes = {"alpha": d.maybe(0.5), "transA": d.maybe(1), "transB": d.maybe(1)}
        for shape, name in ((left, "transA"), (right, "transB")):
            if attributes[name]:
                shape[-2:] = shape[-1], shape[-2]
    return d.node(op, d.input(left, dtype), d.weight(right, dtype, fed=0.5), **attributes)


@draws("Gemm")
def gemm(d: Draw, op: str) -> str:
    dtype, rows, inner, columns = d.pick(*FLOATS), d.dim(), d.pick(1, 3, 8, d.dim()), d.pick(1, 3, 4, 16)
    turn_a, turn_b = d.maybe(1), d.maybe(1)
    return d.node(
        op, d.input([inner, rows] if turn_a else [rows, inner], dtype),
        d.weight([columns, inner] if turn_b else [inner, columns], dtype),
        d.weight(d.broadcast([rows, columns]), dtype) if d.chance(0.8) else None,
        transA=turn_a, transB=turn_b, alpha=d.maybe(0.5, 2.0), beta=d.maybe(0.0, 0.5),
    )  # fmt: skip


@draws("Einsum")
def einsum(d: Draw, op: str) -> None:
    d.needs_opset(12)
    equation, dtype = d.pick(*_EQUATIONS), d.pick(*FLOATS)
    sizes = {letter: d.dim() if letter == "b" else d.pick(2, 3, 4) for letter in sorted(set(equation))}
    terms = equation.partition("->")[0].replace("...", "b").split(",")
    sizes.setdefault("b", 2)
    d.node(op, *(d.input([sizes[letter] for letter in term], dtype) for term in terms), equation=equation)


@draws("Softmax LogSoftmax Hardmax LpNormalization")
def along_axis(d: Draw, op: str) -> None:
    shape = d.shape()
    p = d.maybe(1) if op == "LpNormalization" else None
    d.node(op, d.input(shape, d.pick(*FLOATS)), axis=d.axis(len(shape)), p=p)


@draws("BatchNormalization InstanceNormalization GroupNormalization LRN MeanVarianceNormalization")
def by_channel(d: Draw, op: str) -> str:
    channels, dtype = d.pick(2, 4, 6), d.pick(*FLOATS)
    shape = image(d, channels, 2 if op == "LRN" else d.pick(1, 2, 2, 3))
    if op == "BatchNormalization" and d.chance(0.2):
        del shape[2:]
    x = d.input(shape, dtype)
    if op == "LRN":
        factors = {"alpha": d.maybe(0.1), "beta": d.maybe(0.5), "bias": d.maybe(2.0)}
        return d.node(op, x, size=d.pick(1, 3, 5), **factors)
    if op == "MeanVarianceNormalization":
        return d.node(op, x, axes=d.pick([0, *range(2, len(shape))], [2], [1, 2]))
    weights = [
        d.weight([channels], dtype, between(0.5, 2)) for _ in range(4 if op.startswith("Batch") else 2)
    ]
    if op == "GroupNormalization":
        d.needs_opset(21)
    return d.node(op, x, *weights, epsilon=d.maybe(0.1), num_groups=2 if op == "GroupNormalization" else None)


@draws("LayerNormalization SimplifiedLayerNormalization RMSNormalization")
def by_row(d: Draw, op: str) -> None:
    d.needs_opset(23 if op == "RMSNormalization" else 17)
    row, dtype = [*d.pick([], [], [2], [2, 3]), d.pick(3, 6, 8, 32)], d.pick(*FLOATS)
    shape = d.shape(0, 4) + row
    scale = d.pick(row, row, row, row[-1:])
    bias = d.weight(scale, dtype) if op == "LayerNormalization" and d.chance(0.6) else None
    statistics = ["float32"] * 2 if op == "LayerNormalization" and d.chance(0.15) else []
    inputs, axis = [d.input(shape, dtype), d.weight(scale, dtype), bias], d.pick(0, len(shape)) - len(row)
    d.nodes_of(op, inputs, [dtype, *statistics], axis=axis, epsilon=d.maybe(0.1))


@draws("ms.SkipLayerNormalization ms.SkipSimplifiedLayerNormalization")
def with_skip(d: Draw, op: str) -> None:
    width, dtype = d.pick(6, 8, 32), d.pick(*FLOATS)
    shape = [*d.pick([2], [d.dim()], [1], []), d.dim(), width]
    skip = d.pick(shape, shape, shape[-2:], [1, *shape[-2:]][-len(shape) :])
    optional = [d.weight([width], dtype) if d.chance(0.5) else None for _ in range(1 if "Simpl" in op else 2)]
    inputs = [d.input(shape, dtype), d.input(skip, dtype), d.weight([width], dtype), *optional]
    d.nodes_of(op, inputs, [dtype, None, None, d.maybe(dtype)], epsilon=d.maybe(0.1, 1e-5, probability=0.8))


@draws("ms.EmbedLayerNormalization")
def embedding(d: Draw, op: str) -> None:
    shape, dtype, segments = [d.dim(empty=False), d.dim(empty=False)], d.pick(*FLOATS), d.chance(0.6)
    inputs = [
        d.input(shape, "int32", integers(0, 9)),
        d.input(shape, "int32", integers(0, 2)) if segments else None,
        d.weight([9, 8], dtype),
        d.weight([6, 8], dtype),
        d.weight([2, 8], dtype) if segments else None,
        d.weight([8], dtype),
        d.weight([8], dtype),
        d.input(shape, "int32", integers(1, 2)) if d.chance(0.6) else None,
        d.input(shape, "int32", integers(0, 6)) if d.chance(0.3) else None,
    ]
    d.nodes_of(op, inputs, [dtype, "int32", d.maybe(dtype)], epsilon=d.maybe(0.1, 1e-5, probability=0.8))


@draws("RNN GRU LSTM")
def recurrent(d: Draw, op: str) -> None:
    (gates, usual), dtype = _GATES[op], d.pick(*FLOATS, "float32")
    direction = d.pick(None, "reverse", "bidirectional")
    ways, hidden = 2 if direction == "bidirectional" else 1, d.pick(3, 4)
    steps, batch = d.dim((2, 3, 5), empty=False), d.pick(1, 2, d.dim(empty=False))
    d.takes_large_values = False

    def optional(*shape: int | str, probability: float = 0.5) -> str | None:
        return d.weight(shape, dtype, between(-1, 1)) if d.chance(probability) else None

    inputs = [
        d.input([steps, batch, 3], dtype),
        optional(ways, gates * hidden, 3, probability=1),
        optional(ways, gates * hidden, hidden, probability=1),
        optional(ways, 2 * gates * hidden),
        None,
        optional(ways, batch, hidden),
    ]
    if d.chance(0.3):
        inputs[4] = d.input([batch], "int32", lambda rng, s, n: rng.integers(size_of(steps, n), size=s) + 1)
    if op == "LSTM":
        inputs += [optional(ways, batch, hidden), optional(ways, 3 * hidden, probability=0.2)]
    other = [*usual[:-1], d.pick("Relu", "Sigmoid", "Softsign")] * ways
    outputs = [dtype, d.maybe(dtype), d.maybe(dtype) if op == "LSTM" else None]
    d.nodes_of(
        op, inputs, outputs, hidden_size=hidden, direction=direction, clip=d.maybe(0.5, probability=0.2),
        activations=d.maybe(other, probability=0.2), linear_before_reset=d.maybe(1) if op == "GRU" else None,
        input_forget=d.maybe(1, probability=0.2) if op == "LSTM" else None,
    )  # fmt: skip
