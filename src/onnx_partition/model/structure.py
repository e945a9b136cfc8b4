"""Refuses graphs that nothing could run, or that are too large to work on.

What a runtime might accept, or `repair` can mend, passes: nodes out of order, duplicate node names and
wrong declarations.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto

from onnx_partition.errors import InputError
from onnx_partition.model.limits import MAX_CALL_DEPTH, MAX_DEPTH, MAX_NODES, TOO_DEEP, TOO_MANY_NODES
from onnx_partition.model.order import running_indices
from onnx_partition.model.walk import plain_domain, top_bodies

_FunctionKey = tuple[str, str, str]


def check_structure(proto: ModelProto) -> None:
    if not proto.HasField("graph"):
        raise InputError("it holds no graph, so it may be cut off; download or export it again")
    if not proto.opset_import:
        raise InputError("it names no opset, so it may be cut off; download or export it again")
    if not proto.graph.output:
        raise InputError("its graph has no output")
    names = _NameCheck()
    for body in top_bodies(proto):
        if missing := names.outer_reads(body, 0, isinstance(body, FunctionProto)):
            place = f" in function {body.name!r}" if isinstance(body, FunctionProto) else ""
            raise InputError(f"{min(missing)!r} is read{place}, but no node, input or weight provides it")
    if proto.functions:
        _check_functions(proto)


class _NameCheck:
    def __init__(self) -> None:
        self._nodes = 0

    def outer_reads(self, body: GraphProto | FunctionProto, depth: int, in_function: bool) -> set[str]:
        """Checks a graph and those in it, and returns the names that it needs from outside."""
        self._nodes += len(body.node)
        if self._nodes > MAX_NODES:
            raise InputError(TOO_MANY_NODES)
        if depth > MAX_DEPTH:
            raise InputError(TOO_DEEP)
        made, outputs = _given_and_outputs(body)
        early: set[str] = set()
        for node in body.node:
            reads = node.input[:]
            for attribute in node.attribute[:]:
                if attribute.ref_attr_name and not in_function:
                    raise InputError(
                        f"attribute {attribute.name!r} refers to a function's, outside any function"
                    )
                for graph in _graphs(attribute):
                    reads += self.outer_reads(graph, depth + 1, in_function)
            if not made.issuperset(reads):
                early.update(name for name in reads if name not in made)
            _check_node(node, made)
        if not early.isdisjoint(made):
            running_indices(body.node[:])
        return (early | outputs) - made


def _given_and_outputs(body: GraphProto | FunctionProto) -> tuple[set[str], set[str]]:
    if isinstance(body, FunctionProto):
        return {"", *body.input}, set(body.output)
    given = {""}
    for value in body.input:
        if value.name in given:
            raise InputError(
                f"two inputs are called {value.name!r}" if value.name else "an input has no name"
            )
        given.add(value.name)
    given.update(tensor.name for tensor in body.initializer)
    given.update(tensor.values.name for tensor in body.sparse_initializer)
    outputs = {value.name for value in body.output}
    if "" in outputs:
        raise InputError("an output has no name")
    return given, outputs


def _check_node(node: NodeProto, made: set[str]) -> None:
    op_type = node.op_type
    if not op_type:
        raise InputError(f"node {node.name!r} has no operator")
    if op_type == "EPContext" and node.domain == "com.microsoft":
        raise InputError(
            "it is a precompiled EPContext model, whose nodes are sealed in one provider's binary; "
            "pass the .onnx file that it was compiled from"
        )
    for name in node.output[:]:
        if name and name in made:
            raise InputError(f"two values are called {name!r}; each name may be defined only once")
        made.add(name)


def _graphs(attribute: AttributeProto) -> Iterable[GraphProto]:
    kind = attribute.type
    if kind == AttributeProto.GRAPH and attribute.HasField("g"):
        return (attribute.g,)
    return attribute.graphs if kind == AttributeProto.GRAPHS else ()


@dataclass
class _Expansion:
    """A body's size with every call inlined. `graph_uses` counts the copies of graphs passed to it."""

    nodes: int = 0
    depth: int = 0
    calls: int = 0
    graph_uses: int = 0


class _Expander:
    def __init__(self, proto: ModelProto) -> None:
        self._functions = {(plain_domain(f.domain), f.name, f.overload): f for f in proto.functions}
        self._known: dict[_FunctionKey, _Expansion] = {}
        self._open: list[_FunctionKey] = []

    def function(self, key: _FunctionKey, depth: int) -> _Expansion:
        if key in self._open:
            raise InputError(f"function {key[1]!r} calls itself, which ONNX forbids")
        if key not in self._known:
            self._open.append(key)
            _check_limits(_Expansion(calls=len(self._open), depth=depth))
            function = self._functions[key]
            total = self.body(function, depth)
            self._add_attributes(total, function.attribute_proto, _Expansion(**vars(total)), depth)
            self._known[self._open.pop()] = total
        return self._known[key]

    def body(self, body: GraphProto | FunctionProto, depth: int) -> _Expansion:
        total = _Expansion()
        for node in body.node:
            key, callee = (plain_domain(node.domain), node.op_type, node.overload), _Expansion(calls=-1)
            if key in self._functions:
                callee = self.function(key, depth)
            total.nodes += 1 + callee.nodes
            total.depth, total.calls = max(total.depth, callee.depth), max(total.calls, callee.calls + 1)
            self._add_attributes(total, node.attribute, callee, depth)
        _check_limits(total)
        return total

    def _add_attributes(
        self, total: _Expansion, attributes: Iterable[AttributeProto], callee: _Expansion, depth: int
    ) -> None:
        copies = max(callee.graph_uses, 1)
        for attribute in attributes:
            if attribute.ref_attr_name and attribute.type == AttributeProto.GRAPH:
                total.graph_uses += copies
            for graph in _graphs(attribute):
                _check_limits(_Expansion(depth=depth + 1))
                nested = self.body(graph, depth + 1)
                total.nodes += copies * nested.nodes
                total.graph_uses += copies * nested.graph_uses
                total.depth = max(total.depth, callee.depth + nested.depth + 1)
                total.calls = max(total.calls, callee.calls + nested.calls + 1)


def _check_limits(size: _Expansion) -> None:
    if size.nodes > MAX_NODES:
        raise InputError(f"its functions expand to more than {MAX_NODES:,} nodes, which is the limit")
    if size.depth > MAX_DEPTH:
        raise InputError(TOO_DEEP)
    if size.calls > MAX_CALL_DEPTH:
        raise InputError(f"its functions call each other more than {MAX_CALL_DEPTH} deep, which is the limit")


def _check_functions(proto: ModelProto) -> None:
    expander = _Expander(proto)
    for function in proto.functions:
        expander.function((plain_domain(function.domain), function.name, function.overload), 0)
    expander.body(proto.graph, 0)
