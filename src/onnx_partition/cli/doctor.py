"""`partition doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from onnx_partition.cli.options import JsonOption
from onnx_partition.errors import InputError
from onnx_partition.report import console

_MOST_SECONDS = 3600


def doctor(
    providers: Annotated[
        str | None,
        typer.Option(
            "--providers", "-p", metavar="LIST", help="Those that must work. Default: all that are there."
        ),
    ] = None,
    app: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Read a C# or C++ application's folder instead.")
    ] = None,
    python: Annotated[str | None, typer.Option(metavar="PATH", help="The interpreter to check.")] = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="How long one provider may take.")] = 60.0,
    as_json: JsonOption = False,
) -> None:
    """Check that this machine's providers really work, and name the cure for each that does not.

    Exits with 1 when it finds a fault.
    """
    from onnx_partition.live.doctor.application import examine_application
    from onnx_partition.live.doctor.machine import examine_machine
    from onnx_partition.report import doctor as report

    wanted = [name.strip() for name in (providers or "").split(",") if name.strip()]
    if not 0 < timeout <= _MOST_SECONDS:
        raise InputError(
            f"--timeout wants a number of seconds above 0 and up to {_MOST_SECONDS}, not {timeout:g}"
        )
    if app:
        with console.progress(f"Reading {app}"):
            application = examine_application(app, wanted)
        document, lines = report.application_document(application), report.application_lines(application)
    else:
        with console.progress("Reading the installed wheels") as progress:
            checkup = examine_machine(wanted, python, timeout, progress)
        document, lines = report.checkup_document(checkup), report.checkup_lines(checkup)
    console.show_json(document) if as_json else console.show(lines)
    if any(diagnosis["severity"] == "error" for diagnosis in document["diagnoses"]):
        raise typer.Exit(1)
