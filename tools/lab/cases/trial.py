"""A model with the inputs to run it on, and the drawing of one."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from onnx_partition.observe.inquiry import name_nodes

T = TypeVar("T")
Size = int | str
"""A number, a free dimension, or a sum such as `past+seq`."""
Sizes = Mapping[str, int]
Values = Callable[[np.random.Generator, tuple[int, ...], Sizes], Any]
FLOATS = ("float32", "float32", "float16")
NUMBERS = (*FLOATS, "float32", "int32", "int64", "int64")
ALL_NUMBERS = (*NUMBERS, *NUMBERS, "uint8", "int8", "uint32", "int16")
ANY = (*ALL_NUMBERS, "bool", "bool")
_OPSETS = (11, 12, 13, 13, 14, 16, 17, 17, 17, 18, 18, 19, 20, 21, 21, 22, 23)
_RANKS = (1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5, 5, 6, 7, 8)


@dataclass(frozen=True)
class Run:
    feeds: dict[str, np.ndarray]
    stress: str = ""
    """What is unusual in it, as a hazard's `needs` names it."""


@dataclass(frozen=True)
class Trial:
    name: str
    subject: str
    model: ModelProto
    runs: list[Run]
    """They share one session."""


@dataclass(frozen=True)
class _Input:
    name: str
    dtype: str
    shape: tuple[Size, ...]
    values: Values | None
    """None for data, which may be any numbers."""


@dataclass
class Draw:
    """A model under construction. Its free dimensions are fixed in half the models."""

    random: random.Random
    opset: int = 17
    nodes: list[NodeProto] = field(default_factory=list)
    declared: dict[str, Sequence[Size | None]] = field(default_factory=dict)
    """Shapes to declare in place of the inferred ones."""
    results: list[str] = field(default_factory=list)
    """Outputs of the model besides the tensors that nothing reads."""
    _inputs: list[_Input] = field(default_factory=list)
    _weights: list[TensorProto] = field(default_factory=list)
    _ranges: dict[str, Sequence[int]] = field(default_factory=dict)
    _emptiable: list[str] = field(default_factory=list)
    _types: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.opset = self.pick(*_OPSETS)
        self.free = self.chance(0.5)
        self.takes_large_values = True
        self._numbers = np.random.default_rng(self.random.getrandbits(32))

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, *choices: T) -> T:
        return self.random.choice(choices)

    def maybe(self, *choices: T, probability: float = 0.4) -> T | None:
        return self.pick(*choices) if self.chance(probability) else None

    def since(self, opset: int, value: T) -> T | None:
        return value if self.opset >= opset else None

    def needs_opset(self, opset: int) -> None:
        if self.opset < opset:
            self.opset = self.pick(*(later for later in _OPSETS if later >= opset))

    def dim(self, sizes: Sequence[int] = (1, 2, 3, 4, 5), empty: bool = True) -> str:
        """A dimension that takes two of these sizes in turn, and perhaps 0."""
        name = f"n{len(self._ranges)}"
        self._ranges[name] = self.random.sample(sizes, 2)
        if empty:
            self._emptiable.append(name)
        return name

    def shape(self, lowest: int = 1, highest: int = 8, free: bool = True) -> list[Any]:
        rank = self.pick(*(rank for rank in (0, *_RANKS) if lowest <= rank <= highest))
        sizes = (1, 2, 2, 3) if rank > 4 else (1, 2, 3, 4, 5, 6, 8)
        shape: list[Size] = [self.pick(*sizes) for _ in range(rank)]
        if free and rank:
            shape[self.pick(0, self.random.randrange(rank))] = self.dim()
        return shape

    def broadcast(self, shape: Sequence[Size]) -> list[Any]:
        """A shape that broadcasts to this one."""
        if self.chance(0.4):
            return list(shape)
        return [1 if self.chance(0.4) else size for size in shape[self.random.randint(0, len(shape)) :]]

    def axis(self, rank: int) -> int:
        return self.random.randrange(-rank, rank)

    def axes(self, rank: int) -> list[int]:
        chosen = self.random.sample(range(rank), self.random.randint(1, min(rank, 3)))
        return [axis - rank if self.chance(0.3) else axis for axis in chosen]

    def type_of(self, name: str) -> str:
        return self._types[name]

    def input(self, shape: Sequence[Size], dtype: str, values: Values | None = None) -> str:
        self._inputs.append(_Input(name := f"x{len(self._inputs)}", dtype, tuple(shape), values))
        self._types[name] = dtype
        return name

    def constant(self, numbers: Any, dtype: str = "int64") -> str:
        name = f"w{len(self._weights)}"
        self._weights.append(numpy_helper.from_array(np.asarray(numbers, dtype), name))
        self._types[name] = dtype
        return name

    def weight(
        self, shape: Sequence[Size], dtype: str, values: Values | None = None, fed: float = 0.2
    ) -> str:
        """An initializer; but an input by the chance `fed`, or if its shape is free."""
        if self.chance(fed) or any(isinstance(size, str) for size in shape):
            return self.input(shape, dtype, values or (lambda rng, sizes, _: _data(rng, sizes, dtype)))
        sizes = tuple(map(int, shape))
        numbers = values(self._numbers, sizes, {}) if values else _data(self._numbers, sizes, dtype)
        return self.constant(numbers, dtype)

    def setting(self, numbers: Any, dtype: str = "int64") -> str:
        """Axes, bounds and the like: now and then they are fed."""
        return self.weight(np.shape(numbers), dtype, lambda *_: numbers, fed=0.12)

    def nodes_of(
        self, op: str, inputs: Sequence[str | None], outputs: Sequence[Any], **attributes: Any
    ) -> list[str]:
        """Adds a node. `outputs` has each one's type, or None to omit it. `ms.` is com.microsoft."""
        names = [f"t{len(self.nodes)}_{slot}" if kind else "" for slot, kind in enumerate(outputs)]
        self._types |= dict(zip(names, outputs, strict=True))
        domain = "com.microsoft" if op.startswith("ms.") else None
        given = {name: value for name, value in attributes.items() if value is not None}
        self.nodes.append(
            helper.make_node(
                op.removeprefix("ms."), _trimmed(inputs), _trimmed(names), domain=domain, **given
            )
        )
        return names

    def node(self, op: str, *inputs: str | None, gives: str = "", **attributes: Any) -> str:
        """Adds a node with one output, of its first input's type unless it `gives` another."""
        return self.nodes_of(op, inputs, [gives or self._types[inputs[0] or ""]], **attributes)[0]

    def with_axes(self, op: str, x: str, axes: list[int] | None, since: int, **attributes: Any) -> str:
        """For operators whose axes were an attribute before opset `since`."""
        if self.opset < since:
            return self.node(op, x, axes=axes, **attributes)
        return self.node(op, x, self.setting(axes) if axes else None, **attributes)

    def finish(self, name: str, subject: str) -> Trial:
        first, second = ({key: sizes[turn] for key, sizes in self._ranges.items()} for turn in (0, 1))
        empty = first | {self.pick(*self._emptiable): 0} if self._emptiable else None
        if empty and not self.free and self.chance(0.08):
            first = empty
        runs = [self._run(first)]
        if self.free and self._ranges:
            runs.append(self._run(second))
        data = [each.dtype for each in self._inputs if each.values is None]
        if self.takes_large_values and (large := set(data) & {"int32", "uint32", "int64", *FLOATS}):
            runs.append(self._run(first, "large-value" if large <= set(FLOATS) else "large-integer"))
        if self.free and empty:
            runs.append(self._run(empty, "empty-tensor"))
        return Trial(name, subject, self._model(None if self.free else first), runs)

    def _run(self, sizes: Sizes, stress: str = "") -> Run:
        feeds = {}
        for each in self._inputs:
            shape = tuple(size_of(size, sizes) for size in each.shape)
            if each.values:
                numbers = each.values(self._numbers, shape, sizes)
            else:
                numbers = _data(self._numbers, shape, each.dtype, stress)
            feeds[each.name] = np.broadcast_to(numbers, shape).astype(each.dtype)
        return Run(feeds, stress)

    def _model(self, fixed: Sizes | None) -> ModelProto:
        def declare(name: str, shape: Sequence[Any] | None) -> onnx.ValueInfoProto:
            if fixed is not None and shape is not None:
                shape = [size and size_of(size, fixed) for size in shape]
            element = helper.np_dtype_to_tensor_dtype(np.dtype(self._types[name]))
            return helper.make_tensor_value_info(name, element, shape)

        read = {name for node in self.nodes for name in node.input} - set(self.results)
        outputs = [name for node in self.nodes for name in node.output if name and name not in read]
        graph = helper.make_graph(
            self.nodes,
            "trial",
            [declare(each.name, each.shape) for each in self._inputs],
            [declare(name, self.declared.get(name)) for name in outputs],
            self._weights,
            value_info=[declare(name, shape) for name, shape in self.declared.items() if name not in outputs],
        )
        imports = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=imports, ir_version=10)
        name_nodes(model)
        return model


def size_of(size: Size, sizes: Sizes) -> int:
    return sum(int(sizes.get(term, term)) for term in str(size).split("+"))


def between(low: float, high: float) -> Values:
    return lambda rng, shape, _: rng.uniform(low, high, shape)


def integers(low: int, high: Size) -> Values:
    """From `low` up to `high`, which is left out."""
    return lambda rng, shape, sizes: rng.integers(low, max(size_of(high, sizes), low + 1), shape)


def _data(rng: np.random.Generator, shape: tuple[int, ...], dtype: str, stress: str = "") -> Any:
    """Large floats are some hundreds. Large integers pass 2**24, and half the time an int64 passes 2**32."""
    kind = np.dtype(dtype).kind
    if kind == "f":
        return rng.standard_normal(shape) * (150 if stress == "large-value" else 1)
    if kind == "b":
        return rng.random(shape) < 0.5
    limit = 10
    if stress == "large-integer" and np.dtype(dtype).itemsize >= 4:
        limit = 2**40 if dtype == "int64" and rng.random() < 0.5 else 2**27
    return rng.integers(0 if kind == "u" else 1 - limit, limit, shape)


def _trimmed(names: Sequence[str | None]) -> list[str]:
    listed = [name or "" for name in names]
    while listed and not listed[-1]:
        listed.pop()
    return listed


Drawer = Callable[[Draw, str], object]
DRAWERS: dict[str, Drawer] = {}


def draws(subjects: str) -> Callable[[Drawer], Drawer]:
    """Registers a function that draws a model for each of these operators or patterns."""

    def register(function: Drawer) -> Drawer:
        DRAWERS.update(dict.fromkeys(subjects.split(), function))
        return function

    return register
