"""How OpenVINO cuts a graph into the clusters that it compiles."""

from collections.abc import Iterator

from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.placement.state import Placement
from onnx_partition.providers.provider import Provider, Refusal


def propose_clusters(placement: Placement, provider: Provider, graph: Graph) -> list[list[Node]]:
    rules = provider.behaviour.details.table("clusters")
    compiled = {node for cluster in placement.clusters for node in cluster.nodes}
    if not graph.nodes or (
        graph.parent and (graph.parent in compiled or graph.name in rules.words("skipped_graphs"))
    ):
        return []

    def drop(nodes: list[Node], reason: str, cure: str) -> None:
        for node in nodes:
            placement.refuse(provider, node, Refusal("cluster-dropped", reason, cure))

    refused = compiled.intersection(graph.nodes)
    for node in graph.nodes:
        if node not in refused and (refusal := provider.refusal(node)):
            placement.refuse(provider, node, refusal)
            refused.add(node)
    if not refused:
        if objection := _objection_to_whole(graph, rules.words("not_alone")):
            drop(graph.nodes, *objection)
            return []
        return [list(graph.nodes)]

    others = "cure the model's other fallbacks"
    shunned = [n for n in graph.nodes if n.op_type in rules.words("only_in_whole_graph") and n not in refused]
    drop(shunned, f"{provider.title} takes it only if it takes the whole graph", others)
    clusters = [part for run in _runs(graph, refused.union(shunned)) for part in _components(graph, run)]
    kept = []
    for index, cluster in enumerate(clusters):
        if len(cluster) == 1 and index < len(clusters) - 1:
            neighbours = {*graph.predecessors(cluster[0]), *graph.successors(cluster[0])}
            later = next((other for other in clusters[index + 1 :] if neighbours.intersection(other)), None)
            if later is None:
                drop(cluster, "it would be a cluster of one node", others)
            else:
                later.append(cluster[0])
        elif last := _forbidden_exit(graph, cluster, rules.words("never_last")):
            drop(cluster, f"its cluster ends in {last.op_type}, so {provider.title} drops it whole", others)
        elif not any(node.reads for node in cluster):
            drop(cluster, "its cluster has no input", others)
        else:
            kept.append(cluster)
    return kept


def _objection_to_whole(graph: Graph, not_alone: frozenset[str]) -> tuple[str, str] | None:
    first = graph.nodes[0]
    if not graph.inputs:
        return "its graph has no input of its own", "pass what it reads as an input"
    if any(graph.type(name).shape is None for name in graph.inputs):
        return "an input of its graph has no known rank", "state the input's shape, or give --shape"
    lone_reshape = (
        len(graph.nodes) == 1 and first.op_type == "Reshape" and not graph.constant(first.inputs[-1])
    )
    if lone_reshape or (len(graph.nodes) <= 3 and first.op_type in not_alone):
        return (
            f"a graph this small that starts with {first.op_type} is left alone",
            "it is too small to matter",
        )
    return None


def _runs(graph: Graph, refused: set[Node]) -> Iterator[list[Node]]:
    """The running order is cut at every refused node, even one on an unrelated branch."""
    run: list[Node] = []
    for node in graph.nodes:
        if node in refused:
            yield run
            run = []
        else:
            run.append(node)
    yield run


def _components(graph: Graph, run: list[Node]) -> Iterator[list[Node]]:
    place = {node: index for index, node in enumerate(run)}
    left = set(run)
    for start in run:
        component, waiting = [], [start]
        while waiting:
            if (node := waiting.pop()) in left:
                left.remove(node)
                component.append(node)
                waiting += graph.predecessors(node) + graph.successors(node)
        if component:
            yield sorted(component, key=place.__getitem__)


def _forbidden_exit(graph: Graph, cluster: list[Node], never_last: frozenset[str]) -> Node | None:
    members = set(cluster)
    for node in cluster:
        readers = graph.successors(node) if node.op_type in never_last else []
        if readers and (node.outputs[0] in graph.outputs or not members.issuperset(readers)):
            return node
    return None
