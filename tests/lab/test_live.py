"""`analyze --live`, `explain` and `bench` on the real providers."""

import json
from dataclasses import replace
from pathlib import Path

import onnx
import pytest

import onnx_partition
from onnx_partition.cli.main import main
from onnx_partition.cost.profiles import load_profile
from onnx_partition.model.io.files import read_model
from onnx_partition.observe.live_run import run_live, with_real_failure
from tools.lab.models import load

pytestmark = pytest.mark.lab
MODELS = Path(__file__).parents[2] / "testmodels"
LOGGED_RUNS = """
import sys, numpy
from onnx_partition.pipeline.sessions import open_session, session_options
options = session_options()
options.log_severity_level, options.enable_profiling = 0, True
session = open_session("model.onnx", sys.argv[1], options=options)
for _ in range(3):
    session.run(None, {"x": numpy.ones((4, 3, 3), "float32")})
session.end_profiling()
"""


@pytest.fixture
def report(capsys):
    def run(*arguments, status=0):
        assert main([*map(str, arguments), "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return run


def test_live_finds_the_provider_and_sees_what_the_lab_sees(target, launcher, observe, report):
    model = MODELS / "cpu_island.onnxtxt"
    live = report("analyze", model, "--live", "--python", launcher(target))["live"]
    seen = observe(model, target)
    assert {name: node["provider"] for node in live["nodes"] for name in node["outputs"]} == seen.placed
    assert (live["agrees"], live["copies"], live["clusters"]) == (True, seen.copies, seen.groups)
    computes = target in ("openvino", "webgpu")  # The devices of the other two are stand-ins.
    assert (live["results"]["status"], live["results"]["node"]) == (
        "matches" if computes else "not compared",
        None,
    )


def test_a_wrong_prediction_comes_with_a_small_model_that_shows_it(launcher, observe, report, tmp_path):
    """The rules of 1.23 lack a kernel that the installed CUDA has."""
    saved, options = tmp_path / "small.onnx", ["-p", "cuda", "--ort", "1.23", "--python", launcher("cuda")]
    live = report("analyze", MODELS / "conv_opset22.onnxtxt", "--live", "--reproducer", saved, *options)[
        "live"
    ]
    assert not live["agrees"] and live["differences"][0]["kind"] == "misplaced"
    (node,) = onnx.parser.parse_model(live["reproducer"]["text"]).graph.node
    assert observe(saved, "cuda").placed == {node.output[0]: "CUDAExecutionProvider"}
    assert onnx_partition.analyze(saved, "cuda", ort="1.23").nodes[0].provider == "CPUExecutionProvider"


@pytest.mark.parametrize(
    ("key", "name", "culprit"),
    [("openvino", "gridsample20", "GridSample"), ("dml", "reshape_allowzero", "Reshape")],
)
def test_a_failed_load_is_narrowed_to_its_node_even_if_unforeseen(launcher, observe, key, name, culprit):
    model = read_model(MODELS / f"{name}.onnxtxt")
    blind = replace(onnx_partition.analyze(model, key), hazards=())
    blind = replace(blind, target=replace(blind.target, python=launcher(key)))
    reality = run_live(model, blind, "", lambda _: None)
    assert [op_type for _, op_type in reality.culprits] == [culprit]
    assert observe(reality.reproducer.proto, key).error
    assert [hazard.op_type for hazard in with_real_failure(blind, reality).errors] == [culprit]


@pytest.mark.parametrize("key", ["dml", "cuda", "webgpu"])
def test_explain_reads_each_provider_s_own_log_and_profile(key, run_python, observe, report, tmp_path):
    onnx.save(load(MODELS / "cpu_island.onnxtxt"), tmp_path / "model.onnx")
    (tmp_path / "run.log").write_text(run_python(key, "-c", LOGGED_RUNS, key, cwd=tmp_path).stderr)
    seen = observe(tmp_path / "model.onnx", key)
    for evidence in (tmp_path / "run.log", *tmp_path.glob("*.json")):
        (session,) = report("explain", evidence, tmp_path / "model.onnx")["sessions"]
        (cause,) = session["fallbacks"]
        assert [node["name"] for node in cause["nodes"]] == [node["name"] for node in seen.cpu_nodes]
        assert (cause["code"], session["copy_count"]) == ("no-kernel", len(seen.copies))
    assert session["runs"] == 2


def test_bench_times_what_cures_a_model_that_fails_whole(launcher, report):
    options = ["--python", launcher("openvino"), "--seconds", "0.05"]
    timings = {
        each["name"]: each for each in report("bench", MODELS / "gridsample20.onnxtxt", *options)["timings"]
    }
    assert list(timings)[:3] == ["CPU only", "default", "rewritten"]
    assert timings["default"]["failure"].startswith("fails to load")
    assert timings["rewritten"]["check"]["status"] == "matches" and timings["rewritten"]["seconds"] > 0


def test_a_calibrated_profile_drives_the_planner(launcher, report, tmp_path):
    path = tmp_path / "here.toml"
    report("bench", "--calibrate", path, "--python", launcher("openvino"), "--seconds", "0.05")
    profile = load_profile(path)
    assert profile.provider == "openvino:cpu" and 0.1 < profile.cpu.gflops < 1e5
    advice = report("analyze", MODELS / "cpu_island.onnxtxt", "-p", "openvino", "--device", path)["advice"]
    assert advice["profile"] == "here"
