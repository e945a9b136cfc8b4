"""`rules probe`: writes a folder of rules for the installed ONNX Runtime."""

from pathlib import Path
from typing import Any

from onnx_partition.api.files import protect_files
from onnx_partition.probe.rules import probe_rules, write_rules
from onnx_partition.support.output_paths import check_can_hold_files

FORMAT = 1


def probe(folder: Path, python: str | None, force: bool) -> dict[str, Any]:
    """Returns what `--json` prints."""
    check_can_hold_files(folder)
    probed = probe_rules(python)
    files = list(probed.documents)
    protect_files([folder / name for name in files], python=python)
    write_rules(probed, folder, force)
    return {
        "format": FORMAT,
        "runtime": probed.runtime,
        "folder": str(folder),
        "files": files,
        "notes": probed.notes,
    }
