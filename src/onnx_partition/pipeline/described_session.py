"""Opens the session that `setups` described. Needs onnxruntime alone."""

import contextlib
import os
from pathlib import Path
from typing import Any

from onnx_partition.pipeline.manifest import SessionSettings
from onnx_partition.pipeline.sessions import open_session, session_options

FATAL_ONLY = 4


def described_options(description: dict[str, Any]) -> Any:
    options = session_options(SessionSettings(**description["settings"]))
    options.log_severity_level = FATAL_ONLY  # Errors are raised; the log would repeat them.
    return options


def open_described(
    model: str | bytes, description: dict[str, Any], options: Any = None, compile_only: bool = False
) -> Any:
    (first, first_options), *others = description["providers"].items()
    return open_session(
        model, first, first_options, options or described_options(description), dict(others), compile_only
    )


def log_to(path: str) -> None:
    """Sends what native code prints to an empty file, which outlives a crash.

    Windows ML keeps the handle that it finds as it is imported. So call this first, and always with one path.
    """
    with contextlib.suppress(OSError):
        if os.path.samestat(os.fstat(2), Path(path).stat()):
            os.ftruncate(2, 0)
            os.lseek(2, 0, os.SEEK_SET)
            return
    with Path(path).open("wb") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
