"""Public models, split and then run on the real providers."""

import json
import os
import signal

import numpy as np
import onnxruntime as ort
import pytest

from onnx_partition import MachineError, Pipeline
from onnx_partition.cli.main import main
from onnx_partition.verify.compare import relative_error

pytestmark = pytest.mark.lab


def test_distilgpt2_on_openvino_webgpu_and_the_cpu(tmp_path, corpus_model, launcher):
    model, feeds = corpus_model("distilgpt2"), {"x": np.array([[464, 2068, 7586, 21831, 18045]])}
    command = ["split", str(model), "-o", str(tmp_path / "p"), "--providers", "openvino,webgpu", "--no-check"]
    pins = ("*=openvino", "IsNaN=cpu", "node_addmm_9=webgpu")
    assert main([*command, *(f"--pin={pin}" for pin in pins)]) == 0
    (expected,) = ort.InferenceSession(model).run(None, feeds)
    with Pipeline(
        tmp_path / "p", python={"openvino": launcher("openvino"), "webgpu": launcher("webgpu-f16")}
    ) as pipeline:
        providers = [name.removesuffix("ExecutionProvider") for name in pipeline.get_providers()]
        index = providers.index("WebGpu")
        assert providers[index - 1 : index + 2] == ["OpenVINO", "WebGpu", "OpenVINO"]
        for _ in range(2):
            assert relative_error(expected, pipeline.run(None, feeds)[0]) < 1e-4
        os.kill(pipeline._stages[index].engine._child.pid, signal.SIGKILL)
        with pytest.raises(MachineError, match=rf"stage {index} .*WebGPU\) failed: its worker"):
            pipeline.run(None, feeds)


COUNT_COPIES = """
import os, sys
import numpy as np
from onnx_partition import Pipeline
pipeline = Pipeline(sys.argv[1])
feeds = {argument.name: np.ones((1, 8), np.int64) for argument in pipeline.get_inputs()}
pipeline.run(None, feeds)
start = os.path.getsize(os.environ["MOCKCUDA_LOG"])
pipeline.run(None, feeds)
print(open(os.environ["MOCKCUDA_LOG"]).read()[start:])
"""


def test_a_run_makes_the_copies_that_the_plan_counts(tmp_path, capsys, corpus_model, run_python):
    command = ["split", str(corpus_model("minilm_q8")), "-o", str(tmp_path / "p"), "--providers", "cuda"]
    assert main([*command, "--objective", "copies", "--no-check", "--json"]) == 0
    plan = json.loads(capsys.readouterr().out)["plan"]
    done = run_python("cuda", "-c", COUNT_COPIES, tmp_path / "p", env={"MOCKCUDA_LOG": str(tmp_path / "log")})
    assert done.returncode == 0, done.stderr
    copies = done.stdout.count("H2D") + done.stdout.count("D2H")
    assert copies == plan["crossings"] + plan["feeds"] + plan["fetches"] > 0
