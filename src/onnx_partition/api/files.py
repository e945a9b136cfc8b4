"""The files that a command reads, which none of its outputs may replace."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from onnx_partition.runtime.manifest_file import FILE_NAME, read_manifest
from onnx_partition.runtime.providers import SHIPPED
from onnx_partition.runtime.text import StrPath

_RULES = ("signatures.json", "*/provider.toml", "*/[0-9]*.json")


def files_read(
    *,
    sources: Mapping[Path, str] | None = None,
    pipeline: StrPath | None = None,
    inputs: object = None,
    baseline: StrPath | None = None,
    device: StrPath | None = None,
    rules: StrPath | None = None,
    settings: StrPath | None = None,
    python: StrPath | None = None,
    workers: Mapping[str, StrPath] | None = None,
    **_others: object,
) -> dict[Path, str]:
    """Each file that these options name, with what it is to the user. `sources` are the model's own."""
    named: dict[str, Iterable[object]] = {
        "a file of partition's own rules": SHIPPED.rglob("*.*"),
        "a file of the --rules": [file for each in _RULES for file in Path(rules).glob(each)]
        if rules
        else (),
        "a file of the pipeline": _pipeline_files(pipeline) if pipeline else (),
        "the interpreter": [python, *(workers or {}).values()],
        "the project's settings": [settings],
        "the device profile": [device],
        "the baseline": [baseline],
        "the inputs": [inputs],
    }
    found = {
        Path(path): role
        for role, paths in named.items()
        for path in paths
        if isinstance(path, str | os.PathLike)
    }
    return found | dict(sources or {})


def _pipeline_files(folder: StrPath) -> list[Path]:
    names = [name for stage in read_manifest(folder).stages for name in (stage.file, *stage.data_files)]
    return [Path(folder, name) for name in (FILE_NAME, *names)]
