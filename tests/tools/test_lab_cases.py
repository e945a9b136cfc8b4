"""The lab's generators and its judgement, which need no provider."""

from pathlib import Path

import onnx

import onnx_partition
from onnx_partition.analysis.analysis import Hazard
from onnx_partition.model.walk import all_nodes
from onnx_partition.observe.blame import names_the_cause
from onnx_partition.observe.observation import Observation
from onnx_partition.observe.shrink import shrink
from tools.lab.cases.random_graphs import random_case
from tools.lab.comparison import Verdict, compare
from tools.lab.models import load

MODELS = Path(__file__).parents[2] / "testmodels"


def operators(model):
    return [node.op_type for node in all_nodes(model.graph)]


def test_random_graphs_are_valid_varied_and_fixed_by_their_seed():
    models = [random_case(7, index).model for index in range(60)]
    for model in models:
        onnx.checker.check_model(model, full_check=True)
    assert {"If", "Loop", "Shape", "Conv", "Cast"} <= {name for model in models for name in operators(model)}
    assert any(model.functions for model in models)
    assert random_case(7, 3) == random_case(7, 3) != random_case(8, 3)


def test_shrinking_keeps_the_property_and_little_else():
    models = (random_case(7, index).model for index in range(60))
    model = next(model for model in models if len(model.graph.node) > 15 and "Conv" in operators(model))
    small = shrink(model, lambda candidate: "Conv" in operators(candidate))
    assert "Conv" in operators(small) and len(operators(small)) <= 3


def test_a_hazard_on_an_innocent_node_does_not_foresee_a_failure():
    model = load(MODELS / "cpu_island.onnxtxt")
    innocent, guilty, _ = model.graph.node

    def provider(candidate):
        return Observation(error="no" if guilty.op_type in operators(candidate) else None)

    def blaming(node):
        return [Hazard("code", "error", "load", "", "", "", node.name, node.op_type, node.output[0])]

    assert names_the_cause(blaming(guilty), model, "no", provider)
    assert not names_the_cause(blaming(innocent), model, "no", provider)


def test_each_kind_of_disagreement_is_a_miss():
    analysis = onnx_partition.analyze(MODELS / "cpu_island.onnxtxt")
    placed = {node.outputs[0]: node.provider for node in analysis.nodes}
    copies = [{"tensor": c.tensor, "direction": c.direction} for c in analysis.copies if c.kind == "memcpy"]
    assert compare(analysis, Observation(placed=placed, copies=copies)).verdict is Verdict.EXACT
    assert (
        compare(analysis, Observation(placed=dict.fromkeys(placed, "Other"), copies=copies)).kind
        == "misplaced"
    )
    assert compare(analysis, Observation(placed=placed, copies=copies[1:])).kind == "copies"
    assert compare(analysis, Observation(placed=placed, copies=copies, groups=9)).kind == "clusters"
