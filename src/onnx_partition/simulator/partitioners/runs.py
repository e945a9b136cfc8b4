"""How OpenVINO's plugin cuts a graph: each unbroken run of nodes that it supports is one cluster."""

from itertools import groupby

from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.providers.provider import Provider, Refusal
from onnx_partition.simulator.partitioners.fused_graph import FusedGraph
from onnx_partition.simulator.state import Cluster, Placement


def propose_runs(placement: Placement, provider: Provider, graph: Graph) -> list[Cluster]:
    """The runs follow the running order, connected or not. A nested graph goes only with its node.

    The plugin does not look at who holds a node, and may ask for one that is taken.
    """
    refused = {node for cluster in placement.clusters_in(graph) for node in cluster.nodes}
    for node in graph.nodes:
        if node not in refused and (refusal := _refusal(provider, node)):
            placement.refuse(provider, node, refusal)
            refused.add(node)
    order = FusedGraph(graph, placement.clusters_in(graph)).running_order()
    age = max((node.index for node in graph.nodes), default=0)
    runs = groupby(order, refused.__contains__)
    return [Cluster(provider, list(run), age=age) for is_refused, run in runs if not is_refused]


def _refusal(provider: Provider, node: Node) -> Refusal | None:
    if refusal := provider.refusal(node):
        return refusal
    if holder := node.graph.parent:
        reason = f"{provider.title} takes a nested graph only along with its {holder.op_type}"
        return Refusal("cluster-dropped", reason, f"cure what keeps the {holder.op_type} on the CPU")
    for inner in (inner for graph in node.subgraphs for inner in graph.all_nodes()):
        if refusal := provider.refusal(inner):
            reason = f"it holds {inner.op_type}, which {provider.title} does not support"
            return Refusal("control-flow", reason, refusal.help)
    return None
