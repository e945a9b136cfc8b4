"""Copies tensors to and from a provider's device, in the one way that every provider and release has."""

import contextlib
import copy
import functools
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnx_partition.pipeline.manifest import SessionSettings
from onnx_partition.pipeline.providers import DIRECTML, KnownProvider
from onnx_partition.pipeline.sessions import import_onnxruntime, open_session, session_options
from onnx_partition.pipeline.values import Value, from_host_ort_value, is_opaque

DEVICE_LOCK = threading.RLock()

_FLOAT = 1
_newest_sessions: dict[object, Any] = {}


class Copier:
    """Copies a tensor by running a model that only passes it on. Each element type has its own session.

    A device value of ours has three more attributes. `owner` is the session that it must not outlive,
    `allocator` the session or copier that allocated it, if that is known, and `adapter` a copier's `adapter`.
    """

    def __init__(self, provider: KnownProvider, options: Mapping[str, str]) -> None:
        self._provider, self._options = provider, options
        self.adapter = (provider.key, frozenset(options.items()))
        """Other options may mean another adapter, whose memory is not this one's."""
        device_id = options.get("device_id", "0") if provider.binds_device_id else "0"
        self.device = (provider.memory, int(device_id) if device_id.isdecimal() else 0)
        """As an IOBinding names it."""
        self._sessions: dict[tuple[int, bool], Any] = {}

    def to_device(self, value: Value) -> Value:
        """Uploads a value. On DirectML it always makes a new buffer, even for a device value."""
        result, session = self._run(value, self.device, copied=self._provider.name == DIRECTML)
        result.owner, result.allocator, result.adapter = session, self, self.adapter
        return result

    def to_host(self, value: Value) -> Value:
        return from_host_ort_value(self._run(value, ("cpu", 0), copied=False)[0])

    def patch_numpy(self, value: Value) -> None:
        """Makes `value.numpy()` download it. ONNX Runtime's own cannot read a DirectML session's output."""
        if not is_opaque(value.data_type()):
            # It is given a shallow copy, since a cycle would leave the buffer to the garbage collector.
            value.numpy = functools.partial(self._download_locked, copy.copy(value))

    def open_empty_session(self) -> Any:
        return self._open(_FLOAT, copied=False)

    def keep_newest_session(self) -> None:
        """Guards older sessions against the closing of one that was just opened.

        All DirectML sessions of a process take scratch memory from the newest one, and crash once that has
        gone. So the newest is always an empty one, which stays.
        """
        if self._provider.name == DIRECTML:
            _newest_sessions[self.adapter] = self.open_empty_session()

    def _download_locked(self, value: Value) -> Value:
        with DEVICE_LOCK if self._provider.single_threaded else contextlib.nullcontext():
            return self.to_host(value)

    def _run(self, value: Value, device: tuple[str, int], *, copied: bool) -> tuple[Value, Any]:
        if isinstance(value, np.ndarray):
            value = host_ort_value(value)
        kind = (value.element_type(), copied)
        if kind not in self._sessions:
            self._sessions.setdefault(kind, self._open(kind[0], copied=copied))
            self.keep_newest_session()
        session = self._sessions[kind]
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", value)
        binding.bind_output("y" if copied else "x", *device)
        session.run_with_iobinding(binding)
        binding.clear_binding_inputs()  # The result keeps the binding alive.
        return binding.get_outputs()[0], session

    def _open(self, element_type: int, *, copied: bool) -> Any:
        options = session_options(SessionSettings(threads=1))
        return open_session(_model(element_type, copied), self._provider, self._options, options)


def host_ort_value(array: np.ndarray) -> Value:
    return import_onnxruntime().OrtValue.ortvalue_from_numpy(np.asarray(array, order="C"))


def _model(element_type: int, copied: bool) -> bytes:
    """A serialised ModelProto whose output is its input `x`, or `y`, a copy of it. It needs no `onnx`."""

    def number(field: int, value: int) -> bytes:
        return bytes([field << 3, value])

    def message(field: int, body: bytes) -> bytes:
        return bytes([field << 3 | 2, len(body)]) + body

    def value_info(name: bytes) -> bytes:
        return message(1, name) + message(2, message(1, number(1, element_type)))

    node = message(1, message(1, b"x") + message(2, b"y") + message(4, b"Identity")) if copied else b""
    ports = message(11, value_info(b"x")) + message(12, value_info(b"y" if copied else b"x"))
    return number(1, 8) + message(7, node + message(2, b"move") + ports) + message(8, number(2, 13))
