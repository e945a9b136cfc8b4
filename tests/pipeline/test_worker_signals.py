"""A pipeline's worker, through a fork and through Ctrl-C."""

import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from onnx_partition.errors import MachineError
from onnx_partition.pipeline import worker_process
from onnx_partition.pipeline.pipeline import Pipeline
from onnx_partition.support import child
from tests.pipeline.chains import fork, fork_result

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and SIGSTOP")
LARGE = np.arange(100_000, dtype=np.float32) % 7


@pytest.fixture
def pipeline(tmp_path):
    with Pipeline(fork(tmp_path), python={"cpu": sys.executable}, timeout=30) as pipeline:
        yield pipeline


def is_right(pipeline, x):
    return np.array_equal(pipeline.run(["y"], {"x": x})[0], fork_result(x))


def worker_of(pipeline):
    return pipeline._stages[0].engine._child.pid


def in_fork(action):
    """Starts `action` in a fork. The function that it returns waits, and says whether `action` gave True."""
    if pid := os.fork():
        return lambda: os.waitpid(pid, 0)[1] == 0
    signal.alarm(60)
    try:
        os._exit(0 if action() else 1)
    finally:
        os._exit(2)


def test_a_fork_gets_a_worker_of_its_own_and_leaves_the_parents_alone(pipeline):
    first = worker_of(pipeline)

    def use_and_close():
        with pipeline:
            return all(is_right(pipeline, LARGE + n) for n in range(20)) and worker_of(pipeline) != first

    with pipeline._stages[0].engine._lock:  # As when another thread is in a run.
        forked = in_fork(use_and_close)
    assert all(is_right(pipeline, LARGE - n) for n in range(20))
    assert forked()
    assert in_fork(lambda: pipeline.close() is None)()
    assert is_right(pipeline, LARGE)
    assert worker_of(pipeline) == first


def test_a_result_from_before_a_fork_keeps_its_values_on_both_sides(pipeline):
    results = [pipeline.run(["y"], {"x": LARGE})[0] for _ in range(2)]
    assert in_fork(lambda: results[0].fill(0) is None)()
    np.testing.assert_array_equal(results[0], fork_result(LARGE))

    wait, go = os.pipe()
    forked = in_fork(lambda: os.read(wait, 1) and np.array_equal(results[1], fork_result(LARGE)))
    results.clear()
    assert all(is_right(pipeline, LARGE + n) for n in range(1, 5))
    os.write(go, b".")
    assert forked()


def test_a_run_after_ctrl_c_is_right(pipeline):
    first = worker_of(pipeline)
    os.kill(first, signal.SIGSTOP)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            pipeline.run(None, {"x": LARGE})
    finally:
        signal.signal(signal.SIGINT, before)
    assert not Path(f"/proc/{first}").exists()
    assert is_right(pipeline, LARGE + 1)


def interrupt(pipeline, monkeypatch, owner, name):
    def ctrl_c(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, ctrl_c)
        with pytest.raises(KeyboardInterrupt):
            pipeline.run(None, {"x": LARGE})


@pytest.mark.parametrize("place", [(child.Child, "receive"), (worker_process.WorkerProcess, "_receive")])
def test_ctrl_c_between_the_steps_of_a_call_leaves_no_old_reply(pipeline, monkeypatch, place):
    interrupt(pipeline, monkeypatch, *place)
    assert is_right(pipeline, LARGE + 1)


def test_a_new_worker_refuses_a_file_that_has_changed(pipeline, monkeypatch, tmp_path):
    interrupt(pipeline, monkeypatch, child.Child, "receive")
    (tmp_path / "stage1.onnx").write_bytes((tmp_path / "stage0.onnx").read_bytes() + b"\x1a\x01x")
    with pytest.raises(MachineError, match=r"stage1\.onnx, which has changed"):
        pipeline.run(None, {"x": LARGE})
