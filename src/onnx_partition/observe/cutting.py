"""Small edits that take a model apart, to find which of its nodes matter."""

from collections.abc import Collection
from copy import deepcopy

import onnx
from onnx import ModelProto, TensorProto, TypeProto, helper

from onnx_partition.model.editing import keep_only, prune
from onnx_partition.model.shapes import infer_types
from onnx_partition.model.symbolic import infer_facts
from onnx_partition.model.walk import all_graphs, all_nodes, top_bodies


def known_types(model: ModelProto) -> dict[str, TypeProto]:
    """ONNX's inference loses ranks, and an input without one would be a new cause of failure on OpenVINO.

    So would, on an NPU, the free sizes that value_info still states after `--dim` has fixed them.
    """
    types, stated = infer_types(model), {value.name for value in model.graph.value_info}
    for name, kind in infer_facts(model).types.items():
        has_rank = name in types and types[name].tensor_type.HasField("shape")
        is_fixed = name in stated and kind.elements is not None
        if kind.name and kind.is_tensor and kind.shape is not None and (is_fixed or not has_rank):
            shape = [size if isinstance(size, int) else None for size in kind.shape]
            types[name] = helper.make_tensor_type_proto(TensorProto.DataType.Value(kind.name.upper()), shape)
    return types


def without_nodes(model: ModelProto, tensors: Collection[str], types: dict[str, TypeProto]) -> ModelProto:
    """Takes out the producers of these tensors, and makes their outputs inputs of the model.

    What they alone read is left unread; see `keep_alive`.
    """
    model, tensors = deepcopy(model), set(tensors)
    for graph in reversed(list(all_graphs(model.graph))):
        results = {value.name for value in graph.output}
        for index in reversed(range(len(graph.node))):
            made = [name for name in graph.node[index].output if name]
            if any(name in tensors for name in made):
                like = types.get("".join(graph.node[index].input[:1]))
                del graph.node[index]
                for name in made:
                    # A model may give out one of its inputs, and Identity lacks some types.
                    fed = f"{name}_fed" if name in results and graph is not model.graph else name
                    if fed != name:
                        graph.node.insert(index, helper.make_node("Identity", [fed], [name], f"feed_{name}"))
                    model.graph.input.append(helper.make_value_info(fed, types.get(name) or _any_shape(like)))
    return model


def keep_alive(model: ModelProto, types: dict[str, TypeProto]) -> None:
    """Makes outputs of the main graph's unread nodes. A provider may skip a dead node, or fail on one."""
    read = {name for node in all_nodes(model.graph) for name in node.input}
    read.update(value.name for graph in all_graphs(model.graph) for value in graph.output)
    for node in model.graph.node:
        if read.isdisjoint(made := [name for name in node.output if name]) and node.op_type != "Constant":
            model.graph.output.extend(
                helper.make_value_info(name, types.get(name, TypeProto())) for name in made
            )


def prune_model(model: ModelProto) -> None:
    """Also removes unread inputs and uncalled functions."""
    read = prune(model.graph)
    keep_only(model.graph.input, lambda value: value.name in read)
    keep_only(model.graph.initializer, lambda tensor: tensor.name in read)
    keep_only(model.graph.value_info, lambda value: value.name in read)
    called = {node.op_type for body in top_bodies(model) for node in all_nodes(body)}
    keep_only(model.functions, lambda function: function.name in called)


def _any_shape(like: TypeProto | None) -> TypeProto:
    element = like.tensor_type.elem_type if like else 0
    return helper.make_tensor_type_proto(element or onnx.TensorProto.FLOAT, None)
