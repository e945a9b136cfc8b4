"""Reads the JSON that ONNX Runtime writes when `enable_profiling` is set."""

import json
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median
from typing import Any

from onnx_partition.errors import InputError
from onnx_partition.explain.placement_log import DIRECTIONS
from onnx_partition.explain.record import Record, SeenCopy, SeenNode

_START = re.compile(r'\s*(?:\{\s*"traceEvents"\s*:\s*)?\[?\s*(?=\{.{0,2000}?"(?:cat|ph)"\s*:)', re.DOTALL)
_BETWEEN = re.compile(r"[\s,]*")
_SUFFIX = "_kernel_time"
_HOLDERS = ("If", "Loop", "Scan")
_LARGEST = 1e18
_SHAPE_BYTES = 800
"""ONNX Runtime takes a tensor of up to 100 elements for part of a shape."""


@dataclass(frozen=True, slots=True)
class _Call:
    node: tuple[str, str, str]
    start: float
    micros: float
    size: int
    makes_shapes: bool


def is_profile(text: str) -> bool:
    return bool(_START.match(text))


def read_profile(text: str) -> Record:
    calls, runs, notes = [], [], []
    try:
        for event in _events(text):
            if event.get("name") == "model_run":
                runs.append((_number(event["ts"]), _number(event["dur"])))
            elif event.get("cat") == "Node" and str(event.get("name")).endswith(_SUFFIX):
                calls.append(_call(event))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError):
        notes.append("the profile is cut off or damaged, so only its first part was read")
    if not calls:
        raise InputError("the profile times no node; run the model before end_profiling() is called")
    runs.sort()
    if len(runs) > 1:
        runs = runs[1:]  # The first compiles and allocates.
    else:
        notes.append("it holds only the first run, which also compiles and allocates: profile ten or more")
    starts = [start for start, _ in runs]
    count = max(len(runs), 1)
    by_node: dict[tuple[str, str, str], list[list[_Call]]] = defaultdict(lambda: [[] for _ in range(count)])
    for call in calls:
        run = bisect_right(starts, call.start) - 1
        if not runs or (run >= 0 and call.start <= sum(runs[run])):
            by_node[call.node][run].append(call)
    nodes, copies = [], []
    for (name, op_type, provider), by_run in by_node.items():
        # A node that holds a graph is timed together with that graph's nodes.
        seconds = (
            0 if op_type in _HOLDERS else median(sum(call.micros for call in own) for own in by_run) / 1e6
        )
        if op_type in DIRECTIONS:
            size = round(median(sum(call.size for call in own) for own in by_run))
            copies.append(SeenCopy(name, DIRECTIONS[op_type], size, seconds))
        else:
            makes_shapes = all(call.makes_shapes for own in by_run for call in own)
            nodes.append(SeenNode(name, op_type, provider, seconds, makes_shapes))
    total = median(micros for _, micros in runs) / 1e6 if runs else None
    counts = dict(Counter(node.provider for node in nodes))
    return Record(counts, tuple(nodes), tuple(copies), len(copies), count, total, notes=tuple(notes))


def _events(text: str) -> Iterator[Any]:
    """One by one, so that a file that was cut off still gives those before the cut."""
    opening, decoder = _START.match(text), json.JSONDecoder()
    position = opening.end() if opening else 0
    while not text.startswith("]", position):
        event, position = decoder.raw_decode(text, position)
        yield event
        gap = _BETWEEN.match(text, position)
        position = gap.end() if gap else position


def _call(event: dict[str, Any]) -> _Call:
    details = event["args"]
    node = (event["name"].removesuffix(_SUFFIX), str(details["op_name"]), str(details["provider"]))
    size = int(_number(details.get("output_size", 0)))
    types = {name for output in details.get("output_type_shape") or () for name in output}
    makes_shapes = bool(types) and types <= {"int64", "int32", "bool"} and size <= _SHAPE_BYTES
    return _Call(node, _number(event["ts"]), _number(event["dur"]), size, makes_shapes)


def _number(value: Any) -> float:
    if not 0 <= float(value) < _LARGEST:
        raise ValueError(value)
    return float(value)
