"""Prints the diagnoses of `doctor` and `explain`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from onnx_partition.explain.diagnosis import Diagnosis
from onnx_partition.report.console import Line, diagnostic


def diagnosis_lines(diagnoses: Sequence[Diagnosis]) -> list[Line]:
    """Each follows an empty line. A command is never wrapped, so that it can be pasted."""
    lines: list[Line] = []
    for each in diagnoses:
        lines += [
            "",
            *diagnostic(each.severity, each.code, each.message, ("seen", each.evidence), ("help", each.help)),
        ]
        lines += [f"    {command}" for command in each.commands]
    return lines


def diagnosis_documents(diagnoses: Sequence[Diagnosis]) -> list[dict[str, Any]]:
    return [asdict(diagnosis) for diagnosis in diagnoses]
