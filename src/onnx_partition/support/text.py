"""Reads text files as editors on any system save them, and keeps messages to one line."""

import codecs
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from onnx_partition.errors import InputError

StrPath = str | os.PathLike[str]

_MAX_BYTES = 256 << 20


def read_text(path: StrPath) -> str:
    """The file's text, with "\\n" line ends. It is UTF-8, or UTF-16 with a byte order mark."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except OSError as error:
        cause = "is a folder, not a file" if Path(path).is_dir() else error.strerror
        raise InputError(f"{path}: {cause}") from None
    if len(data) > _MAX_BYTES:
        raise InputError(f"{path}: over {_MAX_BYTES >> 20} MB, which is too large for a text file")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 or UTF-16 text") from None


def read_json(path: StrPath) -> dict[str, Any]:
    """The file's top-level JSON object."""
    return _read_table(path, "JSON", json.loads)


def read_toml(path: StrPath) -> dict[str, Any]:
    import tomllib

    return _read_table(path, "TOML", tomllib.loads)


def check_format(document: dict[str, Any], newest: int, path: StrPath) -> None:
    """Refuses a stored file whose `format` number is missing or newer than `newest`."""
    found = document.get("format")
    if type(found) is not int or found < 1:
        raise InputError(f"{path}: has no valid `format` number")
    if found > newest:
        raise InputError(
            f"{path}: format {found} is newer than this version reads ({newest}); upgrade onnx-partition"
        )


def one_line(text: object, limit: int = 600) -> str:
    """Another program's message as one line of bounded length."""
    line = " ".join(str(text).split())
    return line if len(line) <= limit else line[: limit - 3] + "..."


def _read_table(path: StrPath, language: str, parse: Callable[[str], Any]) -> dict[str, Any]:
    text = read_text(path)
    try:
        document = parse(text)
    except ValueError as error:
        raise InputError(f"{path}: not valid {language}: {one_line(error)}") from None
    except RecursionError:
        raise InputError(f"{path}: {language} nested too deeply") from None
    if not isinstance(document, dict):
        raise InputError(f"{path}: expected a {language} object at the top")
    return document
