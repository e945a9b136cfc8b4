"""Reads the sessions in a log, at whatever level it was written."""

import re
from collections import Counter
from collections.abc import Iterator

from onnx_partition.explain.placement_log import ADDED_COPY, DIRECTIONS, Placements, read_placements
from onnx_partition.explain.record import Record, SeenCopy, SeenNode

_NEW_SESSION = "Initializing session."
_COPY_COUNT = re.compile(r"(?<!\d)(\d{1,9}) Memcpy nodes are added")
_PREFERRED = re.compile(r"Force fallback to CPU execution for node: (.*) because the")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d")
_WHOLE = re.compile(
    rf"(?:Node placements|Number of nodes: \d+|  \S+ \(.*\)|{_NEW_SESSION}|for \w+ExecutionProvider)\s*$"
    r"|Memcpy nodes are|because the"
)
_MOST_PIECES = 12
_VERBOSE = "set the session's log_severity_level to 0 (verbose), or give the model too"


def read_log(text: str) -> list[Record]:
    """Sessions that are alike are told once."""
    records: dict[str, Record] = {}
    for part in "\n".join(_unwrapped(text)).split(_NEW_SESSION):
        sessions = read_placements(part)
        for placements in sessions or [Placements()]:
            if record := _record(placements, part if len(sessions) < 2 else ""):
                records.setdefault(repr(record), record)
    return list(records.values())


def _record(placements: Placements, text: str) -> Record | None:
    preferred = set(_PREFERRED.findall(text))
    nodes = [SeenNode(*node, is_shape_arithmetic=node[0] in preferred) for node in placements.listed]
    copy_nodes = [node for node in nodes if node.op_type in DIRECTIONS]
    copies = [SeenCopy(tensor, DIRECTIONS[op_type]) for op_type, tensor in ADDED_COPY.findall(text)]
    if len(copies) < len(copy_nodes):
        copies = [SeenCopy(node.name, DIRECTIONS[node.op_type]) for node in copy_nodes]
    count = max(len(copies), sum(map(int, _COPY_COUNT.findall(text))))
    if not placements.counts:
        if not count and "Some nodes were not assigned to the preferred" not in " ".join(text.split()):
            return None
        note = f"this log does not list the nodes: {_VERBOSE}"
        return Record({}, copies=tuple(copies), copy_count=count or None, notes=(note,))
    own_copies = Counter(node.provider for node in copy_nodes)
    if len(placements.counts) == 1 and not nodes:
        own_copies = Counter(dict.fromkeys(placements.counts, count))
    # Nodes are listed only where there are several providers.
    cut = bool(placements.unlisted or (len(placements.counts) == 1 and nodes))
    return Record(
        {provider: max(total - own_copies[provider], 0) for provider, total in placements.counts.items()},
        tuple(node for node in nodes if node.op_type not in DIRECTIONS),
        tuple(copies),
        count if count or not cut else None,
        is_cut_off=cut,
        notes=("the log is cut off within its list of nodes, so there may be more",) if cut else (),
    )


def _unwrapped(text: str) -> Iterator[str]:
    """PowerShell breaks what it redirects at the console's width. This mends the lines that are read here."""
    lines = [line for line in text.split("\n") if line.strip()]
    index = 0
    while index < len(lines):
        joined, taken = lines[index], 1
        if _TIMESTAMP.search(joined[:200]):
            while not _WHOLE.search(joined) and taken < _MOST_PIECES and index + taken < len(lines):
                if _TIMESTAMP.search(lines[index + taken]):
                    break
                joined, taken = joined + lines[index + taken], taken + 1
        joined, taken = (joined, taken) if taken > 1 and _WHOLE.search(joined) else (lines[index], 1)
        yield joined
        index += taken
