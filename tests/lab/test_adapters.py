"""An adapter's number reaches the real providers, and an NPU is never stood in for."""

import json
import os
import shutil
import subprocess

import numpy as np
import onnx
import pytest

import onnx_partition
from onnx_partition.cli.main import main
from tests.pipeline.chains import parse
from tools.lab.install import install
from tools.lab.targets import LAB, lab_target

pytestmark = pytest.mark.lab
SMALL = "(float[{0},4] x) => (float[{0},4] y) {{ a = Relu(x) y = Add(a, x) }}"
CLAIMS = """
import sys, onnxruntime as ort
for device in ("GPU", "GPU.0"):
    options = ort.SessionOptions()
    options.optimized_model_filepath = "unused.ort"
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    providers = [("OpenVINOExecutionProvider", {"device_type": device})]
    session = ort.InferenceSession(sys.argv[1], options, providers)
    print(*{claim.ep_name for claim in session.get_provider_graph_assignment_info()})
"""


def saved(folder, text):
    onnx.save(parse(text), folder / "model.onnx")
    return folder / "model.onnx"


def test_directml_runs_on_the_adapter_that_is_named_and_says_which(run_product, tmp_path):
    stages = tmp_path / "stages"
    arguments = ["-p", "dml:gpu.1", "--placement", "ort", "--no-check", "-o", str(stages)]
    assert main(["split", str(saved(tmp_path, SMALL.format(4))), *arguments]) == 0
    planned = run_product("dml", "run", "stages", cwd=tmp_path)
    assert "no adapter GPU.1, only GPU.0 (nullgpu)" in " ".join(planned.stderr.split())
    chosen = run_product("dml", "run", "stages", "-p", "dml:gpu.0", "--json", cwd=tmp_path)
    assert [stage["adapter"] for stage in json.loads(chosen.stdout)["stages"]] == ["DirectML GPU.0 (nullgpu)"]


def test_cuda_s_number_reaches_doctor_bench_and_live(launcher, tmp_path, capsys):
    python, model = ["--python", str(launcher("cuda"))], str(saved(tmp_path, SMALL.format(4)))
    assert main(["doctor", "-p", "cuda:gpu.1", *python]) == 1
    assert "error[device-number]" in capsys.readouterr().out
    assert main(["analyze", model, "--live", "-p", "cuda:gpu.1", *python]) == 3
    assert "no adapter has the number" in " ".join(capsys.readouterr().err.split())
    main(["analyze", model, "--live", "-p", "cuda:gpu.0", "--json", *python])
    assert json.loads(capsys.readouterr().out)["live"]["adapter"] == "CUDA GPU.0"
    main(["bench", model, model, "-p", "cuda:gpu.0", "--seconds", "0.05", "--json", *python])
    timings = json.loads(capsys.readouterr().out)["timings"]
    assert [each["adapters"] for each in timings] == [[], ["CUDA GPU.0"], ["CUDA GPU.0"]]


@pytest.fixture(scope="module")
def intel_python(tmp_path_factory):
    """An OpenVINO with a GPU and an NPU that compile nothing."""
    folder = tmp_path_factory.mktemp("intel")
    install(target := lab_target("openvino"))
    [package] = target.folder.glob("lib/*/site-packages/onnxruntime")
    shutil.copytree(package, folder / "onnxruntime", copy_function=os.symlink)
    for core in folder.glob("onnxruntime/capi/libopenvino.so*"):  # It looks for plugins beside its real file.
        real = core.readlink()
        core.unlink()
        shutil.copy(real, core)
    compiler = ["gcc", "-shared", "-fPIC", "-Wl,-rpath,$ORIGIN"]
    for device in ("GPU", "NPU"):
        plugin = folder / f"onnxruntime/capi/libopenvino_intel_{device.lower()}_plugin.so"
        plugin.unlink()
        source = (LAB / "standins/openvino_gpu.c").read_text().replace('"GPU"', f'"{device}"')
        subprocess.run([*compiler, "-xc", "-", "-o", plugin], input=source, text=True, check=True)
    context = folder / "context.so"
    subprocess.run([*compiler, LAB / "standins/openvino_core.c", "-o", context], check=True)
    python = folder / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH={folder} LD_PRELOAD={context} exec {target.interpreter} "$@"\n')
    python.chmod(0o755)
    return python


def test_an_npu_that_compiles_nothing_does_not_work(intel_python, capsys):
    assert main(["doctor", "-p", "openvino:npu", "--python", str(intel_python)]) == 1
    assert "OpenVINO NPU does not start" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(("size", "phase"), [(4, "load"), ("N", "run")])
def test_openvino_s_cpu_device_does_not_stand_in_for_the_npu(intel_python, tmp_path, size, phase):
    stages = tmp_path / "stages"
    model = saved(tmp_path, SMALL.format(size))
    arguments = ["-p", "openvino", "--placement", "ort", "--no-check", "-o", str(stages)]
    assert main(["split", str(model), *arguments]) == 0
    options = {"openvino": {"device_type": "NPU"}}
    reached = "load"
    with (
        pytest.raises(onnx_partition.MachineError, match="cannot compile the model for the NPU"),
        onnx_partition.Pipeline(
            stages, provider_options=options, python={"openvino": intel_python}
        ) as pipeline,
    ):
        reached = "run"
        pipeline.run(None, {"x": np.ones((4, 4), np.float32)})
    assert reached == phase


def test_a_numbered_gpu_is_spared_the_check_of_types(intel_python, tmp_path):
    model = saved(tmp_path, "(uint32[4] x) => (uint32[4] y) { a = Add(x, x) b = Mul(a, x) y = Sub(b, x) }")
    done = subprocess.run([intel_python, "-c", CLAIMS, model], cwd=tmp_path, capture_output=True, text=True)
    predicted = [
        onnx_partition.analyze(model, f"openvino:{name}").nodes[0].provider for name in ("gpu", "gpu.0")
    ]
    assert done.stdout.split() == predicted == ["CPUExecutionProvider", "OpenVINOExecutionProvider"]
