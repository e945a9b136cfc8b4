"""Reads, validates and writes pipeline.json."""

import json
from dataclasses import asdict
from pathlib import Path, PureWindowsPath
from typing import Any, cast

from onnx_partition.errors import InputError
from onnx_partition.pipeline.manifest import (
    OPTIMIZATION_LEVELS,
    Argument,
    Manifest,
    Memory,
    Metadata,
    Port,
    SessionSettings,
    Stage,
)
from onnx_partition.pipeline.providers import PROVIDERS, KnownProvider, described_provider, find_provider
from onnx_partition.support.fields import Fields, read_fields
from onnx_partition.support.text import StrPath

FILE_NAME = "pipeline.json"
FORMAT = 2
"""It adds a stage's `provider_description`. A pipeline that needs none is written in format 1."""
_DESCRIPTION = "provider_description"
_MOST_THREADS = 4096


def write_manifest(folder: StrPath, manifest: Manifest) -> None:
    """Writes pipeline.json beside the stage files, which must be complete: their hashes go into it."""
    _check_wiring(manifest)
    arguments = (*manifest.outputs, *manifest.overridable, *manifest.inputs)
    stages = [_stage_document(Path(folder), stage) for stage in manifest.stages]
    document = {
        "format": FORMAT if any(_DESCRIPTION in stage for stage in stages) else 1,
        "inputs": [argument.name for argument in manifest.inputs],
        "outputs": [argument.name for argument in manifest.outputs],
        "overridable": [argument.name for argument in manifest.overridable],
        "stages": stages,
        "types": {argument.name: {"type": argument.type, "shape": argument.shape} for argument in arguments},
        "metadata": asdict(manifest.metadata),
    }
    _write_document(folder, document)


def list_runner(folder: StrPath, name: str) -> None:
    """Adds a runner's file to the folder's manifest, so that a later split can tell whether it was edited."""
    document = json.loads(Path(folder, FILE_NAME).read_text("utf-8"))
    _write_document(folder, document | {"runner": {name: file_hash(Path(folder, name))}})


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
    manifest = _manifest(read_fields(path, FORMAT))
    try:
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


def _write_document(folder: StrPath, document: dict[str, Any]) -> None:
    Path(folder, FILE_NAME).write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8", newline="\n")


def _stage_document(folder: Path, stage: Stage) -> dict[str, Any]:
    settings = stage.session_options
    named = next((known for known in PROVIDERS.values() if known.name == stage.provider.name), None)
    return {
        "file": stage.file,
        "provider": stage.provider.name,
        **({} if stage.provider == named else {_DESCRIPTION: stage.provider.description()}),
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


def _manifest(document: Fields) -> Manifest:
    types = document.table("types")

    def arguments(key: str, required: bool) -> tuple[Argument, ...]:
        return tuple(_argument(name, types.table(name)) for name in document.items(key, str, required))

    return Manifest(
        stages=tuple(map(_stage, document.tables("stages", required=True))),
        inputs=arguments("inputs", required=True),
        outputs=arguments("outputs", required=True),
        overridable=arguments("overridable", required=False),
        metadata=_metadata(document.table("metadata")),
        runner=document.mapping("runner", str),
    )


def _argument(name: str, entry: Fields) -> Argument:
    return Argument(name, entry.get("type", str, ""), entry.get("shape", list, []))


def _metadata(entry: Fields) -> Metadata:
    return Metadata(
        producer_name=entry.get("producer_name", str, ""),
        graph_name=entry.get("graph_name", str, ""),
        graph_description=entry.get("graph_description", str, ""),
        domain=entry.get("domain", str, ""),
        description=entry.get("description", str, ""),
        version=entry.get("version", int, 0),
        custom_metadata_map=entry.mapping("custom_metadata_map", str),
    )


def _stage(entry: Fields) -> Stage:
    file, data = entry.get("file", str), entry.mapping("data", str)
    for name in (file, *data):
        path = PureWindowsPath(name)  # Knows both kinds of slash, and drives.
        if path.anchor or ".." in path.parts or not name.isprintable():
            entry.refuse("file" if name == file else "data", f"{name!r} is not inside the pipeline's folder")
    settings = entry.table("session_options")
    optimization = settings.choice("optimization", OPTIMIZATION_LEVELS, "all")
    if not 0 <= (threads := settings.get("threads", int, 0)) <= _MOST_THREADS:
        settings.refuse("threads", f"must be from 0 to {_MOST_THREADS}")
    return Stage(
        file=file,
        provider=_provider(entry),
        inputs=tuple(map(_port, entry.tables("inputs", required=True))),
        outputs=tuple(map(_port, entry.tables("outputs", required=True))),
        provider_options=entry.mapping("provider_options", str),
        session_options=SessionSettings(optimization, threads, settings.mapping("config", str)),
        data_files=tuple(data),
        sha256={file: entry.get("sha256", str, ""), **data},
    )


def _provider(entry: Fields) -> KnownProvider:
    name = entry.get("provider", str)
    if _DESCRIPTION in entry.values:
        described = described_provider(entry.table(_DESCRIPTION))
        if described.name != name:
            entry.refuse("provider", f"is {name!r:.60}, but `{_DESCRIPTION}` describes {described.name}")
        return described
    try:
        return find_provider(name)
    except InputError as error:
        entry.refuse("provider", str(error))


def _port(entry: Fields) -> Port:
    memory = cast(Memory, entry.choice("memory", ("host", "device")))
    return Port(entry.get("name", str), entry.get("tensor", str), memory)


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
