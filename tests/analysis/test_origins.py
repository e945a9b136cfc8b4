"""Each placed node is traced back to the file, whatever the optimiser and the layout did to it."""

import onnx.parser

from onnx_partition import analyze
from onnx_partition.explain.nodes import find_nodes
from onnx_partition.report.annotate import annotated

NORMALIZED = """g (float[1,2,4,4] x) => (float[1,2,4,4] y)
    <float[2,2,1,1] w = {1,2,3,4}, float[2] s = {1,2}>
    { c = Conv(x, w) y = BatchNormalization(c, s, s, s, s) }"""


def parse(graph, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> {graph}')


def origins(analysis):
    return [(node.op_type, [origin.op_type for origin in node.origins]) for node in analysis.nodes]


def test_an_unnamed_node_comes_from_itself_and_from_what_it_absorbed():
    assert origins(analyze(parse(NORMALIZED))) == [("Conv", ["Conv", "BatchNormalization"])]


def test_the_pieces_of_a_function_come_from_its_call():
    analysis = analyze(parse("g (float[4] x) => (float[4] y) { a = Neg(x) y = Mish(a) }"), "cpu")
    assert origins(analysis) == [("Neg", ["Neg"]), *((op, ["Mish"]) for op in ("Softplus", "Tanh", "Mul"))]


def test_no_node_is_said_to_run_as_the_transpose_after_it():
    model = parse(NORMALIZED)
    analysis = analyze(model, "webgpu")
    assert origins(analysis)[:2] == [("Transpose", []), ("Conv", ["Conv", "BatchNormalization"])]
    assert analysis.nodes[2].op_type == "Transpose"
    assert [fate.index for name in "cy" for fate in find_nodes(name, model, analysis)] == [1, 1]
    notes = [{e.key: e.value for e in node.metadata_props} for node in annotated(model, analysis).graph.node]
    assert [note.get("partition.runs_as") for note in notes] == [None, "Conv"]


def test_sibling_graphs_may_use_the_same_names():
    model = parse("""g (bool c, float[4] x) => (float[4] y) { y = If(c) <
        then_branch = t () => (float[4] p) { [same] p = Mish(x) },
        else_branch = e () => (float[4] p) { [same] p = Neg(x) }> }""")
    found = {(node.op_type, *(o.position for o in node.origins)) for node in analyze(model, "cpu").nodes}
    assert found == {("If", 0), ("Softplus", 1), ("Tanh", 1), ("Mul", 1), ("Neg", 2)}
