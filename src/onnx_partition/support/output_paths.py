"""Refuses an output that would replace an input or another output, however each path is spelled."""

import itertools
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from onnx_partition.errors import InputError
from onnx_partition.support.safe_writing import write_error
from onnx_partition.support.text import StrPath


def check_outputs(outputs: Sequence[Path], inputs: Mapping[Path, str], force: bool) -> None:
    """Checks all the files that one command will write. `inputs` says what each file that it reads is.

    Without `force`, no output may exist yet.
    """
    existing = [path for path in outputs if _is_replaced(path)]
    for path, source in itertools.product(existing, inputs):
        if same_file(path, source):
            raise InputError(f"writing {path} would overwrite {inputs[source]}; choose another output")
    for first, second in itertools.combinations(outputs, 2):
        if same_file(first, second):
            raise InputError(f"two outputs, {first} and {second}, are the same file; give each its own")
        if is_within(first, second) or is_within(second, first):
            raise InputError(f"of the outputs {first} and {second}, one would have to be the other's folder")
    if existing and not force:
        raise InputError(f"{existing[0]} already exists; use --force to replace it")


def check_can_hold_files(folder: StrPath) -> None:
    """Refuses a folder that can be neither written in nor made."""
    try:
        real = real_path(folder)
        nearest = next((place for place in (real, *real.parents) if place.exists()), real)
        if not nearest.is_dir():
            cause = "it is a file" if nearest == real else f"{nearest} is not a folder"
            raise InputError(f"cannot write the folder {folder}: {cause}")
        if not os.access(nearest, os.W_OK):
            raise InputError(f"cannot write the folder {folder}: {nearest} is read-only")
    except OSError as error:
        raise write_error(folder, error) from None


def real_path(path: StrPath) -> Path:
    """Where writing to `path` ends up: with links followed, and `missing/../file` read as `file`."""
    if "\0" in os.fspath(path):
        raise InputError(f"{os.fspath(path)!r} is not a valid path")
    return Path(os.path.realpath(path))


def same_file(first: StrPath, second: StrPath) -> bool:
    """Whether two paths are one file, or would be once it is written."""
    first, second = real_path(first), real_path(second)
    try:
        return first.samefile(second)
    except OSError:
        if sys.platform == "darwin":  # Its file systems ignore case, and its paths do not know it.
            return str(first).casefold() == str(second).casefold()
        return first == second


def is_within(path: StrPath, folder: StrPath) -> bool:
    """Whether `path` is `folder`, or lies anywhere below it."""
    real = real_path(path)
    return any(same_file(place, folder) for place in (real, *real.parents))


def _is_replaced(path: Path) -> bool:
    """Whether a file is there now. Raises if none can be written there."""
    real = real_path(path)
    try:
        if real.exists() and not real.is_file():
            raise InputError(f"cannot write {path}: it is a {'folder' if real.is_dir() else 'device'}")
        check_can_hold_files(real.parent)
        return real.exists()
    except OSError as error:
        raise write_error(path, error) from None
