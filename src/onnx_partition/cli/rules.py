"""The `rules` command."""

from pathlib import Path
from typing import Annotated

import typer

from onnx_partition.cli.options import ForceOption, JsonOption, TargetOptions, target_options
from onnx_partition.errors import InputError
from onnx_partition.report import console


@target_options("providers", "ort", "rules", "python")
def rules(
    target: TargetOptions,
    subject: Annotated[
        str | None,
        typer.Argument(metavar="[OPERATOR | probe]", help="An operator such as Conv, or the word probe."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="Where probe writes its rules.")
    ] = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """List the targets that have rules, or show what each does with one operator.

    `partition rules probe -o DIR` measures the installed ONNX Runtime, and writes rules for --rules DIR.
    """
    if subject == "probe":
        _probe(output, target.get("python"), force, as_json)
        return
    if output:
        raise InputError("--output is for `partition rules probe`")

    from onnx_partition.api.rules import chosen_targets, list_targets, operator_support
    from onnx_partition.report.rules import operator_lines, targets_lines

    targets = chosen_targets(target.get("providers"), target.get("ort"), target.get("rules"))
    document = operator_support(subject, targets) if subject else list_targets(targets)
    for chosen in targets:
        for warning in chosen.warnings:
            console.warn(warning)
    if as_json:
        console.show_json(document)
    else:
        console.show(operator_lines(document) if subject else targets_lines(document))


def _probe(output: Path | None, python: str | None, force: bool, as_json: bool) -> None:
    if output is None:
        raise InputError("name a folder for the rules, as in `partition rules probe -o my-rules`")

    from onnx_partition.api.probe import probe
    from onnx_partition.report.rules import probe_lines

    with console.progress("Asking the installed ONNX Runtime"):
        document = probe(output, python, force)
    console.show_json(document) if as_json else console.show(probe_lines(document))
