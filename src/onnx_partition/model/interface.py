"""Changes what a model takes and gives: `--constant` fixes an input, and `--outputs` chooses the outputs."""

import json
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper, numpy_helper

from onnx_partition.errors import InputError
from onnx_partition.model.dims import fed_inputs, free_dims
from onnx_partition.model.editing import keep_only, prune, unlist_weights
from onnx_partition.model.io.files import InterfaceEdits, Model
from onnx_partition.model.order import node_reads
from onnx_partition.model.repair import sort_nodes
from onnx_partition.model.shapes import type_proto
from onnx_partition.model.signature import manifest_for, weight_names
from onnx_partition.model.types import ValueType
from onnx_partition.model.walk import all_nodes
from onnx_partition.pipeline.feeds import conform
from onnx_partition.pipeline.manifest import Argument
from onnx_partition.pipeline.values import NUMPY_TYPES, STRINGS
from onnx_partition.support.wording import some_names


def with_interface(
    model: Model, constants: Mapping[str, Any] | None = None, outputs: str | Iterable[str] = ()
) -> Model:
    """The model with these inputs made weights, and with only these outputs.

    No node changes, so it computes what the original does when it is fed those values. Nodes and inputs that
    only other outputs needed are removed. A value may be text, as on the command line.
    """
    if constants is not None and not isinstance(constants, Mapping):
        raise InputError(f"constants are a mapping from an input to its value, not {constants!r}")
    names = _output_names(model.proto, outputs)
    if not constants and not names:
        return model
    proto = deepcopy(model.proto)
    unlist_weights(proto)
    values = {name: _fix_input(proto, name, value) for name, value in (constants or {}).items()}
    unread = _keep_outputs(model.with_proto(proto), names) if names else ()
    return replace(model, proto=proto, interface=InterfaceEdits(values, names, unread))


def _fix_input(proto: ModelProto, name: str, value: object) -> np.ndarray[Any, Any]:
    signature = manifest_for(proto, ())
    arguments = {argument.name: argument for argument in (*signature.inputs, *signature.overridable)}
    if name not in arguments:
        fed = some_names([repr(each.name) for each in fed_inputs(proto)], 200)
        raise InputError(f"--constant: the model has no input {name!r}; it takes {fed or 'none'}")
    argument = arguments[name]
    if argument.type not in (*NUMPY_TYPES, STRINGS):
        raise InputError(f"--constant cannot fix {name!r}, which is a {argument.type}")
    graph = proto.graph
    declared = next(ValueType.from_proto(each.type) for each in graph.input if each.name == name)
    try:
        array = _as_declared(value, argument, declared)
    except InputError as error:
        raise InputError(f"--constant: {error}") from None
    for entries in (graph.input, graph.initializer, graph.value_info):
        keep_only(entries, lambda entry: entry.name != name)
    keep_only(graph.sparse_initializer, lambda tensor: tensor.values.name != name)
    graph.initializer.append(numpy_helper.from_array(array, name))
    return array


def _as_declared(value: object, argument: Argument, declared: ValueType) -> np.ndarray[Any, Any]:
    """One number fills a fixed shape. A free shape takes its sizes from the value."""
    try:
        is_spelled = isinstance(value, str) and argument.type != STRINGS
        given = np.asarray(json.loads(str(value).lower().replace("inf", "Infinity")) if is_spelled else value)
    except (ValueError, RecursionError):
        raise InputError(
            f"{argument.name!r} wants a value such as 3, false or [1,2], not {value!r}"
        ) from None
    if declared.shape == () and given.ndim:
        raise InputError(f"{argument.name!r} is a scalar, not a list")
    if not given.ndim and declared.shape:
        if declared.elements is None:
            example = "[" * len(declared.shape) + "1" + "]" * len(declared.shape)
            raise InputError(
                f"{argument.name!r} has a free dimension, so write its value whole, as in {example}"
            )
        given = np.full([int(size or 0) for size in declared.shape], given)
    array = np.asarray(conform(given, argument.type, argument))
    if array.dtype.kind == "f" and not np.array_equal(np.isfinite(array), np.isfinite(given)):
        raise InputError(f"{argument.name!r} holds values that do not fit a {argument.type}")
    return array


def _output_names(proto: ModelProto, outputs: str | Iterable[str]) -> tuple[str, ...]:
    """Splits lists at their commas, though a tensor's name may itself hold one."""
    texts = [outputs] if isinstance(outputs, str) else list(outputs)
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"outputs are the names of tensors, not {outputs!r}")
    known = {name for node in proto.graph.node for name in node.output} if texts else set()
    pieces = ([text] if text in known else map(str.strip, text.split(",")) for text in texts)
    return tuple(dict.fromkeys(name for piece in pieces for name in piece))


def _keep_outputs(model: Model, names: tuple[str, ...]) -> tuple[str, ...]:
    """Edits the proto in place. Returns the inputs that it removed."""
    graph = model.proto.graph
    declared = {value.name: deepcopy(value) for value in graph.output}
    kept = [declared[name] if name in declared else _new_output(model, name) for name in names]
    read_before = {name for node in graph.node for name in node_reads(node)} | declared.keys()
    del graph.output[:]
    graph.output.extend(kept)
    sort_nodes(graph)
    read = prune(graph)
    unread = tuple(value.name for value in graph.input if value.name in read_before - read)
    for entries in (graph.input, graph.initializer):
        keep_only(entries, lambda entry: entry.name not in unread)
    keep_only(graph.value_info, lambda value: value.name not in (*names, *unread))
    keep_only(graph.sparse_initializer, lambda tensor: tensor.values.name in read)
    return unread


def _new_output(model: Model, name: str) -> ValueInfoProto:
    graph = model.proto.graph
    computed = [output for node in graph.node for output in node.output if output]
    if name not in computed:
        raise InputError(f"--outputs: {_why_no_output(model.proto, name, computed)}")
    found = model.facts.type(name)
    if not found.name:
        stated = (ValueType.from_proto(value.type) for value in graph.value_info if value.name == name)
        found = next(stated, found)
    if not found.name:
        raise InputError(f"--outputs: the type of {name!r} cannot be inferred; state it in the value_info")
    # Only the inputs' names for sizes mean anything outside our inference.
    named = free_dims(model.proto)
    shape = found.shape and tuple(
        dim if isinstance(dim, int) or dim in named else None for dim in found.shape
    )
    return helper.make_value_info(name, type_proto(ValueType(found.name, shape)))


def _why_no_output(proto: ModelProto, name: str, computed: list[str]) -> str:
    graph = proto.graph
    if name in weight_names(graph) or any(value.name == name for value in graph.input):
        return f"{name!r} is an input or a weight, which the model does not compute"
    if node := name and next((node for node in graph.node if node.name == name), None):
        return f"{name!r} is a node; name its result: {', '.join(map(repr, filter(None, node.output)))}"
    if name and any(name in node.output for node in all_nodes(graph)):
        return f"{name!r} is inside an If, a Loop or a Scan, and only the main graph's tensors can be outputs"
    similar = get_close_matches(name, computed, 3)
    hint = f"; did you mean {' or '.join(map(repr, similar))}?" if similar else ""
    return f"the model has no tensor {name!r}{hint}"
