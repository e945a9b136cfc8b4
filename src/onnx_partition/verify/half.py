"""Makes the CPU provider compute float16 as a device does."""

from onnx import ModelProto, NodeProto, TensorProto, helper

from onnx_partition.model.editing import set_nodes
from onnx_partition.model.symbolic import infer_facts
from onnx_partition.model.walk import all_graphs
from onnx_partition.verify.instrument import element_types, inline_functions

_MAY_BE_NO_TENSOR = ("Sequence", "Optional", "SplitToSequence", "ZipMap", "If", "Loop", "Identity")


def round_to_half(proto: ModelProto) -> bool:
    """Rounds each node's float16 results to float16. Returns whether there were any.

    The CPU provider computes them in float32, and cancels the Casts between one node and the next. It
    widens a lone Identity too, but not two in a row.
    """
    if TensorProto.FLOAT16 not in element_types(proto):
        return False
    inline_functions(proto)
    facts, found = infer_facts(proto), False

    def may_be_half(node: NodeProto, name: str) -> bool:
        element = facts.type(name).name
        return element == "float16" if element else not node.op_type.startswith(_MAY_BE_NO_TENSOR)

    for graph in reversed(list(all_graphs(proto.graph))):  # A graph is rebuilt after those in it.
        nodes = []
        for node in graph.node:
            nodes.append(node)
            for slot, name in enumerate(node.output):
                if name and node.op_type != "Constant" and may_be_half(node, name):
                    node.output[slot], found = f"{name}#wide", True
                    nodes.append(helper.make_node("Identity", [f"{name}#wide"], [f"{name}#half"]))
                    nodes.append(helper.make_node("Identity", [f"{name}#half"], [name]))
        set_nodes(graph, nodes)
    return found
