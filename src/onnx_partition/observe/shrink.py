"""Makes a model as small as it can be while it keeps a property, such as being mispredicted."""

import math
import time
from collections.abc import Callable, Iterator
from copy import deepcopy

from onnx import ModelProto, TypeProto, helper

from onnx_partition.model.walk import all_graphs, all_nodes
from onnx_partition.observe.cutting import known_types, prune_model, without_nodes

_MOST_TRIES = 150


def shrink(model: ModelProto, holds: Callable[[ModelProto], bool], seconds: float = math.inf) -> ModelProto:
    """After `seconds`, it gives the smallest found so far."""
    tried: set[int] = set()
    deadline = time.monotonic() + seconds
    while True:
        for candidate in _smaller(model):
            prune_model(candidate)
            mark = hash(candidate.SerializeToString())
            if len(tried) >= _MOST_TRIES or time.monotonic() > deadline:
                return model
            if mark not in tried and _size(candidate) < _size(model):
                tried.add(mark)
                if holds(candidate):
                    model = candidate
                    break
        else:
            return model


def _size(model: ModelProto) -> tuple[int, int]:
    nodes = [*all_nodes(model.graph), *(node for body in model.functions for node in all_nodes(body))]
    return sum(1 if node.op_type == "Identity" else 2 for node in nodes), len(model.graph.output)


def _smaller(model: ModelProto) -> Iterator[ModelProto]:
    """The largest cuts come first."""
    types = known_types(model)
    typed = [name for node in model.graph.node for name in node.output[:1] if name in types]
    for share in (4, 2, 4 / 3, len(typed) / max(len(typed) - 1, 1)):
        if kept := int(len(typed) / share):
            yield _ending_at(model, typed[kept - 1], types)
            yield without_nodes(model, typed[: len(typed) - kept], types)
    if (half := len(model.graph.output) // 2) > 1:
        for dropped in (slice(half), slice(half, None)):
            candidate = deepcopy(model)
            del candidate.graph.output[dropped]
            yield candidate
    for index in range(len(model.graph.output) if len(model.graph.output) > 1 else 0):
        candidate = deepcopy(model)
        del candidate.graph.output[index]
        yield candidate
    for node in reversed(list(all_nodes(model.graph))):
        if (made := "".join(node.output[:1])) in types:
            for source in node.input:
                if types.get(source) == types[made] and len(node.output) == 1:
                    yield _bypassing(model, made, source)
            yield without_nodes(model, [made], types)
            if made in typed:
                yield _ending_at(model, made, types)


def _ending_at(model: ModelProto, tensor: str, types: dict[str, TypeProto]) -> ModelProto:
    model = deepcopy(model)
    del model.graph.output[:]
    model.graph.output.append(helper.make_value_info(tensor, types[tensor]))
    return model


def _bypassing(model: ModelProto, tensor: str, source: str) -> ModelProto:
    model = deepcopy(model)
    for graph in all_graphs(model.graph):
        for node in graph.node:
            node.input[:] = [source if name == tensor else name for name in node.input]
        for value in graph.output:
            if value.name == tensor and any(source in node.output for node in graph.node):
                value.name = source
    return model
