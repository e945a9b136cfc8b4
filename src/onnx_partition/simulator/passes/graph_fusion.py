"""The fused graphs of a provider such as DirectML. Fusion saves launches, and changes no copy."""

from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.providers.behaviour import Fusion
from onnx_partition.providers.provider import Provider
from onnx_partition.simulator.state import Cluster, Placement


def fused_graphs(placement: Placement) -> list[Cluster]:
    return [
        Cluster(provider, nodes)
        for provider in placement.target.providers
        if (rules := provider.behaviour.fusion)
        for graph in placement.graph.all_graphs()
        if not any(node.subgraphs for node in graph.nodes)
        for nodes in _fused_nodes(placement, provider, rules, graph)
    ]


def fuses(provider: Provider) -> bool:
    return provider.behaviour.fusion is not None


def has_static_shapes(node: Node) -> bool:
    return all(node.graph.type(name).elements is not None for name in (*node.inputs, *node.outputs) if name)


def _fused_nodes(placement: Placement, provider: Provider, rules: Fusion, graph: Graph) -> list[list[Node]]:
    """A fusable node merges the open graphs that feed it. Any other node closes them to later nodes."""
    leader: dict[Node, Node] = {}  # A union-find forest, whose roots stand for the graphs.
    closed: set[Node] = set()

    def root_of(node: Node) -> Node:
        while leader[node] is not node:
            leader[node] = leader[leader[node]]
            node = leader[node]
        return node

    for node in graph.nodes:
        feeding = {root_of(other) for other in graph.predecessors(node) if other in leader} - closed
        fusable = placement.providers[node] is provider and node.key not in rules.never
        fusable = fusable and not (placement.target.fuses_late and _joins_integer_product(node))
        fusable = fusable and (node.key not in rules.two_inputs_only or len(node.inputs) == 2)
        if fusable and is_fixed(provider, node):
            leader |= dict.fromkeys([node, *feeding], node)
        else:
            closed |= feeding
    members: dict[Node, list[Node]] = {}
    for node in leader:
        members.setdefault(root_of(node), []).append(node)
    return list(members.values())


def is_fixed(provider: Provider, node: Node, results: bool = True) -> bool:
    """Whether its inputs' shapes and pinned values are known at load; with `results`, its outputs' too."""
    kernel, graph = provider.kernel(node), node.graph
    pinned = [name for slot, name in enumerate(node.inputs) if kernel and slot in kernel.host_inputs]
    tensors = node.inputs + (node.outputs if results else [])
    on_device = [name for name in tensors if name and name not in pinned]
    return all(graph.initializer(name) is not None for name in pinned if name) and all(
        graph.type(name).elements for name in on_device
    )


def _joins_integer_product(node: Node) -> bool:
    """Whether it multiplies two scales, and is absorbed by a MatMulInteger of dynamic shape."""
    graph, readers = node.graph, node.graph.successors(node)
    if node.key != "Mul" or len(readers) != 1 or readers[0].key != "Mul" or has_static_shapes(readers[0]):
        return False
    casts = [other for other in graph.predecessors(readers[0]) if other.key == "Cast"]
    return any(other.key == "MatMulInteger" for cast in casts for other in graph.predecessors(cast))
