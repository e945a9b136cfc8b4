"""What `partition analyze` prints. `saved` is the file that holds the reproducer of a live run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from onnx_partition.analysis.gate import GateResult
from onnx_partition.analysis.waivers import WaivedFindings
from onnx_partition.api.review import Review
from onnx_partition.report.analyze import analysis_lines
from onnx_partition.report.console import Line, note_lines, paragraphs, plain, styled, wrap
from onnx_partition.report.phrases import target_title
from onnx_partition.report.verdict import advice_sentences
from onnx_partition.support.wording import plural, some_names


def review_document(review: Review, saved: Path | None) -> dict[str, Any]:
    if not review.live:
        return review.to_dict()
    from onnx_partition.report.live import live_document

    return review.to_dict() | {"live": live_document(review.analysis, review.live, saved)}


def review_lines(review: Review, saved: Path | None, everything: bool) -> list[Line]:
    advice = advice_sentences(review.analysis, review.advice)
    lines = analysis_lines(review.analysis, others=review.others, advice=advice, everything=everything)
    lines += _live_lines(review, saved, everything)
    gate = waiver_lines(review.waived, everything) + note_lines(gate_notes([review]))
    return paragraphs(lines, gate + gate_lines(review.checks))


def gate_lines(checks: Sequence[GateResult]) -> list[Line]:
    lines: list[Line] = []
    for check in checks:
        outcome = styled("passed", "good") if check.passed else styled("FAILED", "error")
        lines += wrap(f"{check.flag}: {check.text}", [outcome, " "])
    return lines


def waiver_lines(waived: Sequence[WaivedFindings], everything: bool) -> list[Line]:
    label = [styled("waived", "warning"), " "]
    return [line for each in waived if each.findings for line in wrap(waiver_text(each, everything), label)]


def waiver_text(waived: WaivedFindings, everything: bool) -> str:
    names = ", ".join(waived.nodes) if everything else some_names(waived.nodes, 100)
    copies = f", with {plural(waived.copies, 'copy')}" if waived.copies else ""
    return f"--ignore {waived.ignore}: {plural(waived.findings, 'finding')}{names and f' at {names}'}{copies}"


def gate_notes(reviews: Sequence[Review]) -> list[str]:
    """A waiver that covers nothing may be misspelled, and a gate with no provider may judge the wrong one."""
    first = reviews[0]
    used = {each.ignore for review in reviews for each in review.waived if each.findings}
    notes = [f"--ignore {each.ignore} matches no finding" for each in first.waived if each.ignore not in used]
    if first.is_default and first.checks:
        title = target_title(first.analysis)
        notes.append(f"no provider was named, so the checks judge {title} alone; --target names others")
    return notes


def review_markdown(review: Review, saved: Path | None, everything: bool, alone: bool = True) -> list[str]:
    """Among several reviews, it leaves out the notes on the gate."""
    from onnx_partition.report.markdown import analysis_markdown, escape

    advice = advice_sentences(review.analysis, review.advice)
    lines = analysis_markdown(
        review.analysis, others=review.others, advice=advice, checks=review.checks, everything=everything
    )
    waived = [f"- Waived {escape(waiver_text(each, everything))}" for each in review.waived if each.findings]
    notes = [[f"Note: {escape(note)}"] for note in gate_notes([review]) if alone]
    lines = paragraphs(lines, waived, *notes)
    if live := _live_lines(review, saved, everything):  # As a code block, in which names are plain text.
        lines += ["", "#### Live", *(f"    {line}" for line in plain(live).splitlines())]
    return lines


def _live_lines(review: Review, saved: Path | None, everything: bool) -> list[Line]:
    if not review.live:
        return []
    from onnx_partition.report.live import live_lines

    return ["", *live_lines(review.analysis, review.live, saved, everything)]
