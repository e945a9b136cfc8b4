"""`partition compare`."""

from pathlib import Path
from typing import Annotated

import typer

from onnx_partition.cli import options
from onnx_partition.cli.options import EVERY_PROVIDER, Format, TargetOptions, providers_option, target_options
from onnx_partition.report import console


@target_options("optimization", "dim", "shape", "without", "layout", "rules", "python")
def compare(
    models: Annotated[list[Path], typer.Argument(metavar="MODEL...", help=options.MODELS_HELP)],
    target: TargetOptions,
    providers: Annotated[
        str | None,
        providers_option(f"Each is taken alone, with the CPU. Default: {','.join(EVERY_PROVIDER)}."),
    ] = None,
    targets: options.TargetsOption = None,
    ort: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="Releases, such as 1.22,1.24, or all. Default: each one's newest."),
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Don't try fixed shapes or a rewrite.")] = False,
    inputs: options.InputsOption = None,
    tolerance: Annotated[
        float | None,
        typer.Option(metavar="ERROR", help="The error of a variant to recommend. Default: 0.01."),
    ] = None,
    as_json: options.JsonOption = False,
    output_format: options.FormatOption = Format.text,
) -> None:
    """Set models, providers and releases side by side.

    Shows copies, partitions, hazards, the highest safe opset, and what fixing shapes or rewriting changes.
    For a folder of variants, also each one's size and error, and the one to ship to each target.
    """
    from onnx_partition.api import compare as api
    from onnx_partition.api import variants as variants_api
    from onnx_partition.api.model_sets import model_files
    from onnx_partition.model.io.files import read_model
    from onnx_partition.report import compare as report

    releases = [release.strip().lower() for release in ort.split(",")] if ort else []
    if not targets:
        fleet = api.each_target(
            EVERY_PROVIDER if providers is None else providers.split(","), releases, target
        )
    else:
        fleet = api.named_targets(targets, releases, target)
    limit = variants_api.checked_tolerance(tolerance)
    with console.progress("Reading the models") as progress:
        files = model_files(models)
        sources = [read_model(file) for file in files]
        is_measured = files != models or inputs or tolerance is not None or variants_api.has_variants(sources)
        variants = variants_api.measure_variants(sources, target, inputs, progress) if is_measured else []
        results = api.compare(sources, fleet, not quick, progress)
    chosen = variants_api.recommend([row for _, row in results], variants, limit)
    overview = report.Overview(results, variants, chosen, limit, inputs is not None)
    if as_json or output_format == Format.json:
        console.show_json(report.comparison_document(overview))
    elif output_format == Format.markdown:
        console.show(report.comparison_markdown(overview))
    else:
        console.show(report.comparison_lines(overview))
