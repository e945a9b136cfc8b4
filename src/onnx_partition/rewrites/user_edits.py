"""Applies the user's own cure: a function that changes a GraphSurgeon graph in place."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from onnx import ModelProto, NodeProto

from onnx_partition.errors import CheckError, InputError
from onnx_partition.model.conformance import check_conformance
from onnx_partition.model.editing import prune
from onnx_partition.model.io.writing import checker_fault
from onnx_partition.model.structure import check_structure
from onnx_partition.model.walk import operator_key
from onnx_partition.rewrites.editing import prepared
from onnx_partition.rewrites.graph import SourceGraph
from onnx_partition.rewrites.rule import Edit, Site
from onnx_partition.support.text import one_line

EditFunction = Callable[[Any], object]


@dataclass(frozen=True)
class UserEdit(Edit):
    """Its name may be that of one of our rewrites, and says nothing of what it does."""

    description: str = ""


def edit_functions(edits: Iterable[EditFunction]) -> list[EditFunction]:
    functions = list(edits) if isinstance(edits, Iterable) else None
    if functions is None or not all(map(callable, functions)):
        raise InputError(f"edits is a list of functions that each take a GraphSurgeon graph, not {edits!r}")
    return functions


def name_of(function: EditFunction) -> str:
    return getattr(_unwrapped(function), "__name__", type(function).__name__)


def broken_by(function: EditFunction, cause: str) -> CheckError:
    return CheckError(f"the edit {name_of(function)} broke the model, so nothing was written: {cause}")


def apply_edit(function: EditFunction, graph: SourceGraph) -> UserEdit | None:
    """None if the function changes nothing."""
    from onnx_partition.model.io.round_trip import RoundTrip  # GraphSurgeon is slow to import.

    name, trip = name_of(function), RoundTrip(graph.proto)
    try:
        function(trip.graph)
    except Exception as error:
        cause = f"{type(error).__name__}: {one_line(error)}"
        raise InputError(f"the edit {name} raised {cause}; nothing was written") from error
    try:
        proto = trip.result()
        proto = proto and _tidied(proto)
    except Exception as error:  # A damaged graph makes GraphSurgeon raise all kinds.
        raise broken_by(function, one_line(error)) from error
    if proto is None:
        return None
    if (fault := checker_fault(proto)) and not checker_fault(graph.proto):
        raise broken_by(function, fault)
    sites = _sites(name, graph, graph.with_proto(proto))
    summary = (inspect.getdoc(_unwrapped(function)) or "Your own edit").partition("\n")[0].removesuffix(".")
    return UserEdit(proto, sites, {} if sites else {name: "no node replaced"}, summary)


def _unwrapped(function: EditFunction) -> EditFunction:
    return function.func if isinstance(function, partial) else function


def _tidied(proto: ModelProto) -> ModelProto:
    """Sorted and without dead code, so that an edit need not call `toposort` and `cleanup`."""
    proto = prepared(proto)
    prune(proto.graph)
    check_structure(proto)
    check_conformance(proto)
    return proto


def _sites(name: str, before: SourceGraph, after: SourceGraph) -> dict[str, Site]:
    """The nodes that are gone, or that changed in more than what they read."""

    def operation(node: NodeProto) -> tuple[object, ...]:
        return node.domain, node.op_type, *(entry for entry in node.attribute if not entry.HasField("g"))

    return {
        key: Site(name, operator_key(node.domain, node.op_type), {each: each for each in node.output if each})
        for key, node in before.nodes.items()
        if key not in after.nodes or operation(after.nodes[key]) != operation(node)
    }
