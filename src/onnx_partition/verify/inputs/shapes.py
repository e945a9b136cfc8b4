"""Proposes sizes for a model's free dimensions. Which of them a model accepts is found by running it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from onnx_partition.model.types import Dim
from onnx_partition.verify.inputs.hints import Hints

Declared = tuple[Dim, ...]


@dataclass(frozen=True, slots=True)
class Scale:
    length: int
    past: int
    height: int
    width: int
    batch: int | None = None
    channels: int = 3


# Small sizes first, for speed; then those that audio and vision models tend to insist on.
SCALES = (
    Scale(12, 5, 64, 96),
    Scale(19, 3, 96, 64),
    Scale(7, 0, 32, 128),
    Scale(1, 6, 48, 160),
    Scale(64, 0, 128, 128),
    Scale(2, 2, 48, 320),
    Scale(128, 0, 224, 224),
    Scale(512, 0, 256, 256),
    Scale(576, 0, 28, 28),
    Scale(80, 0, 112, 112),
    Scale(3, 0, 384, 384),
    Scale(4, 0, 512, 512),
    Scale(1024, 0, 640, 640),
    Scale(3000, 0, 4, 4),
    Scale(16000, 0, 16, 16),
    # Dimensions that must be equal may not say so.
    *(Scale(size, size, size, size, size, size) for size in (4, 3, 2, 6, 8, 1)),
)
_PAST = re.compile(r"past|cache", re.IGNORECASE)
_NAMED_ROLES = {
    "batch": r"batch|^bs$",
    "total": r"total|past.*\+|\+.*past",
    "past": r"past|cache",
    "channels": r"channel",
    "height": r"height|^h$",
    "width": r"width|^w$",
}


def propose_shapes(
    declared: Mapping[str, Declared], hints: Mapping[str, Hints], scale: Scale, *, hard: bool
) -> dict[str, tuple[int, ...]]:
    """A shape for each input. Dimensions of one name get one size.

    A `hard` proposal has a batch of 2 and gives lengths of different names different sizes. That finds
    more faults, and more models refuse it.
    """
    has_past = any(_PAST.search(name) and len(shape) > 2 for name, shape in declared.items())
    sizes = {
        "batch": (2 if hard else 1) if scale.batch is None else scale.batch,
        "total": scale.past + scale.length,
        "past": scale.past,
        "channels": scale.channels,
        "height": scale.height,
        "width": scale.width,
        "depth": min(scale.height, 32),
        "length": scale.length,
    }
    named: dict[str, int] = {}
    for name, shape in declared.items():
        for axis, dim in enumerate(shape):
            if isinstance(dim, str) and (demanded := _demanded(hints[name], axis, len(shape))):
                named[dim] = demanded
    lengths = 0

    def size(name: str, axis: int, dim: Dim) -> int:
        nonlocal lengths
        if isinstance(dim, int):
            return dim
        if dim in named:
            return named[dim]
        role = _role(name, declared[name], axis, has_past)
        chosen = _demanded(hints[name], axis, len(declared[name])) or sizes[role]
        if dim is not None:
            if hard and role == "length":
                chosen, lengths = chosen + lengths % 3, lengths + 1
            named[dim] = chosen
        return chosen

    # Masks come last, so that they follow the inputs that they describe.
    order = sorted(declared, key=lambda name: "mask" in name.lower())
    return {name: tuple(size(name, axis, dim) for axis, dim in enumerate(declared[name])) for name in order}


def _demanded(hints: Hints, axis: int, rank: int) -> int | None:
    return hints.sizes.get(axis) or hints.sizes.get(axis - rank)


def _role(name: str, shape: Declared, axis: int, has_past: bool) -> str:
    dim, rank = shape[axis], len(shape)
    if isinstance(dim, str):
        for role, pattern in _NAMED_ROLES.items():
            if re.search(pattern, dim, re.IGNORECASE):
                return role
    is_sequence = isinstance(dim, str) and re.search(r"seq|len|time|token|frame", dim, re.IGNORECASE)
    if not is_sequence and axis == 0 and (rank > 1 or re.search(r"len|sid|speaker", name, re.IGNORECASE)):
        return "batch"
    if not is_sequence and axis == 1 and rank > 2 and re.search(r"state|hidden$|^[hc]\d*$", name.lower()):
        return "batch"  # A recurrent state is [layers, batch, size].
    if _PAST.search(name) and "encoder" not in name.lower():
        return "batch" if axis == 1 and rank == 5 else "past"
    if "mask" in name.lower() and has_past and axis == rank - 1 and "encoder" not in name.lower():
        return "total"
    if rank < 4 or is_sequence:
        return "length"
    channels_last = shape[-1] in (1, 3, 4) and not isinstance(shape[1], int)
    spatial = ["depth"] * (rank - 4) + ["height", "width"]
    return (["batch", *spatial, "channels"] if channels_last else ["batch", "channels", *spatial])[axis]
