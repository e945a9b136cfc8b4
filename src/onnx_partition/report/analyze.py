"""The text report of `partition analyze`: the verdict, the placement, the copies, then each cause."""

from collections.abc import Sequence

from onnx_partition.placement.analysis import Analysis
from onnx_partition.report.console import WIDTH, Line, diagnostic, plural, shorten, styled, table, wrap
from onnx_partition.report.findings import Finding, findings, harmless_finding
from onnx_partition.report.phrases import size_advice, some_names, target_title
from onnx_partition.report.tables import (
    copy_counts,
    copy_table,
    overview_table,
    partition_table,
    provider_table,
    ranked_copies,
)
from onnx_partition.report.verdict import doubt, verdict

SCREEN = 40
"""The lines that a report may take, unless everything is asked for."""
_FEWEST_COPIES, _MOST_COPIES = 3, 8
_DETAIL_WIDTH = WIDTH - len("  help: ")


def analysis_lines(
    analysis: Analysis, *, others: Sequence[Analysis] = (), advice: str = "", everything: bool = False
) -> list[Line]:
    """`others` are the same model on other providers, for the opening rows; `advice` follows the verdict."""
    found = findings(analysis)
    opening = [_overview([analysis, *others]) if others else [], _verdict(analysis, advice)]
    opening.append(table(*provider_table(analysis)) if analysis.nodes else [])
    if everything:
        partitions = table(*partition_table(analysis)) if len(analysis.partitions) > 1 else []
        causes = [_finding(finding, everything=True) for finding in found]
        copies = _copies(analysis, len(analysis.copies))
        return _join(*opening, partitions, copies, *causes, _closing(analysis, found, [], cut=False))

    def report(causes: int, copies: int) -> list[Line]:
        cut = causes < len(found) or copies < len(analysis.copies)
        return _join(
            *opening,
            _copies(analysis, copies),
            *map(_finding, found[:causes]),
            _closing(analysis, found, found[causes:], cut=cut),
        )

    # Causes get the room first, and the list of copies what is left.
    causes_shown = min(len(found), SCREEN // 3)
    while causes_shown > 1 and len(report(causes_shown, _FEWEST_COPIES)) > SCREEN:
        causes_shown -= 1
    copies_shown = _MOST_COPIES
    while copies_shown > _FEWEST_COPIES and len(report(causes_shown, copies_shown)) > SCREEN:
        copies_shown -= 1
    return report(causes_shown, copies_shown)


def _join(*blocks: list[Line]) -> list[Line]:
    return [line for block in blocks if block for line in ("", *block)][1:]


def _overview(analyses: Sequence[Analysis]) -> list[Line]:
    lines = table(*overview_table(analyses), indent=0)
    starred = "* may be off; " if any(map(doubt, analyses)) else ""
    labels = ", ".join(analysis.target.preferred.label for analysis in analyses[1:])
    return lines + wrap(f"{starred}--providers gives the details of {labels}", style="dim")


def _verdict(analysis: Analysis, advice: str) -> list[Line]:
    answer, target = verdict(analysis), target_title(analysis)
    lines = wrap(f"{shorten(analysis.model, max(WIDTH - 4 - len(target), 20))} on {target}", style="bold")
    lines += wrap(answer.detail, [styled(f"{answer.headline}.", answer.tone), " "], "")
    if reason := doubt(analysis):
        lines += wrap(f"{reason}.", [styled("May be off:", "warning"), " "], "")
    return lines + (wrap(advice) if advice else [])


def _copies(analysis: Analysis, limit: int) -> list[Line]:
    if not analysis.copies:
        return []
    shown = ranked_copies(analysis)[:limit]
    lines = wrap(copy_counts(analysis), [styled("Copies:", "bold"), " "])
    lines += table(*copy_table(analysis, shown))
    if left := len(analysis.copies) - len(shown):
        lines.append([styled(f"  and {left:,} more", "dim")])
    if advice := size_advice(analysis, analysis.copies):
        lines += wrap(advice, ["  ", styled("help:", "bold"), " "])
    return lines


def _finding(finding: Finding, *, everything: bool = False) -> list[Line]:
    names = ", ".join(finding.names) if everything else some_names(finding.names, _DETAIL_WIDTH)
    symptom = finding.symptom if everything else shorten(finding.symptom, 2 * _DETAIL_WIDTH - 20)
    details = [("at", names), ("cost", finding.cost), ("says", symptom), ("help", finding.cure)]
    return diagnostic(finding.severity, finding.code, finding.message, *details)


def _closing(analysis: Analysis, found: list[Finding], hidden: list[Finding], *, cut: bool) -> list[Line]:
    lines: list[Line] = []
    if hidden:
        copies = sum(len(finding.copies) for finding in hidden)
        codes = some_names(list(dict.fromkeys(finding.code for finding in hidden)), 44)
        cost = f", {plural(copies, 'copy')}" if copies else ""
        lines += wrap(f"{plural(len(hidden), 'more cause')}{cost}: {codes}", style="warning")
    if harmless := harmless_finding(analysis):
        lines += diagnostic("note", "", harmless.message)
    for note in analysis.notes:
        lines += diagnostic("note", "", note)
    steps = ["`partition rewrite` tries the rewrites named"] * any(finding.rewrite for finding in found)
    steps += ["--all lists everything"] * cut
    return lines + (wrap("; ".join(steps), [styled("next", "note"), ": "]) if steps else [])
