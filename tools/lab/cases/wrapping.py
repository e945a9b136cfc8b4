"""Surrounds a graph with nodes that providers take, so that a CPU node or a host slot shows as a copy."""

from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper

_NEGATED = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.INT32, TensorProto.INT64)
_CAST = (
    TensorProto.INT8, TensorProto.INT16, TensorProto.UINT8, TensorProto.UINT16, TensorProto.UINT32,
    TensorProto.UINT64,
)  # fmt: skip


def wrap(graph: GraphProto) -> None:
    """Neg and Not are used because no recent opset revised them. Rare types are left as they are."""
    before = [node for value in graph.input for node in _bridge(value, feeds=True)]
    after = [node for value in graph.output for node in _bridge(value, feeds=False)]
    nodes = [*before, *graph.node, *after]
    del graph.node[:]
    graph.node.extend(nodes)


def _bridge(value: ValueInfoProto, feeds: bool) -> list[NodeProto]:
    """Renames a graph input or output, and gives the node that joins it to its old name."""
    element, inner = value.type.tensor_type.elem_type, value.name
    if element not in (*_NEGATED, *_CAST, TensorProto.BOOL):
        return []
    value.name = outer = f"{inner}_{'fed' if feeds else 'fetched'}"
    ends, name = ([outer], [inner]) if feeds else ([inner], [outer]), f"wrap_{inner}"
    if element in _CAST:
        value.type.tensor_type.elem_type = TensorProto.FLOAT
        return [helper.make_node("Cast", *ends, name, to=element if feeds else TensorProto.FLOAT)]
    return [helper.make_node("Not" if element == TensorProto.BOOL else "Neg", *ends, name)]
