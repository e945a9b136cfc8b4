"""Runs the stages of one provider in another interpreter. worker_main.py is the other side."""

import itertools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from onnx_partition.errors import PartitionError
from onnx_partition.pipeline.engine import Loaded
from onnx_partition.pipeline.manifest import Stage
from onnx_partition.pipeline.providers import KnownProvider
from onnx_partition.pipeline.values import Value
from onnx_partition.pipeline.worker_process import WorkerLost, WorkerProcess
from onnx_partition.support.child import Child, Message
from onnx_partition.support.text import StrPath

__all__ = ["WorkerEngine", "WorkerLost"]

_T = TypeVar("_T")
_LOADING_FACTOR = 10
_engines: "weakref.WeakSet[WorkerEngine]" = weakref.WeakSet()


class _StageFiles(NamedTuple):
    """What it takes to load a stage again, and to know that it is the same."""

    request: Message
    stamps: dict[Path, object]


class WorkerEngine:
    """An Engine in a worker. After Ctrl-C, and in a fork, the next call starts a new one.

    A worker that dies or hangs is not replaced. `reuse_outputs` lets a stage write straight into shared
    memory, and run a second time when that fails.
    """

    def __init__(
        self,
        provider: KnownProvider,
        options: Mapping[str, str],
        threads: int,
        python: StrPath | None,
        timeout: float | None,
        *,
        reuse_outputs: bool = True,
    ) -> None:
        self.provider, self._python, self._timeout = provider, python or sys.executable, timeout
        self._settings = {
            "provider": provider.description(),
            "options": dict(options),
            "threads": threads,
            "reuse_outputs": reuse_outputs,
        }
        self._process = WorkerProcess(self._python, self._settings)
        self._stages: dict[int, _StageFiles] = {}
        self._numbers = itertools.count()
        self._handles: dict[int, int] = {}
        """The present worker's handle for each of ours."""
        self._lock = threading.Lock()
        self._must_restart = self._closed = False
        _engines.add(self)

    @property
    def alive(self) -> bool:
        return self._child.alive

    def load(self, path: Path, stage: Stage, varying: Collection[str] = ()) -> Loaded:
        fields = asdict(stage) | {"provider": None}  # The worker has its own.
        request = {"path": str(path.absolute()), "stage": fields, "varying": list(varying)}
        folder = str(path.absolute()).removesuffix(str(Path(stage.file)))
        paths = [path.absolute(), *(Path(folder, name) for name in stage.data_files)]
        files, handle = _StageFiles(request, {path: _stamp(path) for path in paths}), next(self._numbers)

        def load() -> Loaded:
            loaded = self._load(handle, files)
            self._stages[handle] = files
            return loaded

        return self._locked(load)

    def unload(self, handle: int) -> None:
        def unload() -> None:
            del self._stages[handle]
            if handle in self._handles:
                self._process.call({"do": "unload", "handle": self._handles.pop(handle)}, self._timeout)

        self._locked(unload)

    def run(
        self,
        handle: int,
        feeds: Mapping[str, Value],
        outputs: Mapping[str, bool],
        run_options: Any = None,
        kept: Collection[str] = (),
    ) -> list[Value]:
        def run() -> list[Value]:
            if handle not in self._handles:
                self._load_again(handle)
            request = {
                "do": "run",
                "handle": self._handles[handle],
                "inputs": list(feeds),
                "outputs": outputs,
            }
            return self._process.exchange(request, list(feeds.values()), self._timeout)

        return self._locked(run)

    def upload(self, value: Value) -> Value:
        return self._locked(lambda: self._process.exchange({"do": "upload"}, [value], self._timeout))[0]

    def download(self, value: Value) -> Value:
        return self._locked(lambda: self._process.exchange({"do": "download"}, [value], self._timeout))[0]

    def recycle(self, value: Value) -> None:
        """The worker frees it, once this side has dropped it."""

    def close(self) -> None:
        self._closed = True
        self._child.close()  # First, since it ends a call that holds the lock.
        with self._lock:
            self._process.close("was closed")

    @property
    def _child(self) -> Child:
        return self._process.child

    def _locked(self, action: Callable[[], _T]) -> _T:
        with self._lock:
            if self._must_restart and not self._closed and not self._process.death:
                old, self._handles = self._process, {}
                self._process = WorkerProcess(self._python, self._settings)
                old.close("was replaced")
            # It stays set if Ctrl-C comes at any point, for the two sides may then disagree.
            self._must_restart = True
            try:
                result = action()
            except PartitionError:
                self._must_restart = False
                raise
            self._must_restart = False
            return result

    def _load(self, handle: int, files: _StageFiles) -> Loaded:
        timeout = self._timeout and self._timeout * _LOADING_FACTOR
        loaded = Loaded(**self._process.call({"do": "load", **files.request}, timeout))
        self._handles[handle] = loaded.handle
        return replace(loaded, handle=handle)

    def _load_again(self, handle: int) -> None:
        for path, stamp in self._stages[handle].stamps.items():
            if _stamp(path) != stamp:
                raise WorkerLost(f"a new worker must load {path}, which has changed; make a new Pipeline")
        self._load(handle, self._stages[handle])

    def _forget_parents_worker(self) -> None:
        self._lock = threading.Lock()  # A thread that did not follow the fork may hold the old one.
        self._must_restart = True


def _stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _after_fork() -> None:
    for engine in _engines:
        engine._forget_parents_worker()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
