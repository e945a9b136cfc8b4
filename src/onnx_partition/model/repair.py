"""Finds and repairs the defects that keep ONNX Runtime from loading a model. No result changes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from onnx import FunctionProto, GraphProto, ModelProto, TypeProto, ValueInfoProto

from onnx_partition.model.editing import Names
from onnx_partition.model.order import running_indices
from onnx_partition.model.shapes import type_proto
from onnx_partition.model.symbolic import ModelFacts, infer_facts
from onnx_partition.model.types import ValueType
from onnx_partition.model.walk import all_graphs, all_nodes, subgraphs, top_bodies
from onnx_partition.support.wording import plural


@dataclass(frozen=True)
class Defect:
    """`code` is `duplicate-node-name` or `wrong-value-type`, and `name` is the node's or the tensor's."""

    code: str
    name: str
    message: str


def find_defects(proto: ModelProto, facts: ModelFacts | None = None) -> list[Defect]:
    """What ONNX Runtime refuses to load, on any provider, and `repair` mends."""
    defects = [
        Defect("duplicate-node-name", name, f"{uses} nodes are called {name!r}")
        for body in _bodies(proto)
        for name, uses in Counter(node.name for node in body.node).items()
        if name and uses > 1
    ]
    for value, declared, actual in _declarations(proto, facts or infer_facts(proto)):
        if _types_differ(declared, actual):
            message = f"{value.name!r} is declared as {declared.name} but is {actual.name}"
            defects.append(Defect("wrong-value-type", value.name, message))
    return defects


def repair(proto: ModelProto) -> list[str]:
    """Mends the model in place, and says what was done. It also sorts nodes and corrects wrong shapes."""
    moved = [_sort(body) for body in _bodies(proto)]
    renamed = sum(_rename_duplicates(body) for body in _bodies(proto))
    mended = ["put the nodes in running order"] if any(moved) else []
    if renamed:
        mended.append(f"renamed {plural(renamed, 'node')} with a duplicate name")
    wrong_types = wrong_shapes = 0
    # An output's declared shape is part of the model's interface, and a wrong one only draws a warning.
    public = {value.name for value in proto.graph.output}
    for value, declared, actual in _declarations(proto, infer_facts(proto)):
        if _types_differ(declared, actual):
            value.type.CopyFrom(type_proto(ValueType(actual.name, declared.shape)))
            wrong_types += 1
        if value.name not in public and _shapes_differ(declared, actual):
            value.type.CopyFrom(_declaration(actual))
            wrong_shapes += 1
    if wrong_types:
        mended.append(f"corrected the declared type of {plural(wrong_types, 'value')}")
    if wrong_shapes:
        mended.append(f"corrected the declared shape of {plural(wrong_shapes, 'value')}")
    return mended


def sort_nodes(graph: GraphProto | FunctionProto) -> bool:
    """Puts the nodes of a graph, and of those in it, in running order. Returns whether any moved."""
    nested = [sort_nodes(inner) for node in graph.node for _, inner in subgraphs(node)]
    return _sort(graph) or any(nested)


def _bodies(proto: ModelProto) -> list[GraphProto | FunctionProto]:
    """Inner graphs come first, so that each can be changed in turn."""
    roots = top_bodies(proto)
    nested = [graph for root in roots for node in all_nodes(root) for _, graph in subgraphs(node)]
    return [*reversed(nested), *roots]


def _sort(body: GraphProto | FunctionProto) -> bool:
    nodes = body.node[:]
    order = running_indices(nodes)
    if isinstance(order, range):
        return False
    # Sorting in place keeps valid the nodes that a caller holds; `nodes` keeps their ids alive.
    places = {id(nodes[index]): place for place, index in enumerate(order)}
    body.node.sort(key=lambda node: places[id(node)])
    return True


def _rename_duplicates(body: GraphProto | FunctionProto) -> int:
    names, seen, renamed = Names(node.name for node in body.node), set(), 0
    for node in body.node:
        if node.name in seen:
            node.name = names.fresh(node.name)
            renamed += 1
        elif node.name:
            seen.add(node.name)
    return renamed


def _declarations(
    proto: ModelProto, facts: ModelFacts
) -> Iterator[tuple[ValueInfoProto, ValueType, ValueType]]:
    """Each declared value, with its declared and its inferred type."""
    for graph in all_graphs(proto.graph):
        for value in (*graph.value_info, *graph.output):
            yield value, ValueType.from_proto(value.type), facts.type(value.name)


def _types_differ(declared: ValueType, actual: ValueType) -> bool:
    """A type whose element is unknown, such as `seq()`, differs from none."""
    names = (declared.name, actual.name)
    return declared.name != actual.name and all(name.rstrip(")")[-1:].isalnum() for name in names)


def _shapes_differ(declared: ValueType, actual: ValueType) -> bool:
    if declared.shape is None or actual.shape is None:
        return False
    return len(declared.shape) != len(actual.shape) or any(
        isinstance(one, int) and isinstance(other, int) and one != other
        for one, other in zip(declared.shape, actual.shape, strict=True)
    )


def _declaration(actual: ValueType) -> TypeProto:
    shape = actual.shape and tuple(size if isinstance(size, int) else None for size in actual.shape)
    return type_proto(ValueType(actual.name, shape))
