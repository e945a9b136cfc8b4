"""`rewrite(edits=...)`: the user's own cures, written with GraphSurgeon."""

import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest
from onnx import helper, numpy_helper

from onnx_partition import CheckError, InputError, rewrite
from onnx_partition.model.io.round_trip import RoundTrip
from onnx_partition.model.walk import all_graphs
from onnx_partition.report.rewrite import rewrite_lines
from tests.rewrites.drawing import parse, run

ROOT = Path(__file__).parents[2]
TAN = "(float[4] x) => (float[4] y) { [e] a = Exp(x) [t] b = Tan(a) [n] y = Neg(b) }"


def nodes(graph, op):
    return [node for inner in (graph, *graph.subgraphs(True)) for node in inner.nodes if node.op == op]


def quotient(graph, top="Sin"):
    """Tan as a quotient."""
    for inner in (graph, *graph.subgraphs(True)):
        for node in [node for node in inner.nodes if node.op == "Tan"]:
            node.inputs = [
                inner.layer(op=op, inputs=list(node.inputs), outputs=[op])[0] for op in (top, "Cos")
            ]
            node.op = "Div"


def edited(model, *edits, output=None, **options):
    return rewrite(model, output, "cuda", edits=edits, skip="tan", **options)


def test_an_edit_is_kept_under_its_name_and_checked():
    model = parse(TAN)
    result = edited(model, quotient)
    (change,) = result.changes
    assert (change.rewrite, change.description, change.operators) == (
        "quotient",
        "Tan as a quotient",
        {"Tan": 1},
    )
    assert (len(result.before.crossings), result.after.crossings, result.check.status) == (2, (), "matches")
    assert "Tan as a quotient" in str(rewrite_lines(result))
    assert model == parse(TAN)


def test_our_rewrites_cure_what_an_edit_leaves():
    model = parse("(float[4] x) => (float[4] y) { a = Exp(x) b = Tan(a) c = Atan(b) y = Neg(c) }")
    result = edited(model, quotient)
    assert [change.rewrite for change in result.changes] == ["quotient", "arctangent"]
    assert (result.after.crossings, result.check.status) == ((), "matches")


def test_an_edit_of_a_model_that_needs_repair_is_still_checked():
    with pytest.raises(CheckError, match="quotient changed the results"):
        edited(parse(TAN.replace("[e]", "[n]")), partial(quotient, top="Tanh"))


def idle(graph):
    return graph.copy()


def renames(graph):
    graph.nodes[0].name = "first"


def adds_a_fallback(graph):
    graph.nodes[0].inputs = graph.layer(
        op="Det",
        inputs=graph.layer(op="Unsqueeze", inputs=[graph.inputs[0], [1, 2]], outputs=["m"]),
        outputs=["d"],
    )


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (idle, "it did not change the graph"),
        (renames, "the placement is no better"),
        (adds_a_fallback, "it raises the copies from 2 to 4"),
    ],
)
def test_the_report_says_why_an_edit_is_left_out(edit, reason):
    result = edited(parse(TAN), edit)
    assert result.changes == ()
    assert f"the edit {edit.__name__} was left out, since {reason}" in result.to_dict()["notes"][0]


def test_everywhere_keeps_an_edit_that_does_not_help():
    result = rewrite(parse(TAN), None, "cuda", edits=[renames], everywhere=True)
    assert [change.rewrite for change in result.changes] == ["renames"]
    assert result.to_proto().graph.node[0].name == "first"


def raises(graph):
    graph.tensors()["missing"]


def dangling(graph):
    del graph.nodes[0]


def circular(graph):
    graph.nodes[0].inputs = graph.nodes[1].outputs


def misspelt(graph):
    graph.nodes[1].op = "Tangent"


def mistyped(graph):
    graph.nodes[1].op = "Add"
    graph.nodes[1].inputs.append(gs.Constant("one", np.ones(4, np.int64)))


def unsaveable(graph):
    graph.nodes[1].attrs["setting"] = object()


def renames_output(graph):
    graph.outputs[0].name = "z"


def retypes_output(graph):
    graph.outputs[0].dtype = np.float64


def resizes_input(graph):
    graph.inputs[0].shape = [5]


def dequantize(graph):
    """Wrong, and named like a rewrite that may change the results."""
    quotient(graph, top="Tanh")


@pytest.mark.parametrize(
    ("edit", "kind", "message"),
    [
        (raises, InputError, "raised KeyError: 'missing'"),
        (dangling, CheckError, "broke the model.*'a' is read"),
        (circular, CheckError, "broke the model.*cycle"),
        (misspelt, CheckError, "broke the model.*Tangent"),
        (mistyped, CheckError, "broke the model.*int64"),
        (unsaveable, CheckError, "broke the model"),
        (renames_output, CheckError, "broke the model.*outputs must keep their names"),
        (retypes_output, CheckError, "broke the model.*'y' must keep its type"),
        (resizes_input, CheckError, "broke the model.*inputs must keep"),
        (dequantize, CheckError, "changed the results"),
    ],
)
def test_a_faulty_edit_is_named_and_nothing_is_written(edit, kind, message, tmp_path):
    with pytest.raises(kind, match=f"the edit {edit.__name__} {message}"):
        edited(parse(TAN), edit, output=tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("edits", [quotient, "quotient", [1]])
def test_edits_must_be_a_list_of_functions(edits):
    with pytest.raises(InputError, match="list of functions"):
        rewrite(parse(TAN), edits=edits)


def rich_model():
    """It has everything that GraphSurgeon drops or fails on."""
    model = parse(
        """(float[4] x, float[4] gain = {1, 2, 3, 4}, float[1] spare = {0}, bool flag,
            optional(float[4]) maybe,
            seq(float[4]) list, map(int64, float) table)
            => (float[4] y, bool has, seq(float[4]) longer)
        <float[4] outer = {4, 3, 2, 1}, optional(float[4]) none, float[4] a> {
            a = Mul(x, gain)
            [t] b = Tan(a)
            c = If(flag) <
                then_branch = yes () => (float[4] p) { [inner] q = Tan(b) p = Add(q, outer) },
                else_branch = no () => (float[4] r) { r = local.Twice(b) }>
            y = ReduceSum <keepdims = 1, noop_with_empty_axes = 1> (c)
            none = Optional <type: type_proto = float[4]> ()
            has = OptionalHasElement(none)
            longer = SequenceInsert(list, y)
        }""",
        functions='<domain: "local", opset_import: ["" : 18]> Twice (u) => (v) { v = Add(u, u) }',
    )
    model.ir_version, model.model_version, model.domain = 10, 7, "example"
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_FEATURE"
    holders = [model, *model.functions, *model.functions[0].node]
    for graph in all_graphs(model.graph):
        holders += [graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer]
    for number, holder in enumerate(holders):
        holder.doc_string = f"about {number}"
        holder.metadata_props.add(key="number", value=str(number))
    return model


def by_name(model):
    for graph in all_graphs(model.graph):
        graph.initializer.sort(key=lambda tensor: tensor.name)
        graph.value_info.sort(key=lambda value: value.name)
    return model


def test_a_round_trip_changes_only_what_the_edit_changed():
    model, expected = rich_model(), rich_model()
    for each in (model, expected):
        each.graph.node[0].attribute.append(helper.make_attribute("bytes", b"\xff"))
        each.graph.node[0].attribute.add(name="empty", type=onnx.AttributeProto.INTS)
    trip = RoundTrip(model)
    assert trip.result() is None
    for node in nodes(trip.graph, "Tan"):
        node.op = "Sin"
    trip.graph.nodes[0].inputs.reverse()
    trip.graph.functions[0].nodes[0].op = "Mul"
    expected.graph.node[1].op_type = expected.graph.node[2].attribute[0].g.node[0].op_type = "Sin"
    expected.graph.node[0].input.reverse()
    expected.functions[0].node[0].op_type = "Mul"
    assert by_name(trip.result()) == by_name(expected)


def test_the_written_model_keeps_what_graphsurgeon_drops():
    def tidy(graph):
        quotient(graph)
        graph.cleanup()

    model = rich_model()
    result = edited(model, tidy, only="repair", check=False).to_proto()
    assert "Tan" not in {node.op_type for graph in all_graphs(result.graph) for node in graph.node}
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert by_name(result).graph.initializer == by_name(model).graph.initializer
    result.graph.CopyFrom(model.graph)
    assert result.metadata_props.pop().key == "onnx_partition.provenance"
    assert result == model


@pytest.mark.parametrize("external", [False, True])
def test_an_edit_reads_and_changes_weights_that_are_on_disk(external, tmp_path):
    model = parse("(float[2, 32] x) => (float[2, 32] y) { a = MatMul(x, v) b = Tan(a) y = MatMul(b, w) }")
    values = np.random.default_rng(0).uniform(-0.05, 0.05, (2, 32, 32)).astype(np.float32)
    model.graph.initializer.extend(map(numpy_helper.from_array, values, "vw"))
    feeds = {"x": np.ones((2, 32), np.float32)}
    expected = run(model, feeds)
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=external, location="in.data")

    def negated(graph):
        quotient(graph)
        (product,) = [node for node in nodes(graph, "MatMul") if node.inputs[1].name == "w"]
        product.inputs[0] = graph.layer(op="Neg", inputs=[product.inputs[0]], outputs=["minus"])[0]
        product.inputs[1].values = -product.inputs[1].values

    assert edited(tmp_path / "in.onnx", negated, output=tmp_path / "out.onnx").check.status == "matches"
    written = onnx.load(tmp_path / "out.onnx")
    np.testing.assert_array_equal(numpy_helper.to_array(by_name(written).graph.initializer[1]), -values[1])
    np.testing.assert_allclose(run(written, feeds), expected, atol=1e-6)


def test_the_manuals_edit_cures_what_no_rewrite_does(tmp_path, monkeypatch):
    section = (ROOT / "docs/rewrites.md").read_text("utf-8").partition("## Your own cure")[2]
    shutil.copytree(ROOT / "testmodels", tmp_path / "testmodels")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(.*?)```", section, re.S)[1], names)
    result = names["result"]
    assert (result.after.crossings, result.check.status) == ((), "matches")
    assert rewrite(Path("testmodels", result.before.model), check=False).after.crossings
