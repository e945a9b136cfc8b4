"""Fusions after partitioning that reach across a border between providers, and so change a copy.

Those that stay within one provider change no placement, and are left out so that the user's nodes stay.
"""

from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.model.walk import attribute
from onnx_partition.simulator.state import Placement

_PRODUCTS = ("MatMul", "com.microsoft:FusedMatMul")
_FLOATS = ("float", "float16", "double", "bfloat16")


def fuse_across_borders(placement: Placement) -> None:
    if not placement.target.fuses_late:
        return
    compiled = placement.clustered_nodes()
    for graph in placement.graph.all_graphs():
        products = [node for node in graph.nodes if _absorbs_transposes(placement, node)]
        gone: set[Node] = set()
        for product in products:
            for node in _absorb_transposes(placement, product, compiled):
                if gone.issuperset(graph.successors(node)):
                    gone.add(node)
        if gone:
            graph.remove(gone)


def _absorbs_transposes(placement: Placement, node: Node) -> bool:
    provider = placement.providers[node]
    return (
        node.key in _PRODUCTS
        and (node.key, node.version) != ("MatMul", 1)
        and node not in placement.widened
        and provider.behaviour.matmul_absorbs_transpose
        and all(node.graph.type(name).name in _FLOATS for name in node.inputs)
    )


def _absorb_transposes(placement: Placement, product: Node, compiled: set[Node]) -> list[Node]:
    """Makes the product read what its Transposes read. Returns the nodes passed over, the nearest first."""
    graph, passed = product.graph, []
    ranks = {graph.type(name).rank for name in product.inputs}
    equal_ranks = len(ranks) == 1 and None not in ranks
    for name in dict.fromkeys(product.inputs):
        scalings, transposed = [], name
        while unscaled := _before_scaling(placement, product, transposed):
            scalings.append(graph.producers[transposed])
            transposed = unscaled
        producer = graph.producers.get(transposed)
        if (
            producer is None
            or producer.key != "Transpose"
            or producer in compiled
            or transposed in graph.outputs
        ):
            continue
        foreign = placement.providers[producer] is not placement.providers[product]
        if foreign and _is_absorbable(_permutation(graph, producer), equal_ranks):
            graph.redirect([product], name, producer.inputs[0])
            passed += [*scalings, producer]
    return passed


def _before_scaling(placement: Placement, product: Node, name: str) -> str | None:
    """The tensor that a constant factor turns into this one, if the product takes that factor over first."""
    graph = product.graph
    node = graph.producers.get(name)
    if node is None or placement.providers[node] is not placement.providers[product]:
        return None
    if name in graph.outputs or len(graph.consumers[name]) > 1:
        return None
    for slot in {"Mul": (0, 1), "Div": (1,)}.get(node.key, ()):
        factor = graph.constant(node.inputs[slot])
        if factor is not None and list(factor.dims) in ([], [1]):
            return node.inputs[1 - slot]
    return None


def _permutation(graph: Graph, transpose: Node) -> list[int]:
    reverse = range(graph.type(transpose.inputs[0]).rank or 0)[::-1]
    return list(attribute(transpose.proto, "perm", reverse))


def _is_absorbable(permutation: list[int], equal_ranks: bool) -> bool:
    """Whether it swaps the last two axes or, between equal ranks, puts the first axis behind the batch."""
    axes = list(range(len(permutation)))
    if len(axes) < 2:
        return False
    batch_moves = ([*axes[1:-1], 0, axes[-1]], [*axes[1:], 0]) if equal_ranks and len(axes) > 2 else ()
    return permutation in ([*axes[:-2], axes[-1], axes[-2]], *batch_moves)
