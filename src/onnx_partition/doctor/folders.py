"""Finds the programs and the libraries in an application's folder, and the providers that it asks for."""

import contextlib
import mmap
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from onnx_partition.doctor.binaries import Binary, Unreadable, read_binary
from onnx_partition.errors import InputError
from onnx_partition.pipeline.providers import PROVIDERS

ENTRY_POINT = "OrtSessionOptionsAppendExecutionProvider_"
ENTRY_NAMES = {key: each.entry_point for key, each in PROVIDERS.items() if each.entry_point}
MANAGED = "microsoft.ml.onnxruntime.dll"
RUNTIME = re.compile(r"onnxruntime\.dll|libonnxruntime\.so[.\d]*")

_VENDORS = "|".join(name for each in PROVIDERS.values() for name in each.needed_libraries)
_LIBRARY = re.compile(
    rf"(?:(?:lib)?(?:onnxruntime|{_VENDORS})\w*|directml|dxcompiler|dxil|msvcp140)\.(?:dll|so[.\d]*)"
    rf"|{re.escape(MANAGED)}"
)
_PACKAGES = {key: each.nuget.partition(".ML.")[2].encode() for key, each in PROVIDERS.items() if each.nuget}
"""With no publisher, since a build of one's own may have another."""
_WINDOWS_ML = (
    "microsoft.windows.ai.machinelearning.dll",
    "microsoft.windows.ai.machinelearning.projection.dll",
)
_DEEPEST, _MOST_FILES = 4, 50_000


@dataclass
class Contents:
    programs: list[Binary] = field(default_factory=list)
    libraries: list[Binary] = field(default_factory=list)
    """ONNX Runtime's and those of its providers."""
    unreadable: dict[Path, str] = field(default_factory=dict)
    requested: dict[str, str] = field(default_factory=dict)
    """For a provider's key, the file that asks for it."""
    uses_windows_ml: bool = False


def read_folder(folder: Path) -> Contents:
    if not folder.is_dir():
        cause = "is a file; give the folder that holds it" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {cause}")
    contents = Contents()
    for path in _files(folder):
        name = path.name.lower()
        if _LIBRARY.fullmatch(name):
            try:
                contents.libraries.append(read_binary(path))
            except Unreadable as error:
                contents.unreadable[path] = str(error)
        elif path.parent == folder and _may_be_program(path):
            with contextlib.suppress(Unreadable):
                contents.programs.append(read_binary(path))
    # Other libraries may offer every provider, so only the program's own code counts. In .NET it is in a DLL.
    programs = [program.path for program in contents.programs]
    assemblies = [path.with_name(f"{path.name.removesuffix('.exe')}.dll") for path in programs]
    for path in (*programs, *assemblies, *sorted(folder.glob("*.deps.json"))):
        contents.requested = dict.fromkeys(_requested_by(path), path.name) | contents.requested
    contents.uses_windows_ml = any(path.name.lower() in _WINDOWS_ML for path in folder.iterdir())
    return contents


def _may_be_program(path: Path) -> bool:
    is_library = re.search(r"\.(dll|pyd|so[.\d]*)$", path.name, re.IGNORECASE)
    return path.suffix.lower() == ".exe" or (os.access(path, os.X_OK) and not is_library and os.name != "nt")


def _files(folder: Path) -> Iterator[Path]:
    count = 0
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(folders) if len(Path(parent).relative_to(folder).parts) < _DEEPEST else []
        if (count := count + len(names)) > _MOST_FILES:
            raise InputError(
                f"{folder} holds over {_MOST_FILES:,} files; give the folder of the program itself"
            )
        yield from (path for name in sorted(names) if (path := Path(parent, name)).is_file())


def _requested_by(path: Path) -> list[str]:
    """Native code names a provider's entry point, .NET code its wrapper, and deps.json its package."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if path.suffix == ".json":
                return [key for key, package in _PACKAGES.items() if data.find(package) >= 0]
            calls = {key: f"AppendExecutionProvider_{name}\0".encode() for key, name in ENTRY_NAMES.items()}
            return [key for key, call in calls.items() if data.find(call) >= 0]
    except (OSError, ValueError):
        return []
