"""The lines that tell a check in the terminal: its verdict, where it ran, and what it left out."""

import math

from onnx_partition.report.console import Line, styled, wrap
from onnx_partition.verify.check import Check

_INDENT = "  "


def check_lines(check: Check, *, lossy: bool = False, subject: str = "") -> list[Line]:
    """`subject` is a plural, such as `Stages`, for a report that tells several checks."""
    label: str
    if check.status != "matches":
        label, tone, text = check.status, "warning", check.reason
    elif lossy:
        label, tone, text = "lossy", "warning", _loss(check)
    else:
        label, tone, text = "match" if subject else "matches the original", "good", check.reason
        if device_warning(check):
            label, tone = f"{label} on the CPU", "warning"
    title = f"{subject} {label}" if subject else label.capitalize().replace("cpu", "CPU")
    lines = wrap(text, [styled(f"{title}:", tone), " "], _INDENT)
    if places := _places(check):
        lines += wrap(places, _INDENT, _INDENT, style="dim")
    for note in check.notes:
        lines += wrap(f"{note[0].upper()}{note[1:]}.", _INDENT, _INDENT)
    return lines


def device_warning(check: Check) -> str:
    """A sentence for the headline if the result is wrong or fails on the device; else empty."""
    if check.device_status == "fails":
        return f"Fails on {check.device}."
    return f"Gives wrong results on {check.device}." if check.device_status == "differs" else ""


def _loss(check: Check) -> str:
    figures = []
    if check.output_error is not None:
        figures.append(f"the outputs differ from the original's by {check.output_error:.2g} of their size")
    if check.cosine is not None:
        figures.append(f"cosine {math.floor(check.cosine * 1e5) / 1e5:.5f}")
    if check.top_class is not None:
        figures.append(f"the top class agrees in {_percent(check.top_class)} of the rows")
    if check.detections is not None:
        figures.append(f"{_percent(check.detections)} of the detections are matched")
    return f"{'; '.join(figures)} ({check.reason})" if figures else check.reason


def _percent(share: float) -> str:
    """Rounded down, so that 100% means all."""
    return f"{math.floor(share * 1000) / 10:g}%"


def _places(check: Check) -> str:
    if check.optimization is None:
        return ""
    levels = "with optimisation off"
    if check.optimization != "disable":
        levels += f" and at the level {check.optimization}"
    if check.device is None:
        return f"Ran on the CPU only, {levels}."
    verdict = ", where it matches too" if check.device_status == check.status == "matches" else ""
    return f"Ran on the CPU, {levels}, and on {check.device}{verdict}."
