"""`partition bench`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from onnx_partition.cli import options
from onnx_partition.cli.options import TargetOptions, parse_pythons, providers_option, target_options
from onnx_partition.errors import InputError
from onnx_partition.report import console


@target_options("optimization", "dim", "shape", "layout", "rules")
def bench(
    target: TargetOptions,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="MODEL...", help="A model, and any models or split folders to time beside it."
        ),
    ] = None,
    providers: Annotated[
        str | None, providers_option("In priority order. Default: the one that works here.")
    ] = None,
    python: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[PROVIDER=]PATH", help="The interpreter that runs everything, or one provider."
        ),
    ] = None,
    inputs: options.InputsOption = None,
    seconds: Annotated[float, typer.Option(metavar="N", help="How long to time each.")] = 2.0,
    tolerance: options.ToleranceOption = None,
    device: options.DeviceOption = None,
    calibrate: Annotated[
        Path | None,
        typer.Option(metavar="FILE.toml", help="Measure this machine, and write a profile for --device."),
    ] = None,
    suite: Annotated[
        bool,
        typer.Option(
            "--suite", help="With --calibrate, also hold the advice against timed models of our own."
        ),
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Let --calibrate replace a file.")] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Time a model on this machine: CPU only, the default, rewritten and split.

    Exits with 1 if the outputs of one differ from the CPU's.
    """
    from onnx_partition.api import bench as api
    from onnx_partition.report import bench as report

    own_python, workers = parse_pythons(python or ())
    if own_python:
        target["python"] = own_python
    if providers is not None:
        target["providers"] = providers
    if suite and not calibrate:
        raise InputError("--suite also writes a profile, so it needs --calibrate FILE.toml")
    if calibrate:
        if paths or inputs:
            raise InputError("--calibrate times models of its own, so it takes no model and no --inputs")
        if suite:
            _run_suite(calibrate, as_json, seconds=seconds, force=force, workers=workers, **target)
            return
        with console.progress("Calibrating") as progress:
            profile = api.calibrate(
                calibrate, seconds=seconds, force=force, workers=workers, progress=progress, **target
            )
        if as_json:
            console.show_json(report.profile_document(profile, calibrate))
        else:
            console.show(report.profile_lines(profile, calibrate))
        return
    if not paths:
        raise InputError("name a model to time, or give --calibrate FILE.toml; see `partition bench --help`")
    with console.progress("Reading the model") as progress:
        result = api.bench(
            paths, inputs=inputs, seconds=seconds, tolerance=tolerance, device=device, workers=workers,
            progress=progress, **target,
        )  # fmt: skip
    console.show_json(report.bench_document(result)) if as_json else console.show(report.bench_lines(result))
    if any(timing.check.status == "differs" for timing in result.timings):
        raise typer.Exit(1)


def _run_suite(path: Path, as_json: bool, **given: Any) -> None:
    from onnx_partition.api.suite import run_suite
    from onnx_partition.report.suite import suite_document, suite_lines

    with console.progress("Calibrating") as progress:
        result = run_suite(path, progress=progress, **given)
    console.show_json(suite_document(result, path)) if as_json else console.show(suite_lines(result, path))
    if any(timing.check.status == "differs" for case in result.cases for timing in case.bench.timings):
        raise typer.Exit(1)
