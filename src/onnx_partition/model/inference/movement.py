"""Rules for operators that make, reshape and rearrange tensors. They carry small contents along."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from onnx import AttributeProto

from onnx_partition.model.inference.expressions import (
    Expression,
    Size,
    at_least,
    ceil_divide,
    factors,
    lower_bound,
    maximum,
    minimum,
    opaque,
)
from onnx_partition.model.inference.facts import (
    DATA_GUESS,
    FLOATS,
    Call,
    Fact,
    Shape,
    UndecidedError,
    as_array,
    broadcast_shapes,
    flat,
    followed_length,
    from_front,
    is_static,
    product,
    rule,
    stored_fact,
    with_size,
)

# Exporters write "to the end" as the largest int32 or int64.
_THE_END = 2**31 - 1


def _as_size(value: Size) -> Size:
    """A number that is used as a size is not negative, even if its expression doesn't show it."""
    return value if lower_bound(value) is not None else opaque("size", [value], 0)


def _follows(call: Call, shape: Sequence[Size]) -> bool:
    source = call.inputs[0]
    return source.values is not None and followed_length(source.type, shape) is not None


@rule("Constant")
def _constant(call: Call) -> Fact:
    value = call.node.attribute[0]
    match value.type:
        case AttributeProto.TENSOR:
            return stored_fact(value.t)
        case AttributeProto.INT:
            return Fact("int64", (), (value.i,))
        case AttributeProto.FLOAT:
            return Fact("float", (), (value.f,))
        case AttributeProto.INTS:
            return Fact("int64", (len(value.ints),), tuple(value.ints))
        case AttributeProto.FLOATS:
            return Fact("float", (len(value.floats),), tuple(value.floats))
    raise UndecidedError


@rule("Identity MemcpyFromHost MemcpyToHost")
def _identity(call: Call) -> Fact:
    return call.inputs[0]


@rule("Shape")
def _shape(call: Call) -> Fact:
    if call.inputs[0].shape is None:
        return Fact("int64", (call.unknowns.size(4),))
    sizes = call.shape()[call.attribute("start") : call.attribute("end")]
    return Fact("int64", (len(sizes),), sizes)


@rule("Size")
def _size(call: Call) -> Fact:
    return Fact("int64", (), (product(call.shape()),))


@rule("ConstantOfShape")
def _constant_of_shape(call: Call) -> Fact:
    tensor = call.attribute("value")
    value = Fact("float", (), (0.0,)) if tensor is None else stored_fact(tensor)
    shape = tuple(map(_as_size, call.sizes(0, [DATA_GUESS])))
    length = followed_length(value.type, shape)
    if not value.values:
        return Fact(value.type, shape)
    return Fact(value.type, shape, None if length is None else value.values * length, value.values[0])


@rule("Range ms:Range")
def _range(call: Call) -> Fact:
    type_name = call.inputs[0].type
    bounds = [fact.values[0] if fact.values else None for fact in call.inputs]
    start, limit, step = bounds if len(bounds) == 3 else (*bounds, 1)
    if start is None or limit is None or not step:
        return call.like_input([call.unknowns.size()])
    if isinstance(step, Expression) or (type_name in FLOATS and Expression in (type(start), type(limit))):
        return call.like_input([opaque(f"range_{type_name}", bounds, 0)])
    if type_name in FLOATS:
        span = np.dtype(FLOATS[type_name]).type(limit - start).item()
        return call.like_input([max(math.ceil(span / step), 0)])
    length = maximum(ceil_divide(limit - start if step > 0 else start - limit, abs(step)), 0)
    count = followed_length(type_name, [length])
    return call.like_input([length], None if count is None else tuple(start + i * step for i in range(count)))


@rule("Reshape")
def _reshape(call: Call) -> Fact:
    source = call.inputs[0]
    if call.unknowns.guessing and call.inputs[1].values is None:
        sizes = list(call.sizes(1, [-1]))
    else:
        sizes = list(call.sizes(1))
    if 0 in sizes and not call.attribute("allowzero"):
        for axis in (axis for axis, size in enumerate(sizes) if size == 0):
            sizes[axis] = call.unknowns.size() if source.shape is None else source.shape[axis]
    if -1 in sizes:
        sizes = [size if size == -1 else _as_size(size) for size in sizes]
    if call.unknowns.strict:
        sizes = _sizes_in_effect(call, sizes)
    # A computed entry is taken at its word unless it could be any number, -1 included.
    open_axes = [axis for axis, size in enumerate(sizes) if size == -1 or lower_bound(size) is None]
    if len(open_axes) == 1 and source.shape is not None and _others_divide(call, sizes, open_axes[0]):
        del sizes[open_axes[0]]
        sizes.insert(open_axes[0], _missing_factor(source.shape, sizes))
    else:
        for axis in open_axes:
            sizes[axis] = call.unknowns.size()
    return call.like_input(sizes, source.values)


def _sizes_in_effect(call: Call, stated: list[Size]) -> list[Size]:
    """A Reshape's target, allowing for a computed entry that turns out to be 0, and so copies, or -1."""
    shape, unknowns = call.inputs[0].shape, call.unknowns
    copies = not call.attribute("allowzero")
    if copies and shape is not None:
        unknowns.learn_positive(*(size for size in stated[len(shape) :] if at_least(size, 0)))
    doubtful = [axis for axis, size in enumerate(stated) if size != -1 and not unknowns.is_positive(size)]
    sizes = list(stated)
    for axis in doubtful:
        size = stated[axis]
        if -1 not in stated and not at_least(size, 0) and not unknowns.is_positive(size + 1):
            sizes[axis] = unknowns.integer()
        elif copies and shape is None:
            sizes[axis] = unknowns.size()
        elif copies and shape is not None and axis < len(shape) and size != shape[axis]:
            # Where the target holds the input's elements and has no other 0, only a 0 can be copied.
            alone = len(doubtful) == 1 and product(stated) == product(shape)
            if not alone and not factors(size) <= factors(shape[axis]):
                sizes[axis] = opaque("reshaped", (size, shape[axis]), 0)
    if copies and -1 in stated:
        unknowns.learn_positive(*(size for size in sizes if size != -1))
    return sizes


def _others_divide(call: Call, sizes: Sequence[Size], axis: int) -> bool:
    """Whether the number of elements settles the size of an axis, which it does not beside a 0."""
    others = (size for other, size in enumerate(sizes) if other != axis)
    return not call.unknowns.strict or sizes[axis] == -1 or all(map(call.unknowns.is_positive, others))


def _missing_factor(shape: Shape, known: Sequence[Size]) -> Size:
    # Cancelling whole factors first keeps sums such as `past + seq` from being multiplied out.
    above, below = Counter(shape), Counter(known)
    return product((above - below).elements()) // product((below - above).elements())


@rule("Flatten")
def _flatten(call: Call) -> Fact:
    shape, axis = call.shape(), call.attribute("axis", 1)
    return call.like_input([product(shape[:axis]), product(shape[axis:])], call.inputs[0].values)


@rule("Squeeze")
def _squeeze(call: Call) -> Fact:
    shape = call.shape()
    axes = {from_front(axis, len(shape)) for axis in call.integers(1, "axes") or ()}
    if not axes:
        if not all(isinstance(size, int) or at_least(size, 2) for size in shape):
            return Fact(call.inputs[0].type)
        axes = {axis for axis, size in enumerate(shape) if size == 1}
    return call.like_input(
        [size for axis, size in enumerate(shape) if axis not in axes], call.inputs[0].values
    )


@rule("Unsqueeze ms:ExpandDims")
def _unsqueeze(call: Call) -> Fact:
    shape, axes = list(call.shape()), call.integers(1, "axes") or ()
    for axis in sorted([from_front(axis, len(shape) + len(axes)) for axis in axes]):
        shape.insert(axis, 1)
    return call.like_input(shape, call.inputs[0].values)


@rule("Transpose")
def _transpose(call: Call) -> Fact:
    order = call.attribute("perm") or range(len(call.shape()))[::-1]
    if call.inputs[0].shape is None:
        return call.like_input(call.unknowns.size() for _ in order)
    shape = [call.shape()[axis] for axis in order]
    return call.like_input(
        shape, flat(as_array(call.inputs[0]).transpose(order)) if _follows(call, shape) else None
    )


@rule("Expand")
def _expand(call: Call) -> Fact:
    shape = broadcast_shapes(call.shape(), tuple(map(_as_size, call.sizes(1, 1))))
    if not _follows(call, shape):
        return call.like_input(shape)
    return call.like_input(shape, flat(np.broadcast_to(as_array(call.inputs[0]), shape)))  # type: ignore[arg-type]


@rule("Tile")
def _tile(call: Call) -> Fact:
    repeats: Any = call.sizes(1, 2)
    shape = [size * _as_size(times) for size, times in zip(call.shape(), repeats, strict=True)]
    return call.like_input(
        shape, flat(np.tile(as_array(call.inputs[0]), repeats)) if _follows(call, shape) else None
    )


def concatenated(parts: Sequence[Fact], axis: int) -> Fact:
    shapes = [part.shape for part in parts if part.shape is not None]
    if len(shapes) < len(parts):
        raise UndecidedError
    axis = from_front(axis, len(shapes[0]))
    # ONNX Runtime lets an empty part differ in its other dimensions.
    full = [shape for shape in shapes if 0 not in shape] or shapes
    shared = tuple(
        next((s for s in sizes if isinstance(s, int)), sizes[0]) for sizes in zip(*full, strict=True)
    )
    shape = with_size(shared, axis, sum(shape[axis] for shape in shapes))
    type_name, contents = parts[0].type, [part.values for part in parts if part.values is not None]
    if len(contents) < len(parts) or followed_length(type_name, shape) is None:
        return Fact(type_name, shape)
    if axis == 0:
        return Fact(type_name, shape, tuple(chain.from_iterable(contents)))
    return Fact(type_name, shape, flat(np.concatenate([as_array(part) for part in parts], axis)))


@rule("Concat")
def _concat(call: Call) -> Fact:
    parts = call.inputs
    if parts[0].type == "int64" and any(part.values for part in parts):
        # A shape that is partly data keeps its known entries.
        parts = [
            part._replace(values=call.sizes(index, 1)) if followed_length("int64", part.shape) else part
            for index, part in enumerate(parts)
        ]
    whole = concatenated(parts, call.attribute("axis"))
    return _beside_empty_parts(call, whole) if call.unknowns.strict else whole


def _beside_empty_parts(call: Call, whole: Fact) -> Fact:
    """A free size that the parts need not share is that of whichever part is not empty."""
    shapes = [call.shape(index) for index in range(len(call.inputs))]
    full = next((shape for shape in shapes if all(map(call.unknowns.is_positive, shape))), None)
    sizes = list(whole.shape or ())
    for axis, size in enumerate(sizes):
        if axis != call.axis() and not isinstance(size, int) and any(size != shape[axis] for shape in shapes):
            sizes[axis] = full[axis] if full else opaque("joined", (axis, *chain(*shapes)), 0)
    return whole._replace(shape=tuple(sizes))


@rule("Split")
def _split(call: Call) -> list[Fact]:
    shape, axis, count = call.shape(), call.axis(0), len(call.node.output)
    even = ceil_divide(shape[axis], count) if call.opset >= 18 else shape[axis] // count
    given = call.sizes(1, even) if call.has(1) else call.attribute("split")
    last = shape[axis] - even * (count - 1) if call.opset >= 18 else even
    sizes: Any = given or [even] * (count - 1) + [last]
    parts = [call.like_input(with_size(shape, axis, _as_size(size))) for size in sizes]
    if not _follows(call, shape) or not is_static(sizes):
        return parts
    arrays = np.split(as_array(call.inputs[0]), np.cumsum(sizes)[:-1], axis)
    return [part._replace(values=flat(array)) for part, array in zip(parts, arrays, strict=True)]


@rule("Gather")
def _gather(call: Call) -> Fact:
    (source, indices), shape, axis = call.inputs, call.shape(), call.axis(0)
    result = (*shape[:axis], *call.shape(1), *shape[axis + 1 :])
    if source.values is None or indices.values is None or not is_static(indices.values):
        return call.like_input(result)
    if not all(-shape[axis] <= index < shape[axis] for index in indices.values):
        return call.like_input(result)
    if len(shape) == 1:
        return call.like_input(result, tuple(source.values[index] for index in indices.values))
    return call.like_input(result, flat(as_array(source).take(indices.values, axis)))


@rule("Slice")
def _slice(call: Call) -> Fact:
    source, shape = call.inputs[0], list(call.shape())
    if call.has(1):
        starts, ends = call.sizes(1, 0), call.sizes(2, _THE_END)
    else:
        starts, ends = call.attribute("starts"), call.attribute("ends")
    axes = call.integers(3, "axes") or range(len(starts))
    steps = call.sizes(4, 1) if call.has(4) else [1] * len(starts)
    cuts = [slice(None)] * len(shape)
    follows = source.values is not None
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = shape[axis]
        if (
            isinstance(size, int)
            and isinstance(start, int)
            and isinstance(end, int)
            and isinstance(step, int)
        ):
            # Unlike Python, ONNX clamps a start before the front to the first element, and ONNX Runtime
            # reads the largest integers as "to the end" in either direction.
            to_front = step < 0 and end in (_THE_END, 2**63 - 1)
            cuts[axis] = slice(max(start, -size), None if to_front else end, step)
            shape[axis] = len(range(size)[cuts[axis]])
        else:
            shape[axis], follows = _slice_length(size, start, end, step), False
    if follows and source.values is not None and len(shape) == 1:
        return call.like_input(shape, source.values[cuts[0]])
    return call.like_input(shape, flat(as_array(source)[tuple(cuts)]) if follows else None)


def _slice_length(size: Size, start: Size, end: Size, step: Size) -> Size:
    if isinstance(step, int) and step > 0:
        first, last = _position(start, size), _position(end, size)
        if first is not None and last is not None:
            span = last - first
            if last == size and isinstance(start, int) and start < 0:
                span = minimum(size, -start)
            elif last == size and at_least(start, 0):
                span = size - start
            return ceil_divide(maximum(span, 0), step)
    elif isinstance(step, int) and start == -1 and isinstance(end, int) and end <= -_THE_END:
        return ceil_divide(size, -step)
    return opaque("slice", (size, start, end, step), 0)


def _position(index: Size, size: Size) -> Size | None:
    """Where a forward slice's index falls; None if its sign is unknown."""
    if isinstance(index, int) and abs(index) >= _THE_END:
        return size if index > 0 else 0
    if at_least(index, 0):
        return minimum(index, size)
    return maximum(size + index, 0) if at_least(-1, index) else None


@rule("Pad ms:Pad")
def _pad(call: Call) -> Fact:
    shape = list(call.shape())
    pads = call.sizes(1, 0) if call.has(1) else call.attribute("pads")
    axes = call.integers(3) or range(len(shape))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        shape[axis] = _as_size(shape[axis] + before + after)
    return call.like_input(shape)


@rule("NonZero")
def _non_zero(call: Call) -> Fact:
    source, shape = call.inputs[0], call.shape()
    if source.values is not None and Expression not in map(type, source.values):
        indices = np.array(np.nonzero(np.atleast_1d(as_array(source).astype(bool))))
        return Fact("int64", indices.shape, flat(indices))
    count = product(shape) if source.fill else call.unknowns.size(product(shape))
    return Fact("int64", (max(len(shape), 1), count))


@rule("TopK")
def _top_k(call: Call) -> list[Fact]:
    shape, axis = call.shape(), call.axis(-1)
    count = _as_size(call.sizes(1)[0] if call.has(1) else call.attribute("k"))
    result = with_size(shape, axis, minimum(count, shape[axis]) if call.unknowns.guessing else count)
    return [call.like_input(result), Fact("int64", result)]
