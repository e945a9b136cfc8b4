"""How far apart two results are."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from onnx_partition.pipeline.packing import bytes_of
from onnx_partition.pipeline.values import Value, is_ort_value

TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}

# Attention masks hold values such as -10000 or -3.4e38, which must not set the scale of their neighbours.
MASK_VALUE, _MASK_GAP = 9000.0, 100.0


def relative_error(expected: Value, actual: Value, usual: float = 0.0) -> float:
    """The largest difference over the largest expected magnitude or the `usual` one; over 1 if both are 0.

    Infinite when structure, shape or text differ, or NaN and infinities are not in the same places.
    """
    if isinstance(expected, dict) and isinstance(actual, dict):
        if expected.keys() != actual.keys():
            return math.inf
        return relative_error(np.array(list(expected.values())), np.array([actual[key] for key in expected]))
    if isinstance(expected, list) and isinstance(actual, list):
        same_length = len(expected) == len(actual)
        return max(map(relative_error, expected, actual), default=0.0) if same_length else math.inf
    if any(value is None or isinstance(value, list | dict) for value in (expected, actual)):
        return 0.0 if expected is actual else math.inf
    expected, actual = as_array(expected), as_array(actual)
    if expected.shape != actual.shape:
        return math.inf
    if expected.dtype.kind in "OUS" or actual.dtype.kind in "OUS":
        return 0.0 if expected.tolist() == actual.tolist() else math.inf
    return (
        0.0 if np.array_equal(expected, actual) else _numeric_error(expected.ravel(), actual.ravel(), usual)
    )


def is_float(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def magnitude(value: Value) -> float:
    """The largest magnitude in a float array, apart from mask values; 0 for anything else."""
    if not is_float(value):
        return 0.0
    size = np.abs(value)
    return float(size.max(initial=0, where=size < MASK_VALUE))


def share_off(expected: Value, actual: Value, tolerance: float) -> float:
    """The share of the elements that are off by more than `tolerance` of the tensor's magnitude."""
    are_numbers = all(
        isinstance(each, np.ndarray) and each.dtype.kind in "biuf" for each in (expected, actual)
    )
    if not are_numbers or expected.shape != actual.shape or not expected.size:
        return float(relative_error(expected, actual) > tolerance)
    allowed = tolerance * magnitude(expected)
    return float(
        1 - np.isclose(actual, expected, rtol=tolerance / 2, atol=allowed / 2, equal_nan=True).mean()
    )


def default_tolerance(value: Value) -> float:
    """What rounding alone explains for a value of this type; 0 for integers and text."""
    if isinstance(value, dict):
        return TOLERANCES["float32"]
    if isinstance(value, list):
        return max(map(default_tolerance, value), default=0.0)
    return 0.0 if value is None else TOLERANCES.get(as_array(value).dtype.name, 0.0)


def as_array(value: Value) -> np.ndarray:
    """An OrtValue of a type that numpy lacks becomes an ml_dtypes array, or bytes if it is packed."""
    if not is_ort_value(value):
        return np.asarray(value)
    from onnx.helper import tensor_dtype_to_np_dtype

    content, dtype = bytes_of(value).copy(), tensor_dtype_to_np_dtype(value.element_type())
    whole = content.size == math.prod(value.shape()) * dtype.itemsize
    return content.view(dtype).reshape(value.shape()) if whole else content


def describe_error(expected: Value, actual: Value, error: float, tolerance: float) -> str:
    """Words for a fault, to follow the tensor's name."""
    if error <= tolerance and error < math.inf:
        return "holds other integers"
    if error < math.inf:
        return f"is off by {error:.2g} of its size, over the tolerance of {tolerance:g}"
    if isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray):
        if expected.shape != actual.shape:
            return f"has the shape {list(actual.shape)}, not {list(expected.shape)}"
        if expected.dtype != actual.dtype:
            return f"has the type {actual.dtype}, not {expected.dtype}"
        if expected.dtype.kind == "f":
            return "has NaN or infinity in other places"
    return "has other contents"


def figure(error: float) -> str:
    return f"{error:.2g}" if math.isfinite(error) else "its shape"


def results_vary(runs: Sequence[Mapping[str, Value]], names: Sequence[str]) -> bool:
    """Whether any named result changes between runs by more than rounding and its size explain."""
    return any(_vary(runs[0][name], run[name]) for run in runs[1:] for name in names)


def _vary(first: Value, second: Value) -> bool:
    error = relative_error(first, second)
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray) and first.shape != second.shape:
        error = relative_error(np.unique(first), np.unique(second))
    return error > min(default_tolerance(first), TOLERANCES["float32"])


def _numeric_error(expected: np.ndarray, actual: np.ndarray, usual: float) -> float:
    whole_numbers = expected.dtype.kind in "iub" and actual.dtype.kind in "iub"
    expected, actual = expected.astype(np.float64), actual.astype(np.float64)
    finite = np.isfinite(expected)
    if not np.array_equal(finite, np.isfinite(actual)):
        return math.inf
    if not finite.all():
        if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
            return math.inf
        expected, actual = expected[finite], actual[finite]
    with np.errstate(over="ignore"):
        difference, size = np.abs(expected - actual), np.abs(expected)
        error = float(difference.max(initial=0) / (size.max(initial=usual) or 1))
        masked = size >= MASK_VALUE
        if masked.any() and (scale := size[~masked].max(initial=0)) * _MASK_GAP < size[masked].min():
            error = max(error, float(difference[~masked].max(initial=0) / (max(scale, usual) or 1)))
    # Large integers that differ can be equal as floats.
    return max(error, math.ulp(1.0)) if whole_numbers else error
