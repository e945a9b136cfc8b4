"""The result of a prediction, which every other part reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from onnx_partition.analysis import document
from onnx_partition.analysis.decoder import Decoder
from onnx_partition.analysis.document import FORMAT, Document
from onnx_partition.analysis.records import (
    CPU,
    Copy,
    Edge,
    Fallback,
    GraphPath,
    Group,
    Hazard,
    PlacedNode,
    crossings_among,
    total_bytes,
)
from onnx_partition.errors import InputError
from onnx_partition.model.types import ValueType
from onnx_partition.providers.target import Target

if TYPE_CHECKING:
    import networkx

__all__ = [
    "CPU", "Analysis", "Copy", "Fallback", "GraphPath", "Group", "Hazard", "PlacedNode", "crossings_among",
    "fallback_nodes", "placed_indices", "summary_document", "total_bytes",
]  # fmt: skip


@dataclass(frozen=True)
class Analysis:
    """Where ONNX Runtime puts each node of one model on one target, and what that costs."""

    model: str
    target: Target
    optimizer: str | None
    """The ONNX Runtime version that optimised the graph; None if it was analyzed as written."""
    nodes: tuple[PlacedNode, ...]
    """In ONNX Runtime's running order; a nested graph's nodes follow the node that holds it."""
    copies: tuple[Copy, ...]
    fallbacks: tuple[Fallback, ...]
    """Most harmful first."""
    hazards: tuple[Hazard, ...]
    groups: tuple[Group, ...]
    partitions: tuple[Group, ...]
    """Connected runs of one provider, with no cycle between them. Every node is in exactly one."""
    notes: tuple[str, ...] = ()
    """What limits this prediction: another optimiser release, unchecked rules and the like."""
    open_inputs: tuple[str, ...] = ()
    """The inputs with a free dimension that has no name, which only `shapes` can fix."""
    free_dims: tuple[str, ...] = ()
    """The inputs' symbolic dimensions that no `dims` fixed."""
    types: Mapping[str, ValueType] = field(default_factory=dict, repr=False)
    nominal_bytes: Mapping[str, int] = field(default_factory=dict, repr=False)
    constants: frozenset[str] = field(default=frozenset(), repr=False)
    """Tensors that are initializers after optimisation, and so are never copied in a run."""
    edges: tuple[Edge, ...] = field(default=(), repr=False)
    """In the order of their readers."""
    decoder: Decoder | None = field(default=None, repr=False)
    """For a model with a key/value cache."""
    branches: Mapping[str, bool] = field(default_factory=dict, repr=False)
    """For estimates: the branches that are known to run or not to, by their level in a `GraphPath`."""

    @cached_property
    def producers(self) -> Mapping[str, int]:
        """For each tensor that a node makes, that node's index."""
        return {name: index for index, node in enumerate(self.nodes) for name in node.outputs if name}

    @property
    def crossings(self) -> tuple[Copy, ...]:
        return crossings_among(self.copies)

    @property
    def errors(self) -> tuple[Hazard, ...]:
        return tuple(hazard for hazard in self.hazards if hazard.severity == "error")

    def flops(self, provider: str | None = None) -> float:
        """Estimated arithmetic on one provider, by its full name, or on all."""
        return sum(node.flops for node in self.nodes if provider in (None, node.provider))

    def to_dict(self) -> dict[str, Any]:
        """The JSON report."""
        return {
            "format": FORMAT,
            "model": self.model,
            "target": document.of_target(self.target),
            "optimizer": self.optimizer,
            "summary": summary_document(self),
            "notes": list(self.notes),
            "free_dims": list(self.free_dims),
            "open_inputs": list(self.open_inputs),
            "decoder": self.decoder and self.decoder.to_dict(),
            "hazards": [document.of_hazard(hazard) for hazard in self.hazards],
            "fallbacks": [document.of_fallback(fallback) for fallback in self.fallbacks],
            "copies": [document.of_copy(copy) for copy in self.copies],
            "partitions": [document.of_group(group) for group in self.partitions],
            "groups": [document.of_group(group) for group in self.groups],
            "nodes": [document.of_node(node) for node in self.nodes],
        }

    def to_networkx(self, level: Literal["nodes", "partitions"] = "nodes") -> "networkx.DiGraph[Any]":
        """The acyclic graph of the nodes by name, or of the partitions by index.

        A node has `provider`, `op_type`, `partition` and `index`; a partition has `provider`, `graph` and
        `nodes`. An edge has `tensors`, their names as one text in `tensor`, their `bytes` (None if a size is
        unknown), and `copied` if any of them is.
        """
        from onnx_partition.analysis.digraph import DigraphBuilder  # networkx is slow to import.

        builder = DigraphBuilder(self.nodes, self.edges, self.copies, self.types)
        if level == "nodes":
            return builder.of_nodes()
        if level == "partitions":
            return builder.of_partitions(self.partitions)
        raise InputError(f"to_networkx gives the graph of 'nodes' or of 'partitions', not of {level!r}")


def summary_document(analysis: Analysis) -> Document:
    """The totals that budgets and comparisons read."""
    crossings = analysis.crossings
    return {
        "nodes": len(analysis.nodes),
        "fallback_nodes": len(fallback_nodes(analysis)),
        "partitions": len(analysis.partitions),
        "crossings": len(crossings),
        "crossing_bytes": total_bytes(crossings),
        "errors": len(analysis.errors),
        "providers": [
            {
                "provider": provider.name,
                "nodes": sum(node.provider == provider.name for node in analysis.nodes),
                "flops": round(analysis.flops(provider.name)),
                "partitions": sum(part.provider == provider.name for part in analysis.partitions),
                "groups": sum(group.provider == provider.name for group in analysis.groups),
            }
            for provider in analysis.target.providers
        ],
    }


def fallback_nodes(analysis: Analysis) -> list[PlacedNode]:
    """The nodes that fell back to the CPU, harmless shape arithmetic apart."""
    return [
        node
        for node in analysis.nodes
        if node.provider == CPU
        and node.fallback is not None
        and not analysis.fallbacks[node.fallback].harmless
    ]


def placed_indices(analysis: Analysis) -> dict[int, int]:
    """For each node of the file that is left, by its position: the index of the node that runs it.

    That is the node itself, or else the one that absorbed it, or else the last that was made in its place.
    """
    ranked = [
        (origin is node.origins[0] and not node.added, not node.added, index, origin.position)
        for index, node in enumerate(analysis.nodes)
        for origin in node.origins
    ]
    return {position: index for _, _, index, position in sorted(ranked)}
