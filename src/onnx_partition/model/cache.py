"""Recognises a decoder's key/value cache, and the sizes of the steps in which the decoder runs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from onnx import ModelProto, NodeProto

from onnx_partition.model.dims import fed_inputs, fix_dims
from onnx_partition.model.inference.nominal import nominal_shapes
from onnx_partition.model.io.files import Model
from onnx_partition.model.order import node_reads
from onnx_partition.model.types import UNKNOWN, ValueType
from onnx_partition.model.walk import all_nodes, attribute, operator_key, top_bodies

TOKENS = 128
"""The length of the prompt in estimates, and so of the cache in the step after it."""
_SIDES = re.compile(r"key_?values|past|present|updated|new|next|output|input|out|in|[\W_]")
_CACHE_NAME, _SWITCH = re.compile(r"past|cache|kv", re.I), re.compile(r"use_?(cache|past)", re.I)
_OF_ENCODER, _TOTAL = re.compile(r"encoder|cross", re.I), re.compile(r"total|past.*\+|\+.*past", re.I)
_TOKENS_NAME = re.compile(r"ids|token|inputs_embeds", re.I)
_PAST_SLOTS = {
    "Attention": {1: 4, 2: 5},
    operator_key("com.microsoft", "Attention"): {1: 4},
    operator_key("com.microsoft", "GroupQueryAttention"): {1: 3, 2: 4},
    operator_key("com.microsoft", "MultiHeadAttention"): {1: 6, 2: 7},
}
"""For each output that is a present, the input that is its past."""
_Axis = tuple[str, int]


@dataclass(frozen=True, slots=True)
class CacheTensor:
    past: str
    present: str | None
    """None if the model only reads it, as it does an encoder's keys."""
    axis: int | None
    """The axis that grows with each token, if one does."""


@dataclass(frozen=True)
class Cache:
    tensors: tuple[CacheTensor, ...]
    roles: Mapping[_Axis, str]
    """The inputs' axes that count tokens: the `new` ones, the `past` ones, or their `total`."""
    switch: str | None
    """In a merged decoder, the input that picks the branch which reads the cache."""

    def varying(self, inputs: Mapping[str, ValueType]) -> dict[_Axis, str]:
        """The axes that are still free and differ from step to step, with their names."""
        dims = {(name, axis): (inputs[name].shape or ())[axis] for name, axis in self.roles if name in inputs}
        free = {place: dim for place, dim in dims.items() if not isinstance(dim, int)}
        if all(self.roles[place] == "new" for place in free):
            return {}  # With a cache of fixed length, a model for each step is the usual form.
        return {(name, axis): dim or f"axis {axis} of {name}" for (name, axis), dim in free.items()}


@dataclass(frozen=True)
class StepSizes:
    new: int
    past: int
    shapes: Mapping[str, tuple[int, ...]]


def input_types(proto: ModelProto) -> dict[str, ValueType]:
    return {value.name: ValueType.from_proto(value.type) for value in fed_inputs(proto)}


def find_cache(proto: ModelProto) -> Cache | None:
    """A past is an input that comes out again as a present: the graph shows it, or else their names do."""
    inputs = input_types(proto)
    large = {name: kind for name, kind in inputs.items() if (kind.rank or 0) > 2}
    if not large or len(proto.graph.output) < 2:
        return None
    found = {tensor.past: tensor for tensor in chain(_by_name(proto, large), _by_graph(proto, large))}
    if not any(tensor.axis is not None or "past" in tensor.past.lower() for tensor in found.values()):
        return None
    nodes = (node for body in top_bodies(proto) for node in all_nodes(body))
    if not any(node.op_type == "Softmax" or node.op_type.endswith("Attention") for node in nodes):
        return None
    read = {name for node in proto.graph.node for name in node_reads(node)}
    held = {name: CacheTensor(name, None, None) for name in large if "past" in name.lower()} | found
    tensors = tuple(held[name] for name in inputs if name in held and name in read)
    switch = next((name for name in inputs if inputs[name].name == "bool" and _SWITCH.search(name)), None)
    return Cache(tensors, _roles(inputs, held), switch) if tensors else None


def _by_name(proto: ModelProto, inputs: Mapping[str, ValueType]) -> Iterator[CacheTensor]:
    outputs = {_SIDES.sub("", value.name.lower()): value for value in proto.graph.output}
    for name, past in inputs.items():
        output = outputs.get(_SIDES.sub("", name.lower())) if _CACHE_NAME.search(name) else None
        present = ValueType.from_proto(output.type) if output else UNKNOWN
        if output and present.name == past.name and present.rank in (None, past.rank):
            yield CacheTensor(name, output.name, None if _OF_ENCODER.search(name) else _grown(past, present))


def _grown(past: ValueType, present: ValueType) -> int | None:
    """The length's axis. Where the dimensions' names don't tell, it is the one before a head's size."""
    shape = past.shape or ()
    free = [axis for axis, dim in enumerate(shape) if axis and not isinstance(dim, int)]
    named = [axis for axis in free if "past" in str(shape[axis]).lower()]
    changed = [axis for axis in free if present.shape and present.shape[axis] != shape[axis]]
    usual = [axis for axis in free if axis == len(shape) - 2]
    return next(iter(named or (changed if len(changed) == 1 else usual)), None)


def _by_graph(proto: ModelProto, inputs: Mapping[str, ValueType]) -> Iterator[CacheTensor]:
    producers = {name: node for node in proto.graph.node for name in node.output}

    def source(name: str) -> str:
        while (node := producers.get(name)) and node.op_type in ("Identity", "Cast"):
            name = node.input[0]
        return name

    def is_attended_to(name: str) -> bool:
        return any(name in node.input and node.op_type != "Identity" for node in proto.graph.node)

    for output in proto.graph.output:
        present = source(output.name)
        if (node := producers.get(present)) and (grown := _grows(node, present)):
            past = source(grown[0])
            shape = inputs.get(past, UNKNOWN).shape or ()
            is_free = -len(shape) <= grown[1] < len(shape) and not isinstance(shape[grown[1]], int)
            if is_free and (node.op_type != "Concat" or is_attended_to(present)):
                yield CacheTensor(past, output.name, grown[1] % len(shape))


def _grows(node: NodeProto, present: str) -> _Axis | None:
    """The input that the node extends into this output, and along which axis."""
    if node.op_type == "Concat" and len(node.input) == 2:
        return node.input[0], attribute(node, "axis", 0)
    slot = _PAST_SLOTS.get(operator_key(node.domain, node.op_type), {}).get(node.output[:].index(present))
    return (node.input[slot], -2) if slot is not None and slot < len(node.input) else None


def _roles(inputs: Mapping[str, ValueType], cache: Mapping[str, CacheTensor]) -> dict[_Axis, str]:
    roles = {(tensor.past, tensor.axis): "past" for tensor in cache.values() if tensor.axis is not None}
    others = {
        name: kind.shape
        for name, kind in inputs.items()
        if kind.shape and len(kind.shape) > 1 and name not in cache and not _OF_ENCODER.search(name)
    }
    candidates = [name for name in others if not re.search("mask|position", name, re.I)]
    tokens = next(chain(filter(_TOKENS_NAME.search, candidates), candidates), None)
    named = {(inputs[name].shape or ())[axis]: "past" for name, axis in roles}
    named |= {others[tokens][1]: "new"} if tokens else {}
    for name, shape in others.items():
        for axis, dim in enumerate(shape):
            if ("mask" in name.lower() and axis == len(shape) - 1) or _TOTAL.search(str(dim)):
                roles[name, axis] = "total"
            elif axis == 1 and (name == tokens or (len(shape) == 2 and dim is None)):
                roles[name, axis] = "new"
            elif isinstance(dim, str) and dim in named:
                roles[name, axis] = named[dim]
    return roles


def step_sizes(model: Model, cache: Cache, inputs: Mapping[str, ValueType]) -> list[StepSizes]:
    """The prompt's step and one token's, as far as the sizes and constants that are fixed allow both."""
    shapes = {name: list(shape) for name, shape in nominal_shapes(inputs).items()}
    for tensor in cache.tensors:  # Exports leave the size of a head free, though the weights decide it.
        found = model.facts.type(tensor.present or "").shape or ()
        declared = inputs.get(tensor.past, UNKNOWN).shape or ()
        if found and declared and isinstance(found[-1], int) and not isinstance(declared[-1], int):
            shapes[tensor.past][-1] = found[-1]
    dims = {(name, axis): (inputs[name].shape or ())[axis] for name, axis in cache.roles if name in inputs}
    fixed = {cache.roles[place]: dim for place, dim in dims.items() if isinstance(dim, int)}
    counts = [fixed["new"]] if "new" in fixed else [TOKENS, 1]
    for name, value in model.interface.constants.items():
        if _SWITCH.search(name):
            counts = counts[-1:] if value.any() else counts[:1]
    held = max((shapes[tensor.past][-2] for tensor in cache.tensors if tensor.past in shapes), default=0)
    steps = []
    for new in counts:
        usual = max(fixed["total"] - new, 0) if "total" in fixed else TOKENS if new == 1 else 0
        past = fixed.get("past", usual) if "past" in cache.roles.values() else held
        sizes = {"new": new, "past": past, "total": past + new}
        for (name, axis), dim in dims.items():
            shapes[name][axis] = dim if isinstance(dim, int) else sizes[cache.roles[name, axis]]
        known = {name: tuple(shape) for name, shape in shapes.items() if inputs[name].shape is not None}
        steps.append(StepSizes(new, past, known))
    return steps


def fixed_growth_notes(
    proto: ModelProto, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]
) -> list[str]:
    """A warning, if these options fix the length of a cache that grows."""
    cache = find_cache(proto) if dims or shapes else None
    if cache is None:
        return []
    free, left = cache.varying(input_types(proto)), input_types(fix_dims(proto, dims, shapes))
    growing = (
        dim
        for (name, axis), dim in free.items()
        if cache.roles[name, axis] != "new" and isinstance((left[name].shape or ())[axis], int)
    )
    name = next(growing, None)
    return [f"{name} grows with each token, so with it fixed the model runs only one step"] if name else []
