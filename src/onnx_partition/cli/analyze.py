"""`partition analyze`."""

import re
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnx_partition.cli.options import (
    EVERY_PROVIDER,
    DeviceOption,
    Format,
    FormatOption,
    HtmlOption,
    JsonOption,
    ModelArgument,
    TargetOptions,
    protect_files,
    target_options,
)
from onnx_partition.errors import InputError
from onnx_partition.report import console

if TYPE_CHECKING:
    from onnx_partition.providers.target import Target

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


class FailOn(StrEnum):
    hazard = "hazard"
    warning = "warning"


@target_options()
def analyze(
    model: ModelArgument,
    target: TargetOptions,
    everything: Annotated[bool, typer.Option("--all", help="List every partition, copy and cause.")] = False,
    device: DeviceOption = None,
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
    as_json: JsonOption = False,
    output_format: FormatOption = Format.text,
    html: HtmlOption = None,
    annotate: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Also write the model with placements in its metadata, for Netron."
        ),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Let --annotate or --reproducer replace a file.")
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
) -> None:
    """Predict where ONNX Runtime puts each node, what it copies, and why.

    Needs no GPU. Exits with 1 only when a --max-*, --fail-on or --baseline check fails, or when the
    run of --live fails or gives wrong results.
    """
    from onnx_partition.runtime import optimizer

    optimizer.start(target.get("python"))  # Its imports run beside ours.

    from onnx_partition.model.files import read_model
    from onnx_partition.model.writing import check_output_path, output_files, save_model, source_files
    from onnx_partition.placement.simulate import simulate
    from onnx_partition.plan.advice import advise
    from onnx_partition.providers.target import make_target
    from onnx_partition.report import gate
    from onnx_partition.report.verdict import advice_sentences
    from onnx_partition.rewrites.tried_cures import with_cures

    output_format = Format.json if as_json else output_format
    byte_limit = None if max_copy_bytes is None else _parse_size(max_copy_bytes)
    earlier = None if baseline is None else gate.read_baseline(baseline)
    if reproducer and not live:
        raise InputError("--reproducer saves what --live finds, so it needs --live")
    if inputs and not live:
        raise InputError("--inputs are for the run that --live makes, so they need --live")
    chosen, reality = make_target(**target), None
    with console.progress(f"Analyzing {model.name}") as progress:
        source = read_model(model)
        models = [path for path in (annotate, reproducer) if path]
        outputs = [file for path in models for file in output_files(source, path)]
        protect_files(
            [*outputs, html],
            sources=source_files(source),
            device=device,
            baseline=baseline,
            inputs=inputs,
            **target,
        )
        for path in models:
            check_output_path(source, path, force)
        if live:
            from onnx_partition.api.live import analyze_live

            analysis, reality = analyze_live(source, target, progress, inputs)
        else:
            analysis = with_cures(source, simulate(source, chosen))
        advice = advise(analysis, device)
        overview = "providers" not in target and output_format != Format.json and not live
        others = [simulate(source, other) for other in _other_targets(target)] if overview else []
    checks = gate.run_gate(
        analysis, max_copies=max_copies, max_copy_bytes=byte_limit, fail_on=fail_on or (), baseline=earlier
    )
    if reality and reality.results.is_fault:
        ending = "fails" if reality.results.status == "fails" else "gives wrong results"
        checks.append(gate.Check("--live", False, f"the run on {analysis.target.preferred.title} {ending}"))

    if html:
        from onnx_partition.report.page import write_page

        write_page(html, analysis)
    if annotate:
        from onnx_partition.report.annotate import annotated

        written = save_model(source.with_proto(annotated(source.proto, analysis)), annotate)
        console.note(f"wrote {' and '.join(map(str, written))}")

    additions = {"advice": advice.to_dict(), "checks": [vars(check) for check in checks]}
    live_lines: list[console.Line] = []
    if reality:
        from onnx_partition.report.live import reality_document, reality_lines

        saved = save_model(reality.reproducer, reproducer)[0] if reproducer and reality.reproducer else None
        additions["live"] = reality_document(analysis, reality, saved)
        live_lines = ["", *reality_lines(analysis, reality, saved, everything)]

    if output_format == Format.json:
        console.show_json(analysis.to_dict() | additions)
    elif output_format == Format.markdown:
        from onnx_partition.report.markdown import analysis_markdown

        console.show(
            analysis_markdown(
                analysis,
                others=others,
                advice=advice_sentences(analysis, advice),
                checks=checks,
                everything=everything,
            )
        )
        if live_lines:  # As a code block, in which names are plain text.
            console.show(
                ["", "#### Live", *(f"    {line}" for line in console.plain(live_lines).splitlines())]
            )
    else:
        from onnx_partition.report.analyze import analysis_lines

        console.show(
            analysis_lines(
                analysis, others=others, advice=advice_sentences(analysis, advice), everything=everything
            )
        )
        console.show(live_lines)
        console.show(["", *gate.gate_lines(checks)] if checks else [])
    if not all(check.passed for check in checks):
        raise typer.Exit(1)


def _other_targets(options: TargetOptions) -> "list[Target]":
    """The providers that follow the default one in the opening rows."""
    from onnx_partition.api.compare import each_target

    shared = {name: value for name, value in options.items() if name != "ort"}
    return each_target(EVERY_PROVIDER, [options.get("ort", "")], shared)[1:]


def _parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,30}(?:\.\d+)?) ?([kmg]i?)?b?", text.strip().lower())
    if not match:
        raise InputError(f"--max-copy-bytes wants a size such as 4096, 500kB or 2MiB, not '{text}'")
    return round(float(match[1]) * _UNITS[match[2] or ""])
