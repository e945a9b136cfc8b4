"""Runs the stages of one provider in another interpreter. worker_main.py is the other side."""

import sys
import threading
import weakref
from collections import deque
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from onnx_partition.errors import MachineError
from onnx_partition.runtime.child import Child, ChildDied, ChildError, Message
from onnx_partition.runtime.engine import Loaded
from onnx_partition.runtime.manifest import Stage
from onnx_partition.runtime.parcels import Held, pack, unpack
from onnx_partition.runtime.providers import KnownProvider
from onnx_partition.runtime.sessions import ProviderUnavailable
from onnx_partition.runtime.shared_memory import SMALLEST_BLOCK, Block, SharedMemory
from onnx_partition.runtime.text import StrPath
from onnx_partition.runtime.values import Value

_LOADING_FACTOR = 10
# Large results are views of the worker's block, which saves a copy. Each block costs a descriptor, so
# a caller who keeps many results gets copies.
_MOST_LOANS = 16


class WorkerLost(MachineError):
    """The worker died, hung or was closed."""


class WorkerEngine:
    def __init__(
        self,
        provider: KnownProvider,
        options: Mapping[str, str],
        threads: int,
        python: StrPath | None,
        timeout: float | None,
    ) -> None:
        self.provider, self._python, self._timeout = provider, python or sys.executable, timeout
        self._outgoing, self._incoming = SharedMemory(), SharedMemory()
        tokens = [self._outgoing.token, self._incoming.token]
        descriptors = [token for token in tokens if isinstance(token, int)]
        self._child = Child("onnx_partition.runtime.worker_main", python, descriptors=descriptors)
        self._start = {
            "provider": provider.key,
            "options": dict(options),
            "threads": threads,
            "memory": tokens,
        }
        self._lock = threading.Lock()
        self._death = ""
        self._loans: set[Block] = set()
        # Finalisers fill these, on any thread; the next request tells the worker.
        self._returned: deque[Block] = deque()
        self._dropped: deque[int] = deque()

    @property
    def alive(self) -> bool:
        return self._child.alive

    def load(self, path: Path, stage: Stage) -> Loaded:
        request = {"do": "load", "start": self._start, "path": str(path), "stage": asdict(stage)}
        with self._lock:
            return Loaded(**self._call(request, self._timeout and self._timeout * _LOADING_FACTOR))

    def unload(self, handle: int) -> None:
        with self._lock:
            self._call({"do": "unload", "handle": handle}, self._timeout)

    def run(
        self, handle: int, feeds: Mapping[str, Value], outputs: Mapping[str, bool], run_options: Any = None
    ) -> list[Value]:
        request = {"do": "run", "handle": handle, "inputs": list(feeds), "outputs": outputs}
        return self._exchange(request, list(feeds.values()))

    def upload(self, value: Value) -> Value:
        return self._exchange({"do": "upload"}, [value])[0]

    def download(self, value: Value) -> Value:
        return self._exchange({"do": "download"}, [value])[0]

    def recycle(self, value: Value) -> None:
        """The worker frees it, once this side has dropped it."""

    def close(self) -> None:
        self._child.close()  # First, since it ends a call that holds the lock.
        with self._lock:
            self._abandon("was closed")

    def _exchange(self, request: Message, values: list[Value]) -> list[Value]:
        with self._lock:
            if self._death:
                raise WorkerLost(self._death)
            request["values"], sent = pack(values, self._outgoing)
            returned = _drain(self._returned)
            self._loans.difference_update(returned)
            request.update(block=sent, returned=returned, dropped=_drain(self._dropped))
            try:
                reply = self._call(request, self._timeout)
            finally:
                self._outgoing.give_back(sent)
            return self._receive(reply["values"], tuple(reply["block"]))

    def _receive(self, descriptions: list[Any], block: Block) -> list[Value]:
        content = np.frombuffer(self._incoming.view(block), np.uint8)
        weakref.finalize(content, self._returned.append, block)
        copy = block[1] == SMALLEST_BLOCK or len(self._loans) >= _MOST_LOANS
        self._loans.add(block)
        values = [unpack(description, content, copy=copy) for description in descriptions]
        for value in values:
            if isinstance(value, Held):
                weakref.finalize(value, self._dropped.append, value.number)
        return values

    def _call(self, request: Message, timeout: float | None) -> Message:
        try:
            return self._child.call(request, timeout)
        except ChildDied as error:
            self._abandon(str(error).removeprefix("the child process "))
            raise WorkerLost(self._death) from None
        except ChildError as error:
            if error.kind == ProviderUnavailable.__name__:
                raise ProviderUnavailable(str(error)) from None
            raise

    def _abandon(self, ending: str) -> None:
        self._death = self._death or f"its worker ({self._python}) {ending}"
        self._outgoing.close()
        self._incoming.close()


def _drain(items: deque[Any]) -> list[Any]:
    return [items.popleft() for _ in range(len(items))]
