"""Input values that find faults. Each function yields lists of samples, of which the first to run is used."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from onnx import ModelProto

from onnx_partition.model.signature import overridable_inputs
from onnx_partition.model.types import ValueType
from onnx_partition.model.walk import all_nodes
from onnx_partition.model.weights import tensor_array
from onnx_partition.pipeline.values import Values
from onnx_partition.verify.inputs.hints import Hints
from onnx_partition.verify.inputs.samples import Kind, Sample

# Its square overflows float16, and its exponential float32.
_LARGE = 300.0
_FEW = 8
_LARGEST_SIZE = 1024
_MOST_OVERRIDDEN_BYTES = 1 << 24
# No two share their upper 32 bits and differ in the next, which the CPU provider's own Sign gets wrong.
_EDGES = [0, 1, -1, 2**24 + 1, 2**31 - 1, 2**32 + 1, 2**33 + 2**31, -(2**33) - 1, 2**53 + 1]


def floats(proto: ModelProto, feeds: Values, hints: Mapping[str, Hints]) -> Iterator[list[Sample]]:
    """NaN and the infinities go only to a model that looks for them."""
    random = np.random.default_rng(0)
    names = [name for name in _of_kind(feeds, "f") if not (hints[name].sets_a_size or _named_mask(name))]

    def ties(name: str) -> np.ndarray:
        pool = [*np.arange(-3, 3.5, 0.5), *hints[name].thresholds]
        return np.asarray(random.choice(pool, feeds[name].shape))

    ways: list[tuple[Kind, str, Callable[[str], np.ndarray]]] = [
        ("awkward", "zeros", lambda name: np.zeros(feeds[name].shape)),
        (
            "large",
            f"values up to {_LARGE:g}",
            lambda name: random.uniform(-_LARGE, _LARGE, feeds[name].shape),
        ),
        ("awkward", "negative values", lambda name: random.uniform(-12, -4, feeds[name].shape)),
        ("ties", "whole numbers, halves and ties", ties),
    ]
    if any(node.op_type in ("IsNaN", "IsInf") for node in all_nodes(proto.graph)):
        special = np.array([np.nan, 1.5, np.inf, -2.0, -np.inf])
        ways.append(("awkward", "NaN and infinities", lambda name: np.resize(special, feeds[name].shape)))
    for kind, about, make in ways:
        yield _together_or_alone(feeds, {name: make(name) for name in names}, kind, about)


def masks(feeds: Values, hints: Mapping[str, Hints]) -> Iterator[list[Sample]]:
    """Padding on either side, and a row that is all padding. A float mask may be added or multiplied."""
    arrays = [name for name in _of_kind(feeds, "biuf") if feeds[name].size > 1 and not hints[name].unpadded]
    named = [name for name in arrays if _named_mask(name) or feeds[name].dtype == bool]
    yield from _masked(feeds, named)
    for name in arrays:
        if hints[name].is_mask and name not in named:  # It may be the scores, and its partner the mask.
            yield from _masked(feeds, [name])


def _masked(feeds: Values, names: Sequence[str]) -> Iterator[list[Sample]]:
    added = [name for name in names if feeds[name].dtype.kind == "f"]
    for side in ("padding on the left", "a fully masked row", "padding on the right"):
        kept = {name: _kept(feeds[name].shape, side) for name in names}
        if added:
            lowest = {name: np.where(kept[name], 0, np.finfo(feeds[name].dtype).min) for name in added}
            yield _together_or_alone(feeds, kept | lowest, "awkward", f"{side}, as the lowest float,")
        flags = {name: ~mask if "padding" in name.lower() else mask for name, mask in kept.items()}
        yield _together_or_alone(feeds, flags, "awkward", side)
    for side in ("padding on the left", "a fully masked row"):
        infinite = {name: np.where(_kept(feeds[name].shape, side), 0, -np.inf) for name in added}
        yield _together_or_alone(feeds, infinite, "awkward", f"{side}, as minus infinity,")


def integers(feeds: Values, hints: Mapping[str, Hints]) -> Iterator[list[Sample]]:
    """The constants that they are compared with, the ends of the tables that they index, and their limits."""
    random = np.random.default_rng(0)
    names = [
        name
        for name in _of_kind(feeds, "iu")
        if not (hints[name].is_mask or hints[name].unpadded or _named_mask(name))
    ]
    free = [name for name in names if not hints[name].sets_a_size]

    def drawn(pools: Mapping[str, Sequence[int]], kind: Kind, about: str) -> list[Sample]:
        fitting = {name: _fitting(pool, feeds[name].dtype, hints[name]) for name, pool in pools.items()}
        changes = {
            name: random.permutation(np.resize(random.permutation(pool), feeds[name].size))
            for name, pool in fitting.items()
            if pool.size
        }
        return _together_or_alone(feeds, changes, kind, about)

    def edges(name: str, signed: bool) -> list[int]:
        info, rows = np.iinfo(feeds[name].dtype), hints[name].limit
        pool = [0, rows - 1, -1, -rows] if rows else [info.max, info.max - 1, info.min, info.min + 1, *_EDGES]
        return [number for number in pool if signed or number >= 0]

    near = {name: _near_thresholds(hints[name]) for name in names if feeds[name].size > 1}
    yield drawn(near, "awkward", "the constants that the model compares with")
    for signed in (True, False):
        yield drawn({name: edges(name, signed) for name in free}, "limits", "integers near their limits")
    small = {name: range(-7, 8) for name in free if not hints[name].limit}
    yield drawn(small, "awkward", "small integers of both signs")


def switches(bases: Sequence[Values], hints: Mapping[str, Hints]) -> Iterator[list[Sample]]:
    """Each setting of an input with one element, which may decide a branch that wants other sizes."""
    for name in _of_kind(bases[0], "biu"):
        dtype = bases[0][name].dtype
        if all(feeds[name].size == 1 for feeds in bases) and not hints[name].unpadded:
            numbers = (
                [True, False]
                if dtype.kind == "b"
                else _fitting(_near_thresholds(hints[name]), dtype, hints[name])
            )
            for number in numbers[:_FEW]:
                changed = [feeds | {name: np.full_like(feeds[name], number)} for feeds in bases]
                yield [Sample(feeds, "awkward", f"{name}={number}") for feeds in changed]


def overrides(
    proto: ModelProto, bases: Sequence[Values], hints: Mapping[str, Hints]
) -> Iterator[list[Sample]]:
    """Other values for the inputs that have a default: the weights together, and the settings one by one."""
    names = {value.name for value in overridable_inputs(proto)}
    sizes = {tensor.name: ValueType.from_tensor(tensor).bytes or 0 for tensor in proto.graph.initializer}
    defaults, room = {}, _MOST_OVERRIDDEN_BYTES
    for tensor in sorted(proto.graph.initializer, key=lambda tensor: sizes[tensor.name]):
        if tensor.name in names and (room := room - sizes[tensor.name]) >= 0:
            defaults[tensor.name] = tensor_array(tensor)
    weights = [name for name in _of_kind(defaults, "f") if not hints[name].sets_a_size]
    changes = {name: defaults[name] * 0.75 + 0.125 for name in weights}
    if changes:
        fed = {name: np.asarray(value, defaults[name].dtype) for name, value in changes.items()}
        yield [Sample(bases[0] | fed, "awkward", "other values for the inputs that have a default")]
    for name in _of_kind(defaults, "biuf"):
        if name not in weights:
            yield [
                Sample(feeds | {name: value}, "awkward", f"{name}={value.tolist()} in place of its default")
                for value in _other_settings(defaults[name])
                for feeds in bases
            ]


def _other_settings(default: np.ndarray) -> list[np.ndarray]:
    """A shape, an axis or a count may be any of these. An entry such as -1 keeps its meaning."""
    if default.dtype.kind == "b":
        return [np.asarray(~default)]
    sized = [np.where(default > 0, other, default) for other in (default * 2, default // 2, 1)]
    others = [
        *sized,
        np.where(default > 1, default * 2, default),
        default + 1,
        np.roll(default, 1),
        default - 1,
    ]
    return [np.asarray(other, default.dtype) for other in others if not np.array_equal(other, default)]


def _together_or_alone(
    feeds: Values, changes: Mapping[str, np.ndarray], kind: Kind, about: str
) -> list[Sample]:
    with np.errstate(over="ignore"):
        typed = {
            name: np.asarray(new, feeds[name].dtype).reshape(feeds[name].shape)
            for name, new in changes.items()
        }
    parts = [list(typed)] if len(typed) > 1 else []
    parts += [[name] for name in list(typed)[:4]]
    return [
        Sample(feeds | {name: typed[name] for name in part}, kind, f"{about} in {', '.join(part)}")
        for part in parts
    ]


def _of_kind(feeds: Values, kinds: str) -> list[str]:
    arrays = {name: value for name, value in feeds.items() if isinstance(value, np.ndarray) and value.size}
    return [
        name for name, array in arrays.items() if array.dtype.kind in kinds and array.dtype.isbuiltin == 1
    ]


def _named_mask(name: str) -> bool:
    return "mask" in name.lower()


def _kept(shape: tuple[int, ...], side: str) -> np.ndarray:
    """False where the last item of a batch is padding."""
    kept = np.ones(shape, bool)
    item, padding = kept[-1] if len(shape) > 1 else kept, max(shape[-1] // 2, 1)
    ends = {"padding on the left": slice(padding), "padding on the right": slice(-padding, None)}
    item[..., ends.get(side, slice(None))] = False
    return kept


def _near_thresholds(hints: Hints) -> list[int]:
    whole = [int(number) for number in hints.thresholds if math.isfinite(number)]
    near = dict.fromkeys(number + step for step in (0, 1, -1) for number in whole)
    if hints.limit:
        return [number for number in near if -hints.limit <= number < hints.limit]
    return [number for number in near if not hints.sets_a_size or abs(number) <= _LARGEST_SIZE]


def _fitting(numbers: Sequence[int], dtype: np.dtype, hints: Hints) -> np.ndarray:
    info = np.iinfo(dtype)
    allowed = (number for number in numbers if number or not hints.nonzero)
    return np.array([number for number in allowed if info.min <= number <= info.max], dtype)
