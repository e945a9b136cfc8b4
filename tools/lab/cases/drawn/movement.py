"""Operators that move, pick or make elements."""

import math
from typing import Any

import numpy as np
from onnx import numpy_helper

from tools.lab.cases.trial import ANY, FLOATS, NUMBERS, Draw, Sizes, draws, integers, size_of

_INDICES = ("int64", "int64", "int32")
_END = 2**63 - 1


@draws("Transpose")
def transpose(d: Draw, op: str) -> None:
    shape = d.shape()
    order = d.random.sample(range(len(shape)), len(shape))
    d.node(op, d.input(shape, d.pick(*ANY)), perm=d.maybe(order, probability=0.9))


@draws("Reshape Flatten Squeeze Unsqueeze Identity Shape Size")
def reshape(d: Draw, op: str) -> None:
    shape, dtype = [*d.shape(1, 5), 1, 2], d.pick(*NUMBERS)
    x, rank = d.node("Abs", d.input(shape, dtype)), len(shape)
    if op == "Reshape":
        target = d.pick([-1], [0, -1], [-1, 2], [2, 1, -1], [0] * (rank - 2) + [2])
        d.node(op, x, d.setting(target), allowzero=None if 0 in target else d.since(14, d.maybe(1)))
    elif op in ("Squeeze", "Unsqueeze"):
        d.with_axes(op, x, d.pick([-2], [rank - 2], None if op == "Squeeze" else [rank, 0]), 13)
    elif op == "Shape":
        d.node(
            op, x, gives="int64", start=d.since(15, d.maybe(1, -2, -9)), end=d.since(15, d.maybe(2, -1, 9))
        )
    elif op == "Flatten":
        d.node(op, x, axis=d.random.randint(-rank, rank))
    else:
        d.node(op, x, gives="int64" if op == "Size" else dtype)


@draws("Concat")
def concat(d: Draw, op: str) -> None:
    shape, dtype = d.shape(), d.pick(*ANY)
    axis, parts = d.axis(len(shape)), []
    for _ in range(d.pick(1, 2, 2, 3, 12)):
        parts.append(d.pick(d.input, d.input, d.weight)(shape, dtype))
        shape[axis] = d.pick(1, 2, 3, 3, 0)
    d.node(op, *parts, axis=axis)


@draws("Split")
def split(d: Draw, op: str) -> None:
    shape, dtype, count = d.shape(), d.pick(*ANY), d.pick(1, 2, 2, 3, 5)
    axis, sizes = (
        d.axis(len(shape)),
        d.maybe([d.pick(1, 1, 2, 3, 3, 0) for _ in range(count)], probability=0.6),
    )
    shape[axis] = sum(sizes) if sizes else 3 * count - (d.opset >= 18 and d.chance(0.5))
    x = d.input(shape, dtype)
    if d.opset < 13:
        d.nodes_of(op, [x], [dtype] * count, axis=axis, split=sizes)
    else:
        equal = None if sizes else d.since(18, count)
        d.nodes_of(
            op, [x, d.setting(sizes) if sizes else None], [dtype] * count, axis=axis, num_outputs=equal
        )


@draws("Slice")
def slicing(d: Draw, op: str) -> None:
    shape = d.shape()
    axes = d.axes(len(shape))
    spans = [(0, 1, 1), (1, _END, 1), (0, -1, 1), (-2, 99, 1), (0, _END, 2), (-1, -_END, -1), (99, 0, -2)]
    starts, ends, steps = zip(*(d.pick(*spans, (-99, 2, 3), (2, 1, 1)) for _ in axes), strict=True)
    rest = [axes, steps] if set(steps) != {1} or d.chance(0.5) else [axes]
    d.node(op, d.input(shape, d.pick(*ANY)), *map(d.setting, (starts, ends, *rest)))


@draws("Expand Tile")
def repeat(d: Draw, op: str) -> None:
    shape = d.shape(0 if op == "Expand" else 1)
    counts = [d.pick(1, 2, 3) if size == 1 or (op == "Tile" and len(shape) < 5) else 1 for size in shape]
    if op == "Expand":
        counts = d.pick(counts, counts[1:] or [1], [2, *counts][-8:])
    d.node(op, d.input(shape, d.pick(*ANY)), d.setting(counts))


@draws("Pad")
def pad(d: Draw, op: str) -> None:
    shape, dtype = d.shape(), d.pick(*NUMBERS, "uint8")
    mode = d.pick(None, None, "reflect", "edge", d.since(19, "wrap"))
    axes = d.since(18, d.maybe(d.axes(len(shape))))
    amounts = (0, 0, 1, 2, -1) if d.chance(0.25) else (0, 0, 1, 2)
    padded = axes or range(len(shape))
    pads = [d.pick(*amounts) if mode is None or axis in padded[-2:] else 0 for axis in [*padded] * 2]
    for axis in padded[-2:] if mode else ():
        shape[axis] = d.pick(4, 5)
    value = d.setting(3, dtype) if mode is None and d.chance(0.5) else None
    d.node(op, d.input(shape, dtype), d.setting(pads), value, d.setting(axes) if axes else None, mode=mode)


@draws("Gather GatherElements")
def gather(d: Draw, op: str) -> None:
    shape = d.shape(1, 6)
    axis = d.axis(len(shape))
    picks = d.shape(0, 3) if op == "Gather" else [d.pick(size, size, 1) for size in shape]
    shape[axis] = length = d.pick(1, 3, 5)
    indices = d.weight(picks, d.pick(*_INDICES), integers(d.pick(0, -length), length), fed=0.6)
    d.node(op, d.input(shape, d.pick(*ANY)), indices, axis=axis)


@draws("GatherND")
def gather_nd(d: Draw, op: str) -> None:
    batch = [d.pick(2, 3) for _ in range(d.pick(0, 0, 1, 2) if d.opset >= 12 else 0)]
    depth = d.pick(1, 2, 3)
    indices = d.weight([*batch, *d.shape(0, 2), depth], "int64", integers(d.pick(0, -3), 3), fed=0.6)
    x = d.input([*batch, *[3] * depth, *d.shape(0, 3, free=False)], d.pick(*ANY))
    d.node(op, x, indices, batch_dims=len(batch) or None)


def _reduction(d: Draw) -> str | None:
    return d.since(16, d.maybe("add", "mul", *(("max", "min") if d.opset >= 18 else ())))


@draws("ScatterElements")
def scatter(d: Draw, op: str) -> None:
    shape, dtype, reduction = d.shape(1, 6), d.pick(*NUMBERS), _reduction(d)
    axis, shift = d.axis(len(shape)), d.pick(0, -5)
    picks = [d.pick(size, size, 1) if isinstance(size, int) else size for size in shape]
    shape[axis], picks[axis] = 5, d.pick(1, 3)

    def places(rng: np.random.Generator, sizes: tuple[int, ...], _: Sizes) -> Any:
        """Distinct, unless a reduction says what a repeat means."""
        if reduction:
            return rng.integers(0, 5, sizes) + shift
        return np.argsort(rng.random(sizes), axis) + rng.integers(3) + shift

    indices = d.weight(picks, d.pick(*_INDICES), places, fed=0.6)
    d.takes_large_values = reduction != "mul"
    d.node(op, d.input(shape, dtype), indices, d.input(picks, dtype), axis=axis, reduction=reduction)


@draws("ScatterND")
def scatter_nd(d: Draw, op: str) -> None:
    depth, dtype, reduction = d.pick(1, 2, 3), d.pick(*NUMBERS), _reduction(d)
    rows, rest, shift = d.pick([], [3], [2, 2], [d.dim()]), d.shape(0, 3, free=False), d.pick(0, 0, -5)

    def places(rng: np.random.Generator, sizes: tuple[int, ...], _: Sizes) -> Any:
        flat = rng.choice(5**depth, math.prod(sizes[:-1]), replace=bool(reduction))
        return np.stack(np.unravel_index(flat, [5] * depth), -1).reshape(sizes) + shift

    indices = d.weight([*rows, depth], "int64", places, fed=0.6)
    d.takes_large_values = reduction != "mul"
    d.node(op, d.input([5] * depth + rest, dtype), indices, d.input(rows + rest, dtype), reduction=reduction)


@draws("DepthToSpace SpaceToDepth")
def blocks(d: Draw, op: str) -> None:
    block, dtype = d.pick(2, 3), d.pick(*FLOATS)
    if op == "SpaceToDepth":
        d.node(op, d.input([d.dim(), 2, block * 2, block], dtype), blocksize=block)
    else:
        x = d.input([d.dim(), d.pick(1, 2) * block**2, 2, 3], dtype)
        d.node(op, x, blocksize=block, mode=d.maybe("CRD", "DCR", probability=0.7))


@draws("Trilu")
def triangle(d: Draw, op: str) -> None:
    d.needs_opset(14)
    diagonal = d.setting(d.pick(-9, -1, 0, 1, 2, 9)) if d.chance(0.7) else None
    d.node(op, d.input(d.shape(2), d.pick(*NUMBERS, "bool")), diagonal, upper=d.maybe(0))


@draws("OneHot")
def one_hot(d: Draw, op: str) -> None:
    shape, dtype = d.shape(1, 5), d.pick("float32", "int64")
    indices = d.input(shape, "int64", integers(d.pick(0, -4), d.pick(4, 4, 6)))
    values = d.setting(d.pick([0, 1], [2, 5]), dtype)
    d.node(op, indices, d.setting(d.pick(4, [4])), values, gives=dtype, axis=d.axis(len(shape) + 1))


@draws("Range")
def counting(d: Draw, op: str) -> None:
    dtype = d.pick("int64", "int64", "int32", "float32")
    start, limit, step = d.pick((0, 7, 1), (9, -3, -2), (2, 11, 4), (3, 3, 1), (5, 1, 1))
    d.node(op, d.setting(start, dtype), d.input([], dtype, lambda *_: limit), d.setting(step, dtype))


@draws("ConstantOfShape EyeLike")
def filling(d: Draw, op: str) -> None:
    if op == "EyeLike":
        d.node(op, d.input(d.shape(2, 2), d.pick(*NUMBERS)), k=d.maybe(-1, 1, 9))
        return
    dtype, shape = d.pick(*ANY), d.node("Shape", d.input(d.shape(), "float32"), gives="int64")
    d.node(op, shape, gives=dtype, value=numpy_helper.from_array(np.array([d.pick(0, 1, 7)], dtype)))


@draws("NonZero Compress")
def selection(d: Draw, op: str) -> None:
    shape = d.shape(1, 5)
    if op == "NonZero":
        d.node(op, d.input(shape, d.pick("bool", "float32", "int64"), integers(0, 2)), gives="int64")
    else:
        axis = d.axis(len(shape))
        keep = d.input([shape[axis]], "bool", lambda rng, s, _: (rng.random(s) < 0.5) | (np.arange(*s) == 0))
        d.node(op, d.input(shape, d.pick(*NUMBERS)), keep, axis=d.maybe(axis, probability=0.8))


@draws("ReverseSequence")
def reverse(d: Draw, op: str) -> None:
    batch, steps, time_axis = d.dim(), d.dim((2, 3, 5), empty=False), d.pick(0, 1)
    shape = ([batch, steps] if time_axis else [steps, batch]) + d.shape(0, 3, free=False)
    lengths = d.input([batch], "int64", lambda rng, s, sizes: rng.integers(size_of(steps, sizes), size=s) + 1)
    d.node(op, d.input(shape, d.pick(*NUMBERS)), lengths, time_axis=time_axis, batch_axis=1 - time_axis)
