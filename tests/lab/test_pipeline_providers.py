"""Pipelines on the real providers. The devices of dml and cuda are stand-ins that copy but cannot compute."""

import json
import textwrap

import numpy as np
import pytest

from onnx_partition.errors import MachineError
from onnx_partition.pipeline.pipeline import Pipeline
from tests.pipeline.chains import fork, fork_result, write_chain

pytestmark = pytest.mark.lab
X = np.float32([1, -2, 3])
PRELUDE = """
import json, os, sys
import numpy as np
from onnx_partition.pipeline.pipeline import Pipeline
folder, x = sys.argv[1], np.float32([1, -2, 3])
"""


@pytest.fixture
def inside(run_python):
    """Runs a script beside a provider, and returns its variable `result`."""

    def run(target, folder, script, **options):
        code = f"{PRELUDE}{textwrap.dedent(script)}\nprint(json.dumps(result))"
        (folder / "script.py").write_text(code)
        done = run_python(target, folder / "script.py", folder, **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return run


def test_openvino_and_webgpu_in_two_other_interpreters(tmp_path, launcher):
    python = {key: launcher(key) for key in ("openvino", "webgpu")}
    with Pipeline(fork(tmp_path, "webgpu", "openvino"), python=python) as pipeline:
        assert pipeline.get_providers()[:2] == ["WebGpuExecutionProvider", "OpenVINOExecutionProvider"]
        for x in (X, *(np.arange(50_000, dtype=np.float32) % top for top in (5, 7, 9))):
            np.testing.assert_allclose(pipeline.run(["y"], {"x": x})[0], fork_result(x))


def test_an_absent_device_is_not_a_silent_cpu(tmp_path, launcher):
    options = {
        "python": {"openvino": launcher("openvino")},
        "provider_options": {"openvino": {"device_type": "NPU"}},
    }
    with pytest.raises(MachineError, match=r"stage 0.*dropped OpenVINO \(NPU\)"):
        Pipeline(fork(tmp_path, "openvino"), **options)


def test_a_provider_that_cannot_start_gives_way_to_the_cpu_when_allowed(tmp_path, inside):
    script = """
        options = {"provider_options": {"dml": {"device_id": 99}}}
        result = Pipeline(folder, allow_cpu=True, **options).get_providers()
        try:
            Pipeline(folder, **options)
        except Exception as error:
            result.append(str(error))
    """
    *providers, error = inside("dml", fork(tmp_path, "dml"), script)
    assert providers == ["CPUExecutionProvider"] * 3
    assert "DirectML has no adapter GPU.99" in error


def test_webgpu_values_stay_on_the_device_across_runs_and_threads(tmp_path, inside):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        pipeline = Pipeline(folder)
        (y,) = pipeline.run(["y"], {"x": x}, keep_on_device=True)
        with ThreadPoolExecutor(4) as pool:
            again = list(pool.map(lambda _: pipeline.run(["y"], {"x": y})[0].tolist(), range(40)))
        del pipeline
        result = [y.device_name(), again]
    """
    device, again = inside("webgpu", fork(tmp_path, "webgpu"), script)
    assert device == "webgpu"
    assert again == [fork_result(fork_result(X)).tolist()] * 40


def test_recycled_buffers_never_overwrite_a_value_in_use(tmp_path, inside):
    folder = write_chain(
        tmp_path,
        "(float[3] x) => (float[3] y, float[3] b)",
        ("webgpu", "(float[3] x) => (float[3] a, float[3] w) <float[3] w = {1, 1, 1}> { a = Add(x, w) }"),
        ("webgpu", "(float[3] a) => (float[3] i) { i = Identity(a) }"),
        ("webgpu", "(float[3] x) => (float[3] b) { b = Neg(x) }"),
        ("webgpu", "(float[3] i, float[3] b, float[3] w) => (float[3] c) { d = Mul(i, b) c = Sub(d, w) }"),
        ("webgpu", "(float[3] c) => (float[3] y) { y = Neg(c) }"),
    )
    script = """
        pipeline = Pipeline(folder)
        kept = [pipeline.run(["b"], {"x": x * n}, keep_on_device=True)[0] for n in (1, 2, 3)]
        result = [pipeline.run(["y"], {"x": b})[0].tolist() for b in kept * 2]
    """
    assert inside("webgpu", folder, script) == [((1 - X * n) * -X * n + 1).tolist() for n in (1, 2, 3)] * 2


@pytest.mark.parametrize("python", ["None", "{'cuda': sys.executable}"], ids=["here", "worker"])
def test_each_tensor_crosses_once(tmp_path, inside, python):
    script = f"""
        pipeline = Pipeline(folder, python={python})
        def copies(*arguments, **options):
            start = os.path.getsize(os.environ["MOCKCUDA_LOG"])
            pipeline.run(*arguments, **options)
            return open(os.environ["MOCKCUDA_LOG"]).read()[start:].splitlines()
        pipeline.run(None, {{"x": x}})
        result = copies(None, {{"x": x}})
    """
    copies = inside("cuda", fork(tmp_path, "cuda"), script, env={"MOCKCUDA_LOG": str(tmp_path / "log")})
    assert copies == ["H2D 12", "D2H 12", "H2D 12", "D2H 12"]  # x up, a down, b up, y down


def test_a_tensor_read_on_both_sides_of_one_stage(tmp_path, inside):
    folder = write_chain(
        tmp_path,
        "(float[3] x) => (float[3] y)",
        ("webgpu", "(float[3] x) => (float m, float[3] a) { m = ReduceMin<keepdims = 0>(x) a = Neg(x) }"),
        (
            "webgpu",
            "(float[3] a, float m, float m__host) => (float[3] y) { c = Clip(a, m__host) y = Add(c, m) }",
        ),
    )
    assert inside("webgpu", folder, "result = Pipeline(folder).run(None, {'x': x})[0].tolist()") == [
        -3,
        0,
        -4,
    ]


def test_directml_and_a_worker_in_windows_python(tmp_path, inside):
    folder = write_chain(
        tmp_path,
        "(float[n] x) => (float[n] y, float[n] b, float[n] c)",
        ("dml", "(float[n] x) => (float[n] a) { a = Add(x, x) }"),
        "(float[n] x, float[n] a) => (float[n] b, float[n] c) { b = Neg(x) c = Abs(a) }",
        ("dml", "(float[n] a, float[n] c, float[n] x) => (float[n] y) { y = Sum(a, c, x) }"),
    )
    script = """
        pipeline = Pipeline(folder, python={"cpu": sys.executable})
        large = np.arange(100_000, dtype=np.float32)
        y, b, _ = pipeline.run(None, {"x": large}, keep_on_device=["y"])
        result = [y.device_name(), y.shape(), bool((pipeline.run(["b"], {"x": y})[0].shape == b.shape))]
        result.append(bool((b == -large).all()))
        os.kill(pipeline._stages[1].engine._child.pid, 9)
        try:
            pipeline.run(None, {"x": x})
        except Exception as error:
            result.append(str(error))
    """
    *facts, error = inside("dml", folder, script)
    assert facts == ["dml", [100_000], True, True]
    assert error.startswith("stage 1 (stage1.onnx, CPU) failed: its worker")
