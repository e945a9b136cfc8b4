"""Keeps a command's outputs off each other and off the files that it reads."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnx_partition.api.settings import settings_file
from onnx_partition.pipeline.manifest_file import FILE_NAME, read_manifest
from onnx_partition.pipeline.providers import SHIPPED
from onnx_partition.support.output_paths import check_outputs
from onnx_partition.support.text import StrPath

if TYPE_CHECKING:
    from onnx_partition.model.io.files import Model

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


def protect_files(outputs: Iterable[Path | None], *, force: bool = True, **given: Any) -> None:
    """Refuses outputs that would replace each other, or a file that the options `given` make us read."""
    if wanted := [path for path in outputs if path]:
        check_outputs(wanted, files_read(settings=settings_file(), **given), force)


def read_protected(
    path: Path,
    models: Iterable[Path],
    *reports: Path | None,
    folder: Path | None = None,
    constants: Mapping[str, Any] | None = None,
    outputs: Iterable[str] = (),
    **given: Any,
) -> "Model":
    """Reads a model, and protects its files from the `models` and `reports` that will be made of it.

    The reports may not land on the `folder` of a split either.
    """
    from onnx_partition.model.interface import with_interface
    from onnx_partition.model.io.files import read_model  # Loads onnx, which `partition run` does without.
    from onnx_partition.model.io.writing import output_files, source_files

    model = with_interface(read_model(path), constants, outputs)
    written = [file for each in models for file in output_files(model, each)]
    protect_files([*written, *reports], sources=source_files(model), **given)
    if folder:
        from onnx_partition.splitting.folder import check_apart

        for report in filter(None, reports):
            check_apart(report, folder)
    return model
