"""The `run` command."""

from pathlib import Path
from typing import Annotated

import typer

from onnx_partition.cli import options
from onnx_partition.cli.options import TargetOptions, parse_pythons, providers_option, target_options
from onnx_partition.errors import InputError
from onnx_partition.report import console
from onnx_partition.support.wording import plural


@target_options("dim", "shape")
def run(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `partition split` wrote.")],
    target: TargetOptions,
    providers: Annotated[
        str | None, providers_option("Other adapters than the planned ones, as in dml:gpu.1.")
    ] = None,
    inputs: options.InputsOption = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE.npz", help="Save the outputs here.")
    ] = None,
    allow_cpu: Annotated[
        bool, typer.Option("--allow-cpu", help="Run a stage on the CPU if its provider is missing.")
    ] = False,
    python: Annotated[
        list[str] | None,
        typer.Option(metavar="PROVIDER=PATH", help="Run a provider's stages in another interpreter."),
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long a stage in another interpreter may run.")
    ] = 120.0,
    force: options.ForceOption = False,
    as_json: options.JsonOption = False,
) -> None:
    """Run the stages of a split model, once."""
    from onnx_partition.api.run import run_once
    from onnx_partition.report.run import run_document, run_lines

    bare, workers = parse_pythons(python or ())
    if bare is not None:
        raise InputError(f"--python wants a provider and a path, as in openvino=PATH, not '{bare}'")
    with console.progress("Running the stages"):
        result = run_once(
            folder, output, providers=providers or "", inputs=inputs, allow_cpu=allow_cpu, workers=workers,
            timeout=timeout, force=force, dims=target.get("dims"), shapes=target.get("shapes"),
        )  # fmt: skip
    document = run_document(result)
    if moved := sum(stage["provider"] != stage["planned"] for stage in document["stages"]):
        console.warn(f"{plural(moved, 'stage')} ran on the CPU, for want of the planned provider")
    console.show_json(document) if as_json else console.show(run_lines(document, output))
