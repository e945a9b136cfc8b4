"""Finds what became of a node of the file."""

from dataclasses import dataclass
from difflib import get_close_matches

from onnx import ModelProto, NodeProto

from onnx_partition.model.walk import all_nodes
from onnx_partition.placement.analysis import Analysis


@dataclass(frozen=True)
class Fate:
    name: str
    op_type: str
    index: int | None
    """Into `Analysis.nodes`: the node itself, or the one that took over its work. None if nothing is left."""
    is_folded: bool = False
    """Its result is computed once, as the session opens."""


def find_nodes(words: str, proto: ModelProto, analysis: Analysis) -> list[Fate]:
    """Those with this name; or else with this output; or else of this operator."""
    written, placed = list(all_nodes(proto.graph)), analysis.nodes
    fates = _Fates(analysis)
    if found := [fates.of(node) for node in written if node.name == words]:
        return found
    if found := [
        Fate(node.name, node.op_type, index) for index, node in enumerate(placed) if node.name == words
    ]:
        return found
    if found := [fates.of(node) for node in written if words in node.output]:
        return found
    return [fates.of(node) for node in written if node.op_type.lower() == words.lower()]


def close_names(words: str, analysis: Analysis) -> list[str]:
    names = [node.name for node in analysis.nodes]
    return [name for name in names if words.lower() in name.lower()][:3] or get_close_matches(
        words[:200], names
    )


class _Fates:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._makers = {
            name: index
            for index, node in enumerate(analysis.nodes)
            for name in node.outputs + node.former_outputs
        }
        self._by_name = {(node.name, node.op_type): index for index, node in enumerate(analysis.nodes)}

    def of(self, node: NodeProto) -> Fate:
        outputs = [name for name in node.output if name]
        index = self._by_name.get((node.name, node.op_type))
        index = next((self._makers[name] for name in outputs if name in self._makers), index)
        is_folded = index is None and not self._analysis.constants.isdisjoint(outputs)
        name = node.name or ("".join(outputs[:1]) if index is None else self._analysis.nodes[index].name)
        return Fate(name, node.op_type, index, is_folded)
