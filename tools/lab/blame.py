"""Decides whether a hazard names the node that really causes a failed load."""

from collections.abc import Callable, Sequence
from pathlib import Path

import onnx
from onnx import ModelProto, NodeProto

from onnx_partition.model.walk import all_nodes
from onnx_partition.placement.analysis import Hazard
from tools.lab.models import Source, load
from tools.lab.observation import Observation
from tools.lab.surgery import inferred_types, without_nodes


def names_the_cause(
    hazards: Sequence[Hazard], source: Source, error: str, ask: Callable[[ModelProto], Observation]
) -> bool:
    """True if ONNX Runtime's message names one of their nodes, or the model loads with those cut out."""
    if any(hazard.node and f"'{hazard.node}'" in error for hazard in hazards):
        return True
    model = load(source)
    if not isinstance(source, ModelProto):
        onnx.load_external_data_for_model(model, str(Path(source).parent))
    blamed = {name for hazard in hazards for node in _named_by(hazard, model) for name in node.output if name}
    return bool(blamed) and ask(without_nodes(model, blamed, inferred_types(model))).error is None


def _named_by(hazard: Hazard, model: ModelProto) -> list[NodeProto]:
    """A node inside a local function is stood for by the calls to that function."""
    nodes = list(all_nodes(model.graph))
    named = [node for node in nodes if hazard.tensor and hazard.tensor in node.output]
    named = named or [node for node in nodes if hazard.node and node.name == hazard.node]
    if named:
        return named
    holders = {hazard.op_type}
    for _ in model.functions:
        holders |= {f.name for f in model.functions if any(n.op_type in holders for n in all_nodes(f))}
    return [node for node in nodes if node.op_type in holders - {hazard.op_type}]
