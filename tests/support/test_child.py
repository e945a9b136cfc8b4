import os
import subprocess
import sys
import time
import venv
from pathlib import Path

import pytest

from onnx_partition.errors import InputError
from onnx_partition.support.child import Child, ChildDied, ChildError

HANDLERS = "tests.support.handlers"


def test_replies_come_in_order_and_survive_printing_and_errors():
    with Child(HANDLERS) as child:
        large = {"do": "echo", "text": "é\n" * 200_000}
        for request in (large, {"do": "refuse"}, {"do": "raise"}, large):
            child.send(request)
        assert child.receive() == {"echo": large, "telemetry_off": "1"}
        with pytest.raises(InputError, match="bad file"):
            child.receive()
        with pytest.raises(ChildError, match="oops") as raised:
            child.receive()
        assert raised.value.kind == "KeyError"
        assert child.receive()["echo"] == large
    assert not child.alive


def test_a_death_is_reported_to_every_later_call():
    with Child(HANDLERS) as child:
        for action in ("exit", "echo"):
            with pytest.raises(ChildDied, match="status 7"):
                child.call({"do": action})


def test_a_hung_child_is_stopped():
    child = Child(HANDLERS)
    with pytest.raises(ChildDied, match=r"no answer in 0\.2 s"):
        child.call({"do": "hang"}, timeout=0.2)
    assert not child.alive


def test_a_missing_interpreter_is_bad_input(tmp_path):
    with pytest.raises(InputError, match="cannot start"):
        Child(HANDLERS, tmp_path / "python")


def test_another_interpreter_sees_our_package_and_not_our_dependencies(tmp_path, monkeypatch):
    venv.create(tmp_path, symlinks=os.name != "nt")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    python = tmp_path / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    child = Child("onnx_partition.pipeline.worker_main", python)
    with child, pytest.raises(ChildDied, match="No module named 'numpy'"):
        child.call({})


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_busy_child_ends_when_its_parent_is_killed():
    code = (
        f"from onnx_partition.support.child import Child; child = Child({HANDLERS!r});"
        "child.call({'do': 'echo'}); child.send({'do': 'hang'}); print(child.pid, flush=True); input()"
    )
    root = Path(__file__).parents[2]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], env={"PYTHONPATH": str(root)}, **pipes) as parent:
        status = Path(f"/proc/{int(parent.stdout.readline())}/stat")
        parent.kill()

    def running():
        try:
            return ") Z" not in status.read_text()
        except OSError:
            return False

    deadline = time.monotonic() + 20
    while running() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not running()
