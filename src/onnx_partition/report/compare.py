"""The table of `partition compare`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.api.compare import FORMAT, Comparison, failure
from onnx_partition.api.variants import Recommendation, Variant
from onnx_partition.report.console import Line, paragraphs, styled, table, wrap
from onnx_partition.report.findings import hazard_findings
from onnx_partition.report.markdown import escape, markdown_table
from onnx_partition.report.phrases import target_title
from onnx_partition.report.tables import size_cell, starred_title
from onnx_partition.report.verdict import doubt
from onnx_partition.support.wording import format_bytes

Models = Sequence[tuple[str, Sequence[Comparison]]]
"""Each model's path as it was given, with its comparisons."""


@dataclass(frozen=True)
class Overview:
    models: Models
    variants: Sequence[Variant]
    """One for each model, or none if they were not measured."""
    recommendations: Sequence[Recommendation]
    tolerance: float
    has_inputs: bool

    def name(self, index: int | None) -> str | None:
        return None if index is None else self.models[index][0]

    def analysis(self, chosen: Recommendation) -> Analysis:
        return self.models[chosen.reference][1][chosen.target].analysis


def comparison_document(overview: Overview) -> dict[str, Any]:
    models = overview.models
    rows = [row.to_dict() | {"model": name} for name, comparisons in models for row in comparisons]
    if not overview.variants:
        return {"format": FORMAT, "rows": rows}
    variants = [
        {
            "model": name,
            "file_bytes": each.file_bytes,
            "reference": overview.name(each.reference),
            "error": each.error,
            "detections": each.detections,
            "unmeasured": each.unmeasured or None,
        }
        for (name, _), each in zip(models, overview.variants, strict=True)
    ]
    recommended = [
        {
            "provider": overview.analysis(each).target.preferred.label,
            "release": overview.analysis(each).target.preferred.release,
            "reference": overview.name(each.reference),
            "model": overview.name(each.model),
            "rewritten": each.rewritten,
        }
        for each in overview.recommendations
    ]
    return {"format": FORMAT, "rows": rows, "variants": variants, "recommended": recommended}


def comparison_lines(overview: Overview) -> list[Line]:
    models = overview.models
    rows, align = _table([comparison for _, comparisons in models for comparison in comparisons])
    drawn = iter(table(rows, align, indent=0))
    lines = [next(drawn)]
    for title, (_, comparisons) in zip(_titles(overview), models, strict=True):
        lines += [*wrap(title, rest="  ", style="bold"), *(next(drawn) for _ in comparisons)]
    advice = [
        wrap(heading, style="bold") + table(choices, "<<", header=False, fold=True)
        for heading, choices in _advice(overview)
    ]
    return paragraphs(
        lines,
        [line for text in _failures(overview) for line in wrap(text, rest="  ")],
        *advice,
        [line for note in _legend(models) for line in wrap(note, rest="  ", style="dim")],
    )


def comparison_markdown(overview: Overview) -> list[str]:
    models = overview.models
    rows, align = _table([comparison for _, comparisons in models for comparison in comparisons])
    titled = zip(_titles(overview), models, strict=True)
    names = ["model", *(title for title, (_, comparisons) in titled for _ in comparisons)]
    named = [[name, *map(str.strip, row)] for name, row in zip(names, rows, strict=True)]
    advice = [
        [escape(heading), "", *markdown_table(([["target", "model"], *choices], "<<"))]
        for heading, choices in _advice(overview)
    ]
    notes = [f"- {escape(note)}" for note in (*_failures(overview), *_legend(models))]
    return paragraphs(markdown_table((named, f"<{align}")), *advice, notes)


def _titles(overview: Overview) -> Iterator[str]:
    for index, (name, _) in enumerate(overview.models):
        if not overview.variants:
            yield name
            continue
        variant = overview.variants[index]
        if variant.reference == index:
            loss = ", the float32 reference"
        else:
            loss = "" if variant.error is None else f", error {variant.error:.2g}"
        if variant.detections is not None:
            loss += f", {math.floor(variant.detections * 100)}% of the detections match"
        yield f"{name} ({format_bytes(variant.file_bytes)}{loss})"


def _failures(overview: Overview) -> Iterator[str]:
    """Why each cell fails, and why a variant has no error."""
    for name, comparisons in overview.models:
        for each in comparisons:
            cells = {"": each.analysis, " with fixed shapes": each.fixed, " when rewritten": each.rewritten}
            told = set()
            for how, analysis in cells.items():
                if analysis and (why := failure(analysis)) and why not in told:
                    told.add(why)
                    what = "gives wrong results" if analysis.errors[0].wrong_result else "fails"
                    yield f"{name} {what} on {target_title(analysis)}{how}: {why}"
    for (name, _), variant in zip(overview.models, overview.variants, strict=False):
        if variant.unmeasured:
            yield f"{name} has no figure for its error: {variant.unmeasured}"


def _advice(overview: Overview) -> Iterator[tuple[str, list[list[str]]]]:
    """For each family of variants, a heading and a row for each target."""
    inputs = "your inputs" if overview.has_inputs else "generated inputs (--inputs gives yours)"
    for reference in dict.fromkeys(each.reference for each in overview.recommendations):
        heading = (
            f"Recommended, by estimated time and size, of those within {overview.tolerance:g} "
            f"of {overview.name(reference)} on {inputs}:"
        )
        yield heading, [
            [starred_title(overview.analysis(each)), _choice(overview, each)]
            for each in overview.recommendations
            if each.reference == reference
        ]  # fmt: skip


def _choice(overview: Overview, chosen: Recommendation) -> str:
    if chosen.model is None:
        return "none of them works there"
    return f"{overview.name(chosen.model)}{', after `partition rewrite`' if chosen.rewritten else ''}"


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
    warnings = sum(found.severity == "warning" for found in hazard_findings(analysis))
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
