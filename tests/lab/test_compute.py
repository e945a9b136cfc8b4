"""The lab's devices that give real numbers."""

import numpy as np
import onnx
import pytest

from tools.lab.compute import compare_with_cpu, run_model

pytestmark = pytest.mark.lab
HEADER = '<ir_version: 8, opset_import: ["" : 17]> g '
PAIRS = "(float[n] x) => (float[m, 2] y) <int64[2] s = {-1, 2}> { a = Mul(x, x) y = Reshape(a, s) }"


def model(text):
    return onnx.parser.parse_model(HEADER + text)


@pytest.mark.parametrize("name", ["dml", "webgpu", "openvino", "cpu"])
def test_a_failed_run_leaves_the_other_feeds_their_results(name):
    feed_sets = [{"x": np.arange(size, dtype=np.float32)} for size in (2, 3, 4)]
    first, odd, last = run_model(model(PAIRS), name, feed_sets)
    assert first.outputs["y"].tolist() == [[0, 1]]
    assert odd.failed == "run"
    assert "Reshape" in odd.message
    assert last.outputs["y"].tolist() == [[0, 1], [4, 9]]


def test_a_failed_load_is_the_result_of_every_set():
    results = run_model(model("(float[1] x) => (float[1] y) { y = Absent(x) }"), "cpu", [{}, {}])
    assert [result.failed for result in results] == ["load", "load"]


def test_the_sets_after_a_hang_get_a_new_process():
    loop = """(int64 n) => (int64 y) <bool t = {1}> { y = Loop(n, t, n) <body = b (int64 i, bool c, int64 v)
        => (bool d, int64 w) { d = Identity(c) w = Identity(i) }> }"""
    results = run_model(model(loop), "cpu", [{"n": np.array(n)} for n in (3, 2**60, 5)], timeout=2)
    assert [result.outputs.get("y") for result in results] == [2, None, 4]
    assert results[1].message.startswith("hang:")


def test_webgpu_overflows_in_float16():
    square = model("(float16[1] x) => (float16[1] y) { a = Mul(x, x) y = Div(a, x) }")
    assert compare_with_cpu(square, "webgpu", {"x": np.float16([3])}) == {"errors": [0]}
    overflow = compare_with_cpu(square, "webgpu", {"x": np.float16([300])})
    assert overflow == {"errors": ["NaN or infinity in other places"]}


def test_a_child_of_windows_python_computes_too(run_python):
    trial = "[sys.executable, 'tools/lab/inside/dml_trial.py']"
    script = f"import subprocess, sys; sys.exit(subprocess.call({trial}))"
    assert run_python("dml-compute", "-c", script).returncode == 0
    assert "wrong numbers" in run_python("dml", "-c", script).stderr
