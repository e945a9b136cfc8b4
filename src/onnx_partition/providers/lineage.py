"""What a tensor owes to the model's inputs: its real shape, and whether it may be huge or empty."""

from collections.abc import Mapping
from functools import cached_property

from onnx_partition.model.typed_graph import Graph
from onnx_partition.model.types import UNKNOWN, Dim, ValueType

_SELECTING = frozenset({"Compress", "NonMaxSuppression", "NonZero"})
_COUNTING = frozenset({"ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "Shape", "Sign", "Size"})
"""Their results are small, however large their inputs' values are."""
_FIRST_ONLY = frozenset({
    "Compress", "CumSum", "Expand", "Gather", "GatherElements", "GatherND", "Pad", "ReduceMax", "ReduceMin",
    "ReduceProd", "ReduceSum", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Trilu", "Unsqueeze",
})  # fmt: skip
"""Only their first input holds values; the others are indices and sizes."""
_NARROW = frozenset({"bool", "int4", "uint4", "int8", "uint8", "int16", "uint16"})


class Lineage:
    """Each set is worked out when a rule first asks for it."""

    def __init__(self, graph: Graph, types: Mapping[str, ValueType]) -> None:
        self._graph, self._types = graph, types

    def shape(self, name: str) -> tuple[Dim, ...] | None:
        """A size that follows from named input dimensions is a text, and any other free one is None."""
        return self._types.get(name, UNKNOWN).shape

    @cached_property
    def unbounded(self) -> set[str]:
        """The tensors computed from fed values, with no comparison, count or narrow type on the way."""
        found = {name for name in self._graph.inputs if self._graph.type(name).name not in _NARROW}
        for node in self._graph.all_nodes():
            sources = node.inputs[:1] if node.op_type in _FIRST_ONLY else node.reads
            if node.op_type not in _COUNTING and not found.isdisjoint(sources):
                results = node.outputs[:1] if node.op_type in ("MaxPool", "TopK") else node.outputs
                found.update(name for name in results if name and node.graph.type(name).name not in _NARROW)
        return found

    @cached_property
    def selected(self) -> set[str]:
        """The tensors with as many rows as some node found, such as a detector's boxes."""
        found: set[str] = set()
        for node in self._graph.all_nodes():
            if node.op_type in _SELECTING or not found.isdisjoint(node.reads):
                found.update(name for name in node.outputs if name and None in (self.shape(name) or ()))
        return found
