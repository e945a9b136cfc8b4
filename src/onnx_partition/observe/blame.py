"""Decides whether a hazard names the node that really causes a failed load."""

import re
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy

from onnx import ModelProto, NodeProto, TypeProto, helper

from onnx_partition.analysis.analysis import Hazard
from onnx_partition.model.order import node_reads
from onnx_partition.model.walk import all_nodes, with_nested
from onnx_partition.observe.cutting import keep_alive, known_types, prune_model, without_nodes
from onnx_partition.observe.observation import Observation

_Ask = Callable[[ModelProto], Observation]
_UNREAD = "does not support the following ONNX operations"
_OF_BORDERS = {
    "dynamic-shape": "[Uu]pper bounds? |shape was called on a|of dynamic dimension|Dynamically ranked",
    "float64-border": "Unsupported FP64 data type|Failed to create tensor .* error code: 7004",
    "border-rank": "Failed to find BLOCKED",
    "unknown-rank": "I/O size mismatch",
    "unread-input": "doesn't exist in the list of OpenVINO input",
}
"""Faults of a cluster's border, which stay when the node is cut out. So the kind of message decides."""
_OF_SIZES = ("computed-setting", "control-flow", "not-compiled")
"""Faults of an NPU whose nodes may give free sizes, on which it fails too if they are fed instead."""
_NAMED_TENSOR = re.compile(  # In OpenVINO's messages.
    r"(?<=Operation name: )\S+|\S+(?= node not found in graph cache)|(?<=definition of name \()[^)]+"
    r'|(?<=Output tensor ")[^"]+'
)


def names_the_cause(hazards: Sequence[Hazard], model: ModelProto, error: str, ask: _Ask) -> bool:
    if any(hazard.code in _OF_BORDERS and re.search(_OF_BORDERS[hazard.code], error) for hazard in hazards):
        return True
    if are_at_fault([node for hazard in hazards for node in _named_by(hazard, model)], model, error, ask):
        return True
    sizing = [node for hazard in hazards if hazard.code in _OF_SIZES for node in _named_by(hazard, model)]
    first = next((node for node in model.graph.node if node in sizing), None)
    return first is not None and _fails_from(first, model, ask)


def _fails_from(node: NodeProto, model: ModelProto, ask: _Ask) -> bool:
    """Whether the model loads if it ends just before this node, and fails if it ends with it."""
    types, made = known_types(model), {name for each in model.graph.node for name in each.output if name}

    def fails(tensors: Iterable[str]) -> bool:
        part = deepcopy(model)
        del part.graph.output[:]
        part.graph.output.extend(
            helper.make_value_info(name, types.get(name, TypeProto())) for name in tensors
        )
        prune_model(part)
        return bool(part.graph.input and part.graph.output) and ask(part).error is not None

    return fails(filter(None, node.output)) and not fails(sorted(made.intersection(node_reads(node))))


def are_at_fault(suspects: Sequence[NodeProto], model: ModelProto, error: str, ask: _Ask) -> bool:
    """Whether the message names one of these nodes or its output, or else the model loads without them.

    If OpenVINO names only other nodes as invalid, they are not at fault.
    """
    if set(_NAMED_TENSOR.findall(error)) & {name for node in suspects for name in node.output}:
        return True
    if any(f"output number of {node.op_type} node" in error for node in suspects):
        return True
    if any(
        node.name and re.search(rf"(?<![\w/.]){re.escape(node.name)}(?![\w/])", error) for node in suspects
    ):
        return True
    # What follows an operator that OpenVINO cannot read has no type, and is invalid for that alone.
    invalid = set() if _UNREAD in error else set(re.findall(r"<Node\(\w+\): (.*?)>'", error))
    if not suspects or (invalid & _names(all_nodes(model.graph)) and not invalid & _names(suspects)):
        return False
    types = known_types(model)
    fed = {name for node in suspects for name in node.output if name}
    rest = without_nodes(model, fed, types)
    keep_alive(rest, types)
    for output in [value for value in rest.graph.output if value.name in fed][: len(rest.graph.output) - 1]:
        rest.graph.output.remove(output)  # OpenVINO fails on an output that is an input.
    return ask(rest).error is None


def _names(nodes: Iterable[NodeProto]) -> set[str]:
    """With those of the nodes nested in them."""
    return {node.name for node in with_nested(nodes)}


def _named_by(hazard: Hazard, model: ModelProto) -> list[NodeProto]:
    """A node inside a local function is represented by the calls to that function."""
    nodes = list(all_nodes(model.graph))
    # A fused node has the name of its first part, and the tensor of its last.
    named = [node for node in nodes if hazard.node and node.name == hazard.node]
    named = named or [node for node in nodes if hazard.tensor and hazard.tensor in node.output]
    whole = hazard.node or ""  # A part of an expanded function is named after that node, or its output.
    named = named or [n for n in nodes if any(x and whole.startswith(f"{x}/") for x in (n.name, *n.output))]
    if named:
        return named
    holders = {hazard.op_type}
    for _ in model.functions:
        holders |= {f.name for f in model.functions if any(n.op_type in holders for n in all_nodes(f))}
    return [node for node in nodes if node.op_type in holders - {hazard.op_type}]
