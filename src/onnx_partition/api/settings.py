"""Defaults for options, from `[tool.partition]` in the nearest pyproject.toml."""

import os
from pathlib import Path
from typing import Any

from onnx_partition.errors import InputError

# `python` is left out on purpose: a project that was merely checked out must not choose what we execute.
_SINGLE = ("ort", "optimization", "layout", "device", "format", "max-copies", "max-copy-bytes")
_PATHS = ("rules", "baseline")
_LISTS = ("without", "fail-on")
_TABLES = ("dim", "shape")
_REPEATED = {"targets": "--target", "ignore": "--ignore", "models": "models"}
"""Lists whose entries may hold commas, each with its flag or argument."""
KEYS = ("providers", *_REPEATED, *_SINGLE, *_PATHS, *_LISTS, *_TABLES)


def settings_file() -> Path | None:
    """The nearest pyproject.toml."""
    here = Path.cwd()
    candidates = (folder / "pyproject.toml" for folder in (here, *here.parents))
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def project_defaults() -> dict[str, Any]:
    """Each setting under its flag (`--max-copies`), spelled as it would be on the command line."""
    path = settings_file()
    if path is None:
        return {}

    from onnx_partition.support.text import read_toml

    tools = read_toml(path).get("tool", {})
    table = tools.get("partition", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise InputError(f"{path}: tool.partition must be a table")
    return {_REPEATED.get(key, f"--{key}"): _as_argument(path, key, value) for key, value in table.items()}


def _as_argument(path: Path, key: str, value: object) -> str | list[str]:
    if key not in KEYS:
        raise InputError(f"{path}: [tool.partition] has no setting '{key}'; it has {', '.join(sorted(KEYS))}")
    if key in _TABLES:
        if not isinstance(value, dict):
            raise InputError(f"{path}: {key} in [tool.partition] must be a table, such as {{ name = ... }}")
        return [f"{name}={_joined(entry)}" for name, entry in value.items()]
    if key in _REPEATED:
        if not isinstance(value, list) or not all(isinstance(entry, str) for entry in value):
            raise InputError(f"{path}: {key} in [tool.partition] must be a list of quoted strings")
        folder = Path(os.path.relpath(path.parent))
        return [str(folder / entry) for entry in value] if key == "models" else value
    if key in _LISTS:
        return _joined(value).split(",") if value else []
    if key == "providers":
        return _joined(value)
    # TOML reads ort = 1.20 as the number 1.2.
    if not isinstance(value, str | int) or isinstance(value, bool):
        raise InputError(f"{path}: {key} in [tool.partition] must be a quoted string or a whole number")
    if key in _PATHS or (key == "device" and str(value).endswith((".toml", ".json"))):
        return str(path.parent / str(value))
    return str(value)


def _joined(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
