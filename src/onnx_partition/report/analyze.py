"""The text report of `partition analyze`: the verdict, the placement, the copies, then each cause."""

from collections.abc import Sequence

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.analysis.size_advice import size_advice
from onnx_partition.report.console import WIDTH, Line, diagnostic, note_lines, paragraphs, styled, table, wrap
from onnx_partition.report.findings import Finding, closing_notes, findings
from onnx_partition.report.phrases import target_title
from onnx_partition.report.tables import (
    copy_counts,
    copy_table,
    overview_table,
    partition_table,
    provider_table,
    ranked_copies,
)
from onnx_partition.report.verdict import doubt, verdict
from onnx_partition.support.wording import columns, shorten, some_names

SCREEN = 44
"""The lines that a report may take, unless everything is asked for."""
_FEWEST_COPIES, _MOST_COPIES, _MOST_BRIEFS = 3, 8, 5
_DETAIL_WIDTH = WIDTH - len("  help: ")


def analysis_lines(
    analysis: Analysis,
    *,
    others: Sequence[Analysis] = (),
    advice: Sequence[str] = (),
    everything: bool = False,
) -> list[Line]:
    """`others` are the same model on other providers, for the opening rows; `advice` follows the verdict."""
    found = findings(analysis)
    opening = [
        _overview([analysis, *others]) if others else [],
        _verdict(analysis, advice),
        table(*provider_table(analysis)) if analysis.nodes else [],
    ]
    if everything:
        return paragraphs(
            *opening,
            table(*partition_table(analysis)) if len(analysis.partitions) > 1 else [],
            _copies(analysis, None),
            *(finding_lines(finding, everything=True) for finding in found),
            note_lines(closing_notes(analysis)),
        )

    causes = [finding for finding in found if finding.severity != "note"]
    remarks = {finding.code: finding for finding in reversed(found) if _is_remark(finding)}
    notes = [line for note in remarks.values() for line in diagnostic("note", note.code, note.message)]
    notes += note_lines(closing_notes(analysis))

    def report(in_full: int, copies: int, briefs: int = _MOST_BRIEFS) -> list[Line]:
        cut = in_full < len(causes) or copies < len(analysis.copies)
        closing = notes + wrap("--all lists everything", style="dim") if cut else notes
        told = [*map(finding_lines, causes[:in_full]), _in_brief(causes[in_full:], briefs)]
        return paragraphs(*opening, _copies(analysis, copies), *told, closing)

    # The causes get the room first, and the list of copies what is left.
    in_full = min(len(causes), SCREEN // 3)
    while in_full > 1 and len(report(in_full, _FEWEST_COPIES)) > SCREEN:
        in_full -= 1
    copies = _MOST_COPIES
    while copies > _FEWEST_COPIES and len(report(in_full, copies)) > SCREEN:
        copies -= 1
    # A last resort, when even one cause and the fewest copies overflow.
    attempts = [(copies, _MOST_BRIEFS), (2, _MOST_BRIEFS), *((1, n) for n in range(_MOST_BRIEFS, 1, -1))]
    for copies, briefs in attempts:
        if len(lines := report(in_full, copies, briefs)) <= SCREEN:
            break
    return lines


def _is_remark(finding: Finding) -> bool:
    """What fails only on an input of size 0 holds for most models, and waits for `--all`."""
    return finding.severity == "note" and finding.needs != "empty-tensor"


def _overview(analyses: Sequence[Analysis]) -> list[Line]:
    labels = "|".join(analysis.target.preferred.label for analysis in analyses[1:])
    starred = "* may be off. " if any(map(doubt, analyses)) else ""
    footer = f"{starred}For the others in detail: --providers {labels}"
    return table(*overview_table(analyses), indent=0) + wrap(footer, style="dim")


def _verdict(analysis: Analysis, advice: Sequence[str]) -> list[Line]:
    answer, target = verdict(analysis), target_title(analysis)
    lines = wrap(f"{shorten(analysis.model, max(WIDTH - 4 - len(target), 20))} on {target}", style="bold")
    lines += wrap(answer.detail, [styled(f"{answer.headline}.", answer.tone), " "], "")
    if reason := doubt(analysis):
        lines += wrap(f"{reason}.", [styled("May be off:", "warning"), " "], "")
    return lines + [line for sentence in advice for line in wrap(sentence)]


def _copies(analysis: Analysis, limit: int | None) -> list[Line]:
    """The largest few, with their types if there is room; with no limit, all of them, with whole names."""
    if not analysis.copies:
        return []
    shown, whole = ranked_copies(analysis)[:limit], limit is None
    lines = wrap(copy_counts(analysis), [styled("Copies:", "bold"), " "])
    rows, align = copy_table(analysis, shown)
    if not whole and sum(2 + max(map(columns, cells)) for cells in zip(*rows, strict=True)) > WIDTH:
        rows, align = copy_table(analysis, shown, types=False)
    lines += table(rows, align, fold=whole)
    if (left := len(analysis.crossings) - len(shown)) > 0:
        lines.append([styled(f"  and {left:,} more", "dim")])
    if advice := size_advice(analysis, analysis.copies):
        lines += wrap(advice, ["  ", styled("help:", "bold"), " "])
    return lines


def finding_lines(finding: Finding, *, everything: bool = False) -> list[Line]:
    names = finding.place(None if everything else _DETAIL_WIDTH)
    symptom = finding.symptom if everything else shorten(finding.symptom, 3 * _DETAIL_WIDTH - 30)
    details = [("at", names), ("cost", finding.cost), ("says", symptom), ("help", finding.cure)]
    return diagnostic(finding.severity, finding.code, finding.message, *details)


def _in_brief(found: Sequence[Finding], most: int) -> list[Line]:
    """A row each for the causes that found no room."""
    if not found:
        return []
    shown = found if len(found) <= most else found[: most - 1]
    rows = [["more causes", "nodes", "copies"]]
    rows += [
        [
            styled(f"{finding.severity}[{finding.code}]", finding.severity),
            shorten(finding.subject, 20),
            f"{len(finding.copies):,}" if finding.copies else "",
        ]
        for finding in shown
    ]
    room = WIDTH - sum(max(columns(row[i]) for row in rows) + 2 for i in range(3))
    helps = ["help", *(_short_help(finding, room) for finding in shown)]
    lines = table([[*row, text] for row, text in zip(rows, helps, strict=True)], "<<><", indent=0, fold=True)
    if rest := found[len(shown) :]:
        codes = some_names(list(dict.fromkeys(finding.code for finding in rest)), 60)
        lines += wrap(f"and {len(rest):,} more: {codes}", style="dim")
    return lines


def _short_help(finding: Finding, room: int) -> str:
    """A help that is too long gives way to its own first alternative, or to the rewrite's name."""
    if columns(finding.help) <= room:
        return finding.help
    first = finding.help.partition(", or ")[0]
    return f"rewrite: {finding.rewrite}" if finding.rewrite and columns(first) > room else first
