"""Spares a large graph the optimiser's search for equal nodes, where that can find none.

Its hash forgets a tensor's distant ancestors, so in a deep graph that repeats itself it takes quadratic time.
"""

from onnx import GraphProto

from onnx_partition.model.walk import all_nodes

PASS = "CommonSubexpressionElimination"
_LEAST_NODES = 5000
"""Below this the search takes less time than the rest of the optimiser."""


def distinct_nodes(graph: GraphProto) -> set[tuple[str, str]] | None:
    """The name and operator of each node; None for a small graph, or one in which two nodes may be equal.

    If the other passes keep this set as it is, they have left the search nothing to find either.
    """
    if len(graph.node) < _LEAST_NODES:
        return None
    nodes, computations = set(), set()
    for node in all_nodes(graph):
        if (op_type := node.op_type) != "Constant":
            computation = (op_type, *filter(None, node.input[:]))
            if computation in computations:
                return None
            computations.add(computation)
            nodes.add((node.name, op_type))
    return nodes
