"""One worker's process, and the shared memory that carries values to it and back."""

import os
import weakref
from collections import deque
from typing import Any

import numpy as np

from onnx_partition.errors import MachineError
from onnx_partition.pipeline.packing import Held, pack, unpack
from onnx_partition.pipeline.sessions import ProviderUnavailable
from onnx_partition.pipeline.values import Value
from onnx_partition.support.child import Child, ChildDied, ChildError, Message
from onnx_partition.support.shared_memory import SMALLEST_BLOCK, Block, SharedMemory
from onnx_partition.support.text import StrPath

# Large results are views of the worker's block, which saves a copy. Each block costs a descriptor, so
# a caller who keeps many results gets copies.
_MOST_LOANS = 16
_forks = 0


class WorkerLost(MachineError):
    """The worker died, hung or was closed."""


class WorkerProcess:
    """Serves one thread at a time. `settings` are the arguments of worker_main's engine."""

    def __init__(self, python: StrPath, settings: Message) -> None:
        self._python = python
        self._outgoing, self._incoming = SharedMemory(), SharedMemory()
        tokens = [self._outgoing.token, self._incoming.token]
        descriptors = [token for token in tokens if isinstance(token, int)]
        self.child = Child("onnx_partition.pipeline.worker_main", python, descriptors=descriptors)
        self._start = {**settings, "memory": tokens}
        self.death = ""
        self._loans: set[Block] = set()
        # Finalisers fill these, on any thread; the next request tells the worker.
        self._returned: deque[Block] = deque()
        self._dropped: deque[int] = deque()

    def call(self, request: Message, timeout: float | None) -> Message:
        if self.death:
            raise WorkerLost(self.death)
        try:
            return self.child.call({**request, "start": self._start}, timeout)
        except ChildDied as error:
            self.close(str(error).removeprefix("the child process "))
            raise WorkerLost(self.death) from None
        except ChildError as error:
            if error.kind == ProviderUnavailable.__name__:
                raise ProviderUnavailable(str(error)) from None
            raise

    def exchange(self, request: Message, values: list[Value], timeout: float | None) -> list[Value]:
        if self.death:
            raise WorkerLost(self.death)
        if any(isinstance(value, Held) and value.worker is not self for value in values):
            raise WorkerLost("its worker was replaced during this run, and took a tensor along; run it again")
        request["values"], sent = pack(values, self._outgoing)
        returned = _drain(self._returned)
        self._loans.difference_update(returned)
        request.update(block=sent, returned=returned, dropped=_drain(self._dropped))
        try:
            reply = self.call(request, timeout)
        finally:
            self._outgoing.give_back(sent)
        return self._receive(reply["values"], tuple(reply["block"]))

    def close(self, ending: str) -> None:
        self.child.close()
        self.death = self.death or f"its worker ({self._python}) {ending}"
        self._outgoing.close()
        self._incoming.close()

    def _receive(self, descriptions: list[Any], block: Block) -> list[Value]:
        if block[1] == SMALLEST_BLOCK or len(self._loans) >= _MOST_LOANS:
            content = np.frombuffer(self._incoming.view(block), np.uint8)
            values = [unpack(description, content, copy=True) for description in descriptions]
            self._returned.append(block)
        else:
            content = np.frombuffer(self._incoming.private_view(block), np.uint8)
            weakref.finalize(content, _end_loan, self._returned, block, _forks)
            self._loans.add(block)
            values = [unpack(description, content, copy=False) for description in descriptions]
        for value in values:
            if isinstance(value, Held):
                value.worker = self
                weakref.finalize(value, self._dropped.append, value.number)
        return values


def _end_loan(returned: deque[Block], block: Block, forks: int) -> None:
    """A block that was on loan at a fork is never written again, since the fork may still read it."""
    if forks == _forks:
        returned.append(block)


def _drain(items: deque[Any]) -> list[Any]:
    return [items.popleft() for _ in range(len(items))]


def _count_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork)
