"""The types that a stage declares.

A session refuses an input that differs from its declaration. Its optimiser folds the sizes that are declared,
and tensors whose sizes have one name share a buffer. So a stage declares only what holds in every run of
the whole model, which the exporter's value_info, the defaults of inputs and a shared name need not.
"""

import copy
from collections.abc import Mapping
from functools import cached_property

from onnx import ModelProto, NodeProto, TypeProto, ValueInfoProto

from onnx_partition.model.dims import free_dims
from onnx_partition.model.functions import local_functions
from onnx_partition.model.order import node_reads, running_order
from onnx_partition.model.schemas import find_schema
from onnx_partition.model.shapes import infer_types, refuses_inputs
from onnx_partition.model.symbolic import ModelFacts, infer_facts
from onnx_partition.model.types import UNKNOWN, Dim, ValueType
from onnx_partition.model.walk import all_nodes, opsets, subgraphs


class BorderTypes:
    """Shapes come from our own inference. ONNX's and the optimiser's fill in the element types.

    Ranks and sizes matter beyond the checker: they decide what folds in a stage, and what a provider takes.
    """

    def __init__(self, proto: ModelProto, optimised: Mapping[str, ValueType]) -> None:
        self._proto, self._optimised = proto, optimised
        self._functions = local_functions(proto)

    def value_type(self, name: str) -> ValueType:
        """The type that a tensor has in every run."""
        proven = self._facts.type(name)
        if proven.name and proven.shape is not None:
            return ValueType(proven.name, tuple(map(self._named, proven.shape)))
        known = [proven, self._by_onnx(name), self._optimised.get(name, UNKNOWN)]
        element = next((kind.name for kind in known if kind.name), "")
        ranks = [kind.rank for kind in known if kind.rank is not None]
        if ranks and name in self._behind_unknown_operators:
            return ValueType(element, (None,) * ranks[-1])
        return ValueType(element)

    def declared(self, name: str) -> ValueType:
        """The type that a stage declares for it, which may be vaguer."""
        return self._withheld.get(name) or self.value_type(name)

    def as_input(self, value: ValueInfoProto) -> ValueInfoProto:
        """One of the model's inputs, with a name of its own for each dimension that shares one."""
        value = copy.deepcopy(value)
        sizes = self.value_type(value.name).shape or ()
        for dim, size in zip(value.type.tensor_type.shape.dim, sizes, strict=False):
            if dim.dim_param and isinstance(size, str):
                dim.dim_param = size
        return value

    def lost_by_onnx(self, name: str) -> bool:
        """Whether only our own inference knows the tensor's rank."""
        return self._by_onnx(name).shape is None and self._facts.type(name).shape is not None

    @cached_property
    def _inferred(self) -> dict[str, TypeProto]:
        return infer_types(self._proto)

    @cached_property
    def _facts(self) -> ModelFacts:
        return infer_facts(self._proto)

    def _by_onnx(self, name: str) -> ValueType:
        return ValueType.from_proto(self._inferred[name]) if name in self._inferred else UNKNOWN

    @cached_property
    def _dim_names(self) -> dict[Dim, str]:
        """The user's names for the inputs' sizes. A second `batch` becomes `batch_2`."""
        names: dict[Dim, str] = {}
        taken = set(free_dims(self._proto))
        for value in self._proto.graph.input:
            sizes = self._facts.type(value.name).shape or ()
            for dim, size in zip(value.type.tensor_type.shape.dim, sizes, strict=False):
                if dim.dim_param and isinstance(size, str) and size not in names:
                    name, number = dim.dim_param, 1
                    while name in names.values() or (number > 1 and name in taken):
                        number += 1
                        name = f"{dim.dim_param}_{number}"
                    names[size] = name
        return names

    def _named(self, size: Dim) -> Dim:
        if size in self._dim_names:
            return self._dim_names[size]
        return None if size in self._dim_names.values() else size

    @cached_property
    def _withheld(self) -> dict[str, ValueType]:
        """Vaguer types for what leads to a nested graph, if the true ones would keep a stage from loading.

        A session infers the branches that never run too, and refuses one that is invalid at a size that it
        knows. The whole model loads because it does not know that size.
        """
        vague_sizes: set[str] = set()
        vague_ranks: set[str] = set()
        withheld = {}
        for node in reversed(list(running_order(self._proto.graph))):
            for name in vague_sizes.intersection(node.output):
                kind = self._sizes_known_to_onnx(name)
                withheld[name] = (
                    ValueType(kind.name) if name in vague_ranks and self.lost_by_onnx(name) else kind
                )
            nested = (inner for _, graph in subgraphs(node) for inner in all_nodes(graph))
            invalid = [inner for inner in nested if self._is_invalid(inner, sized=True)]
            if invalid or self._calls_nested_graphs(node) or vague_sizes.intersection(node.output):
                vague_sizes.update(filter(None, node_reads(node)))
            if vague_ranks.intersection(node.output) or any(
                self._is_invalid(inner, sized=False) for inner in invalid
            ):
                vague_ranks.update(node_reads(node))
        return withheld

    def _calls_nested_graphs(self, node: NodeProto) -> bool:
        """Whether it calls a function with a nested graph. Inference does not reach those, to clear them."""
        function = self._functions.get((node.domain, node.op_type, node.overload))
        return function is not None and any(
            any(subgraphs(inner)) or self._calls_nested_graphs(inner) for inner in function.node
        )

    def _sizes_known_to_onnx(self, name: str) -> ValueType:
        kind, known = self.value_type(name), self._by_onnx(name).shape or ()
        sizes = (
            size if isinstance(size, str) or known[axis : axis + 1] == (size,) else None
            for axis, size in enumerate(kind.shape or ())
        )
        return kind if kind.shape is None else ValueType(kind.name, tuple(sizes))

    def _is_invalid(self, node: NodeProto, sized: bool) -> bool:
        """Whether its operator refuses the ranks of its inputs or, if `sized`, their sizes."""
        types = {name: self._facts.type(name) for name in node.input if name}
        if not sized:
            types = {
                name: ValueType(kind.name, kind.shape and (None,) * len(kind.shape))
                for name, kind in types.items()
            }
        values = {name: value for name in types if (value := self._facts.constant(name)) is not None}
        return refuses_inputs(node, opsets(self._proto).get("", 1), types, values)

    @cached_property
    def _behind_unknown_operators(self) -> set[str]:
        """The tensors whose rank is unknown only because nothing but the file describes some operator."""
        versions = opsets(self._proto)
        found: set[str] = set()
        for node in running_order(self._proto.graph):
            rankless = {name for name in node.input if name and self._facts.type(name).shape is None}
            is_known = (node.domain, node.op_type, node.overload) in self._functions or find_schema(
                node.domain, node.op_type, versions.get(node.domain, 1)
            )
            if rankless <= found and (rankless or not is_known):
                found.update(node.output)
        return found
