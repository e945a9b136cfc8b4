"""Keeps ONNX Runtime from sharing a buffer between tensors that only seem to have one shape.

It goes by the names of dimensions, and fails in the run where two with one name differ. A model may run
only by luck, so the tensors that a rewrite adds to it get names of their own.
"""

from collections import Counter
from functools import cached_property

from onnx import GraphProto, NodeProto, TypeProto, ValueInfoProto

from onnx_partition.model.index import ModelIndex
from onnx_partition.model.shapes import infer_types, type_proto
from onnx_partition.model.types import ValueType
from onnx_partition.rewrites.builder import Builder


class DimensionNames:
    def __init__(self, graph: ModelIndex) -> None:
        self._graph = graph
        shapes = (ValueType.from_proto(value.type).shape or () for value in graph.proto.graph.input)
        self._uses = Counter(size for shape in shapes for size in shape if isinstance(size, str))
        self.are_shared = max(self._uses.values(), default=0) > 1

    def declare(self, g: Builder, node: NodeProto, body: GraphProto) -> None:
        """Describes in `body` the tensors of the replacement for `node` that `g` holds."""
        if not self.are_shared:
            return
        made = [name for each in g.nodes for name in each.output if name in g.emitted]
        added = [name for name in made if name not in node.output and _is_free(g.type(name))]
        if not added:
            return
        body.value_info.extend(with_own_names(name, g.type(name)) for name in added)
        # The node's inputs now die sooner, so that another of its tensors could be given the buffer of one.
        own = [name for name in (*node.input, *node.output) if _is_free(self._as_inferred(name))]
        mistakable = {name for name in own if any(self._only_looks_like(name, other) for other in own)}
        local = {name for each in body.node for name in each.output} if mistakable else set(node.output)
        for name in dict.fromkeys(own):
            if name not in local or name in self._graph.outputs or not self._graph.is_used(name):
                continue
            if name in mistakable:
                described = _entry(body, name)
                described.CopyFrom(with_own_names(name, self._as_inferred(name)))
            elif name in node.output and not (described := _entry(body, name)).HasField("type"):
                # The optimiser's fusions rely on the names that its readers saw before.
                described.type.CopyFrom(type_proto(self._as_inferred(name)))

    def _only_looks_like(self, first: str, second: str) -> bool:
        looks_alike = self._as_inferred(first) == self._as_inferred(second)
        return looks_alike and not self._graph.facts.same_shape(first, second)

    def _as_inferred(self, name: str) -> ValueType:
        """With the sizes that ONNX Runtime knows: numbers, and the inputs' names."""
        found = ValueType.from_proto(self._inferred.get(name, TypeProto()))
        sizes = (size if isinstance(size, int) or size in self._uses else None for size in found.shape or ())
        return ValueType(found.name, found.shape and tuple(sizes))

    @cached_property
    def _inferred(self) -> dict[str, TypeProto]:
        return infer_types(self._graph.proto)


def _entry(body: GraphProto, name: str) -> ValueInfoProto:
    found = next((value for value in body.value_info if value.name == name), None)
    return found or body.value_info.add(name=name)


def _is_free(found: ValueType) -> bool:
    return bool(found.name and found.shape) and found.elements is None


def with_own_names(name: str, found: ValueType) -> ValueInfoProto:
    sizes = tuple(f"{name}_{axis}" for axis in range(found.rank or 0))
    return ValueInfoProto(name=name, type=type_proto(ValueType(found.name, sizes)))
