import numpy as np
import pytest

from onnx_partition.model.io.writing import check_model
from onnx_partition.model.repair import find_defects, repair, sort_nodes
from tests.model.running import parse, session

X = np.float32([-1, 2])
BROKEN = {
    "duplicate-node-name": "g (float[2] x) => (float[2] y) {[n] a = Relu(x) [n_2] b = Abs(a) [n] y = Neg(b)}",
    "wrong-value-type": "g (float[2] x) => (float[2] y) <int64[2] a> { a = Relu(x) y = Neg(a) }",
}


@pytest.mark.parametrize("code", BROKEN)
def test_a_defect_stops_onnx_runtime_until_it_is_repaired(code):
    model = parse(BROKEN[code])
    with pytest.raises(Exception, match=r"same node name|Type Error"):
        session(model)
    assert [defect.code for defect in find_defects(model)] == [code]
    assert len(repair(model)) == 1
    assert session(model).run(None, {"x": X})[0].tolist() == [0, -2]
    assert find_defects(model) == repair(model) == []


def test_a_wrong_shape_loads_but_is_corrected_inside_the_graph():
    model = parse("g (float[2] x) => (float[7] y) <float[3] a> { a = Relu(x) y = Neg(a) }")
    assert find_defects(model) == []
    assert repair(model) == ["corrected the declared shape of 1 value"]
    declared = (*model.graph.value_info, *model.graph.output)
    assert [value.type.tensor_type.shape.dim[0].dim_value for value in declared] == [2, 7]


def test_sorting_follows_nested_reads_and_keeps_the_rest_in_place():
    model = parse("""
        g (bool c, float[2] x) => (float[2] y, float[2] z) {
            z = Abs(x)
            y = If(c) <then_branch = t () => (float[2] q) { q = Neg(p) p = Neg(late) },
                       else_branch = e () => (float[2] r) { r = Neg(x) }>
            late = Relu(x)
        }""")
    assert sort_nodes(model.graph)
    assert [node.op_type for node in model.graph.node] == ["Abs", "Relu", "If"]
    check_model(model)
    assert not sort_nodes(model.graph)
