"""A terminal report's lines as the sections that the HTML page sets, so that both say the same."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from onnx_partition.report.console import Diagnostic, LaidOut, Line, Paragraph, Table

Section = list[dict[str, Any]]
"""What a terminal has between two empty lines. An item is a paragraph, table, diagnostic or line."""

_TONES = ("good", "warning", "error")


def sections(lines: Sequence[Line], *, tables_last: bool = False) -> list[Section]:
    """Outcomes, such as the verdict and the checks, come before the detail: a page is read from its top."""
    found = [list(_items(list(run))) for is_text, run in groupby(lines, bool) if is_text]

    def rank(section: Section) -> int:
        if tables_last and any(item["kind"] == "table" for item in section):
            return 2
        return 0 if section is found[0] or any(item.get("is_outcome") for item in section) else 1

    return sorted(found, key=rank)


def _diagnostic(source: Diagnostic) -> dict[str, Any]:
    return {
        "kind": "diagnostic",
        "severity": source.severity,
        "code": source.code,
        "message": source.message,
        "details": [(label, text) for label, text in source.details if text],
        "cause": None,
    }


def _items(lines: Sequence[Line]) -> Iterator[dict[str, Any]]:
    runs = [(source, list(run)) for source, run in groupby(lines, _source)]
    rows_told: dict[Table, int] = {}
    for source, run in runs:
        if isinstance(source, Table):
            # A table may be broken by headings, one for each model. It then has a line for each row.
            is_whole = sum(other is source for other, _ in runs) == 1
            start = rows_told.get(source, 0)
            rows_told[source] = end = len(source.rows) if is_whole else start + len(run)
            if rows := source.rows[max(start, source.has_header) : end]:
                header = source.rows[0] if source.has_header else []
                yield {"kind": "table", "header": header, "rows": rows, "align": source.align}
        elif isinstance(source, Diagnostic):
            yield _diagnostic(source)
        elif isinstance(source, Paragraph):
            yield _paragraph(source.lead, source.text, source.style)
        else:
            yield from map(_line, run)


def _source(line: Line) -> object:
    return line.source if isinstance(line, LaidOut) else None


def _paragraph(lead: Sequence[str], text: str, style: str | None) -> dict[str, Any]:
    is_indented = "".join(lead).startswith(" ")
    styles = {style, *(getattr(piece, "style", None) for piece in lead)}
    return {
        "kind": "paragraph",
        "lead": lead,
        "text": text,
        "style": style,
        "is_indented": is_indented,
        "is_outcome": not is_indented and not styles.isdisjoint(_TONES),
    }


def _line(line: Line) -> dict[str, Any]:
    """One that is never wrapped. If it is indented and has no style, it is code."""
    if isinstance(line, str) and line.startswith(" "):
        return {"kind": "line", "text": line}
    return _paragraph([line] if isinstance(line, str) else line, "", None)
