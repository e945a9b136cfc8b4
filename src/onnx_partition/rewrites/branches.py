"""Removes the branches of Ifs that no run takes.

ONNX Runtime infers every branch when it loads a model, and refuses the model for one that is not valid at its
sizes. Its own folding of a constant If can also lose the weights of the branch that it keeps.
"""

from collections.abc import Iterator
from dataclasses import replace

import onnx
from onnx import GraphProto, NodeProto

from onnx_partition.model.schemas import find_schema
from onnx_partition.model.shapes import type_proto
from onnx_partition.model.walk import attribute, subgraphs
from onnx_partition.rewrites.editing import Editor
from onnx_partition.rewrites.families.control import inline_if, inlined
from onnx_partition.rewrites.graph import Graph
from onnx_partition.rewrites.nodes import identity
from onnx_partition.rewrites.rule import Edit


def without_decided_ifs(graph: Graph) -> Iterator[Edit]:
    """Inlines every If whose condition is known, until none is left."""
    while any(map(_is_if, graph.nodes.values())):
        edit = Editor(graph, lambda node: [inline_if] if _is_if(node) else []).run()
        if not edit:
            return
        yield edit
        graph = graph.with_proto(edit.proto)


def without_failing_branches(graph: Graph) -> Iterator[Edit]:
    """Inlines every If that has only one branch that can run, and then the Ifs which that decides."""
    survivors, notes = {}, []
    for node in filter(_is_if, graph.nodes.values()):
        running = [name for name, branch in subgraphs(node) if not _cannot_run(graph, branch)]
        if len(running) == 1:
            survivors[identity(node)] = running[0]
            name = node.name or identity(node)
            notes.append(f"{name} now always takes its {running[0]}, since the other fails at these sizes")
    if survivors:
        keep = replace(
            inline_if, replace=lambda g, node: inlined(g, attribute(node, survivors[identity(node)]))
        )
        edit = Editor(graph, lambda node: [keep] if identity(node) in survivors else []).run()
        yield replace(edit, notes={inline_if.name: "; ".join(notes)})
        yield from without_decided_ifs(graph.with_proto(edit.proto))


def _is_if(node: NodeProto) -> bool:
    return node.op_type == "If" and not node.domain


def _cannot_run(graph: Graph, branch: GraphProto) -> bool:
    return any(
        all(_cannot_run(graph, inner) for _, inner in subgraphs(node))
        if _is_if(node)
        else _is_invalid(graph, node)
        for node in branch.node
    )


def _is_invalid(graph: Graph, node: NodeProto) -> bool:
    """Whether the node's inputs have ranks or sizes that its operator refuses."""
    schema = None if node.domain else find_schema("", node.op_type, graph.opset)
    types = {name: graph.facts.type(name) for name in node.input if name}
    if (
        schema is None
        or any(subgraphs(node))
        or not all(each.name and each.is_tensor for each in types.values())
    ):
        return False
    try:
        onnx.shape_inference.infer_node_outputs(
            schema, node, {name: type_proto(each) for name, each in types.items()}
        )
    except onnx.shape_inference.InferenceError:
        return True
    return False
