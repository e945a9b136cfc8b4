"""Finds the hazards of `rules/` by the messages that they fail with."""

import re
from collections.abc import Sequence

from onnx_partition.explain.diagnosis import Diagnosis
from onnx_partition.explain.failed_nodes import FailedNode
from onnx_partition.explain.pasted import Pasted, loose_pattern
from onnx_partition.providers.provider import Provider
from onnx_partition.providers.rules import Rule
from onnx_partition.support.text import one_line

_PLACEHOLDER = re.compile(r"\{\w+\}")
_TELLING_LENGTH = 32
"""A shorter message, such as "is not supported", counts only beside the hazard's operator."""
_MOST = 3


def hazards_in(pasted: Pasted, node: FailedNode | None, providers: Sequence[Provider]) -> list[Diagnosis]:
    """Notes, since only the model can show that a node is as the hazard describes it."""
    operator = node.operator if node and not node.is_compiled else None
    found: dict[str, list[Diagnosis]] = {}
    for provider in providers:
        for rule in provider.behaviour.hazards:
            if _may_be(rule, operator) and (match := next(pasted.find(_pattern(rule.message)), None)):
                reason = _PLACEHOLDER.sub("...", rule.reason.replace("{op}", operator or "the operator"))
                message = f"one known cause of this message on {provider.title}: {reason}"
                cure = f"{rule.help}. Give the model too, to see whether it is this one"
                note = Diagnosis("note", rule.code, message, cure, evidence=one_line(pasted.spelled(match)))
                found.setdefault(rule.message, []).append(note)
    # A message that many hazards share says nothing about any of them.
    return [note for notes in found.values() if len(notes) <= _MOST for note in notes]


def _may_be(rule: Rule, operator: str | None) -> bool:
    if not rule.message:
        return False
    if operator is None:
        return len(_PLACEHOLDER.sub("", rule.message)) >= _TELLING_LENGTH
    if not rule.operators:
        return len(rule.message) >= _TELLING_LENGTH and not _names(rule.exceptions, operator)
    return _names(rule.operators, operator)


def _names(operators: frozenset[str], operator: str) -> bool:
    return any(each.rpartition(":")[2] == operator for each in operators)


def _pattern(message: str) -> re.Pattern[str]:
    """Windows' words after an error code are in the system's language, so the code alone counts."""
    if code := re.match(r"8[0-9A-F]{7}\b", message):
        return loose_pattern(code[0])
    parts = (re.escape(part).replace("\\ ", " ") for part in _PLACEHOLDER.split(message.rstrip(".")))
    return loose_pattern(".{0,200}?".join(parts))
