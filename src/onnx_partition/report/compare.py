"""The table of `partition compare`."""

from collections.abc import Sequence

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.api.compare import Comparison
from onnx_partition.report.console import Line, styled, table, wrap
from onnx_partition.report.findings import findings
from onnx_partition.report.markdown import escape, markdown_table
from onnx_partition.report.phrases import target_title
from onnx_partition.report.tables import size_cell, starred_title
from onnx_partition.report.verdict import doubt

Models = Sequence[tuple[str, Sequence[Comparison]]]
"""Each model's path as it was given, with its comparisons."""


def comparison_lines(models: Models) -> list[Line]:
    rows, align = _table([comparison for _, comparisons in models for comparison in comparisons])
    drawn = iter(table(rows, align, indent=0))
    lines = [next(drawn)]
    for name, comparisons in models:
        lines += [*wrap(name, style="bold"), *(next(drawn) for _ in comparisons)]
    return [*lines, "", *(line for note in _legend(models) for line in wrap(note, rest="  ", style="dim"))]


def comparison_markdown(models: Models) -> list[str]:
    rows, align = _table([comparison for _, comparisons in models for comparison in comparisons])
    names = ["model", *(name for name, comparisons in models for _ in comparisons)]
    named = [[name, *map(str.strip, row)] for name, row in zip(names, rows, strict=True)]
    return [*markdown_table((named, f"<{align}")), "", *(f"- {escape(note)}" for note in _legend(models))]


def _table(comparisons: Sequence[Comparison]) -> tuple[list[list[str]], str]:
    rows = [["", "hazards", "copies", "copied", "parts", "opset", "fixed", "rewritten"]]
    for comparison in comparisons:
        analysis = comparison.analysis
        rows.append(
            [
                f" {starred_title(analysis)}",
                _hazards(analysis),
                f"{len(analysis.crossings):,}",
                size_cell(analysis.crossings),
                f"{len(analysis.partitions):,}",
                str(comparison.safe_opset or "-"),
                _outcome(comparison.fixed, analysis),
                _outcome(comparison.rewritten, analysis),
            ]
        )
    return rows, "<<>>>>>>"


def _hazards(analysis: Analysis) -> str:
    if analysis.errors:
        return styled("fails", "error")
    codes = {hazard.code for hazard in analysis.hazards}
    warnings = sum(found.severity == "warning" and found.code in codes for found in findings(analysis))
    return styled(f"{warnings} minor", "warning") if warnings else "none"


def _outcome(changed: Analysis | None, original: Analysis) -> str:
    if changed is None:
        return "-"
    if changed.errors:
        return styled("fails", "error")
    after, before = ((len(one.crossings), len(one.partitions)) for one in (changed, original))
    text = "{}/{}".format(*after)
    return styled(text, "good") if original.errors or after < before else text


def _legend(models: Models) -> list[str]:
    analyses = [comparison.analysis for _, comparisons in models for comparison in comparisons]
    notes = [
        "parts: partitions. opset: the highest at which no operator loses its kernel",
        "fixed, rewritten: copies/parts with fixed shapes, or after `partition rewrite`",
        *dict.fromkeys(warning for analysis in analyses for warning in analysis.target.warnings),
    ]
    for analysis in analyses:
        hazards = (hazard.code for hazard in analysis.hazards if hazard.severity != "note")
        if codes := ", ".join(dict.fromkeys(hazards)):
            which = f"{analysis.model} on " if len(models) > 1 else ""
            notes.append(f"hazards of {which}{target_title(analysis)}: {codes}")
    if any(map(doubt, analyses)):
        notes.append("* may be off; `partition analyze` says why")
    return notes
