"""Reads the list of placements that ONNX Runtime writes in a verbose log as it opens a session."""

import re
from dataclasses import dataclass, field

DIRECTIONS = {"MemcpyFromHost": "to_device", "MemcpyToHost": "to_host"}
ADDED_COPY = re.compile(r"Add (MemcpyFromHost|MemcpyToHost) (?:after|before) (.*) for \w+ExecutionProvider")
_HEADING = re.compile(r"(All nodes|Node\(s\)) placed on \[(\w+)\]\. Number of nodes: (\d+)")
# A prefix differs from one language's logger to the next, but two spaces always come before the operator.
_NODE = re.compile(r"(?:^|[\]\s]) {1,2}(?<=  )([\w.:-]+) \((.*)\)\s*$")
_OLD_HEADING = re.compile(r"Provider: \[(\w+)\]: \[(.*)")
_OLD_NODE = re.compile(r"(\w+) \((.*?)\), ")
_OLD_ALL = re.compile(r"All nodes have been placed on \[(\w+)\]")
_START = "Node placements"


@dataclass
class Placements:
    """Of one session."""

    counts: dict[str, int] = field(default_factory=dict)
    """The nodes of each provider, its copy nodes included."""
    listed: list[tuple[str, str, str]] = field(default_factory=list)
    """Each node's name, operator and provider. Where one provider has all the nodes, none is listed."""
    unlisted: int = 0
    """How many nodes were announced and did not follow."""


def read_placements(text: str) -> list[Placements]:
    """One for each session in the log. Other lines may come in between."""
    sessions: list[Placements] = []
    provider, awaited = "", 0
    for line in text.split("\n"):
        heading = _HEADING.search(line) if "placed on" in line else None
        old = (_OLD_HEADING.search(line) or _OLD_ALL.search(line)) if "Provider" in line else None
        owner = heading[2] if heading else old[1] if old else None
        if line.rstrip().endswith(_START) or (owner and (not sessions or owner in sessions[-1].counts)):
            sessions.append(Placements())
            awaited = 0
        if heading:
            provider, awaited = heading[2], 0 if heading[1] == "All nodes" else int(heading[3])
            sessions[-1].counts[provider] = int(heading[3])
            sessions[-1].unlisted += awaited
        elif old:
            nodes = _OLD_NODE.findall(line[old.end(1) :])
            sessions[-1].counts[old[1]] = len(nodes)
            sessions[-1].listed += [(name, op_type, old[1]) for op_type, name in nodes]
        elif awaited and (node := _NODE.search(line)):
            sessions[-1].listed.append((node[2], node[1], provider))
            sessions[-1].unlisted -= 1
            awaited -= 1
    return [session for session in sessions if session.counts]
