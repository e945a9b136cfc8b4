"""Plausible sizes for a model's free input dimensions, for estimates only."""

import re
from collections.abc import Mapping

from onnx_partition.model.types import Dim, ValueType

_SEQUENCE, _IMAGE_SIDE = 128, 224
_BY_NAME = (
    (r"batch|^(n|b|bs)$", 1),
    (r"height|width|^[hw]$", _IMAGE_SIDE),
    (r"channel|^c$", 3),
    (r"samples", 16000),
    # A decoder's mask covers the cached tokens and the new ones.
    (r"total|past.*\+ *[a-z]", 2 * _SEQUENCE),
    (r"seq|len|time|frame|token", _SEQUENCE),
)


def nominal_shapes(inputs: Mapping[str, ValueType]) -> dict[str, tuple[int, ...]]:
    """A static shape for each tensor input. A named dimension has one size throughout."""
    named: dict[str, int] = {}
    shapes = {}
    for name, declared in inputs.items():
        if not declared.is_tensor:
            continue
        shape = (1, _SEQUENCE) if declared.shape is None else declared.shape
        sizes = []
        for axis, size in enumerate(shape):
            if isinstance(size, str):
                size = named.setdefault(size, _by_name(size) or _by_position(name, shape, axis))
            sizes.append(_by_position(name, shape, axis) if size is None else size)
        shapes[name] = tuple(sizes)
    return shapes


def _by_name(name: str) -> int | None:
    return next((size for pattern, size in _BY_NAME if re.search(pattern, name[:200].lower())), None)


def _by_position(input_name: str, shape: tuple[Dim, ...], axis: int) -> int:
    if axis == 0:
        return 1 if len(shape) > 1 else _SEQUENCE
    if len(shape) == 4 and shape[3] in (1, 3, 4):
        return _IMAGE_SIDE
    if len(shape) == 4 and (axis == 1 or not isinstance(shape[3], int)):
        return 3 if axis == 1 else _IMAGE_SIDE
    # A recurrent state is [layers, batch, hidden].
    is_state = len(shape) == 3 and axis == 1 and re.search(r"state|^[hc]_?(0|n|in)?$", input_name.lower())
    return 1 if is_state and isinstance(shape[0], int) and shape[0] > 1 else _SEQUENCE
