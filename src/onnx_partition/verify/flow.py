"""Which tensors depend on which."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from onnx import GraphProto, NodeProto

from onnx_partition.model.order import node_reads, reachable, running_order
from onnx_partition.model.walk import all_nodes, subgraphs, with_nested


def made_after(graph: GraphProto, is_source: Callable[[NodeProto], bool]) -> set[str]:
    """The tensors of the main graph that a source makes or feeds. A source may be in a nested graph."""
    reached: set[str] = set()
    for node in running_order(graph):
        if any(map(is_source, with_nested([node]))) or not reached.isdisjoint(node_reads(node)):
            reached.update(filter(None, node.output))
    return reached


def feeding(
    graph: GraphProto, names: Iterable[str], passes_on: Callable[[NodeProto], Collection[str]]
) -> set[str]:
    """These tensors and all that feed them, in any graph, through the inputs that `passes_on` names."""
    sources: dict[str, list[str]] = defaultdict(list)
    for node in all_nodes(graph):
        read = list(passes_on(node))
        for _, nested in subgraphs(node):
            read += [value.name for value in nested.output]
            for value in nested.input:
                sources[value.name] += read
        for name in filter(None, node.output):
            sources[name] += read
    return set(reachable(names, sources.__getitem__))
