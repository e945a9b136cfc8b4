"""Failed loads that come from where OpenVINO's clusters lie. Their words are in the rules.

They are noted as the clusters are claimed, since a function that is expanded later changes edges and ranks.
"""

from collections.abc import Iterable, Iterator

from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.providers.folders import release_number
from onnx_partition.providers.provider import Provider
from onnx_partition.simulator.partitioners.fused_graph import FusedGraph
from onnx_partition.simulator.state import Cluster, Culprit, Placement

_FIRST_TO_PROPAGATE = release_number("1.24")
"""From this release ONNX Runtime's inference knows the value of a Shape whose input has fixed sizes."""


def cluster_faults(placement: Placement, provider: Provider) -> Iterator[Culprit]:
    """Those noted that this release and device suffer from, each node once."""
    faults = provider.behaviour.clusters.faults
    told = set()
    for code, node, tensor in placement.faults.get(provider, ()):
        applies = code in faults and provider.device not in faults[code].spared_devices
        if applies and (code, node or tensor) not in told:
            told.add((code, node or tensor))
            yield code, node, tensor


def note_faults(placement: Placement, clusters: list[Cluster]) -> None:
    """For the clusters that one provider has just been given in one graph."""
    if clusters:
        placement.blame(clusters[0].provider, _culprits(placement, clusters))


def drop_inner_clusters(placement: Placement, expanded: Iterable[Node]) -> None:
    """A function's body takes a copy of the graph that the function held, compiled nodes and all."""
    for node in expanded:
        for graph in _graphs_inside(node):
            for cluster in placement.remove_clusters(graph):
                placement.blame(cluster.provider, [("expanded-cluster", node, "")])


def entering(cluster: Cluster) -> list[str]:
    made = {name for node in cluster.nodes for name in node.outputs}
    return [
        name for name in dict.fromkeys(n for node in cluster.nodes for n in node.reads) if name not in made
    ]


def _culprits(placement: Placement, clusters: list[Cluster]) -> Iterator[Culprit]:
    graph, provider = clusters[0].nodes[0].graph, clusters[0].provider
    origins: dict[Node, Node] = {}
    propagates = release_number(placement.target.release) >= _FIRST_TO_PROPAGATE
    for cluster in clusters:
        for node in cluster.nodes:
            for nested in _graphs_inside(node):
                yield from _untranslated(nested, provider)
                # Of an untouched model, a graph further in is handed over as the file had it.
                is_seen = nested.parent is node or not placement.graph.untouched
                if is_seen and placement.clusters_in(nested):
                    yield "nested-cluster", nested.parent, ""
        if cluster.whole:
            yield from _loose_ends(graph)
            yield from _hidden_weights(graph)
        for name in entering(cluster):
            if _lacks_rank(graph, name):
                origin = _rank_lost_at(graph, name, origins)
                if not (propagates and origin and _reshapes_to_fixed_shape(origin)):
                    yield "unknown-rank", origin, name
    if any(cluster.joined for cluster in clusters):
        yield from _cycles(graph, placement.clusters_in(graph))


def _graphs_inside(node: Node) -> Iterator[Graph]:
    return (graph for nested in node.subgraphs for graph in nested.all_graphs())


def _untranslated(graph: Graph, provider: Provider) -> Iterator[Culprit]:
    """An If or a Loop is claimed without a look at its body."""
    also = provider.behaviour.clusters.also_translated
    for node in graph.nodes:
        if node.op_type not in provider.table.operators and node.op_type not in also:
            yield "not-translated", node, ""


def _cycles(graph: Graph, clusters: list[Cluster]) -> Iterator[Culprit]:
    """A lone node joins a later cluster even if another node must run between the two."""
    fused = FusedGraph(graph, clusters)
    leaders = fused.loops()
    for cluster in clusters:
        for node in cluster.joined:
            readers = {fused.unit(reader) for reader in graph.successors(node)} - {cluster}
            if any(leaders[reader] is leaders[cluster] for reader in readers):
                yield "cluster-cycle", node, node.outputs[0]


def _loose_ends(graph: Graph) -> Iterator[Culprit]:
    """A graph taken whole keeps its own lists of inputs and outputs, right or wrong."""
    for name in graph.outer_names():
        if graph.initializer(name) is None:
            yield "outer-value", graph.parent, name
    for name in graph.outputs:
        if name not in graph.producers:
            yield "stray-output", graph.parent, name


def _hidden_weights(graph: Graph) -> Iterator[Culprit]:
    """A graph taken whole gets the outer weights that its nodes read, but not those of their bodies."""
    given = {*graph.initializers, *(name for node in graph.nodes for name in node.inputs)}
    for node in graph.nodes:
        for name in node.implicit_inputs:
            if name not in given and graph.initializer(name) is not None:
                yield "outer-weight", graph.parent, name


def _lacks_rank(graph: Graph, name: str) -> bool:
    kind = graph.type(name)
    return kind.is_tensor and kind.shape is None


def _reshapes_to_fixed_shape(node: Node) -> bool:
    """The optimiser folds such a Shape, so it is left only in a function that is expanded later."""
    shape = node.graph.producers.get(node.inputs[-1]) if node.key == "Reshape" else None
    return (
        shape is not None and shape.key == "Shape" and node.graph.type(shape.inputs[0]).elements is not None
    )


def _rank_lost_at(graph: Graph, name: str, origins: dict[Node, Node]) -> Node | None:
    """The first node on the way to a tensor whose inputs all have a rank. None if a model input has none."""
    scope = graph.scope_of(name)
    node, trail = scope.producers.get(name) or scope.parent, []
    while node is not None and node not in origins:
        trail.append(node)
        graph = node.graph
        producers = (graph.scope_of(n).producers.get(n) for n in node.inputs if n and _lacks_rank(graph, n))
        if earlier := next(filter(None, producers), None):
            node = earlier
        else:
            origins[node] = node
    if node is None:
        return None
    origins |= dict.fromkeys(trail, origins[node])
    return origins[node]
