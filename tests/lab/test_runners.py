"""The C++ runner and Python's Pipeline on the shared pipelines, with providers that compute."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.runners import pipelines
from tests.runners.pipelines import Call, chain, edit_manifest
from tests.runners.values import decode
from tools.lab import cpp
from tools.lab.interpreters import run_python
from tools.lab.targets import lab_target

pytestmark = pytest.mark.lab
DRIVER = Path(pipelines.__file__).with_name("driver.cpp")


def run_cases(runner, target, cases, env=None):
    """The driver's answer for each case, and what it logged."""
    plugins = {name: target.path(path) for name, path in cpp.plugin_libraries(target).items()}
    library = target.path(cpp.runtime_library(target))
    with tempfile.TemporaryDirectory() as name:
        job, answer = Path(name, "job.json"), Path(name, "answer.json")
        job.write_text(
            json.dumps({"library": library, "plugins": plugins, "cases": pipelines.job(cases, target.path)})
        )
        if runner == "cpp":
            done = cpp.run_program(target, cpp.build(DRIVER, target.windows), job, answer, env=env)
        else:
            done = run_python(target, "-m", "tests.runners.driver", job, answer, env=env)
        assert done.returncode == 0, done.stderr[-2000:]
        return json.loads(answer.read_text("utf-8")), done.stderr


@pytest.fixture(
    scope="module",
    params=["cpp cpu", "cpp webgpu-f16", "cpp dml-compute", "python webgpu-f16", "python dml-compute"],
)
def shared(request, tmp_path_factory):
    """A provider's key, all the cases, and their answers, which one process makes."""
    runner, name = request.param.split()
    target = lab_target(name)
    cases = pipelines.write_cases(tmp_path_factory.mktemp(name), target.key)
    return target.key, cases, run_cases(runner, target, cases)[0]


@pytest.mark.parametrize("name", pipelines.CASES)
def test_a_shared_pipeline(shared, name):
    provider, cases, answers = shared
    pipelines.check(cases[name], answers[name], provider)


def check_cases(target, cases, env=None):
    """Holds the C++ runner to further cases, and returns what it logged."""
    target = lab_target(target)
    answers, log = run_cases("cpp", target, cases, env)
    for name, case in cases.items():
        pipelines.check(case, answers[name], target.key)
    return log


def with_options(case, provider, **options):
    return replace(case, options={"provider_options": {provider: options}})


def test_each_tensor_crosses_once(tmp_path):
    """On CUDA's stand-in, which logs copies and computes nothing."""
    case, log = pipelines.fork(tmp_path / "stages", "cuda"), tmp_path / "log"
    answers, _ = run_cases("cpp", lab_target("cuda"), {"fork": case}, {"MOCKCUDA_LOG": str(log)})
    assert answers["fork"]["providers"] == case.providers
    assert log.read_text().splitlines() == [
        "H2D 12",
        "D2H 12",
        "H2D 12",
        "D2H 12",
    ]  # x up, a down, b up, y down


def test_directml_s_adapters_and_limits(tmp_path):
    fork = pipelines.fork(tmp_path / "fork", "dml")
    edit_manifest(fork.folder, 2, provider_options={"device_id": "7"})
    on_cpu = [*fork.providers[:2], "CPUExecutionProvider"]
    placed = pipelines.fork(tmp_path / "placed", "dml")
    edit_manifest(
        placed.folder, 0, session_options={"config": {"session.layer_assignment_settings": "cpu(a)"}}
    )
    cases = {
        "the manifest's": replace(
            fork, error='stage 2.*DirectML cannot start.*"device_id":"7"', unavailable=True
        ),
        "the CPU instead": replace(fork, options={"allow_cpu": True}, providers=on_cpu),
        "the caller's": with_options(fork, "dml", device_id="0"),
        "single file": replace(placed, error="1.24 would ignore its placement", unavailable=True),
    }
    check_cases("dml-compute", cases)


def test_openvino_s_faults(tmp_path):
    text = "(float[1,1,h,w] x) => (float[1,1,a,b] y)"
    pool = " { r = Relu(x) y = AveragePool<kernel_shape = [3, 2], strides = [3, 2]>(r) }"
    good, bad = ({"x": pipelines.normal(0, 1, 1, *size)} for size in ((3, 4), (2, 8)))
    spoiled = chain(tmp_path / "spoiled", text, ("openvino", text + pool))
    cases = {
        "spoiled": replace(spoiled, calls=[Call(good), Call(bad, error="stage 0.*failed"), Call(good)]),
        "default": pipelines.an_input_with_a_default(tmp_path / "default", "openvino"),
    }
    exact = {
        name: with_options(case, "openvino", device_type="CPU", precision="FP32")
        for name, case in cases.items()
    }
    plugin = pipelines.fork(tmp_path / "plugin", "openvino-plugin")
    exact["plugin"] = replace(plugin, error="OpenVINO plugin is not in this", unavailable=True)
    assert "runs on the CPU when an input with a default is fed" in check_cases("openvino", exact)


def test_a_plugin_that_is_not_registered_or_lacks_the_device(tmp_path):
    case = replace(pipelines.fork(tmp_path, "webgpu"), unavailable=True)
    check_cases("cpu", {"absent": replace(case, error="register its plugin as WebGpuExecutionProvider")})
    lacking = replace(with_options(case, "webgpu", device_type="NPU"), error="WebGPU finds no NPU")
    check_cases("webgpu-f16", {"lacking": lacking})


def test_openvino_s_plugin_picks_its_device(tmp_path):
    case = pipelines.fork(tmp_path, "openvino-plugin")
    cases = {
        "right": with_options(case, "openvino-plugin", device_type="CPU", precision="FP32"),
        "second": with_options(
            replace(case, error="finds no CPU.1", unavailable=True), "openvino-plugin", device_type="CPU.1"
        ),
    }
    check_cases("openvino-plugin", cases)


def test_qnn_s_plugin_runs_its_stage(tmp_path):
    """Half precision, which has no 4098, shows that its emulator did the work."""
    ports = "(float[2] x) => (float[2] y)"
    case = chain(tmp_path, ports, ("qnn", ports + " { y = Add(x, x) }"))
    case = with_options(
        replace(case, calls=[Call({"x": np.float32([3, 2049])})]), "qnn", soc_model="60", htp_arch="73"
    )
    [[result]] = run_cases("cpp", lab_target("qnn"), {"add": case})[0]["add"]["threads"]
    assert abs(decode(result["outputs"]["y"]) - [6, 4098]) == pytest.approx([0, 2], abs=0.01)
