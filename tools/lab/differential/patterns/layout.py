"""Operators that move, pick or pad elements."""

import numpy as np

from tools.lab.differential.drawing import Fixed, const
from tools.lab.differential.patterns import case


@case("pad-modes")
def pad_modes(d):
    rank, mode = d.number(1, 3), d.one("reflect", "edge", "wrap", "constant")
    axes = d.one(None, [-1])
    pads = const(d.numbers(2 if axes else 2 * rank, 0, 2))
    x = d.awkward(*d.numbers(rank, 3, 4))
    return d.node(
        "Pad",
        x,
        pads,
        d.one(None, d.floats()),
        axes and const(axes),
        opset=19,
        mode=mode,
        free=() if mode in ("wrap", "reflect") else None,
    )


@case("space-to-depth")
def space_to_depth(d):
    block, (batch, channels, height, width) = d.number(1, 3), d.shape(4, 4, smallest=1)
    if d.flag():
        return d.node(
            "SpaceToDepth", d.awkward(batch, channels, height * block, width * block), blocksize=block
        )
    x = d.awkward(batch, channels * block**2, height, width)
    return d.node("DepthToSpace", x, opset=d.one(11, 18), blocksize=block, mode=d.one("DCR", "CRD"))


@case("slice-as-gather")
def slice_as_gather(d):
    bounds = [const([value]) for value in (d.number(-6, 6), d.number(-6, 6), d.axis(2), d.number(1, 3))]
    return d.node("Slice", d.integers(0, 99, 4, 5, dtype=np.int32), *bounds, free=())


@case("merge-axes")
def merge_axes(d):
    shape = d.numbers(d.number(5, 6), 1, 3)
    x, axis = Fixed(d.floats(*shape)), d.axis(len(shape))
    match d.one("order", "broadcast", "expand", "axis", "join", "reduce", "slice", "chain"):
        case "order":
            return d.node("Transpose", x, perm=d.random.permutation(len(shape)).tolist())
        case "broadcast":
            other = Fixed(d.floats(*[d.one(size, 1) for size in shape[2:]]))
            return d.node(d.one("Add", "Sub", "Max", "Less"), x, other)
        case "expand":
            return d.node("Expand", Fixed(d.floats(*[d.one(size, 1) for size in shape[2:]])), const(shape))
        case "axis":
            return d.node(d.one("Softmax", "ArgMax", "LpNormalization"), x, axis=axis)
        case "join":
            return d.node(
                *d.one(("Concat", x, x), ("Gather", x, const(0)), ("Gather", x, const([0, -1]))), axis=axis
            )
        case "reduce":
            return d.node(d.one("ReduceSum", "ReduceMax"), x, const([axis]), keepdims=d.flag())
        case "slice":
            return d.node("Slice", x, const([0, -1]), const([2, -9]), const([1, -1]), const([1, -1]))
    text = "wide = Reshape(x, shape) moved = Transpose(wide) y = Flatten(moved)"
    return d.graph(text, x=Fixed(x.array.ravel()), shape=const(shape))


@case("one-hot")
def one_hot(d):
    shape = d.shape(1, smallest=1)
    values = d.one(const([0.0, 1.0]), const([2.0, 5.0]), const([0, 1]))
    return d.node("OneHot", d.integers(-6, 6, *shape), const(4), values, axis=d.axis(len(shape) + 1))


@case("trilu")
def trilu(d):
    x = d.one(d.awkward, d.booleans)(*d.shape(2))
    return d.node("Trilu", x, d.one(None, const(d.number(-3, 3))), upper=d.flag())


@case("eye")
def eye(d):
    return d.node("EyeLike", d.floats(*d.shape(2, 2, smallest=1)), k=d.number(-2, 2), dtype=d.one(None, 7))


@case("compress")
def compress(d):
    shape = d.shape(1, smallest=1)
    axis = d.one(None, d.axis(len(shape)))
    return d.node("Compress", d.awkward(*shape), d.booleans(shape[axis or 0]), axis=axis)


@case("max-unpool")
def max_unpool(d):
    window = "<kernel_shape=[2,2], strides=[2,2]>"
    return d.graph(f"m, i = MaxPool{window}(x) y = MaxUnpool{window}(m, i)", free=(), x=d.floats(2, 2, 4, 6))


@case("col2im")
def col2im(d):
    image, block = np.array(d.numbers(2, 5, 7)), np.array(d.numbers(2, 1, 3))
    pads, strides, dilations = d.numbers(4, 0, 1), d.numbers(2, 1, 3), d.numbers(2, 1, 2)
    steps = (image + pads[:2] + pads[2:] - dilations * (block - 1) - 1) // strides + 1
    x = d.floats(2, 2 * block.prod(), steps.prod())
    return d.node(
        "Col2Im", x, const(image), const(block), free=(0,), pads=pads, strides=strides, dilations=dilations
    )


@case("sequences")
def split_sequence(d):
    split = d.one(None, const(2), const([1, 3, 1]))
    made = "<axis=-1>(x, n)" if split else f"<axis=-1, keepdims={d.flag()}>(x)"
    text = f"s = SplitToSequence{made} y = SequenceAt(s, i)"
    return d.graph(
        text, free=(0,), x=d.floats(2, 5), i=const(d.number(-3, 2)), **({"n": split} if split else {})
    )


@case("sequences")
def built_sequence(d):
    text = f"s = SequenceConstruct(a, b) y = ConcatFromSequence<axis={d.axis(2)}, new_axis={d.flag()}>(s)"
    return d.graph(text, a=d.floats(2, 3), b=d.floats(2, 3))


@case("split-as-slices")
def split_as_slices(d):
    sizes = d.numbers(3, 0, 2)
    x, axis = d.one((d.awkward(sum(sizes), 2), 0), (d.awkward(2, sum(sizes)), -1))
    return d.node("Split", x, const(sizes), outputs=3, axis=axis)


@case("scatter-elements")
def scatter_elements(d):
    shape, points = d.shape(1, smallest=1), d.shape(1, 2, smallest=1)
    depth = d.number(1, len(shape))
    indices = np.stack([d.integers(-size, size - 1, *points) for size in shape[:depth]], -1)
    inputs = d.floats(*shape), indices, d.floats(*points, *shape[depth:])
    reduction = d.one("add", "mul", "max", "min")
    return d.node("ScatterND", *inputs, reduction=reduction, free=(), reference=True)


@case("gather-as-slice")
def gather_as_slice(d):
    text = f"r = Range(start, end, step) y = Gather <axis = {d.axis(2)}> (x, r)"
    bounds = {"start": const(d.number(0, 3)), "end": d.integers(-2, 4), "step": const(d.number(1, 2))}
    return d.graph(text, x=d.awkward(4, 5), **bounds)


@case("compress")
def compress_by_a_condition_of_another_length(d):
    return d.node("Compress", d.awkward(3, 4), d.booleans(d.one(2, 5, 13)), axis=d.one(None, 0, -1))


@case("col2im")
def col2im_of_awkward_values(d):
    x = np.where(d.booleans(2, 4, 4), d.floats(2, 4, 4), d.one(np.inf, np.nan))
    return d.node("Col2Im", x, const([4, 4]), const([2, 2]), free=(0,), strides=[2, 2])


@case("one-hot")
def one_hot_near_the_limits(d):
    return d.node("OneHot", d.extremes(2, 5), const(8), const([0.0, 1.0]))


@case("pad-modes")
def reflection_beside_a_free_axis(d):
    return d.node("Pad", d.awkward(2, 4), const([0, d.number(0, 3), 0, 2]), free=(0,), mode="reflect")


@case("pad-modes")
def pad_of_integers(d):
    x, pads = d.extremes(3, 4, dtype=d.one(np.int32, np.int64)), const(d.numbers(4, 0, 2))
    return d.node("Pad", x, pads, mode=d.one("constant", "edge"))


@case("scatter-elements")
def scatter_to_distinct_rows(d):
    rows = d.random.permutation(4)[:2, None] - d.one(0, 4)
    reduction = d.one("add", "mul", "max", "min")
    return d.node("ScatterND", d.floats(4, 3), const(rows), d.floats(2, 3), reduction=reduction)
