"""Runs the stages of one provider in this process, and moves tensors to and from its device."""

import itertools
import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from onnx_partition.errors import InputError, MachineError, PartitionError
from onnx_partition.runtime.manifest import NODE_SWITCH, NODE_SWITCH_RELEASE, SessionSettings, Stage
from onnx_partition.runtime.messages import plain_message
from onnx_partition.runtime.providers import KnownProvider
from onnx_partition.runtime.sessions import (
    ProviderUnavailable,
    import_onnxruntime,
    open_session,
    session_options,
)
from onnx_partition.runtime.values import Value, from_host_ort_value, is_bindable, is_opaque

# All sessions of these providers share one command queue, which takes one thread at a time.
SINGLE_THREADED = frozenset({"dml", "webgpu"})
DEVICE_LOCK = threading.RLock()

_BAD_INPUT = {"InvalidArgument", "InvalidGraph", "InvalidProtobuf", "NoSuchFile", "ValueError", "TypeError"}
_BAD_INPUT_SIGNS = "INVALID_ARGUMENT|Unexpected input data type|Got invalid dim|Invalid rank|External data"
_FATAL_ONLY = 4
_FLOAT = 1


@dataclass(frozen=True, slots=True)
class Loaded:
    """A stage that an engine holds, and which of its ports can be in device memory."""

    handle: int
    device_inputs: Sequence[str]
    device_outputs: Sequence[str]


class Engine(Protocol):
    """One provider on one device. Its device values mean nothing to any other engine."""

    provider: KnownProvider

    def load(self, path: Path, stage: Stage) -> Loaded: ...

    def run(
        self, handle: int, feeds: Mapping[str, Value], outputs: Mapping[str, bool], run_options: Any = None
    ) -> list[Value]:
        """`outputs` says for each name whether it stays on the device."""

    def upload(self, value: Value) -> Value: ...

    def download(self, value: Value) -> Value: ...

    def recycle(self, value: Value) -> None:
        """Takes back a device value that `run` made, and that nobody holds any more."""

    def close(self) -> None: ...


class _Session(NamedTuple):
    session: Any
    bound: bool
    """Whether it runs through an IOBinding."""
    kinds: Mapping[str, object] = {}
    """The type and shape of each output that may be computed into a recycled value."""


class LocalEngine:
    def __init__(self, provider: KnownProvider, options: Mapping[str, str], threads: int = 0) -> None:
        self.provider, self._options, self._threads = provider, options, threads
        # DirectML and WebGPU call their device 0, whichever adapter it is.
        device_id = options.get("device_id", "0") if provider.key == "cuda" else "0"
        self._device = (provider.memory, int(device_id) if device_id.isdecimal() else 0)
        self._sessions: dict[int, _Session] = {}
        self._spares: dict[object, list[Value]] = {}
        self._handles = itertools.count()
        self._movers: dict[int, _Session] = {}

    def load(self, path: Path, stage: Stage) -> Loaded:
        version = import_onnxruntime(self.provider).__version__
        ignored = tuple(map(int, version.split(".")[:2])) < NODE_SWITCH_RELEASE
        if ignored and NODE_SWITCH in stage.session_options.config and self.provider.key != "cpu":
            raise ProviderUnavailable(f"ONNX Runtime {version} would ignore its placement; upgrade it")
        try:
            options = session_options(stage.session_options)
            options.log_severity_level = _FATAL_ONLY  # Errors are raised; the log would repeat them.
            options.intra_op_num_threads = stage.session_options.threads or self._threads
            session = open_session(path, self.provider.key, stage.provider_options, options)
        except PartitionError:
            raise
        except Exception as error:
            self._check_provider_starts(stage.provider_options)
            raise _classify(error) from error
        inputs = {arg.name: arg.type for arg in session.get_inputs() + session.get_overridable_initializers()}
        outputs = {arg.name: arg.type for arg in session.get_outputs()}
        for ports, types in ((stage.inputs, inputs), (stage.outputs, outputs)):
            for port in ports:
                if port.name not in types:
                    raise InputError(f"the manifest lists {port.name!r}, which the file lacks")
        has_memory = self.provider.memory is not None
        bound = has_memory or any(map(is_opaque, outputs.values()))
        bound = bound and all(map(is_bindable, (*inputs.values(), *outputs.values())))
        handle = next(self._handles)
        # WebGPU's allocator is slow to hand out a buffer. Those of DirectML and CUDA are pools already.
        kinds = _fixed_outputs(session) if self.provider.key == "webgpu" else {}
        self._sessions[handle] = _Session(session, bound, kinds)
        return Loaded(
            handle=handle,
            device_inputs=[name for name, kind in inputs.items() if has_memory and is_bindable(kind)],
            device_outputs=list(outputs) if has_memory and bound else [],
        )

    def run(
        self, handle: int, feeds: Mapping[str, Value], outputs: Mapping[str, bool], run_options: Any = None
    ) -> list[Value]:
        stage = self._sessions[handle]
        try:
            if stage.bound:
                return self._run_bound(stage, feeds, outputs, run_options)
            results: list[Value] = stage.session.run(list(outputs), feeds, run_options)
        except Exception as error:
            raise _classify(error) from error
        return results

    def run_into(
        self, handle: int, feeds: Mapping[str, np.ndarray], outputs: Mapping[str, np.ndarray]
    ) -> bool:
        """Computes straight into the given arrays. False if that failed, as it does when a shape is wrong."""
        session = self._sessions[handle].session
        try:
            binding = session.io_binding()
            for name, array in feeds.items():
                binding.bind_cpu_input(name, array)
            places = [(array.ctypes.data, list(array.shape)) for array in outputs.values()]
            for (name, array), (address, shape) in zip(outputs.items(), places, strict=True):
                binding.bind_output(name, "cpu", 0, array.dtype, shape, address)
            session.run_with_iobinding(binding)
        except Exception:
            return False
        return places == [(value.data_ptr(), value.shape()) for value in binding.get_outputs()]

    def upload(self, value: Value) -> Value:
        return self._move(value, to_device=True)

    def download(self, value: Value) -> Value:
        return self._move(value, to_device=False)

    def recycle(self, value: Value) -> None:
        if value.kind:
            self._spares.setdefault(value.kind, []).append(value)

    def unload(self, handle: int) -> None:
        del self._sessions[handle]

    def close(self) -> None:
        self._spares, self._sessions, self._movers = {}, {}, {}

    def _check_provider_starts(self, provider_options: Mapping[str, str]) -> None:
        """A provider that fails even on an empty model lacks its device; the stage is not to blame."""
        try:
            open_session(_empty_model(_FLOAT), self.provider.key, provider_options)
        except Exception as error:
            raise ProviderUnavailable(
                f"{self.provider.title} cannot start ({_classify(error)}); check its options and the driver"
            ) from None

    def _run_bound(
        self,
        stage: _Session,
        feeds: Mapping[str, Value],
        outputs: Mapping[str, bool],
        run_options: Any = None,
    ) -> list[Value]:
        session, _, kinds = stage
        binding = session.io_binding()  # A fresh one holds no tensor past this run, and no thread shares it.
        for name, value in feeds.items():
            if isinstance(value, np.ndarray):
                binding.bind_cpu_input(name, value)
            else:
                binding.bind_ortvalue_input(name, value)
        reused = {}
        for name, on_device in outputs.items():
            if not on_device:
                binding.bind_output(name)
            elif spares := self._spares.get(kinds.get(name)):
                reused[name] = spares.pop()
                binding.bind_ortvalue_output(name, reused[name])
            else:
                binding.bind_output(name, *self._device)
        session.run_with_iobinding(binding, run_options)
        if len(reused) == len(outputs):
            return list(reused.values())
        results = []
        for value, (name, on_device) in zip(binding.get_outputs(), outputs.items(), strict=True):
            value.owner = session  # Device memory must not outlive the session that allocated it.
            value.kind = kinds.get(name)
            results.append(reused.get(name, value) if on_device else from_host_ort_value(value))
        return results

    def _move(self, value: Value, *, to_device: bool) -> Value:
        """Runs a model whose input is its output: the one way to copy that every provider and release has."""
        try:
            if isinstance(value, np.ndarray):
                value = import_onnxruntime().OrtValue.ortvalue_from_numpy(np.asarray(value, order="C"))
            element = value.element_type()
            if element not in self._movers:
                options = session_options(SessionSettings(threads=1))
                mover = open_session(_empty_model(element), self.provider.key, self._options, options)
                self._movers.setdefault(element, _Session(mover, True))
            return self._run_bound(self._movers[element], {"x": value}, {"x": to_device})[0]
        except Exception as error:
            raise _classify(error) from error


def _fixed_outputs(session: Any) -> dict[str, object]:
    """Only fixed inputs make an output's declared shape certain. One that is an input shares its buffer."""
    inputs = {arg.name: arg for arg in session.get_inputs() + session.get_overridable_initializers()}

    def is_fixed(arg: Any) -> bool:
        return bool(arg.shape) and all(isinstance(size, int) for size in arg.shape)  # No rank reads as [].

    outputs = session.get_outputs() if all(map(is_fixed, inputs.values())) else ()
    return {arg.name: (arg.type, *arg.shape) for arg in outputs if is_fixed(arg) and arg.name not in inputs}


def _classify(error: Exception) -> PartitionError:
    if isinstance(error, PartitionError):
        return error
    message = plain_message(error) or type(error).__name__
    ours = type(error).__name__ in _BAD_INPUT or re.search(_BAD_INPUT_SIGNS, str(error))
    return InputError(message) if ours else MachineError(message)


def _empty_model(element_type: int) -> bytes:
    """A serialised ModelProto with no node, whose input `x` is its output. Running needs no `onnx`."""

    def number(field: int, value: int) -> bytes:
        return bytes([field << 3, value])

    def message(field: int, body: bytes) -> bytes:
        return bytes([field << 3 | 2, len(body)]) + body

    value_info = message(1, b"x") + message(2, message(1, number(1, element_type)))
    graph = message(2, b"move") + message(11, value_info) + message(12, value_info)
    return number(1, 8) + message(7, graph) + message(8, number(2, 13))
