"""Small edits that take a model apart, to find which of its nodes matter."""

import contextlib
from collections.abc import Collection

import onnx
from onnx import GraphProto, ModelProto, TypeProto, helper

from onnx_partition.model.walk import all_graphs, all_nodes, implicit_inputs, subgraphs


def inferred_types(model: ModelProto) -> dict[str, TypeProto]:
    with contextlib.suppress(onnx.shape_inference.InferenceError):
        model = onnx.shape_inference.infer_shapes(model)
    graphs = all_graphs(model.graph)
    values = [value for graph in graphs for value in (*graph.value_info, *graph.input, *graph.output)]
    return {value.name: value.type for value in values if value.type.WhichOneof("value")}


def copied(model: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    return copy


def without_nodes(model: ModelProto, tensors: Collection[str], types: dict[str, TypeProto]) -> ModelProto:
    """The makers of these tensors are taken out, and the caller of the model feeds what they made.

    What they alone read is left unread; see `keep_alive`.
    """
    model = copied(model)
    for graph in reversed(list(all_graphs(model.graph))):
        results = {value.name for value in graph.output}
        for index in reversed(range(len(graph.node))):
            made = [name for name in graph.node[index].output if name]
            if any(name in tensors for name in made):
                del graph.node[index]
                for name in made:
                    fed = f"{name}_fed" if name in results else name
                    if name in results:
                        graph.node.insert(index, helper.make_node("Identity", [fed], [name], f"feed_{name}"))
                    model.graph.input.append(helper.make_value_info(fed, types.get(name) or _floats()))
    return model


def keep_alive(model: ModelProto, types: dict[str, TypeProto]) -> None:
    """Makes outputs of the main graph's unread nodes. A provider may skip a dead node, or fail on one."""
    read = {name for node in all_nodes(model.graph) for name in node.input}
    read.update(value.name for graph in all_graphs(model.graph) for value in graph.output)
    for node in model.graph.node:
        if read.isdisjoint(made := [name for name in node.output if name]):
            model.graph.output.extend(
                helper.make_value_info(name, types.get(name, TypeProto())) for name in made
            )


def prune(graph: GraphProto) -> None:
    """Removes the nodes, weights and declared types that no output needs."""
    needed = {value.name for value in graph.output}
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if needed.isdisjoint(node.output):
            del graph.node[index]
            continue
        for _, nested in subgraphs(node):
            prune(nested)
        needed.update(filter(None, node.input), implicit_inputs(node))
    for entries in (graph.initializer, graph.value_info):
        for index in reversed(range(len(entries))):
            if entries[index].name not in needed:
                del entries[index]


def prune_model(model: ModelProto) -> None:
    """Also removes unread inputs and uncalled functions."""
    prune(model.graph)
    read = {name for node in all_nodes(model.graph) for name in node.input}
    read.update(value.name for value in model.graph.output)
    callers = [model.graph, *model.functions]
    called = {node.op_type for caller in callers for node in all_nodes(caller)}
    for entries, kept in ((model.graph.input, read), (model.functions, called)):
        for index in reversed(range(len(entries))):
            if entries[index].name not in kept:
                del entries[index]


def _floats() -> TypeProto:
    return helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
