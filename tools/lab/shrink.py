"""Makes a model as small as it can be while it keeps a property, such as being mispredicted."""

from collections.abc import Callable, Iterator

from onnx import ModelProto, TypeProto, helper

from onnx_partition.model.walk import all_graphs, all_nodes
from tools.lab.surgery import copied, inferred_types, prune_model, without_nodes

_MOST_TRIES = 150


def shrink(model: ModelProto, holds: Callable[[ModelProto], bool]) -> ModelProto:
    tried: set[bytes] = set()
    while True:
        for candidate in _smaller(model):
            prune_model(candidate)
            data = candidate.SerializeToString()
            if len(tried) >= _MOST_TRIES:
                return model
            if data not in tried and _size(candidate) < _size(model):
                tried.add(data)
                if holds(candidate):
                    model = candidate
                    break
        else:
            return model


def _size(model: ModelProto) -> tuple[int, int]:
    nodes = [node for holder in (model.graph, *model.functions) for node in all_nodes(holder)]
    return sum(1 if node.op_type == "Identity" else 2 for node in nodes), len(model.graph.output)


def _smaller(model: ModelProto) -> Iterator[ModelProto]:
    """The boldest cuts come first."""
    types = inferred_types(model)
    typed = [name for node in model.graph.node for name in node.output[:1] if name in types]
    for share in (4, 2, 4 / 3, len(typed) / max(len(typed) - 1, 1)):
        if kept := int(len(typed) / share):
            yield _ending_at(model, typed[kept - 1], types)
            yield without_nodes(model, typed[: len(typed) - kept], types)
    for index in range(len(model.graph.output) if len(model.graph.output) > 1 else 0):
        candidate = copied(model)
        del candidate.graph.output[index]
        yield candidate
    for node in reversed(list(all_nodes(model.graph))):
        if (made := node.output[0]) in types:
            for source in node.input:
                if types.get(source) == types[made] and len(node.output) == 1:
                    yield _bypassing(model, made, source)
            yield without_nodes(model, [made], types)
            if made in typed:
                yield _ending_at(model, made, types)


def _ending_at(model: ModelProto, tensor: str, types: dict[str, TypeProto]) -> ModelProto:
    model = copied(model)
    del model.graph.output[:]
    model.graph.output.append(helper.make_value_info(tensor, types[tensor]))
    return model


def _bypassing(model: ModelProto, tensor: str, source: str) -> ModelProto:
    model = copied(model)
    for graph in all_graphs(model.graph):
        for node in graph.node:
            node.input[:] = [source if name == tensor else name for name in node.input]
        for value in graph.output:
            if value.name == tensor and any(source in node.output for node in graph.node):
                value.name = source
    return model
