import gc
import os
import signal
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

from onnx_partition.errors import InputError, MachineError
from onnx_partition.model.signature import manifest_for
from onnx_partition.pipeline.engine import LocalEngine
from onnx_partition.pipeline.pipeline import Pipeline
from tests.pipeline.chains import fork, fork_result, parse, write_chain

X = np.float32([1, -2, 3])
WORKER = {"python": {"cpu": sys.executable}}
either_process = pytest.mark.parametrize("where", [{}, WORKER], ids=["here", "worker"])
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@either_process
def test_any_size_from_any_thread(tmp_path, where):
    def run(size):
        x = np.arange(size * 2, dtype=np.float32)[::2] % 7
        return x, pipeline.run(None, {"x": x})[0]

    with Pipeline(fork(tmp_path), **where) as pipeline, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(run, [0, 1, 5, 40_000, 100_000] * 12))
    for x, y in results:  # Later runs, and closing, have left every result alone.
        np.testing.assert_array_equal(y, fork_result(x))


@either_process
def test_every_kind_of_value_crosses_a_cut(tmp_path, where):
    given = "string[n] s, seq(float[m]) q, optional(float[2]) o, map(string, float) m, float[1,2] x"
    cut = "string[n] s1, seq(float[m]) q1, optional(float[2]) o1, float[1,2] v"
    made = "string[k] s2, float[j] q2, bool o2, seq(map(int64, float)) z, float[1,2] w"
    folder = write_chain(
        tmp_path,
        f"({given}) => ({made})",
        f"({given}) => ({cut}) {{ s1 = Identity(s) q1 = SequenceErase(q) o1 = Identity(o)"
        ' v = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(m) }',
        "(float[1,2] x) => (bfloat16[1,2] h) { h = Cast<to = 16>(x) }",
        f"({cut}, bfloat16[1,2] h) => ({made}) {{ s2 = Concat<axis = 0>(s1, s1) w = Cast<to = 1>(h)"
        " q2 = ConcatFromSequence<axis = 0>(q1) o2 = OptionalHasElement(o1)"
        " z = ai.onnx.ml.ZipMap<classlabels_int64s = [5, 6]>(v) }",
    )
    feeds = {"s": np.array(["é", ""], object), "q": [X, X[:1], X], "m": {"b": 0.5}, "x": [[1.5, 2]]}
    with Pipeline(folder, **where) as pipeline:
        for optional, present in (({}, False), ({"o": None}, False), ({"o": X[:2]}, True)):
            s2, q2, o2, z, w = pipeline.run(None, feeds | optional)
            assert (s2.tolist(), q2.tolist(), o2) == (["é", "", "é", ""], [1, -2, 3, 1], present)
            assert (z, w.tolist()) == ([{5: 0, 6: 0.5}], [[1.5, 2]])


def test_a_workers_results_may_change_shape_with_the_data(tmp_path):
    text = "(float[n] x, int64[2] s) => (float[a, b] y) { y = Reshape(x, s) }"
    with Pipeline(write_chain(tmp_path, text, text), **WORKER) as pipeline:
        for step, shape in enumerate([(200, 300)] * 3 + [(300, 200), (200, 300)]):
            x = np.arange(60_000, dtype=np.float32) + step
            np.testing.assert_array_equal(pipeline.run(None, {"x": x, "s": shape})[0], x.reshape(shape))


def test_defaults_and_outputs_that_are_inputs_or_weights(tmp_path):
    weights = "<float[1] bias = {10}, float[1] w = {7}>"
    folder = write_chain(
        tmp_path,
        f"(float[3] x, float[1] bias) => (float[3] y, float[3] x, float[1] w, float[1] bias) {weights} {{}}",
        f"(float[3] x, float[1] bias) => (float[3] y, float[1] w, float[1] bias) {weights}"
        "{ y = Add(x, bias) }",
    )
    pipeline = Pipeline(folder)
    assert [argument.name for argument in pipeline.get_inputs()] == ["x"]
    for feeds, bias in (({}, 10), ({"bias": np.float32([1])}, 1), ({}, 10)):
        results = pipeline.run(None, {"x": X, **feeds})
        assert [result.tolist() for result in results] == [(X + bias).tolist(), X.tolist(), [7], [bias]]
        for result in results:
            result[...] = 0  # Must reach neither the feed nor a weight.
    assert X[0] == 1


def test_the_description_is_the_sessions():
    proto = parse(
        "(float[n, ?, 2] x, seq(int64[2]) q, optional(float[3]) o, float d) => (float[n, ?, 2] y)"
        " <float d = {1}> { y = Add(x, d) }"
    )
    proto.producer_name, proto.doc_string, proto.model_version = "me", "text", 3
    proto.metadata_props.add(key="alphabet", value="äb\n")
    session, manifest = ort.InferenceSession(proto.SerializeToString()), manifest_for(proto, ())
    theirs = session.get_inputs() + session.get_overridable_initializers()
    ours = manifest.inputs + manifest.overridable
    assert [(a.name, a.type, a.shape) for a in ours] == [(a.name, a.type, a.shape) for a in theirs]
    for name in manifest.metadata.__slots__:
        assert getattr(manifest.metadata, name) == getattr(session.get_modelmeta(), name)


def test_only_needed_stages_run_and_tensors_go_after_their_last_reader(tmp_path, monkeypatch):
    texts = [f"(float[3] t{i}) => (float[3] t{i + 1}) {{ t{i + 1} = Neg(t{i}) }}" for i in range(4)]
    pipeline = Pipeline(write_chain(tmp_path, "(float[3] t0) => (float[3] t3, float[3] t4)", *texts))
    made, alive, real = [], [], LocalEngine.run

    def spy(*arguments):
        alive.append(sum(reference() is not None for reference in made))
        results = real(*arguments)
        made.append(weakref.ref(results[0]))
        return results

    monkeypatch.setattr(LocalEngine, "run", spy)
    np.testing.assert_array_equal(pipeline.run(["t3"], {"t0": X})[0], -X)
    assert alive == [0, 1, 1]


def test_ort_values_go_in_and_come_out(tmp_path):
    y, b = Pipeline(fork(tmp_path)).run(
        None, {"x": ort.OrtValue.ortvalue_from_numpy(X)}, keep_on_device=["y"]
    )
    assert isinstance(b, np.ndarray)
    np.testing.assert_array_equal(y.numpy(), fork_result(X))


@pytest.mark.parametrize(
    ("outputs", "feeds", "message"),
    [
        (None, {}, "missing: 'x'"),
        (None, {"x": X, "z": X}, "unknown input 'z'; the model has 'x'"),
        (["a"], {"x": X}, "unknown output 'a'"),
        ("y", {"x": X}, "as a list"),
        (None, {"x": "text"}, "'x' cannot be used"),
        (None, {"x": X.astype(float)}, r"stage 0 \(stage0.onnx, CPU\) failed.*data type"),
    ],
)
def test_a_wrong_call_is_explained(tmp_path, outputs, feeds, message):
    with pytest.raises(InputError, match=message):
        Pipeline(fork(tmp_path)).run(outputs, feeds)


@either_process
def test_a_failing_stage_is_named_and_the_pipeline_goes_on(tmp_path, where):
    folder = write_chain(
        tmp_path,
        "(float[n] x) => (float[3] y)",
        "(float[n] x) => (float[n] a) { a = Neg(x) }",
        "(float[n] a) => (float[3] y) <float[3] w = {1, 1, 1}> { y = Add(a, w) }",
    )
    with Pipeline(folder, **where) as pipeline:
        with pytest.raises((InputError, MachineError), match=r"stage 1 \(stage1.onnx"):
            pipeline.run(None, {"x": X[:2]})
        np.testing.assert_array_equal(pipeline.run(None, {"x": X})[0], 1 - X)


@pytest.mark.skipif("DmlExecutionProvider" in ort.get_available_providers(), reason="needs it missing")
@pytest.mark.parametrize("python", [None, {"dml": sys.executable}])
def test_a_missing_provider_is_an_error_unless_the_cpu_is_allowed(tmp_path, python):
    folder = fork(tmp_path, "dml")
    with pytest.raises(MachineError, match=r"stage 0.*pip install onnxruntime-directml.*--allow-cpu"):
        Pipeline(folder, python=python)
    with Pipeline(folder, python=python, allow_cpu=True) as pipeline:
        assert pipeline.get_providers() == ["CPUExecutionProvider"] * 3
        np.testing.assert_array_equal(pipeline.run(["y"], {"x": X})[0], fork_result(X))


def shared_memory_in_use():
    gc.collect()
    return Path("/proc/self/maps").read_text().count("memfd:onnx-partition")


@linux_only
@pytest.mark.parametrize(("name", "message"), [("SIGKILL", "signal 9"), ("SIGSTOP", "no answer in 1 s")])
def test_a_dead_or_hung_worker_names_the_stage_and_leaves_nothing(tmp_path, name, message):
    before = shared_memory_in_use()
    pipeline = Pipeline(fork(tmp_path), timeout=30, **WORKER)
    pipeline.run(None, {"x": X})
    assert shared_memory_in_use() > before
    engine = pipeline._stages[0].engine
    engine._timeout = 1
    os.kill(engine._child.pid, getattr(signal, name))
    for _ in range(2):
        with pytest.raises(
            MachineError, match=rf"stage 0 \(stage0.onnx, CPU\) failed: its worker.*{message}"
        ):
            pipeline.run(None, {"x": X})
    assert not Path(f"/proc/{engine._child.pid}").exists()
    assert shared_memory_in_use() == before


@linux_only
def test_a_worker_reuses_its_memory_has_no_socket_and_ends_with_the_pipeline(tmp_path):
    pipeline, x = Pipeline(fork(tmp_path), **WORKER), np.ones(100_000, np.float32)
    before = shared_memory_in_use()
    for _ in range(50):
        pipeline.run(None, {"x": x})
    assert shared_memory_in_use() - before < 10
    process = Path(f"/proc/{pipeline._stages[0].engine._child.pid}")
    assert not [link for link in (process / "fd").iterdir() if "socket" in str(link.readlink())]
    del pipeline
    assert not process.exists()


def test_running_needs_only_numpy_and_onnxruntime():
    code = "import sys, onnx_partition.pipeline.pipeline, onnx_partition.pipeline.worker; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"onnx", "rich", "typer", "google"} & set(loaded.split())
