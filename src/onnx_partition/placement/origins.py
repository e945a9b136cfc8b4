"""Traces a tensor that ONNX Runtime made to the one in the user's file that holds the same data."""

from collections.abc import Container

from onnx_partition.model.typed_graph import Graph

_REARRANGING = frozenset(["Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"])
_FURTHEST = 4


def origin_in_file(graph: Graph, tensor: str, made_in_file: Container[str]) -> str | None:
    """None for a tensor that the file has itself, and for one that is no mere form of any."""
    graph = graph.scope_of(tensor)

    def in_file(name: str) -> bool:
        return name in made_in_file or name not in graph.producers

    if in_file(tensor):
        return None
    earlier: str | None = tensor
    later: str | None = tensor
    for _ in range(_FURTHEST):
        earlier, later = earlier and _earlier_form(graph, earlier), later and _later_form(graph, later)
        if found := next((name for name in (earlier, later) if name and in_file(name)), None):
            return found
    return None


def _earlier_form(graph: Graph, tensor: str) -> str | None:
    maker = graph.producers[tensor]
    return maker.inputs[0] if maker.op_type in _REARRANGING and maker.inputs else None


def _later_form(graph: Graph, tensor: str) -> str | None:
    readers = (node for node in graph.consumers.get(tensor, ()) if node.op_type in _REARRANGING)
    return next((node.outputs[0] for node in readers if node.outputs and node.inputs[:1] == [tensor]), None)
