"""Finds what became of a node of the file."""

from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches

from onnx import ModelProto, NodeProto

from onnx_partition.analysis.analysis import Analysis, placed_indices
from onnx_partition.model.walk import all_nodes, identity


@dataclass(frozen=True)
class NodeInFile:
    name: str
    op_type: str
    index: int | None
    """Into `Analysis.nodes`: the node itself, or the one that took over its work. None if nothing is left."""
    is_folded: bool = False
    """Its result is computed once, as the session opens."""


def find_nodes(words: str, proto: ModelProto, analysis: Analysis) -> list[NodeInFile]:
    """Those with this name; or else with this output; or else of this operator."""
    indices = placed_indices(analysis)

    def found(matches: Callable[[NodeProto], bool]) -> list[NodeInFile]:
        written = enumerate(all_nodes(proto.graph))
        return [
            _describe(node, indices.get(position), analysis) for position, node in written if matches(node)
        ]

    placed = enumerate(analysis.nodes)
    return (
        found(lambda node: node.name == words)
        or [NodeInFile(node.name, node.op_type, index) for index, node in placed if node.name == words]
        or found(lambda node: words in node.output)
        or found(lambda node: node.op_type.lower() == words.lower())
    )


def _describe(node: NodeProto, index: int | None, analysis: Analysis) -> NodeInFile:
    if index is not None:
        return NodeInFile(node.name or analysis.nodes[index].name, node.op_type, index)
    is_folded = not analysis.constants.isdisjoint(node.output)
    return NodeInFile(node.name or identity(node), node.op_type, None, is_folded)


def close_names(words: str, analysis: Analysis) -> list[str]:
    names = [node.name for node in analysis.nodes]
    return [name for name in names if words.lower() in name.lower()][:3] or get_close_matches(
        words[:200], names
    )
