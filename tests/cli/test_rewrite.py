import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnx_partition import analyze, rewrite
from onnx_partition.cli.main import main
from onnx_partition.rewrites.catalogue import REWRITES
from tests.report.models import CONV21, CONV22, case
from tests.rewrites.drawing import parse, run

GUARD = "(float[n, 4] x) => (float[n, 4] y) { a = Log(x) m = IsNaN(a) c = Cast <to = 1> (m) y = Add(c, x) }"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


@pytest.fixture
def command(capsys, out, tmp_path):
    def run_command(model, *options, status=0):
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, model := tmp_path / "in.onnx")
        assert main(["rewrite", str(model), "-o", str(out), *map(str, options)]) == status
        return " ".join("".join(capsys.readouterr()).split())

    return run_command


@pytest.fixture
def sabotage(monkeypatch):
    """Gives a rewrite another body."""
    return lambda name, body: monkeypatch.setitem(REWRITES, name, replace(REWRITES[name], replace=body))


def test_it_tells_what_changed_and_a_second_run_changes_nothing(command, out, tmp_path):
    text = command(CONV22)
    for told in ("Cured. 2 copies before, 0 now.", "22 to 21", "Matches the original", "tolerance 0.0001"):
        assert told in text
    first = out.rename(tmp_path / "first.onnx")
    assert "Nothing to cure." in command(first)
    assert out.read_bytes() == first.read_bytes()


def test_json_holds_the_changes_and_what_is_left(command):
    result = json.loads(command(case("detector_tail"), "--json", "--no-check"))
    assert result["after"]["crossings"] == result["before"]["crossings"] > 0
    assert "NonMaxSuppression" in [fallback["op_type"] for fallback in result["left"]["fallbacks"]]


def test_a_mismatch_names_the_rewrite_and_leaves_the_earlier_output(command, sabotage, out):
    sabotage("isnan", lambda g, node: g.op("Equal", node.input[0], node.input[0]))
    text = command(parse(GUARD), "-p", "webgpu", status=1)
    assert "the rewrite isnan changed the results" in text and not out.exists()
    out.write_bytes(b"earlier")
    command(parse(GUARD), "-p", "webgpu", "--force", status=1)
    assert out.read_bytes() == b"earlier"


def test_a_wrong_tensor_is_found_even_where_the_outputs_hide_it(command, sabotage):
    sabotage("variadic", lambda g, node: g.op("Neg", g.op("Add", *node.input)))
    model = parse("(float[4] x) => (float[4] y) { a = Exp(x) s = Sum(a, x) y = Abs(s) }")
    assert "'s' is off by 2 of its size" in command(model, "-p", "webgpu", status=1)


def test_the_inputs_and_the_tolerance_are_the_users(command, sabotage, tmp_path):
    sabotage("variadic", lambda g, node: g.op("Min", g.op("Add", *node.input), 1000))
    model = parse("(float[4] x) => (float[4] y) { a = Neg(x) s = Sum(a, a) y = Abs(s) }")
    np.savez(tmp_path / "large.npz", x=[-505, 1, 2, 3])
    given = "-p", "webgpu", "--force", "--inputs", tmp_path / "large.npz"
    command(model, "-p", "webgpu")
    command(model, *given, status=1)
    assert "on the given inputs; largest error 0.0099, tolerance 0.02" in command(
        model, *given, "--tolerance", 0.02
    )


def test_the_models_face_and_its_external_data_survive(command, out, tmp_path):
    model = parse(
        """(float[batch, 8, ?, 9] x, int64[2] unused, float[1] gain)
        => (float[batch, 8, h, 7] y, float[batch, 8, ?, 9] a)
        <float[1] gain = {2}> { a = Mul(x, gain) [my_conv] c = Conv(a, w) [last] y = Relu(c) }""",
        opset=22,
    )
    weights = np.random.default_rng(0).standard_normal((8, 8, 3, 3), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    model.doc_string, model.graph.doc_string, model.producer_name, model.model_version = "é", "g", "me", 7
    helper.set_model_props(model, {"alphabet": "a\nb"})
    for node in model.graph.node:
        node.metadata_props.add(key="source", value="line 3")
    feeds = {"x": np.ones((2, 8, 5, 9), np.float32), "unused": np.ones(2, np.int64)}
    expected, source = run(model, feeds), tmp_path / "in" / "модель 1.onnx"
    source.parent.mkdir()
    onnx.save(model, source, save_as_external_data=True, location="weights.bin")
    files = {path: path.read_bytes() for path in source.parent.iterdir()}

    assert "22 to 21" in command(source)
    assert {path: path.read_bytes() for path in source.parent.iterdir()} == files
    (source.parent / "weights.bin").unlink()
    assert out.stat().st_size < weights.nbytes <= out.with_suffix(".onnx.data").stat().st_size
    result = onnx.load(out)
    assert result.metadata_props.pop().key == "onnx_partition.provenance"
    for field in ("doc_string", "producer_name", "model_version", "metadata_props"):
        assert getattr(result, field) == getattr(model, field)
    for field in ("name", "doc_string", "input", "output", "node"):
        assert getattr(result.graph, field) == getattr(model.graph, field)
    np.testing.assert_array_equal(run(result, feeds)[0], expected[0])


def test_it_refuses_to_write_over_the_input_or_without_force(command, out):
    command(CONV21)
    assert "would overwrite the input" in command(out, "--force", status=2)
    assert "--force" in command(CONV21, status=2)


def test_only_and_skip_pick_among_the_rewrites(command):
    def kept(*options):
        result = json.loads(command(case("gelu20"), "--json", "--force", "--no-check", *options))
        return [change["rewrite"] for change in result["changes"]], result["after"]["crossings"]

    assert kept() == (["opset"], 0)
    assert kept("--skip", "opset") == kept("--only", "gelu") == (["gelu"], 0)
    assert kept("--only", "isnan") == ([], 2)
    assert "did you mean gelu?" in command(CONV22, "--only", "gleu", status=2)
    assert "--allow narrow" in command(CONV22, "--only", "narrow", status=2)


def test_a_lossy_rewrite_needs_leave_and_reports_its_error(command):
    model = parse(
        """(float[64] x) => (float[64] y)
        { a = Neg(x) d = Cast <to = 11> (a) e = Sin(d) s = Mul(e, e) f = Cast <to = 1> (s) y = Neg(f) }"""
    )
    assert "--allow narrow may cure it" in command(model, "-p", "openvino")
    result = json.loads(command(model, "-p", "openvino", "--allow", "narrow", "--json", "--force"))
    assert [(change["rewrite"], change["lossy"]) for change in result["changes"]] == [("narrow", True)]
    assert 0 < result["check"]["output_error"] < 1e-6
    assert "Cured, with a loss of precision." in command(
        model, "-p", "openvino", "--allow", "narrow", "--force"
    )
    command(model, "-p", "openvino", "--allow", "narrow", "--force", "--tolerance", 1e-12, status=1)


def test_dimensions_are_written_into_the_model(command, out):
    assert "n=3" in command(parse(GUARD), "--dim", "n=3")
    graph = onnx.load(out).graph
    assert [value.type.tensor_type.shape.dim[0].dim_value for value in (*graph.input, *graph.output)] == [
        3,
        3,
    ]


@pytest.mark.parametrize("defect", ["name", "type"])
def test_a_model_that_cannot_load_is_repaired(command, out, defect):
    model = parse("(float[2] x) => (float[2] y) <float[2] a> { [one] a = Neg(x) [two] y = Abs(a) }")
    if defect == "name":
        model.graph.node[1].name = "one"
    else:
        model.graph.value_info[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    feeds = {"x": np.array([1, -2], np.float32)}
    with pytest.raises(Exception, match=r"same node name|Type Error"):
        run(model, feeds)
    text = command(model)
    assert "no longer fails" in text and "Matches the original" in text
    assert run(onnx.load(out), feeds)[0].tolist() == [1, 2]


@pytest.mark.parametrize("name", ["conv_opset22", "gelu20", "isnan_guard", "reshape_allowzero", "stft"])
@pytest.mark.parametrize("provider", ["dml", "webgpu"])
def test_analyze_names_the_rewrite_that_cures(name, provider):
    analysis = analyze(case(name), provider)
    costly = [*analysis.errors, *(each for each in analysis.fallbacks if each.copies)]
    named = [each.rewrite for each in costly]
    after = rewrite(case(name), None, provider, only=named, check=False).after
    assert not after.crossings and not after.errors


def test_an_unchecked_result_says_so_first_and_can_be_refused(command, out, tmp_path):
    assert command(CONV22, "--no-check").startswith("Not checked: conv_opset22")
    out.unlink()
    never_runs = parse(
        """(float[4] x) => (float[4] y) <int64 offset = {9000000}>
        { a = Neg(x) b = Sign(a) c = Gather(b, offset) y = Mul(c, b) }"""
    )
    assert command(never_runs, "-p", "webgpu").startswith("Not checked: in.onnx")
    out.unlink()
    assert "could not be checked" in command(never_runs, "-p", "webgpu", "--require-check", status=1)
    assert not out.exists()
    assert "contradict" in command(CONV22, "--require-check", "--no-check", status=2)
    assert not command(CONV22, "--require-check").startswith("Not checked")


def test_a_rewrite_whose_result_fails_is_left_out_and_the_others_are_kept(command, sabotage, out):
    sabotage("sign", lambda g, node: g.op("Reshape", g.op("Tanh", g.op("Mul", node.input[0], 1e30)), [-1, 2]))
    model = parse(
        """(float[n, 2] x, float[n, 3] z) => (float[n, 2] y, float[n, 3] w)
        { a = Neg(x) b = Round(a) y = Neg(b) c = Neg(z) d = Sign(c) w = Neg(d) }"""
    )
    text = command(model, "-p", "webgpu")
    assert "the rewrite sign was left out, since" in text
    operators = [node.op_type for node in onnx.load(out).graph.node]
    assert "Sign" in operators and "Round" not in operators
    assert "made a model that fails" in command(model, "-p", "webgpu", "--only", "sign", "--force", status=1)


def test_several_targets_get_one_file(command, out):
    targets = ("-t", "cuda@1.24", "-t", "dml", "--no-check")
    rows = json.loads(command(CONV22, *targets, "--json"))["targets"]
    assert [(row["spec"], row["conflict"]) for row in rows] == [("cuda@1.24", None), ("dml", None)]
    assert onnx.load(out).opset_import[0].version == 21


def test_hazards_are_counted_as_the_report_lists_them(command):
    model = parse("(float16[2, 8] x) => (y) { a = Acosh(x) y = Acosh(a) }")
    text = command(model, "-p", "webgpu", "--everywhere", "--only", "widen-to-float", "--no-check")
    assert "hazards 2 2 " in text  # The two Acosh overflow alike, and some adapters lack float16.
