"""Finds the changed parts of a model that no input set reaches, and forces both models into them."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from onnx_partition.model.order import node_reads
from onnx_partition.model.repair import sort_nodes
from onnx_partition.model.symbolic import infer_facts
from onnx_partition.model.walk import all_graphs, all_nodes, defined_names, opsets, subgraphs
from onnx_partition.verify import instrument
from onnx_partition.verify.flow import feeding
from onnx_partition.verify.reference import Reference
from onnx_partition.verify.runner import RunFailed

_FILTERS = ("NonMaxSuppression", "NonZero", "Compress")
_HOLDERS = ("If", "Loop", "Scan")


@dataclass(frozen=True, eq=False)
class Region:
    """A nested graph, or with no `attribute`, what follows a node that may select nothing."""

    node: NodeProto
    attribute: str
    within: "Region | None"

    @property
    def title(self) -> str:
        node = f"{self.node.op_type} {self.node.name or self.node.output[0]!r}"
        return f"the {self.attribute} of {node}" if self.attribute else f"what follows {node}"

    @property
    def is_loop(self) -> bool:
        return self.node.op_type in ("Loop", "Scan")

    @property
    def path(self) -> list["Region"]:
        return [*self.within.path, self] if self.within else [self]


def unreached(reference: Reference, candidate: ModelProto) -> list[Region]:
    """The regions that no input set reaches, and in which the candidate differs."""
    original = reference.model.proto
    regions = list(_regions(original.graph, None))
    has_filters = any(not region.attribute for region in regions)
    differing = instrument.changed_tensors(original, candidate) if has_filters else []
    upstream = feeding(original.graph, differing, node_reads) if differing else set()
    changed = [region for region in regions if _holds_a_change(region, original, candidate, upstream)]
    if not changed:
        return []
    traced = reference.loadable_copy()
    counters = _trace(traced.graph, iter(range(len(regions))))
    instrument.expose(traced, counters.values())
    model = reference.model.with_proto(traced)
    outcomes = reference.runner.run_model(model, reference.feeds, list(counters.values()))
    ran = [outcome for outcome in outcomes if not isinstance(outcome, RunFailed)]
    reached = [regions[index] for index, name in counters.items() if any(np.any(run[name]) for run in ran)]
    missed = [region for region in changed if region not in reached]
    facts = infer_facts(candidate) if missed else None

    def is_dead(region: Region) -> bool:
        """The rewriter may rely on a condition that never varies, and nothing runs behind it."""
        if region.node.op_type != "If" or facts is None:
            return False
        twin = _twin(region.node, original, candidate)
        source, node = (reference.facts, region.node) if twin is None else (facts, twin)
        known = source.constant(node.input[0])
        return known is not None and bool(known.all()) != (region.attribute == "then_branch")

    return [region for region in missed if not any(map(is_dead, region.path))]


def forced(
    region: Region, original: ModelProto, candidate: ModelProto
) -> tuple[ModelProto, ModelProto | None]:
    """Copies of both models that always enter the region. The second is None if it cannot be made to."""
    first, second, can_follow = deepcopy(original), deepcopy(candidate), True
    for number, step in enumerate(each for each in region.path if not each.is_loop):
        name = f"#forced{number}"
        ours, theirs = (_twin(step.node, original, each) for each in (first, second))
        if theirs is not None:
            _force(second, theirs, step.attribute, name)
        elif step.node.op_type == "If" and _set_condition(second, step, name):
            _set_condition(first, step, name)
            continue
        else:
            can_follow = False
        assert ours is not None
        _force(first, ours, step.attribute, name)
    sort_nodes(first.graph)
    sort_nodes(second.graph)
    return first, second if can_follow else None


def _regions(graph: GraphProto, within: Region | None) -> Iterator[Region]:
    for node in graph.node:
        if node.op_type in _FILTERS:
            yield Region(node, "", within)
        for attribute, nested in subgraphs(node) if node.op_type in _HOLDERS else ():
            yield (region := Region(node, attribute, within))
            yield from _regions(nested, region)


def _twin(node: NodeProto, original: ModelProto, other: ModelProto) -> NodeProto | None:
    """The same node in another model: by its place among its kind, or if their number differs, by name."""
    ours, theirs = (
        [each for each in all_nodes(proto.graph) if each.op_type == node.op_type]
        for proto in (original, other)
    )
    if len(ours) == len(theirs):
        return next(twin for each, twin in zip(ours, theirs, strict=True) if each is node)
    return next((twin for twin in theirs if twin.output[0] == node.output[0]), None)


def _holds_a_change(region: Region, original: ModelProto, candidate: ModelProto, upstream: set[str]) -> bool:
    """`upstream` are the changed tensors, and all that they are computed from."""
    if opsets(original) != opsets(candidate):
        return True
    if not region.attribute:
        return not upstream.isdisjoint(region.path[0].node.output)
    twin = _twin(region.node, original, candidate)
    if twin is None:
        return True
    return dict(subgraphs(region.node))[region.attribute].node != dict(subgraphs(twin))[region.attribute].node


def _trace(graph: GraphProto, numbers: Iterator[int]) -> dict[int, str]:
    """For each region in the graph, in the order of `_regions`, adds a scalar that is 0 unless it ran."""
    counters: dict[int, str] = {}
    for node in list(graph.node):
        if node.op_type in _FILTERS:
            number = next(numbers)
            size = _add(graph, "Size", [node.output[0]], f"#size{number}")
            counters[number] = _add(graph, "Cast", [size], f"#gate{number}", to=TensorProto.FLOAT)
        elif node.op_type in _HOLDERS:
            counters |= _trace_nested(graph, node, numbers)
    return counters


def _trace_nested(graph: GraphProto, node: NodeProto, numbers: Iterator[int]) -> dict[int, str]:
    inside = []
    for _, nested in subgraphs(node):
        number = next(numbers)
        own = _add(nested, "Constant", [], f"#gate{number}", value=_scalar(TensorProto.FLOAT, 1))
        inside.append((nested, {number: own} | _trace(nested, numbers)))
    counters = {number: name for _, found in inside for number, name in found.items()}
    for number, name in counters.items():
        for nested, found in inside:
            if number not in found:
                _add(nested, "Constant", [], name, value=_scalar(TensorProto.FLOAT, 0))
            nested.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, []))
        node.output.append(f"{name}^")
        for item in node.attribute:
            if item.name.startswith("scan_output_"):
                item.ints.append(0)
        counters[number] = _add(graph, "ReduceSum", [f"{name}^"], f"{name}+", keepdims=0)
    return counters


def _force(proto: ModelProto, node: NodeProto, attribute: str, name: str) -> None:
    """Makes an If take a branch, or a filter keep everything."""
    graph = next(each for each in all_graphs(proto.graph) if any(inner is node for inner in each.node))
    true = helper.make_tensor("", TensorProto.BOOL, [1], [True])
    if node.op_type == "If":
        value = _scalar(TensorProto.BOOL, attribute == "then_branch")
        node.input[0] = _add(graph, "Constant", [], name, value=value)
    elif node.op_type == "NonMaxSuppression":
        del node.input[4:]
    else:
        shape = _add(graph, "Shape", [node.input[-1]], f"{name}.shape")
        node.input[-1] = _add(graph, "ConstantOfShape", [shape], name, value=true)


def _set_condition(proto: ModelProto, region: Region, name: str) -> bool:
    """Fixes an If's condition for all its readers, since the If may now be a Where. False if it has none."""
    condition, then = region.node.input[0], region.attribute == "then_branch"
    for graph in all_graphs(proto.graph):
        readers = [node for node in all_nodes(graph) if condition in node.input]
        if readers and condition in defined_names(graph):
            for node in readers:
                node.input[:] = [name if each == condition else each for each in node.input]
            value = _add(graph, "Constant", [], f"{name}.value", value=_scalar(TensorProto.BOOL, then))
            _add(graph, "Or" if then else "And", [condition, value], name)
            return True
    return False


def _add(graph: GraphProto, op_type: str, inputs: list[str], output: str, **attributes: Any) -> str:
    graph.node.append(helper.make_node(op_type, inputs, [output], **attributes))
    return output


def _scalar(element: int, value: float) -> TensorProto:
    return helper.make_tensor("", element, [], [value])
