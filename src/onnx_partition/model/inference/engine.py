"""Walks a model once, in running order, and applies each node's rule."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

from onnx_partition.model.inference import containers, contrib, elementwise, layers, movement
from onnx_partition.model.inference.control import CONTROL_RULES
from onnx_partition.model.inference.expressions import Expression, Size, dimension
from onnx_partition.model.inference.facts import (
    DATA_GUESS,
    NOTHING,
    RULES,
    Call,
    Fact,
    UndecidedError,
    Unknowns,
    followed_length,
    stored_fact,
)
from onnx_partition.model.inference.fallback import OnnxInference
from onnx_partition.model.inference.nominal import nominal_shapes
from onnx_partition.model.limits import MAX_RANK
from onnx_partition.model.order import running_order
from onnx_partition.model.types import ELEMENT_NAMES, ValueType
from onnx_partition.model.walk import operator_key, opsets, plain_domain, subgraphs

# Importing these fills RULES.
_FAMILIES = (containers, contrib, elementwise, layers, movement)
# A rule reads its node as if it were valid. One that is not is the checker's to report.
_MALFORMED = (UndecidedError, ArithmeticError, LookupError, TypeError, ValueError, AttributeError)
# Exporters give these names to unrelated dimensions.
_PLACEHOLDERS = {"none", "-1", "*", "dynamic", "unk", "unknown"}


def infer(proto: ModelProto, *, as_declared: bool, guessing: bool = False) -> dict[str, Fact]:
    """The facts of every value in every graph. A name that several graphs use gets what holds for all.

    `as_declared` takes inputs at their default values, and the file's word for the results of unknown
    operators. `guessing` puts a plausible number wherever a size is free or depends on data.
    """
    return infer_with(proto, Unknowns(guessing), as_declared=as_declared)


def infer_with(proto: ModelProto, unknowns: Unknowns, *, as_declared: bool = False) -> dict[str, Fact]:
    """As `infer`. What it learns about sizes is left in `unknowns`."""
    engine = _Engine(proto, as_declared, unknowns)
    scope = _Scope(proto.graph, None, opsets(proto))
    with np.errstate(all="ignore"):
        engine.run(scope, engine.input_facts())
    found = scope.facts
    for nested in scope.descendants():
        for name, fact in nested.facts.items():
            found[name] = engine.unknowns.either(found[name], fact) if name in found else fact
    found.pop("", None)
    return found


@dataclass(slots=True)
class _Scope:
    """One graph or function body. `bindings` are the attributes of the function call around it."""

    body: GraphProto | FunctionProto
    outer: "_Scope | None"
    opsets: Mapping[str, int]
    bindings: Mapping[str, AttributeProto] | None = None
    depth: int = 0
    facts: dict[str, Fact] = field(default_factory=lambda: {"": NOTHING})
    children: list["_Scope"] = field(default_factory=list)
    declarations: dict[str, ValueInfoProto] | None = None

    def look_up(self, name: str) -> Fact:
        return self.facts.get(name) or (self.outer.look_up(name) if self.outer else NOTHING)

    def declared(self, name: str) -> ValueType:
        if self.declarations is None:
            outputs = self.body.output if isinstance(self.body, GraphProto) else ()
            self.declarations = {value.name: value for value in (*self.body.value_info, *outputs)}
        return (
            ValueType.from_proto(self.declarations[name].type) if name in self.declarations else ValueType()
        )

    def descendants(self) -> Iterator["_Scope"]:
        for child in self.children:
            yield child
            yield from child.descendants()


class _NestedGraphs:
    def __init__(self, engine: "_Engine", node: NodeProto, scope: _Scope) -> None:
        self._engine, self._outer, self._graphs = engine, scope, dict(subgraphs(node))
        self._scopes: dict[str, _Scope] = {}
        self.depth = scope.depth

    def infer(self, name: str, inputs: Sequence[Fact]) -> list[Fact]:
        graph, outer = self._graphs[name], self._outer
        scope = self._scopes[name] = _Scope(graph, outer, outer.opsets, outer.bindings, outer.depth + 1)
        given = {value.name: fact for value, fact in zip(graph.input, inputs, strict=False) if fact.type}
        self._engine.run(scope, given)
        return [scope.look_up(value.name) for value in graph.output]

    def finish(self) -> None:
        """Graphs that no rule reached, as in a custom operator, still have types."""
        for name in self._graphs:
            if name not in self._scopes:
                self.infer(name, [])
        self._outer.children.extend(self._scopes.values())


class _Engine:
    def __init__(self, proto: ModelProto, as_declared: bool, unknowns: Unknowns) -> None:
        self.unknowns = unknowns
        self._proto, self._as_declared, self._fallback = proto, as_declared, OnnxInference()
        self._functions = {(plain_domain(f.domain), f.name, f.overload): f for f in proto.functions}
        self._dimensions: dict[str | None, Size] = {}

    def input_facts(self) -> dict[str, Fact]:
        graph, facts = self._proto.graph, {}
        # Before IR 4 every weight had to be listed as an input, and none can be overridden.
        fixed = self._as_declared or self._proto.ir_version < 4
        defaults = {tensor.name for tensor in graph.initializer} if fixed else set()
        fed = {
            value.name: ValueType.from_proto(value.type)
            for value in graph.input
            if value.name not in defaults
        }
        guesses = nominal_shapes(fed) if self.unknowns.guessing else {}
        if self.unknowns.strict:
            fed = _with_own_names(fed)
        for name, declared in fed.items():
            for axis, size in enumerate(declared.shape or ()):
                if isinstance(size, str) and (self._as_declared or size.lower() not in _PLACEHOLDERS):
                    self._dimensions.setdefault(size, guesses[name][axis] if guesses else dimension(size))
            fact = Fact(declared.name, guesses[name]) if name in guesses else self._from_declared(declared)
            facts[name] = self._completed(fact)
        return facts

    def run(self, scope: _Scope, inputs: Mapping[str, Fact]) -> None:
        body, facts = scope.body, scope.facts
        if isinstance(body, GraphProto):
            for value in body.input:
                if value.name not in inputs:
                    declared = ValueType.from_proto(value.type)
                    facts[value.name] = (
                        self._from_declared(declared) if self._as_declared else Fact(declared.name)
                    )
            facts.update((tensor.name, stored_fact(tensor)) for tensor in body.initializer)
            for sparse in body.sparse_initializer:
                facts[sparse.values.name] = Fact(
                    ELEMENT_NAMES.get(sparse.values.data_type, ""), tuple(sparse.dims)
                )
        facts.update(inputs)
        if self.unknowns.guessing and isinstance(body, GraphProto):
            for value in body.input:
                if facts[value.name].shape is None:
                    facts[value.name] = self._last_resort(facts[value.name], ValueType(), [], False)
        for node in running_order(body):
            if scope.bindings is not None:
                node = _bound(node, scope.bindings)
            given = [facts.get(name) or scope.look_up(name) for name in node.input[:]]
            results = self._apply(node, given, scope)
            for index, name in enumerate(node.output[:]):
                if name:
                    fact = self._completed(results[index]) if results and index < len(results) else NOTHING
                    if fact.shape is None and "(" not in fact.type:
                        fact = self._last_resort(fact, scope.declared(name), given, results is None)
                    facts[name] = fact

    def _apply(self, node: NodeProto, inputs: list[Fact], scope: _Scope) -> list[Fact] | None:
        """The facts of a node's outputs; None if nobody knows its operator."""
        domain, op_type = plain_domain(node.domain), node.op_type
        key = operator_key(domain, op_type)
        call = Call(node, inputs, scope.opsets.get(domain, 1), self.unknowns)
        self.unknowns.always_runs = scope.depth == 0
        if rule := RULES.get(key):
            try:
                result = rule(call)
                return [result] if isinstance(result, Fact) else result
            except _MALFORMED:
                return self._fallback.infer(call)
        if function := self._functions.get((domain, op_type, node.overload)):
            return self._call_function(function, call, scope)
        if key not in CONTROL_RULES and not any(subgraphs(node)):
            return self._fallback.infer(call)
        nested = _NestedGraphs(self, node, scope)
        try:
            results = CONTROL_RULES[key](call, nested)
        except _MALFORMED:
            results = None
        nested.finish()
        return results

    def _call_function(self, function: FunctionProto, call: Call, caller: _Scope) -> list[Fact]:
        bindings = {entry.name: entry for entry in (*function.attribute_proto, *call.node.attribute)}
        scope = _Scope(function, None, {**caller.opsets, **opsets(function)}, bindings, caller.depth)
        passed = dict(zip(function.input, zip(call.node.input, call.inputs, strict=False), strict=False))
        if omitted := {name for name in function.input if not passed.get(name, ("",))[0]}:
            scope.body = _without_inputs(function, omitted)
        self.run(scope, {name: fact for name, (_, fact) in passed.items()})
        return [scope.look_up(name) for name in function.output]

    def _completed(self, fact: Fact) -> Fact:
        """Drops what cannot be true, and names a lone integer, so that sizes made from it agree."""
        shape, values = fact.shape, fact.values
        if shape is None:
            return fact
        for size in shape:
            if isinstance(size, int) and not 0 <= size < 2**63:
                return Fact(fact.type)
        if len(shape) > MAX_RANK:
            return Fact(fact.type)
        if values is not None:
            is_undefined = self.unknowns.guessing and Expression in map(type, values)
            if len(values) == followed_length(fact.type, shape) and not is_undefined:
                return fact
            fact = Fact(fact.type, shape)
        if shape in ((), (1,)) and fact.type in ("int64", "int32"):
            return Fact(fact.type, shape, (self.unknowns.integer(),))
        return fact

    def _from_declared(self, declared: ValueType) -> Fact:
        if declared.shape is None:
            return Fact(declared.name)
        sizes = (
            size
            if isinstance(size, int)
            else self._dimensions.get(size) or self.unknowns.size(DATA_GUESS if axis else 1)
            for axis, size in enumerate(declared.shape)
        )
        return Fact(declared.name, tuple(sizes))

    def _last_resort(self, fact: Fact, declared: ValueType, inputs: list[Fact], is_foreign: bool) -> Fact:
        type_name = fact.type or declared.name
        if declared.shape is not None and (self.unknowns.guessing or (is_foreign and self._as_declared)):
            return self._from_declared(declared)._replace(type=type_name)
        if not self.unknowns.guessing or "(" in type_name:
            return fact._replace(type=type_name)
        like = next((given for given in inputs if given.shape is not None), Fact("float", (DATA_GUESS,)))
        return Fact(type_name or like.type or "float", like.shape)


def _with_own_names(inputs: Mapping[str, ValueType]) -> dict[str, ValueType]:
    """Only its first use keeps a dimension's name: ONNX Runtime does not hold the others to its size."""
    used: set[str] = set()
    found = {}
    for name, declared in inputs.items():
        shape = []
        for size in declared.shape or ():
            shape.append(None if size in used else size)
            if isinstance(size, str):
                used.add(size)
        found[name] = ValueType(declared.name, None if declared.shape is None else tuple(shape))
    return found


def _bound(node: NodeProto, bindings: Mapping[str, AttributeProto]) -> NodeProto:
    """A function's node, with the caller's attributes in place of references to them."""
    if not any(entry.ref_attr_name for entry in node.attribute):
        return node
    bound = NodeProto(op_type=node.op_type, domain=node.domain, input=node.input, output=node.output)
    bound.overload = node.overload
    for entry in node.attribute:
        if source := (bindings.get(entry.ref_attr_name) if entry.ref_attr_name else entry):
            bound.attribute.append(source)
            bound.attribute[-1].name = entry.name
    return bound


def _without_inputs(function: FunctionProto, omitted: set[str]) -> FunctionProto:
    copy = FunctionProto()
    copy.CopyFrom(function)
    for node in copy.node:
        node.input[:] = ["" if name in omitted else name for name in node.input]
    return copy
