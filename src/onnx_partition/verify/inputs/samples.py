"""One set of inputs, and copies of it that differ by rounding."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from onnx_partition.pipeline.values import Value, Values
from onnx_partition.support.text import one_line
from onnx_partition.verify.compare import MASK_VALUE, is_float

Kind = Literal["ordinary", "awkward", "ties", "large", "limits"]
"""`ties` holds floats that rounding would move across a threshold, and `limits` extreme integers."""


@dataclass(frozen=True, slots=True)
class Sample:
    feeds: Values
    kind: Kind = "ordinary"
    about: str = ""
    """What is awkward in it, such as `a fully masked row`."""

    @property
    def is_ordinary(self) -> bool:
        return self.kind == "ordinary"

    @property
    def needs_range(self) -> bool:
        """Such a set does not count against a lossy rewrite, which gives up range as well as digits."""
        return self.kind in ("large", "limits")

    @property
    def mention(self) -> str:
        """Words to follow a fault that it showed."""
        return f" (with {one_line(self.about, 160)})" if self.about else ""


def nudged(value: Value) -> Value:
    """Floats changed in their last bit."""
    return np.asarray(np.nextafter(value, np.zeros_like(value))) if is_float(value) else value


def shaken(feeds: Values, direction: int, precision: float = 0.0) -> Values:
    """Floats moved up or down at random, by their last bit or by `precision`. Zeros and masks stay.

    A `direction` of -1 moves each the other way than 1 does.
    """
    random, moved = np.random.default_rng(0), dict(feeds)
    for name, value in feeds.items():
        if is_float(value):
            step = max(precision, float(np.finfo(value.dtype).eps)) * direction
            factors = np.where(np.abs(value) < MASK_VALUE, 1 + step * random.choice([-1, 1], value.shape), 1)
            moved[name] = np.asarray(value * factors, value.dtype)
    return moved


def disturbed(value: Value) -> Value:
    """Other values that are most likely still valid: floats are scaled, and the rest change places."""
    if not isinstance(value, np.ndarray) or not value.size:
        return value
    if value.dtype.kind != "f":
        return np.roll(value, 1)
    noise = np.random.default_rng(0).uniform(0.1, 0.5, value.shape)
    return np.asarray(value * noise + noise, value.dtype)
