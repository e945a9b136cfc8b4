"""The `split` command."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from onnx_partition.cli import options
from onnx_partition.cli.options import TargetOptions, parse_pythons, target_options
from onnx_partition.errors import InputError


@target_options("providers", "ort", "optimization", "dim", "shape", "without", "layout", "rules")
def split(
    model: options.ModelArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write.")],
    target: TargetOptions,
    constant: options.ConstantOption = None,
    outputs: options.OutputsOption = None,
    python: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[PROVIDER=]PATH",
            help="The interpreter whose onnxruntime to use, or that runs one provider for --measure.",
        ),
    ] = None,
    placement: Annotated[
        str,
        typer.Option(metavar="best|ort", help="Choose each node's provider, or keep ONNX Runtime's choice."),
    ] = "best",
    objective: Annotated[
        str, typer.Option(metavar="time|copies", help="Least estimated time, or fewest copies.")
    ] = "time",
    pin: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN=PROVIDER", help="Place nodes by name or operator. Repeatable; the last wins."
        ),
    ] = None,
    max_stages: Annotated[
        int | None, typer.Option(metavar="N", help="Write no more stages than this.")
    ] = None,
    device: options.DeviceOption = None,
    measure: Annotated[
        bool, typer.Option("--measure", help="Time several plans and the whole model here; keep the fastest.")
    ] = False,
    single_file: Annotated[
        bool,
        typer.Option("--single-file", help="Write one model and its session options (ONNX Runtime 1.25 on)."),
    ] = False,
    runner: Annotated[
        str | None,
        typer.Option(metavar="cpp|csharp", help="Add the source file that runs the stages from C++ or C#."),
    ] = None,
    rewrite: Annotated[bool, typer.Option("--rewrite", help="First apply the rewrites that help.")] = False,
    only: options.OnlyOption = None,
    skip: options.SkipOption = None,
    allow: options.AllowOption = None,
    inputs: options.InputsOption = None,
    tolerance: options.ToleranceOption = None,
    no_check: options.NoCheckOption = False,
    no_check_limit: options.NoCheckLimitOption = False,
    require_check: options.RequireCheckOption = False,
    force: options.ForceOption = False,
    as_json: options.JsonOption = False,
    html: options.HtmlOption = None,
) -> None:
    """Split a model into stages that each run on one provider."""
    from onnx_partition.support import optimizer

    own_python, workers = parse_pythons(python or ())
    if own_python:
        target["python"] = own_python
    optimizer.start(own_python)  # Its imports run beside ours.

    from onnx_partition.api.files import read_protected
    from onnx_partition.api.split import split as split_model
    from onnx_partition.report import console
    from onnx_partition.report.split import split_lines

    with console.progress("Reading the model") as progress:
        source = read_protected(
            model, [], html, folder=output, inputs=inputs, device=device, workers=workers,
            constants=options.parse_constants(constant), outputs=outputs or (), **target,
        )  # fmt: skip
        result = split_model(
            source, output, placement=placement.lower(), objective=objective.lower(),
            pins=parse_pins(pin or ()), max_stages=max_stages, device=device, single_file=single_file,
            rewrite=rewrite, only=only or (), skip=skip or (), allow=allow or (), measure=measure,
            workers=workers, check=not no_check, require_check=require_check, check_limit=not no_check_limit,
            inputs=inputs, tolerance=tolerance, force=force, runner=runner and runner.lower(),
            progress=progress, **target,
        )  # fmt: skip
    console.show_json(result.to_dict()) if as_json else console.show(split_lines(result))
    if html:
        from onnx_partition.report.page import write_split_page

        write_split_page(html, result)


def parse_pins(texts: Iterable[str]) -> dict[str, str]:
    """Reads `Conv=dml` and `/decoder/*=cpu`, keeping the order in which each was last given."""
    pins: dict[str, str] = {}
    for text in texts:
        pattern, _, provider = text.rpartition("=")
        if not pattern or not provider:
            raise InputError(f"--pin wants a pattern and a provider, as in Resize=cpu, not '{text}'")
        pins.pop(pattern, None)
        pins[pattern] = provider
    return pins
