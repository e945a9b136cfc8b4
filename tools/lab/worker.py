"""A target's Python, kept running so that it answers many requests, and restarted when one kills it."""

import atexit
import functools
import json
import select
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from tools.lab.interpreters import full_environment, python_command
from tools.lab.targets import LAB, LabError, LabTarget

_START_SECONDS = 300
_REQUESTS_PER_PROCESS = 1000  # Providers leak.


class WorkerDied(Exception):
    """The request crashed the provider, or hung it."""


class Worker:
    """Talks to inside/server.py. Its answers owe nothing to the simulator, which it is there to judge."""

    def __init__(self, target: LabTarget, settings: dict[str, str] | None = None) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="partition-lab-"))
        """Its working directory, for files that go with a request."""
        self._target, self._settings = target, settings or {}
        self._process: subprocess.Popen[bytes] | None = None
        self._served = 0
        atexit.register(self.close)

    def call(self, action: str, timeout: float = _START_SECONDS, **arguments: Any) -> dict[str, Any]:
        """A crash counts only in a fresh process, since an earlier model may have done the damage."""
        while True:
            if self._process is None or self._served >= _REQUESTS_PER_PROCESS:
                self._start()
            fresh, self._served = self._served == 0, self._served + 1
            try:
                return self._exchange({"action": action, **arguments}, timeout)
            except WorkerDied:
                if fresh:
                    raise

    def restart(self) -> None:
        """The next request gets a new process."""
        self._stop()

    def close(self) -> None:
        self._stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _start(self) -> None:
        self._stop()
        target = self._target
        server = LAB / "inside" / ("browser_server.py" if target.bundle else "server.py")
        self._process = subprocess.Popen(
            [*python_command(target), target.path(server), target.key],
            cwd=self.folder,
            env=full_environment(target) | self._settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._served = 0
        try:
            self._exchange({"action": "start", "options": target.options}, _START_SECONDS)
        except WorkerDied as error:
            raise LabError(f"{target.name} does not start: {error}") from None

    def _stop(self) -> None:
        if self._process is not None:
            with self._process:
                self._process.kill()
            self._process = None

    def _exchange(self, request: dict[str, Any], timeout: float) -> dict[str, Any]:
        process = self._process
        assert process and process.stdin and process.stdout
        process.stdin.write(json.dumps(request).encode() + b"\n")
        process.stdin.flush()
        deadline = time.monotonic() + timeout
        # Wine's services inherit the pipe, so it need not close when the process dies.
        while not (ready := select.select([process.stdout], [], [], 0.1)[0]):
            if process.poll() is not None:
                break
            if time.monotonic() > deadline:
                self._stop()
                raise WorkerDied(f"hang: no answer in {timeout:.0f} s")
        if not (line := process.stdout.readline() if ready else b""):
            status = process.wait()
            self._stop()
            cause = "access violation" if status in (5, -11) else f"status {status}"
            raise WorkerDied(f"crash: the process ended with {cause}")
        reply: dict[str, Any] = json.loads(line)
        if "traceback" in reply:
            raise LabError(f"the lab failed inside {self._target.name}:\n{reply['traceback']}")
        return reply


@functools.cache
def shared_worker(target: LabTarget, settings: tuple[tuple[str, str], ...] = ()) -> Worker:
    return Worker(target, dict(settings))
