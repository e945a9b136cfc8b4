"""What a compiler can work out inside one cluster, given only the shapes at its border."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial

from onnx import GraphProto, ModelProto, helper

from onnx_partition.model.symbolic import ModelFacts, infer_facts
from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.model.walk import subgraphs
from onnx_partition.providers.facts import Insight
from onnx_partition.simulator.partitioners.cluster_faults import entering
from onnx_partition.simulator.state import Cluster, Placement

_Names = Mapping[str, str]


def insights(placement: Placement) -> dict[Node, Insight]:
    """For each node of a cluster, a function that infers its shapes. Each cluster is inferred once."""
    found: dict[Node, Insight] = {}
    for cluster in placement.clusters:
        by_graph = cache(partial(_infer, cluster))
        found |= {node: partial(_facts_in, by_graph, node.graph) for node in cluster.all_nodes()}
    return found


def _facts_in(by_graph: Callable[[], dict[Graph, ModelFacts]], graph: Graph) -> ModelFacts:
    return by_graph()[graph]


def _infer(cluster: Cluster) -> dict[Graph, ModelFacts]:
    graph = cluster.nodes[0].graph
    model = ModelProto(opset_import=[helper.make_opsetid(*entry) for entry in graph.opsets.items()])
    for name in entering(cluster):
        if (weight := graph.initializer(name)) is None:
            model.graph.input.add(name=name, type=graph.type_proto(name))
        else:
            model.graph.initializer.append(weight)
            model.graph.initializer[-1].name = name
    names: dict[Graph, _Names] = {graph: {}}
    _copy(cluster.nodes, model.graph, names)
    facts = infer_facts(model, strict=False)
    return {each: facts.under(own) for each, own in names.items()}


def _copy(nodes: Iterable[Node], into: GraphProto, names: dict[Graph, _Names]) -> None:
    for node in nodes:
        into.node.append(node.proto)
        proto, own = into.node[-1], names[node.graph]
        proto.input[:] = [own.get(name, name) for name in node.inputs]
        proto.output[:] = [own.get(name, name) for name in node.outputs]
        for graph, (_, body) in zip(node.subgraphs, subgraphs(proto), strict=True):
            _fill(body, graph, own, names)


def _fill(body: GraphProto, graph: Graph, outer: _Names, names: dict[Graph, _Names]) -> None:
    """Writes a nested graph with tensor names of its own, and records them in `names`.

    The two branches of a merged decoder use the same names for different tensors. A compiler keeps them
    apart, where `infer_facts` would give only what holds for both.
    """
    defined = [*(value.name for value in body.input), *graph.initializers, *graph.producers]
    own = names[graph] = {**outer, **{name: f"{name} in graph {len(names)}" for name in defined if name}}
    for value in (*body.input, *body.output, *body.value_info):
        value.name = own.get(value.name, value.name)
    del body.node[:], body.initializer[:]
    for name, weight in graph.initializers.items():
        body.initializer.append(weight)
        body.initializer[-1].name = own[name]
    _copy(graph.nodes, body, names)
