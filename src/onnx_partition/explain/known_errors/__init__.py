"""Finds the causes that `machine.toml` and `model.toml` list in any text."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import islice
from pathlib import Path

from onnx_partition.explain.diagnosis import Diagnosis, Severity, worst_first
from onnx_partition.explain.failed_nodes import failed_node_at
from onnx_partition.explain.pasted import Pasted, loose_pattern
from onnx_partition.support.messages import plain_message
from onnx_partition.support.text import one_line

_MOST_OF_A_KIND, _MOST_MATCHES = 3, 50
_EVIDENCE = 200


@dataclass(frozen=True)
class _Entry:
    code: str
    patterns: list[str]
    message: str
    help: str
    severity: Severity = "error"
    explains: list[str] = field(default_factory=list)
    defaults: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def compiled(self) -> list[re.Pattern[str]]:
        return [loose_pattern(pattern) for pattern in self.patterns]

    @property
    def wraps_a_status(self) -> bool:
        return "status" in self.compiled[0].groupindex


def recognise(text: str, *, of_machine: bool = False) -> tuple[Diagnosis, ...]:
    """The causes, without their symptoms. With `of_machine`, none that blames the model or its inputs."""
    entries = _entries("machine") + ([] if of_machine else _entries("model"))
    pasted = Pasted(text)
    found: list[tuple[_Entry, list[Diagnosis]]] = []
    # What only wraps another message comes last, and of those, what wraps a failed node.
    for entry in sorted(entries, key=lambda each: (each.wraps_a_status, each.code == "silent-cpu")):
        if any(each.code == entry.code for each, _ in found):
            continue
        causes = [each for each, _ in found if each.severity == "error"]
        if diagnoses := _find(entry, pasted, causes):
            found.append((entry, diagnoses))
    symptoms = {code for entry, _ in found for code in entry.explains}
    return worst_first(
        [each for entry, diagnoses in found if entry.code not in symptoms for each in diagnoses]
    )


def cure_of(code: str) -> str:
    """The help of a known cause, for a check that finds it by other means than a message."""
    entry = next(entry for entry in _entries("machine") if entry.code == code)
    return entry.help.format(**entry.defaults)


def _find(entry: _Entry, pasted: Pasted, causes: list[_Entry]) -> list[Diagnosis]:
    diagnoses: dict[str, Diagnosis] = {}
    for match in _matches(entry, pasted):
        if entry.wraps_a_status and _has_cause(match[0], causes):
            continue
        words = {"place": "a node", **entry.defaults}
        words |= {
            key: pasted.spelled(match, key).replace("\n", "") for key in match.groupdict() if match[key]
        }
        if node := failed_node_at(pasted, match):
            words["place"] = node.place
        seen = pasted.spelled(match)
        evidence = plain_message(seen, _EVIDENCE) if len(seen) > _EVIDENCE else one_line(seen)
        message, cure = entry.message.format(**words), entry.help.format(**words)
        diagnoses.setdefault(message, Diagnosis(entry.severity, entry.code, message, cure, evidence=evidence))
    return list(diagnoses.values())[:_MOST_OF_A_KIND]


def _matches(entry: _Entry, pasted: Pasted) -> list[re.Match[str]]:
    """Those of the first pattern that has any."""
    searches: Iterator[list[re.Match[str]]] = (
        list(islice(pasted.find(pattern), _MOST_MATCHES)) for pattern in entry.compiled
    )
    return next(filter(None, searches), [])


def _has_cause(text: str, causes: list[_Entry]) -> bool:
    pasted = Pasted(text)
    return any(_matches(entry, pasted) for entry in causes)


@cache
def _entries(name: str) -> list[_Entry]:
    document = tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8"))
    return [_Entry(**entry) for entry in document["errors"]]
