"""`--ignore`: finds what a user's waivers cover in a JSON report, be it today's or a baseline."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from onnx_partition.analysis.document import Document
from onnx_partition.errors import InputError


@dataclass(frozen=True)
class Waiver:
    code: str
    pattern: str | None
    """For a node's name or its operator."""

    @classmethod
    def parse(cls, text: str) -> "Waiver":
        code, colon, pattern = text.partition(":")
        if not code.strip() or "," in code or (colon and not pattern):
            raise InputError(
                f"--ignore wants a code and perhaps nodes, as in no-kernel:/head/*, not '{text}'"
            )
        return cls(code.strip().lower(), pattern or None)

    def __str__(self) -> str:
        return f"{self.code}:{self.pattern}" if self.pattern else self.code

    def covers(self, code: str, *names: str | None) -> bool:
        if code != self.code or self.pattern is None:
            return code == self.code
        return any(name == self.pattern or fnmatchcase(name, self.pattern) for name in names if name)


@dataclass(frozen=True)
class WaivedFindings:
    """What one waiver covers."""

    ignore: str
    findings: int
    nodes: tuple[str, ...]
    copies: int


@dataclass
class Waived:
    """Indices into the report's lists."""

    hazards: set[int] = field(default_factory=set)
    fallbacks: set[int] = field(default_factory=set)
    """Those of which no node is left."""
    nodes: set[int] = field(default_factory=set)
    copies: set[int] = field(default_factory=set)
    by_waiver: list[WaivedFindings] = field(default_factory=list)


def waive(report: Document, waivers: Sequence[Waiver]) -> Waived:
    waived, nodes = Waived(), report["nodes"] if waivers else []
    causes = {index: cause for index, cause in enumerate(report["fallbacks"]) if not cause["harmless"]}
    for waiver in waivers:
        hazards = {
            index: hazard["node"]
            for index, hazard in enumerate(report["hazards"])
            if waiver.covers(hazard["code"], hazard["node"], hazard["op_type"])
        }
        names, findings, earlier = list(filter(None, hazards.values())), len(hazards), len(waived.copies)
        waived.hazards.update(hazards)
        for index, cause in causes.items():
            covered = [
                i
                for i in cause["nodes"]
                if waiver.covers(cause["code"], nodes[i]["name"], nodes[i]["op_type"])
            ]
            if not covered and not waiver.covers(cause["code"]):
                continue
            findings += 1
            names += [nodes[i]["name"] for i in covered]
            waived.nodes.update(covered)
            if waived.nodes.issuperset(cause["nodes"]):
                waived.fallbacks.add(index)
            waived.copies.update(_copies_of(report, cause, waived.nodes))
        waived.by_waiver.append(
            WaivedFindings(str(waiver), findings, tuple(dict.fromkeys(names)), len(waived.copies) - earlier)
        )
    return waived


def _copies_of(report: Document, cause: Document, waived: set[int]) -> Iterable[int]:
    """A cause's copies go with all its nodes. With some of them go the copies that touch those alone."""
    own = set(cause["nodes"])
    for index in cause["copies"]:
        copy = report["copies"][index]
        if waived.issuperset(own.intersection([copy["producer"], *copy["readers"]]) or own):
            yield index
