"""Reads, validates and writes pipeline.json."""

import json
from dataclasses import asdict
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

from onnx_partition.errors import InputError
from onnx_partition.runtime.manifest import (
    OPTIMIZATION_LEVELS,
    Argument,
    Manifest,
    Metadata,
    Port,
    SessionSettings,
    Stage,
)
from onnx_partition.runtime.providers import find_provider
from onnx_partition.runtime.text import StrPath, check_format, read_json

FILE_NAME = "pipeline.json"
FORMAT = 1
_MOST_THREADS = 4096

T = TypeVar("T")
_KINDS = {str: "a string", int: "a whole number", list: "a list", dict: "an object"}


def write_manifest(folder: StrPath, manifest: Manifest) -> None:
    """Writes pipeline.json beside the stage files, which must be complete: their hashes go into it."""
    _check_wiring(manifest)
    arguments = (*manifest.outputs, *manifest.overridable, *manifest.inputs)
    document = {
        "format": FORMAT,
        "inputs": [argument.name for argument in manifest.inputs],
        "outputs": [argument.name for argument in manifest.outputs],
        "overridable": [argument.name for argument in manifest.overridable],
        "stages": [_stage_document(Path(folder), stage) for stage in manifest.stages],
        "types": {argument.name: {"type": argument.type, "shape": argument.shape} for argument in arguments},
        "metadata": asdict(manifest.metadata),
    }
    Path(folder, FILE_NAME).write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8", newline="\n")


def read_manifest(folder: StrPath) -> Manifest:
    """The folder's manifest, checked for consistency. `check_files` holds the files against it."""
    path = Path(folder, FILE_NAME)
    try:
        if not Path(folder).is_dir():
            cause = "is not a folder" if Path(folder).exists() else "no such folder"
            raise InputError(f"{folder}: {cause}; give the folder that `partition split` wrote")
        if not path.is_file():
            raise InputError(f"{folder}: has no {FILE_NAME}; give the folder that `partition split` wrote")
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from None
    document = read_json(path)
    check_format(document, FORMAT, path)
    try:
        manifest = _manifest(document)
        _check_wiring(manifest)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return manifest


def check_files(folder: StrPath, manifest: Manifest, *, hashes: bool = True) -> None:
    """Names the first stage file or data file that is missing or has changed."""
    listed = {
        name: stage.sha256.get(name) for stage in manifest.stages for name in (stage.file, *stage.data_files)
    }
    for name, expected in listed.items():
        path = Path(folder, name)
        try:
            if not path.is_file():
                raise InputError(f"{path}: is missing, but {FILE_NAME} lists it")
            if hashes and expected and file_hash(path) != expected.lower():
                raise InputError(
                    f"{path}: has changed since it was split (wrong hash); split the model again"
                )
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None


def file_hash(path: Path) -> str:
    import hashlib

    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _stage_document(folder: Path, stage: Stage) -> dict[str, Any]:
    settings = stage.session_options
    return {
        "file": stage.file,
        "provider": find_provider(stage.provider).name,
        "inputs": [asdict(port) for port in stage.inputs],
        "outputs": [asdict(port) for port in stage.outputs],
        "provider_options": dict(stage.provider_options),
        "session_options": {
            "optimization": settings.optimization,
            "threads": settings.threads,
            "config": dict(settings.config),
        },
        "sha256": file_hash(folder / stage.file),
        "data": {name: file_hash(folder / name) for name in stage.data_files},
    }


def _manifest(document: dict[str, Any]) -> Manifest:
    types = _table(document, "types", dict)

    def arguments(names: list[str]) -> tuple[Argument, ...]:
        return tuple(_argument(name, types.get(name, {})) for name in names)

    stages = []
    for index, entry in enumerate(_items(document, "stages", dict)):
        try:
            stages.append(_stage(entry))
        except InputError as error:
            raise InputError(f"stage {index}: {error}") from None
    return Manifest(
        inputs=arguments(_items(document, "inputs", str)),
        outputs=arguments(_items(document, "outputs", str)),
        stages=tuple(stages),
        overridable=arguments(_items(document, "overridable", str, [])),
        metadata=_metadata(_field(document, "metadata", dict, {})),
    )


def _argument(name: str, entry: dict[str, Any]) -> Argument:
    return Argument(name, _field(entry, "type", str, ""), _field(entry, "shape", list, []))


def _metadata(entry: dict[str, Any]) -> Metadata:
    return Metadata(
        producer_name=_field(entry, "producer_name", str, ""),
        graph_name=_field(entry, "graph_name", str, ""),
        graph_description=_field(entry, "graph_description", str, ""),
        domain=_field(entry, "domain", str, ""),
        description=_field(entry, "description", str, ""),
        version=_field(entry, "version", int, 0),
        custom_metadata_map=_table(entry, "custom_metadata_map", str),
    )


def _stage(entry: dict[str, Any]) -> Stage:
    file, data = _field(entry, "file", str), _table(entry, "data", str)
    for name in (file, *data):
        path = PureWindowsPath(name)  # Knows both kinds of slash, and drives.
        if path.anchor or ".." in path.parts or not name.isprintable():
            raise InputError(f"the file {name!r} is not inside the pipeline's folder")
    settings = _field(entry, "session_options", dict, {})
    optimization = _field(settings, "optimization", str, "all")
    if optimization not in OPTIMIZATION_LEVELS:
        raise InputError(f"`optimization` must be one of {', '.join(OPTIMIZATION_LEVELS)}")
    if not 0 <= (threads := _field(settings, "threads", int, 0)) <= _MOST_THREADS:
        raise InputError(f"`threads` must be from 0 to {_MOST_THREADS}")
    return Stage(
        file=file,
        provider=find_provider(_field(entry, "provider", str)).name,
        inputs=tuple(map(_port, _items(entry, "inputs", dict))),
        outputs=tuple(map(_port, _items(entry, "outputs", dict))),
        provider_options=_table(entry, "provider_options", str),
        session_options=SessionSettings(optimization, threads, _table(settings, "config", str)),
        data_files=tuple(data),
        sha256={file: _field(entry, "sha256", str, ""), **data},
    )


def _port(entry: dict[str, Any]) -> Port:
    if entry.get("memory") not in ("host", "device"):
        raise InputError("`memory` must be host or device")
    return Port(_field(entry, "name", str), _field(entry, "tensor", str), entry["memory"])


def _check_wiring(manifest: Manifest) -> None:
    """Every tensor has one source, which comes before its readers."""
    made = {argument.name for argument in manifest.inputs}
    defaults = {argument.name for argument in manifest.overridable}
    for index, stage in enumerate(manifest.stages):
        for port in stage.inputs:
            if port.tensor not in made and port.tensor not in defaults:
                raise InputError(f"stage {index} reads {port.tensor!r}, which nothing before it provides")
        passed_on = {port.tensor for port in stage.inputs}
        for port in stage.outputs:
            if port.tensor in made and port.tensor not in passed_on:
                raise InputError(f"stage {index} makes {port.tensor!r}, which already has a source")
        made.update(port.tensor for port in stage.outputs)
    for argument in manifest.outputs:
        if argument.name not in made:
            raise InputError(f"no stage makes the output {argument.name!r}")


def _field(entry: dict[str, Any], key: str, kind: type[T], default: T | None = None) -> T:
    value = entry.get(key, default)
    if not isinstance(value, kind):
        raise InputError(f"`{key}` must be {_KINDS[kind]}" if key in entry else f"`{key}` is missing")
    return value


def _items(entry: dict[str, Any], key: str, kind: type[T], default: list[T] | None = None) -> list[T]:
    items = _field(entry, key, list, default)
    if not all(isinstance(item, kind) for item in items):
        raise InputError(f"each item of `{key}` must be {_KINDS[kind]}")
    return items


def _table(entry: dict[str, Any], key: str, kind: type[T]) -> dict[str, T]:
    table = _field(entry, key, dict, {})
    if not all(isinstance(value, kind) for value in table.values()):
        raise InputError(f"each value of `{key}` must be {_KINDS[kind]}")
    return table
