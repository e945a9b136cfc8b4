"""The `split` command."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from onnx_partition.cli.options import (
    DeviceOption,
    ForceOption,
    HtmlOption,
    JsonOption,
    ModelArgument,
    TargetOptions,
    target_options,
)
from onnx_partition.errors import InputError


@target_options()
def split(
    model: ModelArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write.")],
    target: TargetOptions,
    placement: Annotated[
        str,
        typer.Option(metavar="best|ort", help="Choose each node's provider, or keep ONNX Runtime's choice."),
    ] = "best",
    objective: Annotated[
        str, typer.Option(metavar="time|copies", help="Least estimated time, or fewest crossings.")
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
    device: DeviceOption = None,
    single_file: Annotated[
        bool,
        typer.Option("--single-file", help="Write one model and its session options (ONNX Runtime 1.25 on)."),
    ] = False,
    inputs: Annotated[
        Path | None,
        typer.Option(metavar="FILE.npz", help="Inputs for the check, by name. Default: generated."),
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(metavar="ERROR", help="The relative error that the check allows.")
    ] = None,
    no_check: Annotated[
        bool, typer.Option("--no-check", help="Don't run the stages against the original.")
    ] = False,
    force: ForceOption = False,
    as_json: JsonOption = False,
    html: HtmlOption = None,
) -> None:
    """Split a model into stages that each run on one provider."""
    from onnx_partition.api.split import split as split_model
    from onnx_partition.report import console
    from onnx_partition.report.split import split_lines

    with console.progress("Reading the model") as progress:
        result = split_model(
            model, output, placement=placement.lower(), objective=objective.lower(), pins=parse_pins(pin or ()),
            max_stages=max_stages, device=device, single_file=single_file, check=not no_check, inputs=inputs,
            tolerance=tolerance, force=force, progress=progress, **target,
        )  # fmt: skip
    console.show_json(result.to_dict()) if as_json else console.show(split_lines(result))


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
