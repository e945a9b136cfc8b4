"""A model that is moved to another opset gives what it gave before."""

import onnxruntime
import pytest

from onnx_partition.rewrites.editing import prepared
from onnx_partition.rewrites.families.opset import converted_to
from onnx_partition.rewrites.graph import SourceGraph
from tests.rewrites.drawing import assert_same, draws, parse
from tools.lab.differential.patterns.opset import MOVES


def moved(model, opset):
    return converted_to(SourceGraph(prepared(model), onnxruntime.__version__), opset)


@pytest.mark.parametrize("draw_case", MOVES)
def test_a_move_keeps_the_results(draw_case):
    for case, opset in map(draw_case, draws()):
        edit = moved(case.model, opset)
        if edit or not case.may_refuse:
            assert edit.proto.opset_import[0].version == opset
            assert_same(case, edit.proto)


@pytest.mark.parametrize(
    ("node", "source", "target"),
    [
        ('ScatterElements <reduction = "max"> (x, i, x)', 18, 17),
        ('ScatterElements <reduction = "mean"> (x, i, x)', 29, 18),
        ("ReduceMean(x, i)", 18, 17),
        ("Reshape <allowzero = 1> (x, i)", 14, 13),
    ],
)
def test_what_the_older_opset_cannot_say_is_not_moved(node, source, target):
    assert moved(parse(f"(float[2] x, int64[2] i) => (y) {{ y = {node} }}", source), target) is None


def test_a_replacement_sees_the_shapes_behind_a_node_that_was_moved():
    model = parse(
        """(float[b, s, 8] x) => (y) <int64[2] heads = {2, 4}> {
        outer = Shape <end = 2> (x) whole = Concat <axis = 0> (outer, heads) r = Reshape(x, whole)
        q = Transpose <perm = [0, 2, 1, 3]> (r) y = Attention(q, q, q) }""",
        opset=23,
    )
    assert "Softmax" in [node.op_type for node in moved(model, 21).proto.graph.node]
