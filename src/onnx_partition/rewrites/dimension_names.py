"""Keeps ONNX Runtime from sharing a buffer between tensors that only seem to have one shape.

It goes by the names of dimensions, and fails in the run where two with one name differ. A model may have got
away with that, so the tensors that a rewrite adds to it get names of their own.
"""

from collections import Counter
from functools import cached_property

from onnx import GraphProto, TypeProto, ValueInfoProto

from onnx_partition.model.shapes import infer_types, type_proto
from onnx_partition.model.types import ValueType
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.graph import Graph


class DimensionNames:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        shapes = (ValueType.from_proto(value.type).shape or () for value in graph.proto.graph.input)
        self._uses = Counter(size for shape in shapes for size in shape if isinstance(size, str))

    def declare(self, g: Builder, results: list[str], body: GraphProto) -> None:
        """Describes in `body` the tensors of the replacement that `g` holds."""
        if max(self._uses.values(), default=0) < 2:
            return
        added = [
            name for node in g.nodes for name in node.output if name in g.emitted and name not in results
        ]
        free = [name for name in added if g.type(name).shape and g.type(name).elements is None]
        for name in free:
            sizes = tuple(f"{name}_{axis}" for axis in range(g.rank(name)))
            body.value_info.append(
                ValueInfoProto(name=name, type=type_proto(ValueType(g.type(name).name, sizes)))
            )
        # What follows must see the names that it saw before, on which the optimiser's fusions rely.
        described = {value.name for value in (*body.value_info, *body.output)} if free else set(results)
        for name in results:
            before = (
                ValueType.from_proto(self._inferred.get(name, TypeProto())) if name not in described else None
            )
            if before and before.name and before.shape:
                kept = tuple(size if size in self._uses else None for size in before.shape)
                body.value_info.append(
                    ValueInfoProto(name=name, type=type_proto(ValueType(before.name, kept)))
                )

    @cached_property
    def _inferred(self) -> dict[str, TypeProto]:
        return infer_types(self._graph.proto)
