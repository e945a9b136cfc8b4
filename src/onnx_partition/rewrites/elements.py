"""Element types, and which of them hold every value of which."""

from typing import Any

import numpy as np
from onnx import helper

from onnx_partition.model.types import ELEMENT_NAMES

ELEMENT_NUMBERS = {name: number for number, name in ELEMENT_NAMES.items()}
HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float", "double")

_NEXT_WIDER = {
    "bool": ("uint8", "int8"),
    "uint8": ("uint16", "int16", "float16", "bfloat16"),
    "int8": ("int16", "float16", "bfloat16"),
    "uint16": ("uint32", "int32", "float"),
    "int16": ("int32", "float"),
    "uint32": ("uint64", "int64", "double"),
    "int32": ("int64", "double"),
    "float16": ("float",),
    "bfloat16": ("float",),
    "float": ("double",),
}


def holds(wide: str, narrow: str) -> bool:
    """Whether a cast from `narrow` to `wide` keeps every value."""
    return wide == narrow or any(holds(wide, step) for step in _NEXT_WIDER.get(narrow, ()))


def numpy_type(element: str) -> np.dtype[Any]:
    return helper.tensor_dtype_to_np_dtype(ELEMENT_NUMBERS[element])


def largest(element: str) -> float:
    """The largest finite number of a float type."""
    return (2 - 2**-7) * 2.0**127 if element == "bfloat16" else float(np.finfo(numpy_type(element)).max)
