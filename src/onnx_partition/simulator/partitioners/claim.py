"""Partitioning: each provider in turn takes the nodes that it can, and what is left is expanded."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from onnx import NodeProto

from onnx_partition.model.editing import Names
from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.providers.provider import Provider, Refusal
from onnx_partition.providers.target import Target
from onnx_partition.simulator.inline import expand_late
from onnx_partition.simulator.partitioners.cluster_faults import drop_inner_clusters, note_faults
from onnx_partition.simulator.partitioners.clusters import propose_clusters
from onnx_partition.simulator.partitioners.prefer_cpu import cpu_preferred
from onnx_partition.simulator.partitioners.runs import propose_runs
from onnx_partition.simulator.partitioners.supported_groups import supported_nodes, take_groups
from onnx_partition.simulator.passes.layout.passes import convert_layout, explain_additions, unsupported_opset
from onnx_partition.simulator.state import Cluster, Placement

_Propose = Callable[[Placement, Provider, Graph], list[Cluster]]
CPU_PREFERRED = Refusal("cpu-preferred", "", "")
_OVERLAP = Refusal(
    "cluster-dropped",
    "its cluster came up only after a function was expanded, and holds a node that the CPU already had",
    "expand the function in the model itself",
)


def assign(graph: Graph, target: Target, names: Names, bodies: Mapping[str, list[NodeProto]]) -> Placement:
    placement = Placement(graph, target)
    while True:
        for provider in target.providers:
            for part in list(graph.all_graphs()):
                _PARTITIONERS[provider.behaviour.partitioner].take(placement, provider, part, names)
        free = [node for node in graph.all_nodes() if node not in placement.providers]
        if not expand_late(free, names, bodies, target.release):
            return placement
        left = set(graph.all_nodes())
        drop_inner_clusters(placement, [node for node in free if node not in left])


def would_be_claimed(graph: Graph, target: Target) -> set[Node]:
    """The nodes that some provider asks for while nothing is placed yet."""
    nothing = Placement(graph, target)
    claimed: set[Node] = set()
    for provider in target.providers:
        for part in graph.all_graphs():
            claimed.update(_PARTITIONERS[provider.behaviour.partitioner].ask(nothing, provider, part))
    return claimed


def single_claims(placement: Placement, provider: Provider, graph: Graph) -> list[Node]:
    """The free nodes that a provider with kernels asks for."""
    placed = placement.providers
    accepted = []
    for node in graph.nodes:
        if node in placed:
            continue
        if refusal := provider.refusal(node):
            placement.refuse(provider, node, refusal)
        else:
            accepted.append(node)
    if provider.is_cpu:
        return accepted
    tentative = graph.nodes if provider.behaviour.tentative == "kernel" else accepted
    kernels = {node: kernel for node in tentative if (kernel := provider.kernel(node))}
    preferred = cpu_preferred(graph, kernels, placed, provider.behaviour.plugin)
    for node in preferred.intersection(accepted):
        placement.refuse(provider, node, CPU_PREFERRED)
    return [node for node in accepted if node not in preferred]


def _take_nodes(placement: Placement, provider: Provider, graph: Graph, names: Names) -> None:
    """Places single nodes. A provider that wants channels last is asked again after the change of layout.

    The Shape nodes are its own by then, so nothing spreads from them to the CPU, and it takes the rest.
    """
    placed, channels_last = placement.providers, provider.layout == "nhwc"
    if channels_last and (refusal := unsupported_opset(provider, graph)):
        for node in graph.nodes:
            placement.refuse(provider, node, refusal)
        return
    placed |= dict.fromkeys(single_claims(placement, provider, graph), provider)
    if channels_last and any(placed.get(node) is provider for node in graph.nodes):
        convert_layout(placement, provider, graph, names, placed)
        placed |= dict.fromkeys(single_claims(placement, provider, graph), provider)
        explain_additions(placement, provider, graph)


def _take_clusters(
    propose: _Propose, placement: Placement, provider: Provider, graph: Graph, _: Names
) -> None:
    taken = []
    for cluster in propose(placement, provider, graph):
        if any(node in placement.providers for node in cluster.nodes):
            for node in cluster.nodes:
                if provider is placement.target.preferred:
                    placement.refusals.setdefault(node, _OVERLAP)
            continue
        placement.add_cluster(cluster)
        taken.append(cluster)
    note_faults(placement, taken)


def _clustered_nodes(propose: _Propose, placement: Placement, provider: Provider, graph: Graph) -> list[Node]:
    return [node for cluster in propose(placement, provider, graph) for node in cluster.nodes]


class Partitioner(NamedTuple):
    """One way to claim the nodes of a graph. provider.toml picks it by name."""

    ask: Callable[[Placement, Provider, Graph], list[Node]]
    """The nodes that the provider asks for. It leaves the graph as it is."""
    take: Callable[[Placement, Provider, Graph, Names], None]
    """Places them, and changes the graph as ONNX Runtime would."""


_PARTITIONERS = {
    "kernels": Partitioner(single_claims, _take_nodes),
    "clusters": Partitioner(
        partial(_clustered_nodes, propose_clusters), partial(_take_clusters, propose_clusters)
    ),
    "runs": Partitioner(partial(_clustered_nodes, propose_runs), partial(_take_clusters, propose_runs)),
    "groups": Partitioner(supported_nodes, take_groups),
}
