"""The types to declare where the graph is cut."""

import re
from collections.abc import Mapping
from functools import cached_property

from onnx import ModelProto, TensorProto, TypeProto, helper

from onnx_partition.model.dims import free_dims
from onnx_partition.model.shapes import infer_types
from onnx_partition.model.symbolic import infer_facts
from onnx_partition.model.types import UNKNOWN, Dim, ValueType


class BorderTypes:
    """Joins three sources: our own inference, which holds in every run; ONNX's; and the optimiser's.

    Ranks and sizes matter beyond the checker: they decide what folds in a stage, and what a provider takes.
    """

    def __init__(self, proto: ModelProto, optimised: Mapping[str, ValueType]) -> None:
        self._proto, self._optimised = proto, optimised

    @cached_property
    def _inferred(self) -> dict[str, TypeProto]:
        return infer_types(self._proto)

    @cached_property
    def _facts(self) -> dict[str, ValueType]:
        return infer_facts(self._proto).types

    @cached_property
    def _input_dims(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, free_dims(self._proto))) or "(?!)")

    def as_optimiser_knows(self, name: str) -> ValueType:
        return self._optimised.get(name) or self._by_onnx(name)

    def lost_by_onnx(self, name: str) -> bool:
        """Whether only our own inference knows the tensor's rank."""
        return self._by_onnx(name).shape is None and self._facts.get(name, UNKNOWN).shape is not None

    def value_type(self, name: str) -> ValueType:
        sure = self._facts.get(name, UNKNOWN)
        known = [sure, self._by_onnx(name), self._optimised.get(name, UNKNOWN)]
        element = next((kind.name for kind in known if kind.name), "")
        shapes = [kind.shape for kind in known if kind.shape is not None]
        if not shapes:
            return ValueType(element)
        alike = [shape for shape in shapes if len(shape) == len(shapes[0])]
        return ValueType(element, tuple(map(self._best_dim, zip(*alike, strict=True))))

    def type_proto(self, name: str) -> TypeProto | None:
        kind = self.value_type(name)
        if not kind.name:
            return None
        if kind.is_tensor:
            return helper.make_tensor_type_proto(TensorProto.DataType.Value(kind.name.upper()), kind.shape)
        return self._inferred.get(name) or _container(kind.name)

    def _by_onnx(self, name: str) -> ValueType:
        return ValueType.from_proto(self._inferred[name]) if name in self._inferred else UNKNOWN

    def _best_dim(self, dims: tuple[Dim, ...]) -> Dim:
        """An exporter may declare as fixed the size that it traced; one that follows an input is not."""
        if isinstance(dims[0], str) and self._input_dims.search(dims[0]):
            return dims[0]
        return next((dim for dim in dims if isinstance(dim, int)), dims[0])


def _container(name: str) -> TypeProto:
    """The type that a name such as `seq(map(int64,float))` stands for."""
    kind, _, inner = name.removesuffix(")").partition("(")
    if kind == "seq":
        return helper.make_sequence_type_proto(_container(inner))
    if kind == "optional":
        return helper.make_optional_type_proto(_container(inner))
    if kind == "map":
        key, _, value = inner.partition(",")
        return helper.make_map_type_proto(TensorProto.DataType.Value(key.upper()), _container(value))
    return helper.make_tensor_type_proto(TensorProto.DataType.Value(kind.upper() or "UNDEFINED"), None)
