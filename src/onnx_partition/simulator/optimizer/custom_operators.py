"""Takes custom operators out of a model for the optimiser, which would refuse it, and puts them back.

The optimiser never looks through such a node. To the rest of the graph it is the same if the node's inputs
are model outputs, and its outputs model inputs.
"""

from onnx import GraphProto, ModelProto, NodeProto

from onnx_partition.model.walk import subgraphs
from onnx_partition.providers.target import Target
from onnx_partition.simulator.graph_types import typed_graph


def take_out(proto: ModelProto, target: Target) -> list[NodeProto]:
    """Removes the main graph's custom nodes in place, and returns them."""
    graph = proto.graph
    custom = [
        index
        for index, node in enumerate(graph.node)
        if node.domain not in target.cpu.max_opsets
        and target.signatures(node.domain, node.op_type, 1) is None
        and not any(subgraphs(node))
    ]
    if not custom:
        return []
    typed = typed_graph(proto, target.signatures)
    nodes = list(GraphProto(node=[graph.node[index] for index in custom]).node)
    for index in reversed(custom):
        del graph.node[index]
    listed = {value.name for value in graph.output}
    for node in nodes:
        for name in filter(None, node.output):
            graph.input.add(name=name, type=typed.type_proto(name))
        for name in dict.fromkeys(node.input):
            if name and name not in listed:
                listed.add(name)
                graph.output.add(name=name, type=typed.type_proto(name))
    return nodes


def put_back(graph: GraphProto, nodes: list[NodeProto], source: GraphProto) -> None:
    """Undoes `take_out`. The nodes come last, so the graph needs sorting."""
    graph.node.extend(nodes)
    for values, own in ((graph.input, source.input), (graph.output, source.output)):
        kept = {value.name for value in own}
        for index in reversed(range(len(values))):
            if values[index].name not in kept:
                graph.value_info.append(values.pop(index))
