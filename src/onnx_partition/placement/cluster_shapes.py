"""What a compiler can work out inside one cluster, given only the shapes at its border."""

from functools import cache, partial

from onnx import ModelProto, helper

from onnx_partition.model.symbolic import Facts, infer_facts
from onnx_partition.model.typed_graph import Node
from onnx_partition.placement.cluster_faults import entering
from onnx_partition.placement.state import Cluster, Placement
from onnx_partition.providers.conditions import Insight


def insights(placement: Placement) -> dict[Node, Insight]:
    """For each compiled node. A cluster is looked into only when a rule asks, and then once."""
    found: dict[Node, Insight] = {}
    for cluster in placement.clusters:
        found |= dict.fromkeys(cluster.all_nodes(), cache(partial(_infer, cluster)))
    return found


def _infer(cluster: Cluster) -> Facts:
    graph = cluster.nodes[0].graph
    model = ModelProto(opset_import=[helper.make_opsetid(*entry) for entry in graph.opsets.items()])
    for name in entering(cluster):
        if (weight := graph.initializer(name)) is None:
            model.graph.input.add(name=name, type=graph.type_proto(name))
        else:
            model.graph.initializer.append(weight)
            model.graph.initializer[-1].name = name
    for node in cluster.nodes:
        model.graph.node.append(node.proto)
        model.graph.node[-1].input[:], model.graph.node[-1].output[:] = node.inputs, node.outputs
    return infer_facts(model)
