"""A copy of the user's model with each node's placement in its metadata, which Netron shows."""

from collections import defaultdict
from copy import deepcopy

from onnx import ModelProto, NodeProto

from onnx_partition.analysis.analysis import Analysis, PlacedNode, placed_indices
from onnx_partition.model.walk import all_nodes
from onnx_partition.report.phrases import KINDS, direction, target_title
from onnx_partition.report.verdict import verdict
from onnx_partition.support.wording import format_bytes

_PREFIX = "partition."


def annotated(proto: ModelProto, analysis: Analysis) -> ModelProto:
    """Only metadata changes, and only keys that start with `partition.`."""
    result = deepcopy(proto)
    indices = placed_indices(analysis)
    extras = _copies_and_hazards(analysis)
    for position, node in enumerate(all_nodes(result.graph)):
        index = indices.get(position)
        if index is None:
            _set_metadata(node, {"provider": "none: optimised away, or merged into another node"})
        else:
            _set_metadata(node, _placement(analysis, analysis.nodes[index], node.op_type) | extras[index])
    answer = verdict(analysis)
    _set_metadata(
        result, {"target": target_title(analysis), "verdict": f"{answer.headline}. {answer.detail}"}
    )
    return result


def _placement(analysis: Analysis, node: PlacedNode, written_as: str) -> dict[str, str]:
    entries = {"provider": node.provider, "index": str(node.partition)}
    if node.op_type != written_as:
        entries["runs_as"] = node.op_type
    if node.fallback is not None:
        cause = analysis.fallbacks[node.fallback]
        entries |= {"reason": f"[{cause.code}] {cause.reason}", "help": cause.help}
    return entries


def _copies_and_hazards(analysis: Analysis) -> dict[int, dict[str, str]]:
    entries: dict[int, dict[str, str]] = defaultdict(dict)

    def add(index: int, key: str, text: str) -> None:
        entries[index][key] = "; ".join(filter(None, [entries[index].get(key), text]))

    for copy in analysis.copies:
        text = (
            f"{copy.tensor} {direction(analysis, copy)} ({KINDS[copy.kind][0]}, {format_bytes(copy.bytes)})"
        )
        for index in copy.readers[:1] if copy.producer is None else [copy.producer]:
            add(index, "copies", text)
    for hazard in analysis.hazards:
        if (producer := analysis.producers.get(hazard.tensor or "")) is not None:
            add(producer, "hazards", f"{hazard.severity}[{hazard.code}] {hazard.reason}")
    return entries


def _set_metadata(owner: NodeProto | ModelProto, entries: dict[str, str]) -> None:
    kept = [(entry.key, entry.value) for entry in owner.metadata_props if not entry.key.startswith(_PREFIX)]
    del owner.metadata_props[:]
    for key, value in [*kept, *((_PREFIX + key, value) for key, value in entries.items() if value)]:
        owner.metadata_props.add(key=key, value=value)
