"""The models that a command's arguments name, and the sizes that each of them takes."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from onnx_partition.errors import InputError
from onnx_partition.model.dims import free_dims
from onnx_partition.model.io.files import Model
from onnx_partition.pipeline.manifest_file import FILE_NAME

_SUFFIXES = (".onnx", ".onnxtxt")


def model_files(arguments: Iterable[Path]) -> list[Path]:
    """Each file once. A folder stands for its models, or else those one level down; a pattern for its own."""
    found: dict[Path, Path] = {}
    for path in (path for argument in arguments for path in _named_by(argument)):
        found.setdefault(path.absolute(), path)
    return list(found.values())


def _named_by(argument: Path) -> list[Path]:
    # Reading the argument as a model tells what a folder of stages, or a missing file, is.
    if argument.is_dir() and not (argument / FILE_NAME).exists():
        found = _models(argument.glob("[!.]*")) or _models(argument.glob("[!.]*/[!.]*"))
        if not found:
            raise InputError(f"{argument} is a folder with no .onnx or .onnxtxt file")
        return found
    if os.path.lexists(argument) or not any(sign in str(argument) for sign in "*?"):
        return [argument]
    if any("**" in part and part != "**" for part in argument.parts):
        raise InputError(f"in {argument}, ** must stand alone between slashes, as in models/**/*.onnx")
    if found := _models(Path(argument.anchor).glob(str(argument.relative_to(argument.anchor)))):
        return found
    raise InputError(f"no .onnx or .onnxtxt file matches {argument}")


def _models(paths: Iterable[Path]) -> list[Path]:
    return sorted(path for path in paths if path.suffix.lower() in _SUFFIXES and not path.is_dir())


def sizes_by_model(models: Sequence[Model], options: Mapping[str, Any]) -> list[dict[str, Any]]:
    """For each model, the `dims` and `shapes` that it has a name for. One that none has is an error."""
    dims, shapes = options.get("dims") or {}, options.get("shapes") or {}
    if len(models) == 1:
        return [{"dims": dims, "shapes": shapes}]
    sizes = []
    for model in models:
        free, inputs = free_dims(model.proto), {value.name for value in model.proto.graph.input}
        sizes.append(
            {
                "dims": {name: size for name, size in dims.items() if name in free},
                "shapes": {name: shape for name, shape in shapes.items() if name in inputs},
            }
        )
    for key, given, what in (("dims", dims, "dimension"), ("shapes", shapes, "input")):
        if unknown := [name for name in given if not any(name in own[key] for own in sizes)]:
            raise InputError(f"none of these models has the {what} {unknown[0]!r}")
    return sizes
