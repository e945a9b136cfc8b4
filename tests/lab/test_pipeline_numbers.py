"""Pipelines on devices that compute, held against the CPU."""

import json
import textwrap

import onnx
import pytest

from onnx_partition import split
from tests.pipeline.chains import fork, parse, write_chain
from tools.lab.targets import LAB

pytestmark = pytest.mark.lab
PRELUDE = """
import json, os, sys, warnings
import numpy as np
from onnx_partition import Pipeline
from onnx_partition.pipeline.sessions import open_session
folder, random = sys.argv[1], np.random.default_rng(0)
def normal(*shape):
    return random.standard_normal(shape).astype(np.float32)
"""
# Det stays on the CPU. The nodes before it are enough for DirectML to reuse their command list.
TWO_OUTPUTS = """(float[4,3,3] x) => (float[4] det, float[4,3,3] y) <int64[2] axes = {1, 2}> {
    a = Relu(x) b = Tanh(a) c = Add(b, a) d = Sigmoid(c) e = Mul(d, b)
    det = Det(e) u = Unsqueeze(det, axes) y = Mul(u, x) }"""
CACHE = """(float[4,3,3] x, float[4,128,128] past) => (float[4] logits, float[4,128,128] present)
    <int64[2] axes = {1, 2}, int64[3] shape = {4, 128, 128}> {
    t = Relu(x) s = ReduceMean(past, axes) a = Add(t, s) b = Tanh(a) d = Sigmoid(b) e = Add(d, t)
    logits = Det(e) u = Unsqueeze(logits, axes) v = Expand(u, shape) present = Tanh(v) }"""
OWN_CACHE = """(float[4,3,3] x, float[4,3,3] past) => (float[4] logits, float[4,3,3] present) {
    a = Add(x, past) b = Tanh(a) c = Add(b, a) d = Sigmoid(c) present = Mul(d, b) logits = Det(present) }"""
CACHE_LOOP = """
    from onnx_partition.pipeline import allocators
    from onnx_partition.pipeline import copier
    moves, move = [], copier.Copier._run
    def spy(self, value, device, copied):
        moves.append(("host" if isinstance(value, np.ndarray) else "dml", device[0]))
        return move(self, value, device, copied=copied)
    copier.Copier._run = spy
    def loop():
        pipeline, cpu = Pipeline(folder + "/p"), open_session(folder + "/m.onnx")
        cache = wanted = normal(*cpu.get_inputs()[1].shape)
        right = True
        for _ in range(4):
            x = normal(4, 3, 3)
            moves.clear()
            logits, cache = pipeline.run(None, {"x": x, "past": cache}, keep_on_device=["present"])
            expected, wanted = cpu.run(None, {"x": x, "past": wanted})
            right &= np.allclose(logits, expected, atol=1e-3)
        last_moves = sorted(set(moves))
        pipeline.close()
        return bool(right and np.allclose(cache.numpy(), wanted, atol=1e-3)), cache.device_name(), last_moves
    result = [loop()]
    allocators.InputAllocators.prepare = lambda self, feeds, kept: feeds
    result.append(loop()[0])
"""


@pytest.fixture
def inside(run_python, tmp_path):
    """Runs a script beside a provider, and returns its variable `result`."""

    def run(target, script):
        (tmp_path / "script.py").write_text(f"{PRELUDE}{textwrap.dedent(script)}\nprint(json.dumps(result))")
        done = run_python(target, tmp_path / "script.py", tmp_path)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return run


def split_for_directml(text, folder):
    onnx.save(parse(text), folder / "m.onnx")
    split(folder / "m.onnx", folder / "p", providers="dml", placement="ort", check=False)


@pytest.mark.parametrize("target", ["dml-compute", "webgpu-f16"])
def test_random_calls_give_the_cpus_numbers(run_python, target):
    provider = target.partition("-")[0]
    done = run_python(target, LAB / "inside/pipeline_calls.py", provider, "1", "4")
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)[f"kept: {provider}"] > 10


def test_directml_reads_each_new_input_whichever_outputs_are_asked_for(tmp_path, inside):
    split_for_directml(TWO_OUTPUTS, tmp_path)
    script = """
        pipeline, cpu, result = Pipeline(folder + "/p"), open_session(folder + "/m.onnx"), []
        for names in (["det"], None, None, ["det"], ["y"]):
            feeds = {"x": normal(4, 3, 3)}
            pairs = zip(pipeline.run(names, feeds), cpu.run(names, feeds))
            result.append(all(np.allclose(*pair, atol=1e-4) for pair in pairs))
    """
    assert inside("dml-compute", script) == [True] * 5


def test_a_cache_stays_on_directml_with_fusion_on(tmp_path, inside):
    split_for_directml(CACHE, tmp_path)
    (right, memory, moves), right_unguarded = inside("dml-compute", CACHE_LOOP)
    assert (right, memory) == (True, "dml")
    assert moves == [["dml", "dml"], ["host", "dml"]]
    assert not right_unguarded  # Only a fused graph reads an old buffer.


def test_a_cache_that_returns_to_its_own_stage_is_not_copied(tmp_path, inside):
    write_chain(tmp_path / "p", OWN_CACHE, ("dml", OWN_CACHE))
    onnx.save(parse(OWN_CACHE), tmp_path / "m.onnx")
    assert inside("dml-compute", CACHE_LOOP)[0] == [True, "dml", []]


def test_directml_with_an_empty_output_and_after_a_newer_pipeline_has_closed(tmp_path, inside):
    text = (
        "(float[n] a, float[m] b) => (float[n] x, float y) { x = Neg(a) y = ReduceLogSumExp<keepdims=0>(b) }"
    )
    write_chain(tmp_path, text, ("dml", text))
    script = """
        pipeline = Pipeline(folder)
        Pipeline(folder).close()
        x, y = pipeline.run(None, {"a": normal(0), "b": np.zeros(100_000, np.float32)})
        result = [x.tolist(), float(y)]
    """
    assert inside("dml-compute", script) == [[], pytest.approx(11.513, abs=1e-3)]


@pytest.mark.parametrize("target", ["dml-compute", "webgpu-f16", "openvino"])
def test_a_value_for_an_input_with_a_default_is_read(tmp_path, inside, target):
    text = "(float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 1}> { a = Add(x, w) y = Neg(a) }"
    write_chain(tmp_path, text, (target.partition("-")[0], text))
    script = """
        pipeline, x = Pipeline(folder), np.float32([2, 3])
        with warnings.catch_warnings(record=True) as caught:
            results = [pipeline.run(None, feeds)[0].tolist() for feeds in ({"x": x, "w": x}, {"x": x})]
        result = [results, len(caught)]
    """
    assert inside(target, script) == [[[-4, -6], [-3, -4]], int(target == "openvino")]


def test_a_fork_is_told_that_it_cannot_use_the_parents_device(tmp_path, inside):
    fork(tmp_path, "webgpu")
    script = """
        pipeline, (message, to_parent) = Pipeline(folder), os.pipe()
        if not os.fork():
            try:
                pipeline.run(None, {"x": normal(3)})
            except Exception as error:
                os.write(to_parent, str(error).encode())
            os._exit(0)
        os.close(to_parent)
        result = os.read(message, 999).decode()
    """
    assert "fork of the one that opened WebGPU" in inside("webgpu-f16", script)


def test_openvino_is_right_after_a_failed_run(tmp_path, inside):
    text = """(float[1,1,h,w] x) => (float[1,1,a,b] y)
        { r = Relu(x) y = AveragePool<kernel_shape = [3, 2], strides = [3, 2]>(r) }"""
    write_chain(tmp_path, text, ("openvino", text))
    script = """
        pipeline, result = Pipeline(folder), []
        for size in ((3, 4), (2, 8), (3, 4)):
            try:
                result.append(pipeline.run(None, {"x": np.ones((1, 1, *size), np.float32)})[0].sum().item())
            except Exception:
                result.append(None)
    """
    assert inside("openvino", script) == [2, None, 2]
