"""A seeded part of the differential sweep, and proof that the sweep can find a wrong rewrite."""

from dataclasses import replace

import numpy as np
import pytest

from onnx_partition.rewrites.catalogue import REWRITES
from tests.rewrites.drawing import parse
from tools.lab.differential.graphs import Sample
from tools.lab.differential.judging import judge
from tools.lab.differential.shrinking import shrink
from tools.lab.differential.sweep import sweep
from tools.lab.targets import DEVICE_TARGETS

pytestmark = pytest.mark.lab
GRAPHS = 40


@pytest.mark.parametrize("target", DEVICE_TARGETS)
def test_no_rewritten_graph_is_wrong(target):
    first = GRAPHS * DEVICE_TARGETS.index(target)
    tally = sweep(target, 1, range(first, first + GRAPHS))
    assert not tally.wrong
    assert tally.counts["changed"] >= GRAPHS // 4


@pytest.mark.parametrize(
    ("element", "mistake", "kind"),
    [
        ("float", lambda g, x: g.op("Div", x, g.op("Abs", x)), "differs (disable)"),
        (
            "float16",
            lambda g, x: g.op("Div", g.op("Mul", x, x), g.op("Mul", x, g.op("Abs", x))),
            "differs (device)",
        ),
    ],
)
def test_a_wrong_rewrite_is_found_and_shrunk(monkeypatch, element, mistake, kind):
    """The first is wrong at 0. The second overflows, but only where float16 is computed as such."""
    wrong = replace(REWRITES["sign"], replace=lambda g, node: mistake(g, node.input[0]))
    monkeypatch.setitem(REWRITES, "sign", wrong)
    nodes = "a = Neg(x) b = Sign(a) y = Neg(b) z = Abs(x)"
    model = parse(f"({element}[4] x) => ({element}[4] y, {element}[4] z) {{ {nodes} }}")
    x = np.zeros(4, np.float32) if element == "float" else np.full(4, 300, np.float16)
    sample = Sample(model, [{"x": x}], {"y": 0.01, "z": 0.01}, {"only": "sign", "everywhere": True})
    verdict = judge(sample, "webgpu")
    assert verdict.fault.kind == kind
    assert [node.op_type for node in shrink(sample, verdict, "webgpu")[0].model.graph.node] == ["Sign"]
