"""Each rewrite, applied wherever it fits, gives what ONNX Runtime's CPU gives for the original."""

import re

import onnxruntime
import pytest

from onnx_partition.cli.main import main
from onnx_partition.model.walk import identity, operator_key
from onnx_partition.rewrites.catalogue import REWRITES
from onnx_partition.rewrites.editing import Editor, prepared
from onnx_partition.rewrites.graph import SourceGraph
from onnx_partition.rewrites.rule import NodeRewrite
from tests.rewrites.drawing import assert_same, draws, runs
from tools.lab.differential.patterns import CASES


def applied(rewrite, model, release=onnxruntime.__version__):
    graph = SourceGraph(prepared(model), release)
    nodes = [
        node
        for node in graph.nodes.values()
        if not rewrite.operators or operator_key(node.domain, node.op_type) in rewrite.operators
    ]
    if rewrite.locate:
        nodes = [
            found for node in nodes or graph.nodes.values() for found in rewrite.locate(graph, node) if found
        ]
    sites = set(map(identity, nodes))
    return Editor(graph, lambda node: [rewrite] * (identity(node) in sites)).run()


@pytest.mark.parametrize(
    ("name", "draw_case"),
    [
        pytest.param(name, draw, id=f"{name}-{draw.__name__}")
        for name, functions in CASES.items()
        for draw in functions
        if isinstance(REWRITES[name], NodeRewrite)
    ],
)
def test_a_rewrite_keeps_the_results(name, draw_case):
    for case in map(draw_case, draws()):
        if case.may_fail and not runs(case):
            continue
        edit = applied(REWRITES[name], case.model)
        assert edit.sites or case.may_refuse, "the rewrite did not apply"
        assert_same(case, edit.proto)


def test_every_rewrite_has_a_case():
    assert set(CASES) == set(REWRITES) - {"float16"}  # It has test_float16.py.


def test_the_command_lists_every_rewrite(capsys):
    assert main(["rewrite", "--list"]) == 0
    assert sorted(re.findall(r"^  (\S+)", capsys.readouterr().out, re.M)) == sorted(REWRITES)
