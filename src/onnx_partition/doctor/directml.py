"""Which DirectML.dll Windows loaded, held against the one that came with ONNX Runtime."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from onnx_partition.doctor.binaries import Unreadable, Version, read_binary, spelled
from onnx_partition.doctor.wheels import Interpreter
from onnx_partition.explain.diagnosis import Diagnosis
from onnx_partition.pipeline.providers import PROVIDERS


@dataclass(frozen=True)
class DirectML:
    path: str
    version: Version
    is_shipped: bool
    shipped_version: Version


def find_directml(loaded: str, runtime_folder: Path) -> DirectML | None:
    if not loaded:
        return None
    shipped = runtime_folder / "DirectML.dll"
    is_shipped = shipped.exists() and Path(loaded).exists() and shipped.samefile(loaded)
    return DirectML(loaded, _version(Path(loaded)), is_shipped, _version(shipped))


def directml_faults(found: DirectML | None, interpreter: Interpreter, works: bool) -> list[Diagnosis]:
    if found is None or found.is_shipped or (works and found.version >= found.shipped_version > ()):
        return []
    message = (
        f"Windows loaded {found.path} (version {spelled(found.version)}), "
        "not the one shipped with ONNX Runtime"
    )
    message += "; an older one ends in an access violation or error 887A0004"
    if found.shipped_version:
        cure = (
            "something loads that copy first: remove it, "
            f"or replace it with version {spelled(found.shipped_version)}"
        )
        return [Diagnosis("error", "old-directml", message, cure)]
    cure = "the wheel's own copy is missing, so install it afresh"
    return [Diagnosis("error", "old-directml", message, cure, interpreter.commands_for(PROVIDERS["dml"]))]


def _version(path: Path) -> Version:
    with contextlib.suppress(Unreadable):
        return read_binary(path).version
    return ()
