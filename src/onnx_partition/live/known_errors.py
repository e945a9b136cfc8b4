"""Finds the causes that `known_errors.toml` lists in any text."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from onnx_partition.live.diagnosis import Diagnosis, worst_first
from onnx_partition.runtime.text import one_line

_MOST_OF_A_KIND = 3


def recognise(text: str) -> tuple[Diagnosis, ...]:
    """Line breaks count as spaces, since consoles and web forms break messages anywhere."""
    text = " ".join(text.split())
    found: list[Diagnosis] = []
    superseded: set[str] = set()
    for entry in _entries():
        if entry["code"] not in superseded and (diagnoses := _find(entry, text)):
            found += diagnoses
            superseded.update(entry.get("explains", ()))
    return worst_first(found)


def _find(entry: dict[str, Any], text: str) -> list[Diagnosis]:
    diagnoses: dict[str, Diagnosis] = {}
    for pattern in entry["patterns"]:
        for match in re.finditer(pattern, text):
            words = entry.get("defaults", {}) | {key: word for key, word in match.groupdict().items() if word}
            message, cure = (entry[key].format(**words) for key in ("message", "help"))
            severity, evidence = entry.get("severity", "error"), one_line(match[0], 200)
            diagnoses.setdefault(
                message, Diagnosis(severity, entry["code"], message, cure, evidence=evidence)
            )
            if len(diagnoses) == _MOST_OF_A_KIND:
                break
        if diagnoses:
            break
    return list(diagnoses.values())


def cure_of(code: str) -> str:
    """The help of a known cause, for a check that finds it by other means than a message."""
    entry = next(entry for entry in _entries() if entry["code"] == code)
    return str(entry["help"].format(**entry.get("defaults", {})))


@cache
def _entries() -> list[dict[str, Any]]:
    return list(tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))["errors"])
