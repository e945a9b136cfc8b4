"""Failed loads that come from where OpenVINO's clusters lie. Their words are in the rules."""

from collections.abc import Iterator

from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.placement.fused_graph import FusedGraph
from onnx_partition.placement.state import Cluster, Placement
from onnx_partition.providers.provider import Provider

Culprit = tuple[str, Node | None, str]
"""The fault's code, the node that causes it if one is left, and the tensor that the message names."""


def cluster_faults(placement: Placement, provider: Provider) -> Iterator[Culprit]:
    faults = provider.behaviour.clusters.faults
    if not faults:
        return
    told = set()
    for code, node, tensor in _culprits(placement, provider):
        if (
            code in faults
            and provider.device not in faults[code].spared_devices
            and (code, node or tensor) not in told
        ):
            told.add((code, node or tensor))
            yield code, node, tensor


def _culprits(placement: Placement, provider: Provider) -> Iterator[Culprit]:
    origins: dict[Node, Node] = {}
    for graph in placement.graph.all_graphs():
        clusters = [cluster for cluster in placement.clusters_in(graph) if cluster.provider is provider]
        holder = graph.parent
        is_compiled = holder is not None and placement.providers[holder] is provider
        if is_compiled:
            yield from _untranslated(graph, provider)
        if is_compiled and clusters:
            yield "nested-cluster", holder, ""
            continue
        yield from _cycles(graph, clusters)
        for cluster in clusters:
            if cluster.whole:
                yield from _loose_ends(graph)
            for name in entering(cluster):
                if _lacks_rank(graph, name):
                    yield "unknown-rank", _rank_lost_at(graph, name, origins), name
    yield from (("lone-node", node, "") for node, asker in placement.stranded.items() if asker is provider)


def entering(cluster: Cluster) -> list[str]:
    made = {name for node in cluster.nodes for name in node.outputs}
    return [
        name for name in dict.fromkeys(n for node in cluster.nodes for n in node.reads) if name not in made
    ]


def _untranslated(graph: Graph, provider: Provider) -> Iterator[Culprit]:
    """An If or a Loop is claimed without a look at its body."""
    also = provider.behaviour.clusters.also_translated
    for node in graph.nodes:
        if node.op_type not in provider.table.operators and node.op_type not in also:
            yield "not-translated", node, ""


def _cycles(graph: Graph, clusters: list[Cluster]) -> Iterator[Culprit]:
    """A lone node joins a later cluster even if another node must run between the two."""
    if not any(cluster.joined for cluster in clusters):
        return
    fused = FusedGraph(graph, clusters)
    leaders = fused.loops()
    for cluster in clusters:
        for node in cluster.joined:
            readers = {fused.unit(reader) for reader in graph.successors(node)} - {cluster}
            if any(leaders[reader] is leaders[cluster] for reader in readers):
                yield "cluster-cycle", node, ""


def _loose_ends(graph: Graph) -> Iterator[Culprit]:
    """A graph taken whole keeps its own lists of inputs and outputs, right or wrong."""
    for name in graph.outer_names():
        if graph.initializer(name) is None:
            yield "outer-value", graph.parent, name
    for name in graph.outputs:
        if name not in graph.producers:
            yield "stray-output", graph.parent, name


def _lacks_rank(graph: Graph, name: str) -> bool:
    kind = graph.type(name)
    return kind.is_tensor and kind.shape is None


def _rank_lost_at(graph: Graph, name: str, origins: dict[Node, Node]) -> Node | None:
    """The first node on the way to a tensor whose inputs all have a rank. None if a model input has none."""
    scope = graph.scope_of(name)
    node, trail = scope.producers.get(name) or scope.parent, []
    while node is not None and node not in origins:
        trail.append(node)
        graph = node.graph
        makers = (graph.scope_of(n).producers.get(n) for n in node.inputs if n and _lacks_rank(graph, n))
        if earlier := next(filter(None, makers), None):
            node = earlier
        else:
            origins[node] = node
    if node is None:
        return None
    origins |= dict.fromkeys(trail, origins[node])
    return origins[node]
