"""What a tensor owes to the model's inputs: its real shape, and whether it may be huge or empty."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from onnx import ModelProto

from onnx_partition.model.dims import fed_inputs, open_inputs
from onnx_partition.model.sizes import measure
from onnx_partition.model.symbolic import ModelFacts, infer_facts
from onnx_partition.model.typed_graph import Graph
from onnx_partition.model.types import UNKNOWN, Dim, ValueType

ALWAYS_EMPTY, NOTHING_SELECTED = "in every run", "if an earlier node selects nothing"
_SELECTING = frozenset({"Compress", "NonMaxSuppression", "NonZero"})
_COUNTING = frozenset({"ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "Range", "Shape", "Sign", "Size"})
"""Their results are small, however large their inputs' values are."""
_FIRST_ONLY = frozenset({
    "Compress", "CumSum", "Expand", "Gather", "GatherElements", "GatherND", "Pad", "ReduceMax", "ReduceMin",
    "ReduceProd", "ReduceSum", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Trilu", "Unsqueeze",
})  # fmt: skip
"""Only their first input holds values; the others are indices and sizes."""
_NARROW = frozenset({"bool", "int4", "uint4", "int8", "uint8", "int16", "uint16"})
_SMALL = re.compile("mask|position|length|seq_?len", re.IGNORECASE)
"""Inputs so named hold ones and zeros, or places in a tensor, as the indices of a Gather do."""
_CLAMPED = re.compile(r"\b(min|max)\(|#")
"""A size such as `min(1, seq)`, or one too long to be written out, may be the same in every real run."""
_FACTOR = re.compile(r"^\d+\*")
_COMPOUND = re.compile(r" [-+] |[(#]")


@dataclass(frozen=True)
class Lineage:
    """Each set is worked out when a rule first asks for it."""

    _proto: ModelProto
    _graph: Graph
    _types: Mapping[str, ValueType]
    _origins: Mapping[str, str]
    """The model's tensor for each that a change of layout made up."""
    defaults: Collection[str]
    """The inputs that have a default value. The optimiser may hand them back as plain initializers."""

    def shape(self, name: str) -> tuple[Dim, ...] | None:
        """A size that follows from named input dimensions is a text, and any other free one is None."""
        return self._types.get(self._origins.get(name, name), UNKNOWN).shape

    def completed(self, name: str, seen: ValueType) -> ValueType:
        """The runtime's type of a tensor, with the rank and the fixed sizes that only we can infer."""
        real = self._types.get(name, UNKNOWN).shape
        if real is None or seen.elements is not None or name in self._origins:
            return seen
        if seen.shape is None:
            return ValueType(seen.name, real)
        pairs = zip(seen.shape, real, strict=False)
        shape = tuple(
            ours if isinstance(ours, int) and not isinstance(size, int) else size for size, ours in pairs
        )
        return ValueType(seen.name, shape) if len(real) == len(seen.shape) else seen

    def stale_size(self, name: str, declared: tuple[Dim, ...]) -> str:
        """`seq is 8`, if a tensor is declared with a fixed size where its real one is free."""
        real = self.shape(name) or ()
        if len(real) != len(declared):
            return ""
        for axis, (claimed, size) in enumerate(zip(declared, real, strict=True)):
            if isinstance(claimed, int) and size is None:
                size = f"axis {axis} of `{name}`" if name in self.selected else self._named_size(name, axis)
            if isinstance(claimed, int) and isinstance(size, str) and not _CLAMPED.search(size):
                return f"{size} is {claimed}"
        return ""

    def emptiness(self, name: str, spared: str | None = None) -> str:
        """When a tensor has no elements, as in `if seq is 0`; with `spared`, while that one has some."""
        shape, other = self.shape(name) or (), self.shape(spared or "") or ()
        if 0 in other:
            return ""
        if 0 in shape:
            return ALWAYS_EMPTY
        if None in shape and None not in other:
            if name in self.selected and all(self._facts.has_size(name, axis) for axis in range(len(shape))):
                return ""  # Rows were joined to the selected ones.
            return NOTHING_SELECTED if name in self.selected else "if a free dimension is 0"
        if None in other and any(size not in (None, 1) for size in other):
            return ""  # Its unknown size may be the same one.
        # A sum, such as `past + seq`, is not 0 when one term is.
        kept = {factor for size in other if isinstance(size, str) for factor in size.split("*")}
        free = [size for size in shape if isinstance(size, str) and not _COMPOUND.search(size)]
        size = next((size for size in free if kept.isdisjoint(size.split("*"))), "")
        return size and f"if {_FACTOR.sub('', size)} is 0"

    @cached_property
    def outputs_vary(self) -> bool:
        """Whether a free size reaches an output, which shows that the model is meant for several sizes."""
        shapes = (self.shape(name) or () for name in self._graph.outputs if name not in self.selected)
        return any(not isinstance(size, int) for shape in shapes for size in shape)

    @cached_property
    def _facts(self) -> ModelFacts:
        return infer_facts(self._proto)

    def _named_size(self, name: str, axis: int) -> Dim:
        shape = self._with_names.get(name, UNKNOWN).shape
        return shape[axis] if shape else None

    @cached_property
    def _with_names(self) -> Mapping[str, ValueType]:
        """The types once each unnamed dimension of an input has a name, such as `image[2]`."""
        if not open_inputs(self._proto):
            return self._types
        named = ModelProto()
        named.CopyFrom(self._proto)
        for value in named.graph.input:
            for axis, size in enumerate(ValueType.from_proto(value.type).shape or ()):
                if size is None:
                    value.type.tensor_type.shape.dim[axis].dim_param = f"{value.name}[{axis}]"
        return measure(named).exact

    @cached_property
    def unbounded(self) -> set[str]:
        """The tensors computed from fed values, with no comparison, count, rounding or narrowing between."""
        wide = (name for name in self._graph.inputs if self._graph.type(name).name not in _NARROW)
        indices = {node.inputs[1] for node in self._graph.all_nodes() if node.key == "Gather"}
        found = {name for name in wide if name not in indices and not _SMALL.search(name)}
        for node in self._graph.all_nodes():
            sources = node.inputs[:1] if node.op_type in _FIRST_ONLY else node.reads
            kinds = [node.graph.type(name).name for name in (*node.inputs[:1], *node.outputs[:1])]
            rounds = node.op_type == "Cast" and "float" in kinds[0] and "int" in kinds[-1]
            if node.op_type not in _COUNTING and not rounds and not found.isdisjoint(sources):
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


def inputs_with_defaults(proto: ModelProto) -> set[str]:
    """Before IR 4 every weight had to be listed as an input, and none can be fed."""
    fed = {value.name for value in fed_inputs(proto)}
    return {value.name for value in proto.graph.input} - fed if proto.ir_version >= 4 else set()
