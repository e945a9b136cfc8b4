"""The built wheel and a git URL install outside the checkout, and leave the user's ONNX Runtime alone."""

import json
import subprocess
from pathlib import Path

import pytest

from tools.lab.install import make_venv, uv

pytestmark = pytest.mark.lab
ROOT = Path(__file__).parents[2]


def wheel(folder):
    uv("build", "--wheel", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def git_url(_folder):
    return f"git+{ROOT.as_uri()}"


def output(*command, cwd):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_install_runs_beside_openvino(source, tmp_path):
    environment = tmp_path / "environment"
    make_venv(environment, "onnxruntime-openvino==1.24.1")
    uv("pip", "install", "-p", environment, source(tmp_path))

    model = ROOT / "testmodels/conv_opset22.onnxtxt"
    report = json.loads(output(environment / "bin/partition", "analyze", model, "--json", cwd=tmp_path))
    recorded = json.loads((ROOT / "testmodels/answers/dml-1.24.json").read_text())["models"][model.stem]
    copied = {copy["tensor"] for copy in report["copies"] if copy["kind"] == "memcpy"}
    assert copied == {copy["tensor"] for copy in recorded["copies"]} != set()

    for language, name in (("cpp", "onnx_partition.hpp"), ("csharp", "Pipeline.cs")):
        arguments = ["split", model, "--no-check", "--runner", language, "-o", language]
        output(environment / "bin/partition", *arguments, cwd=tmp_path)
        assert (tmp_path / language / name).read_text().startswith("// Runs the stages")

    code = "import onnxruntime; print(onnxruntime.get_available_providers())"
    assert "OpenVINO" in output(environment / "bin/python", "-c", code, cwd=tmp_path)
    runtimes = [path.name for path in environment.glob("lib/*/site-packages/onnxruntime*.dist-info")]
    assert runtimes == ["onnxruntime_openvino-1.24.1.dist-info"]
