"""The source files that run a split from C++ and C#, which `split --runner` copies beside the stages."""

import shutil
from pathlib import Path

from onnx_partition.errors import InputError
from onnx_partition.pipeline.manifest_file import list_runner
from onnx_partition.pipeline.providers import SHIPPED

RUNNERS = {"cpp": "onnx_partition.hpp", "csharp": "Pipeline.cs"}
"""The file of each language. It ships in runners/LANGUAGE/, beside rules/."""


def runner_file(language: str) -> Path:
    if language not in RUNNERS:
        raise InputError(f"unknown runner {language!r}; the known ones are {', '.join(RUNNERS)}")
    return SHIPPED.with_name("runners") / language / RUNNERS[language]


def write_runner(source: Path, folder: Path) -> None:
    """Adds it to a folder that holds a manifest."""
    shutil.copyfile(source, folder / source.name)
    list_runner(folder, source.name)
