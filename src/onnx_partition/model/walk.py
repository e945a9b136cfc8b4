"""Reads the structure of ONNX protos: nested graphs, attributes and opsets."""

from collections.abc import Iterable, Iterator
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto

_GRAPH, _GRAPHS = AttributeProto.GRAPH, AttributeProto.GRAPHS


def subgraphs(node: NodeProto) -> Iterator[tuple[str, GraphProto]]:
    """The graphs that a node holds, each with its attribute's name."""
    for attribute in node.attribute[:]:  # A repeated field is slow to iterate, and quick to slice.
        if (kind := attribute.type) == _GRAPH and attribute.HasField("g"):
            yield attribute.name, attribute.g
        elif kind == _GRAPHS:
            for graph in attribute.graphs:
                yield attribute.name, graph


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """The graph and every graph nested in it, outer ones first."""
    yield graph
    for node in graph.node:
        for _, nested in subgraphs(node) if node.attribute else ():
            yield from all_graphs(nested)


def all_nodes(graph: GraphProto | FunctionProto) -> Iterator[NodeProto]:
    """Every node in file order, each followed by those of its nested graphs."""
    return with_nested(graph.node)


def with_nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """These nodes, each followed by those of its nested graphs."""
    for node in nodes:
        yield node
        for _, nested in subgraphs(node) if node.attribute else ():
            yield from with_nested(nested.node)


def defined_names(graph: GraphProto) -> set[str]:
    """The tensors that this graph itself provides: inputs, initializers and node outputs."""
    names = {value.name for value in graph.input}
    names.update(tensor.name for tensor in graph.initializer)
    names.update(tensor.values.name for tensor in graph.sparse_initializer)
    names.update(name for node in graph.node for name in node.output[:] if name)
    return names


def outer_names(graph: GraphProto) -> list[str]:
    """The tensors that a nested graph reads from the graphs around it, in order of first use."""
    defined = defined_names(graph)
    read = [name for node in graph.node for name in (*node.input, *implicit_inputs(node))]
    read += [value.name for value in graph.output]
    return [name for name in dict.fromkeys(read) if name and name not in defined]


def implicit_inputs(node: NodeProto) -> list[str]:
    """The tensors that a node's nested graphs read from outside it."""
    return list(dict.fromkeys(name for _, graph in subgraphs(node) for name in outer_names(graph)))


def identity(node: NodeProto) -> str:
    """Its first output, which tells a node from all others even when it has no name."""
    return next(filter(None, node.output), "")


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    """An attribute's value, with text decoded, or the default when the node lacks it."""
    for candidate in node.attribute[:]:
        if candidate.name == name:
            value = onnx.helper.get_attribute_value(candidate)
            if candidate.type == AttributeProto.STRING:
                return value.decode(errors="replace")
            if candidate.type == AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in value]
            return value
    return default


def plain_domain(domain: str) -> str:
    """The standard domain has two spellings; this gives the empty one."""
    return "" if domain == "ai.onnx" else domain


def top_bodies(model: ModelProto) -> list[GraphProto | FunctionProto]:
    """The main graph, then each function."""
    return [model.graph, *model.functions]


def opsets(model: ModelProto | FunctionProto) -> dict[str, int]:
    return {plain_domain(entry.domain): entry.version for entry in model.opset_import}


def operator_key(domain: str, op_type: str) -> str:
    """One name for an operator: `Conv`, or `com.microsoft:Attention`."""
    return f"{domain}:{op_type}" if plain_domain(domain) else op_type
