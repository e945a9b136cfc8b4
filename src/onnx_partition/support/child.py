"""A child process that answers requests, for work that may crash or needs another interpreter."""

import contextlib
import io
import json
import math
import os
import queue
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, Self

from onnx_partition.errors import CheckError, InputError, MachineError, PartitionError
from onnx_partition.support.text import StrPath, one_line

Message = dict[str, Any]

_SERVER = Path(__file__).with_name("child_main.py")
_OUR_ERRORS = {kind.__name__: kind for kind in (CheckError, InputError, MachineError)}
_INTERPRETER_SETTINGS = ("PYTHONPATH", "PYTHONHOME", "__PYVENV_LAUNCHER__")
_LOG_LINES = 200
_WAKE_SECONDS = 0.2


class ChildError(MachineError):
    """The handler raised an exception, whose class is named by `kind`. The child is still usable."""

    def __init__(self, message: str, kind: str = "") -> None:
        super().__init__(message)
        self.kind = kind


class ChildDied(ChildError):
    """The child crashed, was killed, or was stopped for taking too long."""


class Child:
    """Runs `module.handle(request) -> reply` in a process that ends with this one.

    Messages are JSON and travel over the child's standard streams. Another interpreter sees this package
    and its own packages, and none of ours. An InputError, CheckError or MachineError of the handler is
    raised here as itself. One thread at a time may talk to a child, and no fork of this process. An
    interrupted call stops it. It inherits `descriptors`.
    """

    def __init__(
        self, module: str, python: StrPath | None = None, *, descriptors: Sequence[int] = ()
    ) -> None:
        self._python = os.fspath(python or sys.executable)
        environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
        if self._python == sys.executable:
            environment["PYTHONPATH"] = os.pathsep.join(entry for entry in sys.path if entry)
        else:
            for name in _INTERPRETER_SETTINGS:
                environment.pop(name, None)
        try:
            self._process = subprocess.Popen(
                [self._python, str(_SERVER), module, str(os.getpid())],
                bufsize=0,  # A fork would flush what was left in a buffer.
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=environment,
                pass_fds=descriptors,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        except OSError as error:
            raise InputError(f"cannot start the Python at {self._python}: {error.strerror}") from None
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._log: deque[bytes] = deque(maxlen=_LOG_LINES)
        self._owner = os.getpid()
        self._stop = weakref.finalize(self, _stop, self._process, self._owner)
        _read_in_background(self._process.stdout, self._replies.put)
        self._log_reader = _read_in_background(self._process.stderr, self._log.append)

    @property
    def alive(self) -> bool:
        return self._owner == os.getpid() and self._process.poll() is None

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def log(self) -> str:
        """The last lines that the child printed."""
        return b"".join(self._log.copy()).replace(b"\0", b"").decode(errors="replace")

    def send(self, request: Message) -> None:
        rest = memoryview(json.dumps(request).encode() + b"\n")
        assert self._process.stdin
        self._refuse_fork()
        try:
            while rest:
                rest = rest[self._process.stdin.write(rest) :]
        except (OSError, ValueError):
            pass  # A dead child is reported by `receive`.
        except BaseException:  # After Ctrl-C, it may have half a request.
            self.close()
            raise

    def receive(self, timeout: float | None = None) -> Message:
        """The reply to the oldest unanswered request. A child that exceeds `timeout` seconds is stopped."""
        self._refuse_fork()
        try:
            line = self._next_line(timeout)
        except queue.Empty:
            self.close()
            raise ChildDied(f"the child process gave no answer in {timeout:g} s, and was stopped") from None
        except BaseException:  # After Ctrl-C, its late reply would answer the wrong request.
            self.close()
            raise
        if not line.endswith(b"\n"):
            self._replies.put(b"")
            raise ChildDied(self._cause_of_death())
        try:
            answer = json.loads(line)
            if "error" not in answer:
                return dict(answer["reply"])
        except (ValueError, TypeError, KeyError):
            self.close()
            raise ChildDied(f"{self._python} did not answer as a Python interpreter does") from None
        if answer["kind"] in _OUR_ERRORS:
            raise _OUR_ERRORS[answer["kind"]](answer["error"])
        raise ChildError(one_line(answer["error"]) or answer["kind"], answer["kind"])

    def call(
        self, request: Message, timeout: float | None = None, meanwhile: Callable[[], None] = lambda: None
    ) -> Message:
        try:
            self.send(request)
            meanwhile()
            return self.receive(timeout)
        except PartitionError:
            raise
        except BaseException:  # Such as Ctrl-C between the two: its reply would answer the next request.
            self.close()
            raise

    def close(self) -> None:
        self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _refuse_fork(self) -> None:
        if self._owner != os.getpid():
            raise ChildDied("the child process belongs to the process that this one is a fork of")

    def _next_line(self, timeout: float | None) -> bytes:
        """Waits a little at a time, since Ctrl-C does not end a wait on Windows."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while (left := deadline - time.monotonic()) > _WAKE_SECONDS:
            with contextlib.suppress(queue.Empty):
                return self._replies.get(timeout=_WAKE_SECONDS)
        return self._replies.get(timeout=max(left, 0))

    def _cause_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self.close()
        self._log_reader.join(1)
        last_line = self.log.strip().splitlines()[-1:]
        ending = f"the child process {_describe_status(self._process.returncode)}"
        return ": ".join([ending, *map(one_line, last_line)])


def _read_in_background(stream: IO[bytes] | None, accept: Callable[[bytes], None]) -> threading.Thread:
    """Hands over each line, then b"". A thread is the one way to wait on a pipe on every system."""

    def read() -> None:
        assert isinstance(stream, io.RawIOBase)
        with contextlib.suppress(OSError), io.BufferedReader(stream) as lines:
            for line in lines:
                accept(line)
        accept(b"")

    thread = threading.Thread(target=read, daemon=True)
    thread.start()
    return thread


def _stop(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() != owner:  # A fork of the owner is ending.
        return
    process.kill()
    process.wait()
    assert process.stdin
    with contextlib.suppress(OSError):
        process.stdin.close()


def _describe_status(status: int) -> str:
    if status < 0:
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"crashed with status {status:#X}" if status > 0xFFFF else f"ended with status {status}"
