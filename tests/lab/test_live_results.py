"""`analyze --live` runs the model on providers that compute, and holds the results against the CPU's."""

import json

import numpy as np
import onnx
import pytest

from onnx_partition.cli.main import main
from tools.lab.compute import compare_with_cpu

pytestmark = pytest.mark.lab
# OpenVINO keeps a last window that starts in the padding.
POOL = "AveragePool<kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>"
# The last bit of `e` turns the sine by a radian or more.
AMPLIFIER = "e = Erf(x) big = Constant<value = float {1e8}>() m = Mul(e, big) noise = Sin(m)"


@pytest.fixture
def live(launcher, tmp_path, capsys):
    """Gives the exit status and the report of a graph in ONNX text."""

    def run(target, text, *options):
        path = tmp_path / "model.onnxtxt"
        path.write_text(f'<ir_version: 9, opset_import: ["" : 19]> g {text}')
        provider = target.partition("-")[0]
        status = main(
            ["analyze", str(path), "--live", "-p", provider, "--python", launcher(target), *map(str, options)]
        )
        printed = capsys.readouterr().out
        return status, json.loads(printed) if "--json" in options else " ".join(printed.split())

    return run


def test_a_wrong_shape_is_an_error_at_its_node_even_behind_an_amplifier(live, tmp_path):
    text = f"""(float[1,3,17,17] x) => (float[1,3,17,17] noise, float[1,3,h,w] y)
        {{ {AMPLIFIER} a = Abs(noise) p = {POOL}(a) y = Neg(p) }}"""
    status, report = live("openvino", text, "--json", "--reproducer", tmp_path / "small.onnx")
    results = report["live"]["results"]
    assert (status, report["live"]["agrees"], results["status"]) == (1, False, "wrong")
    assert results["node"]["op_type"] == "AveragePool"
    assert [node["op_type"] for node in results["amplifiers"]] == ["Sin"]
    assert any(hazard["wrong_result"] and hazard["severity"] == "error" for hazard in report["hazards"])
    assert len(onnx.load(tmp_path / "small.onnx").graph.node) == 1
    assert compare_with_cpu(tmp_path / "small.onnx", "openvino")["errors"][0].startswith("shape")


def test_amplified_rounding_and_a_length_that_follows_it_are_no_fault(live):
    text = f"""(float[999] x) => (float[999] noise, int64[1,n] y)
        {{ {AMPLIFIER} r = Relu(noise) y = NonZero(r) }}"""
    status, printed = live("openvino", text)
    assert status == 0
    assert "no node is wrong" in printed and "(Sin)" in printed


def test_large_integers_are_a_warning_unless_they_are_the_users_own(live, tmp_path):
    text = "(int64[n] ids) => (int64[n] y) <int64[1] k = {13}> { y = Mod(ids, k) }"
    status, printed = live("openvino", text)
    assert status == 0
    assert "warning[wrong-result]" in printed and "agrees" not in printed
    np.savez(tmp_path / "ids.npz", ids=np.int64([987654321]))
    status, printed = live("openvino", text, "--inputs", tmp_path / "ids.npz")
    assert status == 1
    assert "error[wrong-result]" in printed and "(Mod), the first node that differs" in printed


def test_a_fault_of_fusion_is_found_though_its_inner_tensors_are_right_when_shown(live):
    text = """(float[1,4,5] x) => (float[1,2,5] y)
        { t = Tanh(x) a, b = Split<axis = 1, num_outputs = 2>(t) g = Sigmoid(b) m = Mul(a, g) y = Neg(m) }"""
    status, report = live("dml-compute", text, "--json")
    results = report["live"]["results"]
    assert (status, results["node"]["op_type"]) == (1, "Mul")
    assert [node["op_type"] for node in results["together_with"]] == ["Split", "Sigmoid"]


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("a = Relu(x) r = RandomNormalLike<dtype = 1>(a) y = Add(r, x)", "RandomNormalLike"),
        ("low = Constant<value = float {20}>() a = Sub(x, low) y = Sigmoid(a)", "Sigmoid"),
    ],
)
def test_random_numbers_and_results_next_to_zero_are_no_fault(live, nodes, cause):
    status, report = live("openvino", f"(float[99] x) => (float[99] y) {{ {nodes} }}", "--json")
    results = report["live"]["results"]
    assert (status, results["status"], results["amplifiers"][0]["op_type"]) == (0, "rounding", cause)


def test_a_failure_at_one_generated_size_is_a_warning_unless_that_size_is_asked_for(live, tmp_path):
    text = """(float[1,3,height,width] x) => (float[1,3,a,b] y)
        { r = Relu(x) y = AveragePool<kernel_shape = [33, 2], strides = [33, 2]>(r) }"""
    status, printed = live("openvino", text)
    assert status == 0
    assert "warning[run]" in printed and "with: x [1, 3, 32, 128]" in printed
    np.savez(tmp_path / "x.npz", x=np.ones((1, 3, 32, 8), np.float32))
    status, report = live("openvino", text, "--json", "--inputs", tmp_path / "x.npz")
    results = report["live"]["results"]
    assert (status, results["status"], results["node"]["op_type"]) == (1, "fails", "AveragePool")
