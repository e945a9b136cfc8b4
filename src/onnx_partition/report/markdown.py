"""The report as Markdown, short enough for a pull request's comment."""

import re
from collections.abc import Sequence

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.analysis.gate import GateResult
from onnx_partition.analysis.size_advice import size_advice
from onnx_partition.report.console import paragraphs
from onnx_partition.report.findings import Finding, closing_notes, findings
from onnx_partition.report.phrases import target_title
from onnx_partition.report.tables import (
    Table,
    copy_counts,
    copy_table,
    overview_table,
    provider_table,
    ranked_copies,
)
from onnx_partition.report.verdict import doubt, verdict
from onnx_partition.support.wording import printable, shorten

_MOST_FINDINGS, _MOST_COPIES = 10, 30
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$]")
# GitHub links these even when they are escaped: mentions, references, addresses and emoji codes.
_LINKED = r"\S*(?:[@#]\S|://|www\.|:\w+:)\S*"
_CODE = re.compile(
    rf"(?<!\S)`(?P<command>(?:partition|analyze|--)[\w -]*)`(?=[\s.,:;]|$)|{_LINKED}", re.IGNORECASE
)


def analysis_markdown(
    analysis: Analysis,
    *,
    others: Sequence[Analysis] = (),
    advice: Sequence[str] = (),
    checks: Sequence[GateResult] = (),
    everything: bool = False,
) -> list[str]:
    answer, found, reason = verdict(analysis), findings(analysis), doubt(analysis)
    shown = found if everything else found[:_MOST_FINDINGS]
    return paragraphs(
        [f"### {escape(analysis.model)} on {escape(target_title(analysis))}"],
        [f"**{answer.headline}.** {escape(answer.detail)}"],
        [f"**May be off:** {escape(reason)}."] if reason else [],
        [escape(" ".join(advice))] if advice else [],
        [
            f"- {'Passed' if check.passed else '**Failed**'} `{check.flag}`: {escape(check.text)}"
            for check in checks
        ],
        markdown_table(overview_table([analysis, *others])) if others else [],
        markdown_table(provider_table(analysis)),
        [line for finding in shown for line in _finding(finding)],
        [f"And {len(found) - len(shown):,} more."] if len(found) > len(shown) else [],
        _copies(analysis, len(analysis.copies) if everything else _MOST_COPIES),
        *([f"Note: {escape(note)}"] for note in closing_notes(analysis)),
    )


def markdown_table(table: Table) -> list[str]:
    rows, align = table
    cells = [[escape(cell) for cell in row] for row in rows]
    cells.insert(1, ["---" if side == "<" else "--:" for side in align])
    return [f"| {' | '.join(row)} |" for row in cells]


def escape(text: str) -> str:
    """Text that Markdown shows as it is, anywhere but at the start of a line."""
    text, pieces, position = printable(text), [], 0
    for match in _CODE.finditer(text):
        word = match["command"] or match[0].replace("`", "'").replace("|", "\\|")
        pieces += [_MARKUP.sub(r"\\\g<0>", text[position : match.start()]), f"`{word}`"]
        position = match.end()
    return "".join(pieces) + _MARKUP.sub(r"\\\g<0>", text[position:])


def _finding(finding: Finding) -> list[str]:
    details = {
        "at": finding.place(100),
        "cost": finding.cost,
        "says": shorten(finding.symptom, 300),
        "help": finding.cure,
    }
    return [
        f"- **{finding.severity}** ({escape(finding.code)}): {escape(finding.message)}",
        *(f"  - {label}: {escape(text)}" for label, text in details.items() if text),
    ]


def _copies(analysis: Analysis, limit: int) -> list[str]:
    if not analysis.copies:
        return []
    lines = [f"<details><summary>Copies: {copy_counts(analysis)}</summary>", ""]
    lines += markdown_table(copy_table(analysis, ranked_copies(analysis)[:limit]))
    if len(analysis.crossings) > limit:
        lines += ["", f"And {len(analysis.crossings) - limit:,} more."]
    if advice := size_advice(analysis, analysis.copies):
        lines += ["", f"Help: {escape(advice)}"]
    return [*lines, "", "</details>"]
