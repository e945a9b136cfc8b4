"""`partition doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from onnx_partition.cli.options import JsonOption, providers_option
from onnx_partition.report import console


def doctor(
    providers: Annotated[
        str | None, providers_option("Those that must work. Default: all that are there.")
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
    from onnx_partition.api import doctor as api
    from onnx_partition.report.doctor import doctor_document, doctor_lines

    wanted = [name.strip() for name in (providers or "").split(",") if name.strip()]
    with console.progress(f"Reading {app or 'the installed wheels'}") as progress:
        result = api.doctor(wanted, app, python, timeout, progress)
    console.show_json(doctor_document(result)) if as_json else console.show(doctor_lines(result))
    if any(diagnosis.severity == "error" for diagnosis in result.diagnoses):
        raise typer.Exit(1)
