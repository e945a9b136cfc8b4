"""Reads a user's inputs from a .npz file, and holds them against what the model declares."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from onnx_partition.errors import InputError
from onnx_partition.pipeline.manifest import Argument
from onnx_partition.pipeline.values import NUMPY_TYPES, STRINGS, Value
from onnx_partition.support.text import StrPath, one_line

Inputs = StrPath | Mapping[str, Value]


def read_feeds(
    source: Inputs,
    required: Sequence[Argument],
    overridable: Sequence[Argument] = (),
    removed: Mapping[str, Value] | None = None,
) -> dict[str, Value]:
    """The feeds in a .npz file or a mapping, converted to the declared types where that loses nothing.

    float64 passes for any float, since it is numpy's default. An array fed to a sequence is split along
    its first axis. Inputs that were `removed` from the model are left out, but must agree with any value
    that they were fixed to.
    """
    where = "the inputs" if isinstance(source, Mapping) else str(source)
    given = source if isinstance(source, Mapping) else _read_npz(Path(source))
    for name, fixed in (removed or {}).items():
        if name in given and fixed is not None and not _same(given[name], fixed):
            raise InputError(f"{where}: {name!r} has another value than --constant gives it")
    given = {name: value for name, value in given.items() if name not in (removed or {})}
    arguments = {argument.name: argument for argument in (*required, *overridable)}
    expected = one_line(", ".join(repr(argument.name) for argument in required)) or "none"
    for name in given:
        if name not in arguments:
            raise InputError(f"{where}: the model has no input {name!r}; it takes {expected}")
    for argument in required:
        if argument.name not in given and not argument.type.startswith("optional"):
            raise InputError(f"{where}: the input {argument.name!r} is missing; the model takes {expected}")
    try:
        return {name: conform(value, arguments[name].type, arguments[name]) for name, value in given.items()}
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _same(value: Value, fixed: Value) -> bool:
    array = np.asarray(value)
    if array.dtype.kind == "f" and fixed.dtype.kind == "f":
        return np.array_equal(array.astype(fixed.dtype).ravel(), fixed.ravel(), equal_nan=True)
    return np.array_equal(array.ravel(), fixed.ravel())


def _read_npz(path: Path) -> dict[str, Value]:
    advice = "write it with numpy.savez(FILE, NAME=array, ...)"
    try:
        with zipfile.ZipFile(path) as archive:
            return {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name), allow_pickle=False)
                for name in archive.namelist()
            }
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except Exception as error:  # A damaged archive or header fails in many ways.
        if "allow_pickle" in str(error):
            raise InputError(f"{path}: holds pickled objects, which are never loaded; {advice}") from None
        raise InputError(f"{path}: is not a readable .npz file ({one_line(error, 100)}); {advice}") from None


def conform(value: Value, type_name: str, argument: Argument) -> Value:
    """The value in this type, if it fits that and the argument's shape."""
    outer, _, inner = type_name[:-1].partition("(")
    if outer == "optional":
        return value if value is None else conform(value, inner, argument)
    if outer == "seq" and (isinstance(value, list) or np.ndim(value)):
        return [conform(item, inner, argument) for item in value]
    if (type_name not in NUMPY_TYPES and type_name != STRINGS) or hasattr(value, "device_name"):
        return value
    array, shape = np.asarray(value), argument.shape
    if shape and (
        len(shape) != array.ndim
        or any(isinstance(dim, int) and dim != size for dim, size in zip(shape, array.shape, strict=True))
    ):
        written = ", ".join("?" if dim is None else str(dim) for dim in shape)
        raise InputError(f"{argument.name!r} has the shape {list(array.shape)}, not [{written}]")
    if type_name == STRINGS and array.dtype.kind in "OU":
        return array.astype(object)
    if type_name != STRINGS and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(NUMPY_TYPES[type_name], copy=False)
        if converted.dtype.kind == "f" or np.array_equal(converted, array):
            return converted
    raise InputError(f"{argument.name!r} holds {array.dtype} values that do not fit a {type_name}")
