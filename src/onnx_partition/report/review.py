"""What `partition analyze` prints. `saved` is the file that holds the reproducer of a live run."""

from pathlib import Path
from typing import Any

from onnx_partition.api.review import Review
from onnx_partition.report.analyze import analysis_lines
from onnx_partition.report.console import Line, plain, styled, wrap
from onnx_partition.report.verdict import advice_sentences


def review_document(review: Review, saved: Path | None) -> dict[str, Any]:
    if not review.live:
        return review.to_dict()
    from onnx_partition.report.live import live_document

    return review.to_dict() | {"live": live_document(review.analysis, review.live, saved)}


def review_lines(review: Review, saved: Path | None, everything: bool) -> list[Line]:
    advice = advice_sentences(review.analysis, review.advice)
    lines = analysis_lines(review.analysis, others=review.others, advice=advice, everything=everything)
    lines += _live_lines(review, saved, everything)
    if review.checks:
        lines.append("")
    for check in review.checks:
        outcome = styled("passed", "good") if check.passed else styled("FAILED", "error")
        lines += wrap(f"{check.flag}: {check.text}", [outcome, " "])
    return lines


def review_markdown(review: Review, saved: Path | None, everything: bool) -> list[str]:
    from onnx_partition.report.markdown import analysis_markdown

    advice = advice_sentences(review.analysis, review.advice)
    lines = analysis_markdown(
        review.analysis, others=review.others, advice=advice, checks=review.checks, everything=everything
    )
    if live := _live_lines(review, saved, everything):  # As a code block, in which names are plain text.
        lines += ["", "#### Live", *(f"    {line}" for line in plain(live).splitlines())]
    return lines


def _live_lines(review: Review, saved: Path | None, everything: bool) -> list[Line]:
    if not review.live:
        return []
    from onnx_partition.report.live import live_lines

    return ["", *live_lines(review.analysis, review.live, saved, everything)]
