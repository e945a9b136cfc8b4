"""`--constant` and `--outputs`. The expected numbers are the original's, fed the same values."""

import json

import numpy as np
import onnx
import pytest

from onnx_partition import InputError, Pipeline, analyze, rewrite, split
from onnx_partition.cli.main import main
from tests.rewrites.drawing import parse, run

SWITCH = """(float[n, 4] x, int64 sr) => (float[n, 4] y) {
    high = Constant <value_int = 16000> ()
    is_high = Equal(sr, high)
    y = If(is_high) <
        then_branch = t () => (float[n, 4] a) { a = Exp(x) },
        else_branch = e () => (float[n, 4] b) { b = Neg(x) }>
}"""
DETECTOR = """(float[n, 4] x, float[1] least) => (int64[2, k] found) {
    [head] scores = Sigmoid(x)
    kept = Greater(scores, least)
    found = NonZero(kept)
}"""
TYPES = """(float[2] x, bool[1] flag, int32[2] pair, float16 half, uint8[n] free, seq(float) many)
    => (float[2] y, bool[1] a, int32[2] b, float16 c, uint8[n] d, int64 e) {
    y = Neg(x) a = Identity(flag) b = Identity(pair) c = Identity(half) d = Identity(free)
    e = SequenceLength(many)
}"""
X = np.arange(8, dtype=np.float32).reshape(2, 4) / 4 - 1


@pytest.mark.parametrize("rate", [16000, 8000])
def test_a_constant_removes_the_input_and_the_branch_not_taken(rate, tmp_path, capsys):
    onnx.save(parse(SWITCH), source := tmp_path / "in.onnx")
    out = tmp_path / "out.onnx"
    assert main(["rewrite", str(source), "-o", str(out), "--constant", f"sr={rate}", "--json"]) == 0
    report, written = json.loads(capsys.readouterr().out), onnx.load(out)
    assert [change["rewrite"] for change in report["changes"]] == ["fix-inputs", "inline-if"]
    assert report["check"]["status"] == "matches"
    assert [value.name for value in written.graph.input] == ["x"]
    assert "If" not in {node.op_type for node in written.graph.node}
    np.testing.assert_array_equal(run(written, {"x": X}), run(parse(SWITCH), {"x": X, "sr": np.array(rate)}))


def test_the_users_inputs_may_hold_the_constant_but_no_other_value():
    options = {"constants": {"sr": 8000}}
    assert rewrite(parse(SWITCH), inputs={"x": X, "sr": 8000}, **options).check.status == "matches"
    with pytest.raises(InputError, match="'sr' has another value than --constant"):
        rewrite(parse(SWITCH), inputs={"x": X, "sr": 16000}, **options)


def test_float16_takes_the_same_inputs():
    options = {"constants": {"sr": 16000}, "inputs": {"x": X, "sr": 16000}}
    assert rewrite(parse(SWITCH), allow="float16", **options).check.status == "matches"


def test_outputs_end_the_model_and_drop_the_inputs_that_only_the_rest_read():
    result = rewrite(parse(DETECTOR), outputs="scores", inputs={"x": X, "least": [0.5]})
    written = result.to_proto()
    onnx.checker.check_model(written, full_check=True)
    assert [node.op_type for node in written.graph.node] == ["Sigmoid"]
    assert [value.name for value in written.graph.input] == ["x"]
    assert written.graph.output[0].type == written.graph.input[0].type
    np.testing.assert_allclose(run(written, {"x": X})[0], 1 / (1 + np.exp(-X)), rtol=1e-5)
    assert [change.rewrite for change in result.changes] == ["keep-outputs"]
    assert result.check.status == "matches" and "nothing was changed" not in result.check.reason
    assert "--outputs ended the model at scores, so it no longer takes least" in result.after.notes


def test_the_help_names_the_flag_and_analyze_takes_it(tmp_path, capsys):
    onnx.save(parse(DETECTOR), source := tmp_path / "in.onnx")
    assert main(["analyze", str(source), "-p", "webgpu"]) == 0
    assert "--outputs" in capsys.readouterr().out
    assert main(["analyze", str(source), "-p", "webgpu", "--outputs", "scores", "--max-copies", "0"]) == 0
    assert "NonZero" not in capsys.readouterr().out


def test_split_takes_both(tmp_path):
    result = split(parse(DETECTOR), tmp_path / "s", constants={"least": 0.5}, outputs=["kept", "scores"])
    with Pipeline(result.folder, allow_cpu=True) as pipeline:
        assert [each.name for each in pipeline.get_outputs()] == ["kept", "scores"]
        np.testing.assert_array_equal(pipeline.run(None, {"x": X})[0], X > 0)


def test_values_take_their_inputs_types_and_shapes():
    constants = {"flag": "False", "pair": "7", "half": "-inf", "free": "[1,2,3]"}
    written = rewrite(parse(TYPES), constants=constants, outputs="a,b,c,d,y", check=False).to_proto()
    found = [(str(each.dtype), each.tolist()) for each in run(written, {"x": X[0, :2]})[:4]]
    assert found == [("bool", [False]), ("int32", [7, 7]), ("float16", -np.inf), ("uint8", [1, 2, 3])]


@pytest.mark.parametrize(
    ("constants", "cause"),
    [
        ({"nope": 1}, "no input 'nope'; it takes 'x', 'flag'"),
        ({"many": 1}, "which is a seq"),
        ({"flag": 2}, "do not fit a tensor.bool"),
        ({"pair": "1.5"}, "do not fit a tensor.int32"),
        ({"pair": "[1,2,3]"}, r"has the shape \[3\], not \[2\]"),
        ({"pair": "[1,[2]]"}, "wants a value such as"),
        ({"pair": "many"}, "wants a value such as"),
        ({"half": "1e6"}, "do not fit a tensor.float16"),
        ({"half": "[1]"}, "is a scalar"),
        ({"free": 1}, "has a free dimension"),
        (["sr=1"], "a mapping"),
    ],
)
def test_a_bad_constant_is_refused(constants, cause):
    with pytest.raises(InputError, match=cause):
        analyze(parse(TYPES), constants=constants)


@pytest.mark.parametrize(
    ("model", "name", "cause"),
    [
        (DETECTOR, "score", "did you mean 'scores'"),
        (DETECTOR, "head", "is a node; name its result: 'scores'"),
        (DETECTOR, "x", "is an input"),
        (DETECTOR, "scores,", "no tensor ''"),
        (SWITCH, "a", "is inside an If"),
        ("(float[2] x) => (float[2] y) { a = local.Mine(x) y = Neg(x) }", "a", "cannot be inferred"),
    ],
)
def test_a_bad_output_is_refused(model, name, cause):
    with pytest.raises(InputError, match=cause):
        analyze(parse(model), outputs=name)


def test_a_constant_needs_a_value(capsys):
    assert main(["analyze", "testmodels/conv_opset22.onnxtxt", "--constant", "sr"]) == 2
    assert "as in sr=16000" in capsys.readouterr().err
