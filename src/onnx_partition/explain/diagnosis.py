"""A named fault with its cure, as `doctor` and `explain` report it."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Diagnosis:
    severity: Severity
    code: str
    message: str
    help: str = ""
    commands: tuple[str, ...] = ()
    """To be run in this order."""
    evidence: str = ""
    """The words of ONNX Runtime, or of the system, that show it."""


def worst_first(diagnoses: list[Diagnosis]) -> tuple[Diagnosis, ...]:
    """Without repeats."""
    order = ("error", "warning", "note")
    return tuple(sorted(dict.fromkeys(diagnoses), key=lambda diagnosis: order.index(diagnosis.severity)))
