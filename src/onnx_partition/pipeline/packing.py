"""Packs values for another process: their structure as JSON, and their numbers in one shared block."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from onnx_partition.errors import InputError
from onnx_partition.pipeline.sessions import import_onnxruntime
from onnx_partition.pipeline.values import Value, is_ort_value
from onnx_partition.support.shared_memory import Block, SharedMemory

_ALIGNMENT = 64


@dataclass
class Held:
    """Stands for a value that stays in the worker's device memory."""

    number: int
    worker: object = None
    """On the caller's side, the process that holds it."""


def pack(values: Sequence[Value], memory: SharedMemory) -> tuple[list[Any], Block]:
    """Descriptions of the values, and the block that holds their numbers, which the caller gives back."""
    descriptions, arrays, size = _lay_out(values)
    block = memory.take(size)
    _fill(memory.view(block), arrays)
    return descriptions, block


def pack_file(values: Sequence[Value], path: Path) -> list[Any]:
    """As `pack`, with a file for the block."""
    descriptions, arrays, size = _lay_out(values)
    _fill(content := bytearray(size), arrays)
    path.write_bytes(content)
    return descriptions


def unpack_file(descriptions: Sequence[Any], path: Path) -> list[Value]:
    content = np.fromfile(path, np.uint8)
    return [unpack(description, content, copy=False) for description in descriptions]


def _lay_out(values: Sequence[Value]) -> tuple[list[Any], list[tuple[int, np.ndarray]], int]:
    """The descriptions, each array with its offset, and the size of the whole."""
    arrays: list[tuple[int, np.ndarray]] = []
    end = 0

    def place(array: np.ndarray) -> int:
        nonlocal end
        offset = end
        arrays.append((offset, array))
        end += -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT
        return offset

    def describe(value: Value) -> list[Any]:
        if isinstance(value, np.ndarray | np.generic):
            array = np.asarray(value)
            if array.dtype.kind in "OUS":
                return ["strings", array.shape, [_text(item) for item in array.ravel().tolist()]]
            return ["array", array.shape, array.dtype.str, place(array)]
        if isinstance(value, Held):
            return ["held", value.number]
        if isinstance(value, list | tuple):
            return ["list", [describe(item) for item in value]]
        if isinstance(value, dict):
            return ["map", [[_plain(key), _plain(item)] for key, item in value.items()]]
        if is_ort_value(value) and value.is_tensor():
            return ["opaque", value.shape(), value.element_type(), place(bytes_of(value))]
        if value is None or isinstance(value, str | int | float):
            return ["plain", value]
        raise InputError(f"a {type(value).__name__} cannot be passed to another interpreter")

    descriptions = [describe(value) for value in values]
    return descriptions, arrays, end


def _fill(buffer: Any, arrays: list[tuple[int, np.ndarray]]) -> None:
    for offset, array in arrays:
        np.ndarray(array.shape, array.dtype, buffer, offset)[...] = array
    arrays.clear()  # `describe` refers to itself, so only the garbage collector would free them.


def is_numbers(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def unpack(description: list[Any], block: np.ndarray, *, copy: bool) -> Value:
    """A value from its description. Unless `copy` is set, arrays are views that keep `block` alive."""
    match description:
        case ["array", shape, dtype, offset]:
            array = np.ndarray(shape, dtype, block, offset)
            return array.copy() if copy else array
        case ["strings", shape, items]:
            return np.array(items, dtype=object).reshape(shape)
        case ["held", number]:
            return Held(number)
        case ["list", items]:
            return [unpack(item, block, copy=copy) for item in items]
        case ["map", pairs]:
            return dict(pairs)
        case ["opaque", shape, element_type, offset]:
            value = import_onnxruntime().OrtValue.ortvalue_from_shape_and_type(shape, element_type)
            content = bytes_of(value)
            content[...] = block[offset : offset + content.size]
            return value
    return description[1]


def bytes_of(value: Value) -> np.ndarray:
    """A view of an OrtValue in host memory, valid while the value lives."""
    size = value.tensor_size_in_bytes()
    if not size:
        return np.empty(0, np.uint8)
    return np.frombuffer((ctypes.c_uint8 * size).from_address(value.data_ptr()), np.uint8)


def _text(item: object) -> str:
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)


def _plain(item: object) -> object:
    return item.item() if isinstance(item, np.generic) else item
