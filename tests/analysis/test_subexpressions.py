"""Skipping the search for equal nodes in a large graph changes no prediction."""

import pytest

from onnx_partition.model.io.files import read_model
from onnx_partition.providers.target import make_target
from onnx_partition.simulator.optimizer import subexpressions
from onnx_partition.simulator.optimizer.optimize import optimize
from tests.rewrites.drawing import parse


@pytest.mark.parametrize(
    ("body", "sines"),
    [
        pytest.param("a = Sin(x) b = Sin(a)", 2, id="distinct"),
        pytest.param("a = Sin(x) b = Sin(x)", 1, id="equal"),
        pytest.param("i = Identity(x) a = Sin(x) b = Sin(i)", 1, id="equal once a node is gone"),
        pytest.param(
            "p = Pow(x, k) q = Pow(x, l) a = Sin(p) b = Sin(q)", 1, id="equal once constants are shared"
        ),
    ],
)
def test_equal_nodes_are_still_merged(body, sines, monkeypatch):
    monkeypatch.setattr(subexpressions, "_LEAST_NODES", 0)
    model = parse(
        f"(float[4] x) => (float[4] y) <float k = {{3}}, float l = {{3}}> {{ {body} y = Max(a, b) }}"
    )
    result = optimize(read_model(model).proto, make_target("cuda"), mend=False)
    assert [node.op_type for node in result.proto.graph.node].count("Sin") == sines
