"""Arithmetic on the permutations of Transpose nodes."""

from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")
Perm = tuple[int, ...]


def permuted(items: Sequence[T], perm: Iterable[int]) -> tuple[T, ...]:
    """Also composes: `permuted(first, second)` does what the two Transposes do in a row."""
    return tuple(items[axis] for axis in perm)


def inverse(perm: Sequence[int]) -> Perm:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def is_identity(perm: Perm) -> bool:
    return perm == tuple(range(len(perm)))


def channels_last(rank: int) -> Perm:
    return (0, *range(2, rank), 1) if rank > 1 else ()


def moves_channels(perm: Perm) -> bool:
    return channels_last(len(perm)) in (perm, inverse(perm))


def counted_from_zero(axes: Iterable[int], rank: int) -> list[int] | None:
    """None if an axis is out of range or repeated."""
    found = [axis + rank if axis < 0 else axis for axis in axes]
    return found if all(0 <= axis < rank for axis in found) and len(set(found)) == len(found) else None


def without_axes(perm: Perm, dropped: Collection[int]) -> Perm:
    """What is left to do once a node has removed these axes of the Transpose's result."""
    kept = [source for axis, source in enumerate(perm) if axis not in dropped]
    return inverse(inverse(kept))


def with_axes(perm: Perm, added: Collection[int]) -> Perm:
    """What is left to do once a node has inserted these axes, which stay in place."""
    rank = len(perm) + len(added)
    moved = iter(permuted([axis for axis in range(rank) if axis not in added], perm))
    return tuple(axis if axis in added else next(moved) for axis in range(rank))
