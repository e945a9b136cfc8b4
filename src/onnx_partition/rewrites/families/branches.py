"""Removes the branches of Ifs that no run takes.

ONNX Runtime infers every branch when it loads a model, and refuses the model for one that is not valid at its
sizes. Its own folding of a constant If can also lose the weights of the branch that it keeps.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from onnx import GraphProto, NodeProto

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.model.shapes import refuses_inputs
from onnx_partition.model.walk import all_graphs, all_nodes, attribute, identity, subgraphs
from onnx_partition.rewrites.editing import Editor
from onnx_partition.rewrites.families.control import inline_if, inlined
from onnx_partition.rewrites.graph import SourceGraph
from onnx_partition.rewrites.rule import Edit, model_rewrite

_STRICT = ("Conv", "ConvTranspose", "GRU", "LSTM", "RNN", "AveragePool", "MaxPool", "MatMul", "Transpose")
"""Their kernels refuse what ONNX's inference does. Others, such as Gemm and Range, take more ranks."""


def without_decided_ifs(graph: SourceGraph) -> Iterator[Edit]:
    """Inlines every If whose condition is known, until none is left."""
    while any(map(_is_if, all_nodes(graph.proto.graph))):
        edit = Editor(graph, lambda node: [inline_if] if _is_if(node) else []).run()
        if not edit:
            return
        yield edit
        graph = graph.with_proto(edit.proto)


def without_failing_branches(graph: SourceGraph) -> Iterator[Edit]:
    """Inlines every If that has only one branch that can run, and then the Ifs which that decides."""
    viable, notes = {}, []
    for node in filter(_is_if, graph.nodes.values()):
        running = [name for name, branch in subgraphs(node) if not _cannot_run(graph, branch)]
        if len(running) == 1:
            viable[identity(node)] = running[0]
            name = node.name or identity(node)
            notes.append(f"{name} now always takes its {running[0]}, since the other fails at these sizes")
    if viable:
        edit = _keeping(graph, viable)
        yield replace(edit, notes={inline_if.name: "; ".join(notes)})
        yield from without_decided_ifs(graph.with_proto(edit.proto))


@model_rewrite("viable-branch", ("dynamic-rank",))
def viable_branch(graph: SourceGraph, analysis: Analysis) -> Iterator[Edit]:
    """Inlines an If whose other branch gives a rank that the nodes after it cannot take."""
    count = 0
    while shorter := next(_without_one_if(graph), None):
        graph, count = shorter, count + 1
    if count:
        yield Edit(graph.proto, notes={"viable-branch": f"{count} inlined"})


def _without_one_if(graph: SourceGraph) -> Iterator[SourceGraph]:
    """The model with one such If inlined. PyTorch writes one for each `squeeze` of a free dimension."""
    for body in all_graphs(graph.proto.graph):
        for node in filter(_is_if, body.node):
            ranks = ([graph.facts.type(v.name).rank for v in branch.output] for _, branch in subgraphs(node))
            decided = graph.facts.constant(node.input[0]) is not None
            if decided or len(set(map(tuple, ranks))) == 1 or _cannot_run(graph, body):
                continue
            outcomes = [
                graph.with_proto(_keeping(graph, {identity(node): name}).proto) for name, _ in subgraphs(node)
            ]
            results = [value.name for value in body.output]
            running = [each for each in outcomes if not _cannot_run(each, _graph_giving(each, results))]
            if len(running) == 1:
                edits = list(without_decided_ifs(running[0]))
                yield graph.with_proto(edits[-1].proto) if edits else running[0]


def _graph_giving(graph: SourceGraph, results: list[str]) -> GraphProto:
    return next(each for each in all_graphs(graph.proto.graph) if [v.name for v in each.output] == results)


def _keeping(graph: SourceGraph, branches: Mapping[str, str]) -> Edit:
    """Replaces each of these Ifs, by identity, with the branch that is named for it."""
    keep = replace(inline_if, replace=lambda g, node: inlined(g, attribute(node, branches[identity(node)])))
    return Editor(graph, lambda node: [keep] if identity(node) in branches else []).run()


def _is_if(node: NodeProto) -> bool:
    return node.op_type == "If" and not node.domain


def _cannot_run(graph: SourceGraph, body: GraphProto) -> bool:
    return any(_fails(graph, node) for node in body.node)


def _fails(graph: SourceGraph, node: NodeProto) -> bool:
    if not _is_if(node):
        types = {name: graph.facts.type(name) for name in node.input if name}
        return node.op_type in _STRICT and refuses_inputs(node, graph.opset, types, {})
    branches = dict(subgraphs(node))
    if (condition := graph.facts.constant(node.input[0])) is not None:
        return _cannot_run(graph, branches["then_branch" if condition.any() else "else_branch"])
    return all(_cannot_run(graph, branch) for branch in branches.values())
