"""What depends on what in a graph, and an order in which its nodes can run.

Every `analyze` needs these, and importing networkx takes about as long as simulating a small model.
"""

import heapq
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from onnx_partition.errors import InputError
from onnx_partition.model.walk import identity, implicit_inputs

_Vertex = TypeVar("_Vertex", bound=Hashable)
_Neighbours = Callable[[_Vertex], Iterable[_Vertex]]
_GRAPH_KINDS = (AttributeProto.GRAPH, AttributeProto.GRAPHS)


def node_reads(node: NodeProto) -> list[str]:
    """The names that a node reads, itself or in its nested graphs. An omitted input is empty."""
    names = node.input[:]
    for attribute in node.attribute[:]:
        if attribute.type in _GRAPH_KINDS:
            return names + implicit_inputs(node)
    return names


def reachable(starts: Iterable[_Vertex], neighbours: _Neighbours[_Vertex]) -> list[_Vertex]:
    """The starts and all that they lead to, depth first."""
    found: dict[_Vertex, None] = {}
    pending = list(starts)
    while pending:
        vertex = pending.pop()
        if vertex not in found:
            found[vertex] = None
            pending += neighbours(vertex)
    return list(found)


def components(vertices: Iterable[_Vertex], neighbours: _Neighbours[_Vertex]) -> Iterator[list[_Vertex]]:
    """The connected groups, in the order of their first vertices. `neighbours` must go both ways."""
    seen: set[_Vertex] = set()
    for vertex in vertices:
        if vertex not in seen:
            component = reachable([vertex], neighbours)
            seen.update(component)
            yield component


def post_order(ends: Iterable[_Vertex], producers: _Neighbours[_Vertex]) -> list[_Vertex]:
    """ONNX Runtime's sort: depth first, back from the ends. Of several vertices it takes the last first."""
    stack = [(vertex, False) for vertex in ends]
    seen, order = set(), []
    while stack:
        vertex, finished = stack.pop()
        if finished:
            order.append(vertex)
        elif vertex not in seen:
            seen.add(vertex)
            stack.append((vertex, True))
            stack += [(other, False) for other in producers(vertex) if other not in seen]
    return order


def running_order(graph: GraphProto | FunctionProto) -> Sequence[NodeProto]:
    """The nodes, each after those that it reads from, and otherwise in the file's order."""
    nodes = graph.node[:]
    return [nodes[index] for index in running_indices(nodes)]


def running_indices(nodes: Sequence[NodeProto]) -> Sequence[int]:
    """As `running_order`, by index. A `range` if the nodes are in order already."""
    read: set[str] = set()
    for node in nodes:
        read.update(node_reads(node))
        read.discard("")
        if not read.isdisjoint(node.output[:]):
            return _sort(nodes)
    return range(len(nodes))


def _sort(nodes: Sequence[NodeProto]) -> list[int]:
    """Kahn's algorithm. Of the nodes that are ready, it takes the first in the file."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = [{producers[name] for name in node_reads(node) if name in producers} for node in nodes]
    readers: list[list[int]] = [[] for _ in nodes]
    for index, needed in enumerate(needs):
        for producer in needed:
            readers[producer].append(index)
    waiting = [len(needed) for needed in needs]
    ready, order = [index for index, count in enumerate(waiting) if not count], []
    while ready:
        order.append(heapq.heappop(ready))
        for reader in readers[order[-1]]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(order) < len(nodes):
        import networkx

        stuck = {index for index, count in enumerate(waiting) if count}
        graph = networkx.DiGraph((index, min(needs[index] & stuck)) for index in stuck)
        on_cycle = networkx.find_cycle(graph, min(stuck))[0][0]
        raise InputError(f"the graph has a cycle: {identity(nodes[on_cycle])!r} is computed from itself")
    return order
