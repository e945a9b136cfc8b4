"""A graph under construction, which knows the type and shape of each value in reach."""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx import FunctionProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

FLOAT, FLOAT16, DOUBLE = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE
INT32, INT64, BOOL = TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL
Shape = tuple[int | str, ...]


@dataclass(frozen=True)
class Value:
    name: str
    element: int
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    def is_like(self, other: "Value") -> bool:
        return (self.element, self.shape) == (other.element, other.shape)

    def declared(self) -> ValueInfoProto:
        return helper.make_tensor_value_info(self.name, self.element, self.shape)


@dataclass
class Builder:
    """Nested graphs share the model's weights. A function has none, and uses Constant nodes."""

    random: random.Random
    opset: int
    values: list[Value] = field(default_factory=list)
    nodes: list[NodeProto] = field(default_factory=list)
    weights: list[TensorProto] | None = field(default_factory=list)
    functions: list[FunctionProto] = field(default_factory=list)
    serial: Iterator[int] = field(default_factory=itertools.count)
    depth: int = 0

    def nested(self, *inputs: Value) -> "Builder":
        return replace(self, values=[*self.values, *inputs], nodes=[], depth=self.depth + 1)

    def function(self, *inputs: Value) -> "Builder":
        return replace(self, values=list(inputs), nodes=[], weights=None, depth=self.depth + 1)

    def fresh(self, prefix: str, element: int, shape: Sequence[int | str]) -> Value:
        return Value(f"{prefix}{next(self.serial)}", element, tuple(shape))

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def add(
        self,
        op_type: str,
        *inputs: Value | None,
        element: int | None = None,
        shape: Sequence[int | str] | None = None,
        more_outputs: Sequence[Value] = (),
        **attributes: Any,
    ) -> Value:
        """Adds a node, whose result is like its first input unless `element` or `shape` says otherwise."""
        first = inputs[0] if inputs and inputs[0] else Value("", FLOAT, ())
        result = self.fresh(
            op_type.lower(), element or first.element, first.shape if shape is None else shape
        )
        names = [value.name if value else "" for value in inputs]
        outputs = [value.name for value in (result, *more_outputs)]
        self.nodes.append(helper.make_node(op_type, names, outputs, f"n_{result.name}", **attributes))
        self.values += [*more_outputs, result]
        return result

    def with_axes(self, op_type: str, value: Value, axes: list[int], since: int, **more: Any) -> Value:
        """For operators whose axes were an attribute before opset `since`."""
        if self.opset < since:
            return self.add(op_type, value, axes=axes, **more)
        return self.add(op_type, value, self.constant(axes), **more)

    def constant(self, numbers: Any, element: int = INT64) -> Value:
        array = np.asarray(numbers).astype(helper.tensor_dtype_to_np_dtype(element))
        value = self.fresh("w", element, array.shape)
        if self.weights is None or (array.size < 8 and self.chance(0.2)):
            tensor = numpy_helper.from_array(array)
            self.nodes.append(helper.make_node("Constant", [], [value.name], f"n_{value.name}", value=tensor))
        else:
            self.weights.append(numpy_helper.from_array(array, value.name))
        return value

    def weight(self, element: int, shape: Sequence[int | str]) -> Value:
        """Half the time, one that another node reads already."""
        alike = [w for w in self.weights or () if (w.data_type, list(w.dims)) == (element, list(shape))]
        if alike and self.chance(0.5):
            return Value(self.random.choice(alike).name, element, tuple(shape))
        numbers = np.random.default_rng(self.random.getrandbits(32)).uniform(0.5, 3, [int(n) for n in shape])
        return self.constant(numbers, element)

    def partner(self, value: Value) -> Value:
        """A value like this one: itself if there is no other."""
        return self.random.choice([v for v in self.values if v.is_like(value) and v != value] or [value])
