"""In a model with functions of its own, each function that no provider claims is expanded at the start."""

from onnx import ModelProto

from onnx_partition.model.editing import Names, set_nodes
from onnx_partition.model.functions import local_functions
from onnx_partition.model.repair import sort_nodes
from onnx_partition.model.walk import all_graphs, opsets
from onnx_partition.providers.target import Target
from onnx_partition.simulator.graph_types import typed_graph
from onnx_partition.simulator.inline import body_of
from onnx_partition.simulator.partitioners.claim import would_be_claimed


def expand_early(proto: ModelProto, target: Target) -> None:
    """Expands them in place. The new nodes go last, as ONNX Runtime numbers them, and no function stays."""
    functions, names = local_functions(proto), Names.of(proto.graph)
    for function in proto.functions:
        imported = opsets(proto)
        proto.opset_import.extend(entry for entry in function.opset_import if entry.domain not in imported)
    position = {node.name: index for index, node in enumerate(proto.graph.node)}
    sort_nodes(proto.graph)
    while True:
        graph = typed_graph(proto, target.signatures)
        claimed = would_be_claimed(graph, target)
        free = sorted(
            (n for n in graph.all_nodes() if n not in claimed), key=lambda n: position.get(n.name, 0)
        )
        bodies = {node.name: body for node in free if (body := body_of(node, names, functions)) is not None}
        if not bodies:
            break
        for piece in (piece for body in bodies.values() for piece in body):
            position[piece.name] = len(position)
        for holder in reversed(list(all_graphs(proto.graph))):
            set_nodes(holder, [piece for node in holder.node for piece in bodies.get(node.name, [node])])
    set_nodes(proto.graph, sorted(proto.graph.node, key=lambda node: position[node.name]))
    del proto.functions[:]
