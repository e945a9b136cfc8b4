"""`doctor`: whether the providers of this machine, or of an application's folder, really work."""

from collections.abc import Callable, Sequence
from pathlib import Path

from onnx_partition.doctor.application import Application, examine_application
from onnx_partition.doctor.installed import check_within_reach
from onnx_partition.doctor.machine import Checkup, examine_machine
from onnx_partition.errors import InputError
from onnx_partition.pipeline.providers import find_provider

_MOST_SECONDS = 3600


def doctor(
    providers: Sequence[str],
    app: Path | None,
    python: str | None,
    timeout: float,
    progress: Callable[[str], None],
) -> Application | Checkup:
    if not 0 < timeout <= _MOST_SECONDS:
        raise InputError(
            f"--timeout wants a number of seconds above 0 and up to {_MOST_SECONDS}, not {timeout:g}"
        )
    for known in map(find_provider, providers):
        check_within_reach(known)
    return (
        examine_application(app, providers) if app else examine_machine(providers, python, timeout, progress)
    )
