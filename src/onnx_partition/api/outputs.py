"""Keeps a command's outputs off each other and off the files that it reads, before any work is done."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnx_partition.api.files import files_read
from onnx_partition.api.settings import settings_file
from onnx_partition.runtime.outputs import check_outputs

if TYPE_CHECKING:
    from onnx_partition.model.files import Model


def protect_files(outputs: Iterable[Path | None], *, force: bool = True, **given: Any) -> None:
    """Refuses outputs that would replace each other, or a file that the options `given` make us read."""
    if wanted := [path for path in outputs if path]:
        check_outputs(wanted, files_read(settings=settings_file(), **given), force)


def read_protected(path: Path, models: Iterable[Path], *reports: Path | None, **given: Any) -> "Model":
    """Reads a model, and protects its files from the `models` and `reports` that will be made of it."""
    from onnx_partition.model.files import read_model  # Loads onnx, which `partition run` does without.
    from onnx_partition.model.writing import output_files, source_files

    model = read_model(path)
    outputs = [file for each in models for file in output_files(model, each)]
    protect_files([*outputs, *reports], sources=source_files(model), **given)
    return model
