"""`partition compare`."""

from pathlib import Path
from typing import Annotated

import typer

from onnx_partition.cli import options
from onnx_partition.cli.options import EVERY_PROVIDER, Format, TargetOptions, providers_option, target_options
from onnx_partition.report import console


@target_options("optimization", "dim", "shape", "without", "layout", "rules", "python")
def compare(
    models: Annotated[list[Path], typer.Argument(metavar="MODEL...", help=".onnx or .onnxtxt files.")],
    target: TargetOptions,
    providers: Annotated[str, providers_option("Each is taken alone, with the CPU.")] = ",".join(
        EVERY_PROVIDER
    ),
    ort: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="Releases, such as 1.22,1.24, or all. Default: each one's newest."),
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Don't try fixed shapes or a rewrite.")] = False,
    as_json: options.JsonOption = False,
    output_format: options.FormatOption = Format.text,
) -> None:
    """Set models, providers and releases side by side.

    Shows copies, partitions, hazards, the highest safe opset, and what fixing shapes or rewriting changes.
    """
    from onnx_partition.api import compare as api
    from onnx_partition.report.compare import comparison_lines, comparison_markdown

    releases = [release.strip().lower() for release in ort.split(",")] if ort else []
    targets = api.each_target(providers.split(","), releases, target)
    with console.progress("Reading the models") as progress:
        results = api.compare(models, targets, not quick, progress)
    if as_json or output_format == Format.json:
        rows = [row.to_dict() | {"model": name} for name, comparisons in results for row in comparisons]
        console.show_json({"format": api.FORMAT, "rows": rows})
    elif output_format == Format.markdown:
        console.show(comparison_markdown(results))
    else:
        console.show(comparison_lines(results))
