"""What ONNX Runtime's type names mean for the values that pass between stages.

In host memory a value is what `InferenceSession.run` gives: an array, a list, a dict or None. A tensor
whose type numpy lacks, such as bfloat16, stays an OrtValue, and so does one in device memory.
"""

from typing import Any

import numpy as np

Value = Any
Values = dict[str, Value]

NUMPY_TYPES = {
    f"tensor({name})": np.dtype(dtype)
    for name, dtype in (
        ("float", "float32"),
        ("double", "float64"),
        ("float16", "float16"),
        ("bool", "bool"),
        *((f"{sign}int{bits}",) * 2 for sign in ("", "u") for bits in (8, 16, 32, 64)),
    )
}
STRINGS = "tensor(string)"


def is_bindable(type_name: str) -> bool:
    """Python's IOBinding takes tensors of numbers, and nothing else."""
    return type_name.startswith("tensor(") and type_name != STRINGS


def is_opaque(type_name: str) -> bool:
    return is_bindable(type_name) and type_name not in NUMPY_TYPES


def is_ort_value(value: Value) -> bool:
    return hasattr(value, "device_name")


def from_host_ort_value(value: Value) -> Value:
    """The array over an OrtValue in host memory, where numpy has its type."""
    return value.numpy() if value.is_tensor() and not is_opaque(value.data_type()) else value
