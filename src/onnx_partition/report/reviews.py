"""What `partition analyze` prints for several models or targets: a row for each, then what is amiss."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from onnx_partition.analysis.gate import SEVERAL_FORMAT
from onnx_partition.api.review import Review
from onnx_partition.api.reviews import Entry
from onnx_partition.report.console import Line, diagnostic, note_lines, paragraphs, styled, table, wrap
from onnx_partition.report.findings import findings, idle_provider_notes
from onnx_partition.report.markdown import escape, markdown_table
from onnx_partition.report.phrases import target_title
from onnx_partition.report.review import (
    gate_lines,
    gate_notes,
    review_document,
    review_lines,
    review_markdown,
    waiver_lines,
)
from onnx_partition.report.tables import Table, overview_table
from onnx_partition.report.verdict import doubt

_MOST_FINDINGS = 3


def document(entries: Sequence[Entry], saved: Path | None) -> dict[str, Any]:
    return {
        "format": SEVERAL_FORMAT,
        "passed": all(entry.review.passed for entry in entries),
        "reports": [
            {"path": entry.path, "spec": entry.spec} | review_document(entry.review, saved)
            for entry in entries
        ],
    }


def lines(entries: Sequence[Entry], everything: bool) -> list[Line]:
    details = (_in_full(entry) if everything else _in_brief(entry) for entry in entries)
    return paragraphs(overview_lines(entries, everything), *details, ending_lines(entries))


def overview_lines(entries: Sequence[Entry], everything: bool) -> list[Line]:
    rows, align = _table(entries)
    drawn = iter(table(rows, align, indent=1))
    overview = [next(drawn)]
    for path, own in groupby(entries, lambda entry: entry.path):
        overview += [*wrap(path, style="bold"), *(next(drawn) for _ in own)]
    footer = _star(entries) + ("" if everything else "--all gives each report in full")
    return overview + (wrap(footer, style="dim") if footer else [])


def ending_lines(entries: Sequence[Entry]) -> list[Line]:
    ending = note_lines(_notes(entries))
    if outcome := _outcome(entries):
        ending += wrap(outcome, style="error" if outcome.startswith("FAILED") else "good")
    return ending


def entry_lines(entry: Entry) -> list[Line]:
    """One report in full, but for the notes on the gate, which the ending tells once."""
    used = [each for each in entry.review.waived if each.findings]
    return review_lines(replace(entry.review, waived=used, is_default=False), None, True)


def markdown(entries: Sequence[Entry], everything: bool) -> list[str]:
    rows, align = _table(entries)
    names = ["model", *(entry.path for entry in entries)]
    told = [entry.review for entry in entries if everything or _is_notable(entry.review)]
    return paragraphs(
        [f"**{outcome}**"] if (outcome := _outcome(entries)) else [],
        markdown_table(([[name, *row] for name, row in zip(names, rows, strict=True)], f"<{align}")),
        [escape(star).strip()] if (star := _star(entries)) else [],
        *([f"Note: {escape(note)}"] for note in _notes(entries)),
        *(review_markdown(review, None, everything, alone=False) for review in told),
    )


def _table(entries: Sequence[Entry]) -> Table:
    rows, align = overview_table([entry.review.analysis for entry in entries])
    rows[0][0], rows[0][2] = "target", "arithmetic"
    if not any(entry.review.checks for entry in entries):
        return rows, align
    gates = [
        styled("passed", "good") if entry.review.passed else styled("FAILED", "error") for entry in entries
    ]
    return [[*row, gate] for row, gate in zip(rows, ["checks", *gates], strict=True)], f"{align}<"


def _is_notable(review: Review) -> bool:
    is_waived = any(each.findings for each in review.waived)
    return is_waived or not review.passed or bool(review.analysis.errors or review.live)


def _in_full(entry: Entry) -> list[Line]:
    return [*wrap(f"== {entry.path} on {entry.spec}", style="dim"), *entry_lines(entry)]


def _in_brief(entry: Entry) -> list[Line]:
    """The checks that failed, with the worst causes; else the errors."""
    review = entry.review
    if not _is_notable(review):
        return []
    severities = ("error",) if review.passed else ("error", "warning")
    found = [finding for finding in findings(review.analysis) if finding.severity in severities]
    told = wrap(f"{entry.path} on {target_title(review.analysis)}", style="bold")
    for finding in found[:_MOST_FINDINGS]:
        details = ("at", finding.place(70)), ("help", finding.cure)
        told += diagnostic(finding.severity, finding.code, finding.message, *details)
    if rest := found[_MOST_FINDINGS:]:
        told += wrap(f"and {len(rest):,} more", style="dim")
    if review.live:
        from onnx_partition.report.live import live_lines

        told += live_lines(review.analysis, review.live, None, False)
    failed = [check for check in review.checks if not check.passed]
    return told + waiver_lines(review.waived, False) + gate_lines(failed)


def _star(entries: Sequence[Entry]) -> str:
    return "* may be off. " if any(doubt(entry.review.analysis) for entry in entries) else ""


def _notes(entries: Sequence[Entry]) -> list[str]:
    idle = [
        f"in {entry.path}, {note}" for entry in entries for note in idle_provider_notes(entry.review.analysis)
    ]
    return idle + gate_notes([entry.review for entry in entries])


def _outcome(entries: Sequence[Entry]) -> str:
    if failed := sum(not entry.review.passed for entry in entries):
        return f"FAILED: {failed:,} of {len(entries):,}"
    return f"passed: all {len(entries):,}" if entries[0].review.checks else ""
