"""`partition analyze`."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from onnx_partition.cli import options
from onnx_partition.cli.options import EVERY_PROVIDER, Format, TargetOptions, target_options
from onnx_partition.errors import InputError
from onnx_partition.report import console

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


class FailOn(StrEnum):
    hazard = "hazard"
    warning = "warning"


@target_options()
def analyze(
    target: TargetOptions,
    models: Annotated[list[Path] | None, typer.Argument(metavar="MODEL...", help=options.MODELS_HELP)] = None,
    targets: options.TargetsOption = None,
    constant: options.ConstantOption = None,
    outputs: options.OutputsOption = None,
    everything: Annotated[bool, typer.Option("--all", help="List every partition, copy and cause.")] = False,
    device: options.DeviceOption = None,
    live: Annotated[
        bool, typer.Option("--live", help="Also run it on the installed provider, and compare.")
    ] = False,
    inputs: Annotated[
        Path | None, typer.Option(metavar="FILE.npz", help="With --live, the inputs. Default: generated.")
    ] = None,
    reproducer: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="With --live, save the small model that fails or is mispredicted."),
    ] = None,
    as_json: options.JsonOption = False,
    output_format: options.FormatOption = Format.text,
    html: options.HtmlOption = None,
    annotate: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Also write the model with placements in its metadata, for Netron."
        ),
    ] = None,
    graphml: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the placed graph as GraphML.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Let --annotate, --graphml or --reproducer replace a file.")
    ] = False,
    max_copies: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Fail above this many copies, feeds and fetches apart."),
    ] = None,
    max_copy_bytes: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Fail if those copies move more, as in 2MB.")
    ] = None,
    fail_on: Annotated[
        list[FailOn] | None,
        typer.Option(
            metavar="KIND", help="Fail on a hazard (a failure or a wrong result), or on any warning."
        ),
    ] = None,
    baseline: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Fail if anything is worse than in this --json report."),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CODE[:NODES]", help="Waive a finding, with its copies, in those checks. Repeatable."
        ),
    ] = None,
) -> None:
    """Predict where ONNX Runtime puts each node, what it copies, and why.

    Needs no GPU. Exits with 1 only when a --max-*, --fail-on or --baseline check fails, or when the
    run of --live fails or gives wrong results.
    """
    from onnx_partition.support import optimizer

    optimizer.start(target.get("python"))  # Its imports run beside ours.
    optimizer.import_meanwhile("onnx_partition.report.review")

    from onnx_partition.api.files import protect_files, read_protected
    from onnx_partition.api.model_sets import model_files
    from onnx_partition.api.reviews import review_each
    from onnx_partition.model.io.writing import check_output_path, save_model

    output_format = Format.json if as_json else output_format
    byte_limit = None if max_copy_bytes is None else _parse_size(max_copy_bytes)
    if reproducer and not live:
        raise InputError("--reproducer saves what --live finds, so it needs --live")
    if inputs and not live:
        raise InputError("--inputs are for the run that --live makes, so they need --live")
    if not models:
        raise InputError("name a model or a folder, or set `models` in pyproject.toml's [tool.partition]")
    files = model_files(models)
    is_several = files != models or len(files) > 1 or len(set(targets or ())) > 1
    if len(files) * len(set(targets or [""])) > 1 and (annotate or graphml or reproducer):
        raise InputError("--annotate, --graphml and --reproducer are for one model on one target")
    is_named = "providers" in target or targets
    wants_overview = not (is_named or is_several or live) and output_format != Format.json
    with console.progress(f"Analyzing {files[0].name}") as progress:
        written = [path for path in (annotate, reproducer) if path]
        source, *others = (
            read_protected(
                file, written, html, graphml, device=device, baseline=baseline, inputs=inputs,
                constants=options.parse_constants(constant), outputs=outputs or (), **target,
            )
            for file in files
        )  # fmt: skip
        for path in written:
            check_output_path(source, path, force)
        if graphml and graphml.suffix.lower() != ".graphml":  # Then what is there may be no earlier report.
            protect_files([graphml], force=force)
        entries = review_each(
            [source, *others], targets or (), target, overview=EVERY_PROVIDER if wants_overview else (),
            device=device, live=live, inputs=inputs, baseline=baseline, ignore=ignore or (),
            progress=progress, max_copies=max_copies, max_copy_bytes=byte_limit, fail_on=fail_on or (),
        )  # fmt: skip

    result = entries[0].review
    if graphml:
        from onnx_partition.report.graphml import write_graphml

        write_graphml(graphml, result.analysis)
    if annotate:
        from onnx_partition.report.annotate import annotated

        made = save_model(source.with_proto(annotated(source.proto, result.analysis)), annotate)
        console.note(f"wrote {' and '.join(map(str, made))}")
    saved = None
    if reproducer and result.live and result.live.reproducer:
        saved = save_model(result.live.reproducer, reproducer)[0]
    if html:
        from onnx_partition.report.page import write_analysis_page

        write_analysis_page(html, entries, saved)

    from onnx_partition.report import review as one
    from onnx_partition.report import reviews as several

    if output_format == Format.json:
        console.show_json(
            several.document(entries, saved) if is_several else one.review_document(result, saved)
        )
    elif output_format == Format.markdown:
        console.show(
            several.markdown(entries, everything)
            if len(entries) > 1
            else one.review_markdown(result, saved, everything)
        )
    else:
        console.show(
            several.lines(entries, everything)
            if len(entries) > 1
            else one.review_lines(result, saved, everything)
        )
    if not all(entry.review.passed for entry in entries):
        raise typer.Exit(1)


def _parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,30}(?:\.\d+)?) ?([kmg]i?)?b?", text.strip().lower())
    if not match:
        raise InputError(f"--max-copy-bytes wants a size such as 4096, 500kB or 2MiB, not '{text}'")
    return round(float(match[1]) * _UNITS[match[2] or ""])
