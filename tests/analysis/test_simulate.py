"""What a prediction says beyond placement, which test_recorded_answers.py holds against real providers."""

from pathlib import Path

import onnx.parser
import pytest

from onnx_partition import analyze

MODELS = Path(__file__).parents[2] / "testmodels"


def parse(graph, opset=17, ir=10):
    return onnx.parser.parse_model(f'<ir_version: {ir}, opset_import: ["" : {opset}, "mine" : 1]> {graph}')


def errors(analysis):
    return [(hazard.code, hazard.when) for hazard in analysis.errors]


def test_what_the_optimiser_makes_is_named_after_the_user_s_node():
    graph = """g (float[2,3,2] x) => (float[2,3,2] y) <float[2,2] w = {1,2,3,4}, float[2] b = {1,2}>
        { [project] p = MatMul(x, w) [bias] dense = Add(p, b) [act] y = Neg(dense) }"""
    nodes = analyze(parse(graph)).nodes
    assert "Gemm" in [node.op_type for node in nodes]
    assert {node.name.split("/")[0] for node in nodes} == {"bias", "act"}
    assert {name.split("/")[0] for node in nodes for name in node.outputs} == {"dense", "y"}


def test_an_inlined_branch_keeps_its_names():
    graph = """g (float[2] x) => (float[2] y) <bool yes = {1}> { y = If(yes) <
        then_branch = t () => (float[2] p) { [first] inner = Neg(x) [second] p = Exp(inner) },
        else_branch = e () => (float[2] q) { q = Abs(x) }> }"""
    first = analyze(parse(graph)).nodes[0]
    assert (first.name, first.outputs) == ("first", ("inner",))


def test_the_graph_around_a_custom_operator_is_optimised():
    graph = """g (float[4] x) => (float[4] y) <float[4] b> {
        i = Identity(x) a = Neg(i) b = mine.Op(a) s = Shape(b) c = Reshape(b, s) y = Exp(c) }"""
    analysis = analyze(parse(graph))
    assert analysis.optimizer and not analysis.errors
    assert not {"Identity", "Shape"} & {node.op_type for node in analysis.nodes}
    assert [(copy.tensor, copy.kind) for copy in analysis.copies] == [
        ("x", "feed"), ("a", "memcpy"), ("b", "memcpy"), ("y", "fetch"),
    ]  # fmt: skip


@pytest.mark.parametrize(("rows", "when"), [(2, "load"), ("N", "run")])
def test_a_kernel_fails_at_load_only_if_its_shapes_are_fixed(rows, when):
    graph = f"""g (float[{rows},4] x) => (float[] y) <int64[2] s = {{-1, 2}}>
        {{ y = Reshape <allowzero = 1> (x, s) }}"""
    assert errors(analyze(parse(graph))) == [("reshape-allowzero", when)]


def test_a_model_too_new_for_the_release_is_a_failed_load():
    model = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }", opset=23, ir=11)
    assert errors(analyze(model, ort="1.22")) == [("ir-too-new", "load"), ("opset-too-new", "load")]
    assert errors(analyze(model, ort="1.23")) == []


@pytest.mark.parametrize(("release", "words"), [("1.19", "support memcpy"), ("1.22", "only CPU")])
def test_openvino_and_directml_in_one_session_are_told_to_split(release, words):
    (error,) = analyze(MODELS / "cpu_island.onnxtxt", "openvino,dml", ort=release).errors
    assert words in error.message and "split" in error.help


def test_another_optimiser_release_is_noted():
    model = MODELS / "mish.onnxtxt"
    own = analyze(model).optimizer
    assert not any("optimised by" in note for note in analyze(model, ort=own).notes)
    assert any("optimised by" in note for note in analyze(model, ort="1.20").notes)


def test_a_copy_in_a_loop_is_per_iteration():
    copies = analyze(MODELS / "loop.onnxtxt").copies
    assert {copy.per_iteration for copy in copies if copy.graph} == {True}
    assert {copy.per_iteration for copy in copies if not copy.graph} == {False}
