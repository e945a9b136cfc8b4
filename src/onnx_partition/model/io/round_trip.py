"""Takes a model through GraphSurgeon and back, losing nothing.

GraphSurgeon drops metadata, doc strings and some attributes, and fails on some types. So the graph is
exported before and after it is changed, and whatever the two exports agree on is taken from the original.
"""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from typing import Any, TypeVar

import numpy as np
import onnx_graphsurgeon as gs
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto
from onnx_graphsurgeon.ir.tensor import LazyValues

from onnx_partition.errors import InputError
from onnx_partition.model.editing import keep_only
from onnx_partition.model.walk import all_graphs, all_nodes, identity, subgraphs, top_bodies
from onnx_partition.model.weights import is_deferred, tensor_array

_Entry = TypeVar("_Entry")
_Body = TypeVar("_Body", GraphProto, FunctionProto)


class RoundTrip:
    """Change `graph` in place, then ask for the `result`. Weights stay on disk until they are read."""

    def __init__(self, original: ModelProto) -> None:
        self._original = original
        self.graph = gs.import_onnx(_importable(original))
        for constant in _constants(self.graph):
            if type(constant._values) is LazyValues and is_deferred(constant._values.tensor):
                constant.values, constant.data_location = _DeferredValues(constant._values.tensor), None
        self._before = gs.export_onnx(self.graph, do_type_check=False)

    def result(self) -> ModelProto | None:
        """The changed model, perhaps unsorted and with unused weights; None if nothing has changed."""
        original, before = self._original, self._before
        after = gs.export_onnx(self.graph, do_type_check=False)
        if after == before:
            return None
        _check_interface(before.graph, after.graph)
        result = deepcopy(original)
        result.graph.CopyFrom(_merged_body(original.graph, before.graph, after.graph))
        _fill(result.graph.output, original.graph.output)
        _fill(result.opset_import, after.opset_import)
        if after.functions != before.functions:
            _fill(result.functions, _merged_functions(original, before, after))
        for field in ("ir_version", "producer_name", "producer_version"):
            if getattr(after, field) != getattr(before, field):
                setattr(result, field, getattr(after, field))
        return result


class _DeferredValues(LazyValues):  # type: ignore[misc]
    def load(self) -> np.ndarray[Any, Any]:
        return np.array(tensor_array(self.tensor))


def _constants(graph: Any) -> Iterator[Any]:
    for body in (graph, *graph.functions):
        for inner in (body, *body.subgraphs(recursive=True)):
            attributes = (value for node in inner.nodes for value in node.attrs.values())
            yield from (
                each for each in (*inner.tensors().values(), *attributes) if type(each) is gs.Constant
            )


def _importable(original: ModelProto) -> ModelProto:
    """A copy without what GraphSurgeon fails on. An input loses its default, or it would be a constant."""
    proto = deepcopy(original)
    for body in top_bodies(proto):
        for node in all_nodes(body):
            keep_only(node.attribute, _is_supported)
    nested = (graph for body in proto.functions for node in body.node for _, graph in subgraphs(node))
    for outer in (proto.graph, *nested):
        for graph in all_graphs(outer):
            inputs = {value.name for value in graph.input}
            _fill(graph.initializer, (tensor for tensor in graph.initializer if tensor.name not in inputs))
            for value in (*graph.input, *graph.output, *graph.value_info):
                if not value.type.tensor_type.elem_type:
                    value.ClearField("type")
    return proto


def _is_supported(entry: AttributeProto) -> bool:
    """GraphSurgeon takes numbers, UTF-8 text, lists of those that are not empty, a tensor or a graph."""
    if not all(text.decode(errors="ignore").encode() == text for text in (entry.s, *entry.strings)):
        return False
    is_single = entry.type in (entry.FLOAT, entry.INT, entry.STRING, entry.TENSOR, entry.GRAPH)
    return is_single or bool(entry.floats or entry.ints or entry.strings)


def _check_interface(before: GraphProto, after: GraphProto) -> None:
    if after.input != before.input:
        raise InputError("the model's inputs must keep their names, types and sizes")
    if [value.name for value in after.output] != [value.name for value in before.output]:
        raise InputError("the model's outputs must keep their names and their order")
    for old, new in zip(before.output, after.output, strict=True):
        if new.type.tensor_type.elem_type not in (TensorProto.UNDEFINED, old.type.tensor_type.elem_type):
            raise InputError(f"the output {old.name!r} must keep its type")


def _fill(field: Any, entries: Iterable[Any]) -> None:
    entries = list(entries)
    del field[:]
    field.extend(entries)


def _name(entry: Any) -> str:
    return str(entry.name)


def _merged(
    original: Iterable[_Entry],
    before: Iterable[_Entry],
    after: Iterable[_Entry],
    *,
    key: Callable[[_Entry], str] = _name,
) -> Iterator[_Entry]:
    """The entries of `after`, with the original's in place of those that have not changed."""
    originals, earlier = ({key(entry): entry for entry in entries} for entries in (original, before))
    for entry in after:
        old = originals.get(key(entry))
        if entry != earlier.get(key(entry)):
            yield _with_notes_of(old, entry)
        elif old is not None:  # Otherwise it is an outer graph's, which GraphSurgeon repeats in nested ones.
            yield old


def _with_notes_of(old: Any, new: _Entry) -> _Entry:
    if old is not None and isinstance(new, NodeProto | TensorProto | ValueInfoProto | FunctionProto):
        _fill(new.metadata_props, old.metadata_props)
        if old.doc_string:
            new.doc_string = old.doc_string
    return new


def _missing(original: Iterable[_Entry], others: Iterable[str]) -> list[_Entry]:
    names = set(others)
    return [entry for entry in original if _name(entry) not in names]


def _merged_body(original: _Body, before: _Body, after: _Body) -> _Body:
    result = deepcopy(original)
    _fill(result.node, _merged_nodes(original, before, after))
    for field in ("name", "doc_string"):
        if getattr(after, field) != getattr(before, field):
            setattr(result, field, getattr(after, field))
    if isinstance(result, GraphProto):
        _merge_tensors(result, before, after)
    return result


def _merge_tensors(graph: GraphProto, before: GraphProto, after: GraphProto) -> None:
    """`graph` has the changed nodes, and still the original's tensors."""
    hidden = _missing(graph.value_info, map(_name, [*before.value_info, *after.value_info]))
    weights = list(graph.initializer)
    for field in ("input", "output", "value_info", "initializer"):
        _fill(getattr(graph, field), _merged(*(getattr(each, field) for each in (graph, before, after))))
    sparse = (each.sparse_initializer for each in (graph, before, after))
    _fill(graph.sparse_initializer, _merged(*sparse, key=lambda tensor: tensor.values.name))
    graph.value_info.extend(hidden)
    # An export lacks the defaults of inputs, and the weights that only nested graphs read.
    computed = [name for node in graph.node for name in node.output]
    graph.initializer.extend(_missing(weights, [*map(_name, graph.initializer), *computed]))


def _merged_nodes(original: _Body, before: _Body, after: _Body) -> Iterator[NodeProto]:
    """A node stands for the one that had its name, or else for the one that made its first output."""
    pairs = list(zip(original.node, before.node, strict=True))
    by_output = {identity(old): (old, exported) for old, exported in pairs}
    by_name = {old.name: (old, exported) for old, exported in pairs if old.name}
    for node in after.node:
        old, exported = by_output.get(identity(node), (None, None))
        if old is None or old.name != node.name:
            old, exported = by_name.get(node.name, (old, exported))
        if old is not None and node == exported:
            yield old
            continue
        if (
            old is not None
            and exported is not None
            and (old.domain, old.op_type) == (node.domain, node.op_type)
        ):
            _fill(node.attribute, _merged_attributes(old, exported, node))
            if old.overload:
                node.overload = old.overload
        yield _with_notes_of(old, node)


def _merged_attributes(original: NodeProto, before: NodeProto, after: NodeProto) -> list[AttributeProto]:
    entries = [deepcopy(entry) for entry in _merged(original.attribute, before.attribute, after.attribute)]
    graphs = [dict(subgraphs(node)) for node in (original, before, after)]
    for entry in entries:
        if all(entry.name in each for each in graphs):
            entry.g.CopyFrom(_merged_body(*(each[entry.name] for each in graphs)))
    return entries + _missing(original.attribute, map(_name, [*before.attribute, *after.attribute]))


def _merged_functions(original: ModelProto, before: ModelProto, after: ModelProto) -> Iterator[FunctionProto]:
    # GraphSurgeon drops overloads, so functions that share a name are paired in order.
    pairs = list(zip(original.functions, before.functions, strict=True))
    for function in after.functions:
        pair = next((each for each in pairs if _same_name(each[0], function)), None)
        if pair is None:
            yield function
            continue
        pairs.remove(pair)
        merged = _merged_body(*pair, function)
        for field in ("input", "output", "attribute", "attribute_proto", "opset_import"):
            if getattr(function, field) != getattr(pair[1], field):
                _fill(getattr(merged, field), getattr(function, field))
        yield merged


def _same_name(first: FunctionProto, second: FunctionProto) -> bool:
    return (first.domain, first.name) == (second.domain, second.name)
