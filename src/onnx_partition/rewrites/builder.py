"""Idioms that many rewrites share: casts, slices, and arithmetic on sizes that may be free."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from onnx import NodeProto, TensorProto

from onnx_partition.model.types import ELEMENT_NAMES, Dim, ValueType
from onnx_partition.model.walk import attribute
from onnx_partition.rewrites.elements import ELEMENT_NUMBERS, HALVES, holds
from onnx_partition.rewrites.emitter import Emitter, Operand
from onnx_partition.rewrites.nodes import require

LAST = 2**63 - 1
_FIRST_ALLOWZERO = 14


class Builder(Emitter):
    """What a rewrite is given to write its replacement with."""

    @cached_property
    def _measured(self) -> dict[str, tuple[str, int]]:
        """For each result of `dim`, the tensor and the axis."""
        return {}

    def narrowest(self, name: str) -> str:
        """The tensor from which this one came by casts that lost nothing; itself if there is none."""
        while (cast := self.producer(name, "Cast")) and holds(target_of(cast), self.type(cast.input[0]).name):
            name = cast.input[0]
        return name

    def cast(self, name: str, element: str) -> str:
        """Casts, looking through earlier casts that lost nothing."""
        if element not in (self.element(name), "string"):
            name = self.narrowest(name)
        return name if self.element(name) == element else self.op("Cast", name, to=ELEMENT_NUMBERS[element])

    def widened(self, name: str) -> str:
        """A 16-bit float in float32, in which the CPU's kernels compute it. Any other tensor as it is."""
        return self.cast(name, "float") if name and self.type(name).name in HALVES else name

    def plus(self, name: str, optional: str) -> str:
        return self.op("Add", name, optional) if optional else name

    def polynomial(self, x: str, terms: Sequence[float]) -> str:
        """`terms` are the coefficients, from the highest power down."""
        result = self.constant(terms[0], self.element(x))
        for term in terms[1:]:
            result = self.op("Add", self.op("Mul", result, x), term)
        return result

    def stack(self, names: Iterable[str], axis: int) -> str:
        return self.op("Concat", *(self.op("Unsqueeze", name, [axis]) for name in names), axis=axis)

    def slice(
        self, name: str, axis: int, start: Operand | int, end: Operand | int = LAST, step: int = 1
    ) -> str:
        bounds = ([bound] if isinstance(bound, int) else bound for bound in (start, end))
        return self.op("Slice", name, *bounds, [axis], None if step == 1 else [step])

    def transpose(self, name: str, order: Iterable[int]) -> str:
        order = list(order)
        return name if order == sorted(order) else self.op("Transpose", name, perm=order)

    def dim(self, name: str, axis: int) -> int | str:
        """A dimension: a number if it is fixed, or else a tensor of one element."""
        shape = self.type(name).shape or ()
        if -len(shape) <= axis < len(shape) and isinstance(fixed := shape[axis], int):
            return fixed
        size = self.op("Gather", self.op("Shape", name), [axis])
        self._measured[size] = name, axis
        return size

    def dims(self, name: str) -> list[int | str]:
        return [self.dim(name, axis) for axis in range(self.rank(name))]

    def count(self, size: int | str, start: int | str = 0) -> str:
        """`size` whole numbers from `start`, as int32, which more kernels take than int64."""
        if isinstance(size, int) and isinstance(start, int):
            return self.constant(np.arange(start, start + size), "int32")
        first, length = self.scalar(start), self.scalar(size)
        return self.op("Range", first, length if start == 0 else self.op("Add", first, length), 1)

    def scalar(self, dim: int | str) -> str:
        """A dimension as an int32 of rank 0. OpenVINO takes a Squeeze to that rank, and no Reshape."""
        if isinstance(dim, int):
            return self.constant(dim, "int32")
        single = self.op("Squeeze", dim, [0]) if self.type(dim).rank == 1 else self.reshape(dim)
        return self.cast(single, "int32")

    def number(self, dim: int | str, element: str) -> str:
        """A dimension as a tensor of one element, for arithmetic in that type."""
        return self.constant([dim], element) if isinstance(dim, int) else self.cast(dim, element)

    def join(self, *dims: int | str) -> str:
        """A shape tensor made of numbers and 1-D tensors."""
        if all(isinstance(dim, int) for dim in dims):
            return self.constant(list(dims), "int64")
        return self.op("Concat", *([dim] if isinstance(dim, int) else dim for dim in dims), axis=0)

    def sum(self, dims: Iterable[int | str]) -> int | str:
        result: int | str = 0
        for dim in dims:
            if isinstance(result, int) and isinstance(dim, int):
                result += dim
            elif dim != 0:
                result = dim if result == 0 else self.op("Add", result, dim)
        return result

    def product(self, dims: Iterable[int | str]) -> int | str:
        result: int | str = 1
        for dim in dims:
            if isinstance(result, int) and isinstance(dim, int):
                result *= dim
            elif dim != 1:
                result = dim if result == 1 else self.op("Mul", result, dim)
        return result

    def quotient(self, dim: int | str, by: int) -> int | str:
        return dim // by if isinstance(dim, int) else self.op("Div", dim, by)

    def reshape(self, name: str, *dims: int | str) -> str:
        """Reshapes to dimensions as `dim` gives them, any of which may be 0. A -1 needs fixed neighbours."""
        maybe_zero = [axis for axis, dim in enumerate(dims) if self._may_be_zero(dim)]
        if all(self._is_size_of(dims[axis], name, axis) for axis in maybe_zero):
            stated = (0 if axis in maybe_zero else dim for axis, dim in enumerate(dims))
            result = self.op("Reshape", name, self.join(*stated))
        elif len(maybe_zero) == 1:
            require(-1 not in dims)
            stated = (-1 if axis in maybe_zero else dim for axis, dim in enumerate(dims))
            result = self.op("Reshape", name, self.join(*stated))
        else:
            result = self.reshape_to(name, self.join(*dims))
        self.declare(result, ValueType(self.type(name).name, tuple(map(self._size_in, dims))))
        return result

    def reshape_to(self, name: str, shape: str) -> str:
        """Reshapes to a computed shape with no -1, in which 0 means 0."""
        if self.opset >= _FIRST_ALLOWZERO:
            return self.op("Reshape", name, shape, allowzero=1)
        # Here a 0 copies the input's size, so an empty input first gets a 0 wherever the shape has one.
        ones = self.op("Cast", self.op("Cast", shape, to=TensorProto.BOOL), to=TensorProto.INT64)
        return self.op("Reshape", self.op("Expand", self.op("Reshape", name, [-1]), ones), shape)

    def _may_be_zero(self, dim: int | str) -> bool:
        if isinstance(dim, int):
            return dim == 0
        return dim not in self._measured or not self.graph.facts.has_size(*self._measured[dim])

    def _is_size_of(self, dim: int | str, name: str, axis: int) -> bool:
        measured = self._measured.get(str(dim))
        return isinstance(dim, str) and measured is not None and self.same_size(*measured, name, axis)

    def _size_in(self, dim: int | str) -> Dim:
        if isinstance(dim, int):
            return dim if dim >= 0 else None
        name, axis = self._measured.get(dim, ("", 0))
        shape = self.type(name).shape
        return shape[axis] if shape else None


def saturates(cast: NodeProto) -> bool:
    """Whether a Cast to an 8-bit float has the default rounding, as those that `Builder.cast` makes do."""
    return bool(attribute(cast, "saturate", 1)) and attribute(cast, "round_mode", "up") == "up"


def target_of(cast: NodeProto) -> str:
    return ELEMENT_NAMES.get(attribute(cast, "to"), "")
