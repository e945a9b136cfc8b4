"""OpenVINO's plugin: its CPU device on Linux, and its NPU compiler beside Windows ML's DirectML."""

import json
from pathlib import Path

import onnx
import pytest

from onnx_partition.cli.main import main
from onnx_partition.providers.folders import RuleFolders
from onnx_partition.providers.tables import load_table
from tests.pipeline.chains import fork, parse
from tools.lab import sweep
from tools.lab.comparison import Verdict
from tools.lab.rules import plugin_operators
from tools.lab.score import Judge
from tools.lab.targets import lab_target

pytestmark = pytest.mark.lab
MODELS = Path(__file__).parents[2] / "testmodels"
WINDOWS_ML = lab_target("openvino-plugin", "1.30")
COMPUTING = lab_target("dml-compute", "1.30")
LOAD_ON_BOTH = """
import json, sys
from onnx_partition import analyze
from onnx_partition.model.io.files import read_model
from onnx_partition.observe.live_run import load_live
analysis = analyze(sys.argv[1], "openvino-plugin,dml", ort="1.30")
live = load_live(read_model(sys.argv[1]), analysis, "", lambda _: None)
print(json.dumps([live.differences, live.observation.nodes, live.observation.copies]))
"""
RUN_PIPELINE = """
import json, sys, numpy
from onnx_partition import Pipeline
with Pipeline(sys.argv[1]) as pipeline:
    y = pipeline.run(["y"], {"x": numpy.float32([1, -2, 3])})[0]
    print(json.dumps([pipeline.get_providers(), y.tolist()]))
"""


def sample(target, count, release=None):
    judge = Judge(lab_target(target, release), newest_optimizer=bool(release))
    outcome = sweep.sweep(judge, sweep.operator_sample(seed=7, count=count))
    assert outcome.verdicts[Verdict.EXACT] > count / 3
    return outcome


def test_predictions_match_the_cpu_device():
    assert list(sweep.describe_misses(sample("openvino-plugin", 40).misses)) == []


def test_predictions_match_the_npus_compiler():
    # Its failure is predicted, but the compiler crashes without the blamed node too.
    known = ["reduce_max_empty_set-18-weights"]
    assert [miss.name for miss in sample("openvino-plugin:npu", 12, "1.30").misses] == known


def test_fixed_sizes_reach_the_provider_written_into_the_model(launcher, capsys, tmp_path):
    """With n written in, the optimiser moves the second Transpose. With a session's override it does not."""
    model = parse("""(float[1, n, 2, 4] x) => (y)
        <int64[1] first = {0}, int64[1] third = {-2}, int64[1] last = {-1}, int64[1] end = {4}> {
        t = Transpose<perm = [0, 2, 1, 3]>(x)
        s = Shape(t) heads = Slice(s, first, third) length = Slice(s, third, last) width = Slice(s, last, end)
        flat = Concat<axis = 0>(last, length, width) r = Reshape(t, flat) u = Transpose<perm = [0, 2, 1]>(r)
        back = Concat<axis = 0>(heads, width, length) k = Reshape(u, back) y = Neg(k)
    }""")
    onnx.save(model, path := tmp_path / "model.onnx")
    judge = Judge(lab_target("openvino-plugin"), dims={"n": 3})
    assert "u" not in judge.observe(path).placed
    assert judge.score(path).verdict is Verdict.EXACT
    options = ["-p", "openvino-plugin", "--dim", "n=3", "--python", launcher("openvino-plugin")]
    assert main(["analyze", str(path), "--live", "--json", *options]) == 0
    assert json.loads(capsys.readouterr().out)["live"]["agrees"]


def test_the_built_in_provider_claims_for_a_gpu_as_predicted():
    """What then fails to compile is the stand-in's matter."""
    assert sample("openvino:gpu", 20).verdicts[Verdict.DIFFERS] == 0


def test_it_claims_the_shipped_names_among_a_sample():
    names = ["Attention", "Det", "If", "Mish", "com.microsoft:Attention", "com.microsoft:FusedConv"]
    shipped = load_table(RuleFolders(), "openvino-plugin", "1.32").operators
    claimed = plugin_operators(lab_target("openvino-plugin"), names)
    assert claimed == [name for name in names if name in shipped] != names


def test_doctor_says_why_another_makers_processor_gets_no_device(run_product):
    if "GenuineIntel" in Path("/proc/cpuinfo").read_text():
        pytest.skip("this processor is Intel's")
    done = run_product("openvino-plugin", "doctor", "--json", env={"INTEL_CPU": ""})
    report = json.loads(done.stdout)
    assert {"provider": "openvino-plugin:cpu", "status": "no device"}.items() <= report["providers"][
        2
    ].items()
    assert (done.returncode, report["diagnoses"][0]["code"]) == (0, "not-intel")


def test_the_built_in_providers_name_leads_to_the_plugins(run_product, run_python, tmp_path):
    asked = ["analyze", MODELS / "mish.onnxtxt", "-p", "openvino"]
    assert "openvino-plugin:cpu" in run_product("openvino-plugin", *asked).stdout
    live = run_product("openvino-plugin", *asked, "--live")
    assert live.returncode == 3 and "whose name is openvino-plugin" in " ".join(live.stderr.split())
    stored = run_python("openvino-plugin", "-c", RUN_PIPELINE, fork(tmp_path, "openvino"))
    assert (
        json.loads(stored.stdout)[1] == [-1, -22, -27] and "split again for openvino-plugin" in stored.stderr
    )


def test_directml_and_the_plugin_share_one_windows_python(run_python, tmp_path):
    done = run_python(COMPUTING, "-c", RUN_PIPELINE, fork(tmp_path, "dml", "openvino-plugin"))
    providers, y = json.loads(done.stdout)
    assert providers == ["DmlExecutionProvider", "OpenVINOExecutionProvider", "DmlExecutionProvider"]
    assert y == [-1, -22, -27]


def test_both_in_one_session_are_placed_as_predicted(run_python, tmp_path):
    # The plugin does not know FastGelu, which DirectML takes.
    model = parse("(float[2,4] x) => (float[2,4] y) { a = Mish(x) b = com.microsoft.FastGelu(a) y = Sin(b) }")
    model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, path := tmp_path / "model.onnx")
    differences, nodes, copies = json.loads(run_python(WINDOWS_ML, "-c", LOAD_ON_BOTH, path).stdout)
    assert [node["provider"][:3] for node in nodes] == ["Ope", "Ope", "Dml"]
    assert (differences, len(copies)) == ({}, 2)


def test_live_compiles_for_an_absent_npu_and_finds_the_node_at_fault(run_product, tmp_path):
    model = parse(
        "(float[1,4,8,8] x) => (float[1,4,8,8] y) { a = Abs(x) [bad] b = LogSoftmax(a) y = Sin(b) }"
    )
    onnx.save(model, path := tmp_path / "model.onnx")
    done = run_product(WINDOWS_ML, "analyze", path, "-p", "openvino-plugin:npu", "--live", "--json")
    live = json.loads(done.stdout)["live"]
    assert "virtual NPU 4000" in live["adapter"] and "negative index" in live["failure"]
    assert live["culprits"] == [{"name": "bad", "op_type": "LogSoftmax"}]


def test_rewrite_has_the_compiler_confirm_its_cure(run_product, tmp_path):
    options = ["-p", "openvino-plugin:npu", "--ort", "1.30", "-o", tmp_path / "cured.onnx", "--json"]
    report = json.loads(run_product(WINDOWS_ML, "rewrite", MODELS / "branch.onnxtxt", *options).stdout)
    assert (report["before"]["errors"], report["after"]["errors"]) == (1, 0)
    assert "compiles the result as 1 cluster, with 0 nodes on the CPU" in report["notes"][0]


def test_a_computed_k_compiles_once_it_is_constant(observe, tmp_path):
    model, cured = MODELS / "openvino-plugin/fed_count.onnxtxt", tmp_path / "cured.onnx"
    assert main(["rewrite", str(model), "-p", "openvino-plugin:npu", "-o", str(cured)]) == 0
    seen = observe(cured, lab_target("openvino-plugin:npu", "1.30"))
    assert (seen.error, seen.groups, seen.cpu_nodes) == (None, 1, [])


def test_a_computed_size_that_goes_further_fails_as_foreseen():
    model = parse("""(float[2, 8] x, int64[1] end) => (y) <int64[1] start = {0}, int64[1] axis = {1}> {
        part = Slice(x, start, end, axis) negated = Neg(part) y = Sigmoid(negated)
    }""")
    judge = Judge(lab_target("openvino-plugin:npu", "1.30"), newest_optimizer=True)
    assert "UngroupBoundedBuffer" in judge.observe(model).error
    assert [hazard.op_type for hazard in judge.predict(model).errors] == ["Slice"]


def test_windows_ml_honours_a_single_file(observe, tmp_path):
    model, folder = MODELS / "conv_opset21.onnxtxt", tmp_path / "one"
    options = ["-p", "dml", "--ort", "1.30", "--single-file", "--pin", "*=dml", "--pin", "Conv=cpu"]
    assert main(["split", str(model), "-o", str(folder), *options]) == 0
    [stage] = json.loads((folder / "pipeline.json").read_text())["stages"]
    config = stage["session_options"]["config"]
    seen = observe(folder / stage["file"], lab_target("dml", "1.30"), config=config)
    assert "Conv" in [node["op_type"] for node in seen.cpu_nodes] and len(seen.copies) == 2
