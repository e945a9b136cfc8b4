"""Expands the functions that no provider takes whole.

ONNX Runtime does so after partitioning, and also before optimising if the model defines functions of its own.
"""

import copy
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from onnx_partition.model.editing import Names
from onnx_partition.model.functions import LocalFunctions, body_is_outdated, expand_node
from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.model.types import UNKNOWN, ValueType
from onnx_partition.model.walk import all_nodes, attribute
from onnx_partition.model.weights import is_deferred
from onnx_partition.providers.folders import release_number

_MAY_VANISH = ("Cast", "CastLike", "Constant")
# The newer releases infer the size of a Reshape from the Shape that it reads.
_FOLLOWS_SHAPES = (1, 25)


def body_of(node: Node, names: Names, functions: LocalFunctions) -> list[NodeProto] | None:
    """The nodes that a function's node expands to, named after it; None if it has no body."""
    if not node.domain and body_is_outdated(node.proto, node.graph.opsets.get("", 1)):
        return None
    call = copy.deepcopy(node.proto)
    call.input[:], call.output[:] = node.inputs, node.outputs
    types = [node.graph.type_proto(name) if name else None for name in node.inputs]

    def fresh(inner: str) -> str:
        return names.fresh(f"{node.name}/{inner}")

    body = expand_node(call, node.graph.opsets, types, functions, fresh)
    if body is None:
        return None
    holder = GraphProto(node=body)
    for piece in all_nodes(holder):
        piece.name = piece.name or fresh(piece.op_type)
    return list(holder.node)


def expand_late(
    nodes: Iterable[Node], names: Names, known_bodies: Mapping[str, list[NodeProto]], release: str
) -> list[Node]:
    """Replaces those of the nodes that have a body by it, and returns them."""
    expanded: dict[Graph, dict[Node, list[Node]]] = {}
    for node in sorted(nodes, key=lambda node: node.index):
        body, known = body_of(node, names, {}), known_bodies.get(node.name, [])
        if not body or (known and not _is_same_body(node, body, known)):
            body = _named(known, node, names.fresh)
        if body:
            typed = _with_types(node, body, release_number(release) >= _FOLLOWS_SHAPES)
            node.graph.declare((value.name, value.type) for value in typed.value_info)
            expanded.setdefault(node.graph, {})[node] = node.graph.adopt(typed.node)
    for graph, pieces in expanded.items():
        graph.nodes = [piece for node in graph.nodes for piece in pieces.get(node, [node])]
        graph.reorder()
    return [node for pieces in expanded.values() for node in pieces]


def _is_same_body(node: Node, body: list[NodeProto], known: list[NodeProto]) -> bool:
    """Whether the installed ONNX defines the function as ONNX Runtime did in `known`.

    If so, ONNX's body is used, since ONNX Runtime's also has its pieces expanded for the CPU.
    """
    inner = re.compile(rf"_inlfunc_{re.escape(node.op_type)}_(.*?)(_token_\d+)?")
    theirs = {found[1] for piece in known for name in piece.output if (found := inner.fullmatch(name))}
    ours = {
        name.removeprefix(f"{node.name}/"): piece.op_type
        for piece in body
        for name in piece.output
        if name and name not in node.outputs
    }
    return theirs <= ours.keys() and all(ours[name] in _MAY_VANISH for name in ours.keys() - theirs)


def _named(body: list[NodeProto], node: Node, fresh: Callable[[str], str]) -> list[NodeProto]:
    for piece in body:
        piece.name = fresh(f"{node.name}/{piece.op_type}")
    return body


def _with_types(node: Node, body: list[NodeProto], follow_shapes: bool) -> GraphProto:
    graph, alone = node.graph, GraphProto(node=body)
    made = {name for piece in body for name in piece.output}
    for name in dict.fromkeys([*node.reads, *(name for piece in body for name in piece.input)]):
        if name in made or not name:
            continue
        constant = graph.constant(name)
        if constant is not None and not is_deferred(constant):
            alone.initializer.append(constant)
            alone.initializer[-1].name = name
        else:
            alone.input.add(name=name, type=graph.type_proto(name))
    imports = [helper.make_opsetid(domain, version) for domain, version in graph.opsets.items()]
    model = ModelProto(graph=alone, opset_import=imports, ir_version=10)
    try:
        typed = onnx.shape_inference.infer_shapes(model).graph
        written = list(typed.node)
        while follow_shapes and _state_shapes(model.graph, typed):
            typed = onnx.shape_inference.infer_shapes(model).graph
    except onnx.shape_inference.InferenceError:
        return alone
    inner = [value for value in typed.value_info if value.name not in node.outputs]
    return GraphProto(node=written, value_info=inner)


def _state_shapes(graph: GraphProto, typed: GraphProto) -> bool:
    """Replaces each Shape of a tensor of fixed size by its result. Returns whether there was one."""
    types = {value.name: ValueType.from_proto(value.type) for value in (*typed.input, *typed.value_info)}
    shapes = [n for n in graph.node if n.op_type == "Shape" and types.get(n.input[0], UNKNOWN).elements]
    for node in shapes:
        sizes = (types[node.input[0]].shape or ())[attribute(node, "start", 0) : attribute(node, "end")]
        value = helper.make_tensor("", TensorProto.INT64, [len(sizes)], cast(Any, sizes))
        node.CopyFrom(helper.make_node("Constant", [], node.output, value=value))
    return bool(shapes)
