"""Runs the stages of one provider in this process, and copies tensors to and from its device."""

import itertools
import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from onnx_partition.errors import InputError, MachineError, PartitionError
from onnx_partition.pipeline.allocators import InputAllocators
from onnx_partition.pipeline.copier import Copier, host_ort_value
from onnx_partition.pipeline.manifest import NODE_SWITCH, NODE_SWITCH_RELEASE, Stage
from onnx_partition.pipeline.plugins import installed_twin, is_built_in
from onnx_partition.pipeline.providers import CPU, DIRECTML, KnownProvider
from onnx_partition.pipeline.sessions import (
    ProviderUnavailable,
    import_onnxruntime,
    open_session,
    session_options,
)
from onnx_partition.pipeline.values import Value, from_host_ort_value, is_bindable, is_opaque, is_ort_value
from onnx_partition.support.messages import error_text, plain_message

_BAD_INPUT = {"InvalidArgument", "InvalidGraph", "InvalidProtobuf", "NoSuchFile", "ValueError", "TypeError"}
_BAD_INPUT_SIGNS = "INVALID_ARGUMENT|Unexpected input data type|Got invalid dim|Invalid rank|External data"
_FATAL_ONLY = 4


@dataclass(frozen=True, slots=True)
class Loaded:
    """A stage that an engine holds, and which of its ports can be in device memory."""

    handle: int
    device_inputs: Sequence[str]
    device_outputs: Sequence[str]
    has_defaults: bool
    """Whether an input has a default. A run that overrides one may take a second session."""


class Engine(Protocol):
    """One provider on one device. Its device values mean nothing to any other engine."""

    provider: KnownProvider

    def load(self, path: Path, stage: Stage, varying: Collection[str] = ()) -> Loaded:
        """`varying` names the inputs that may come from another place at each run."""

    def run(
        self,
        handle: int,
        feeds: Mapping[str, Value],
        outputs: Mapping[str, bool],
        run_options: Any = None,
        kept: Collection[str] = (),
    ) -> list[Value]:
        """`outputs` says for each name whether it stays on the device; those in `kept` go to the caller."""

    def upload(self, value: Value) -> Value: ...

    def download(self, value: Value) -> Value: ...

    def recycle(self, value: Value) -> None:
        """Takes back a device value that `run` made, and that nobody holds any more."""

    def close(self) -> None: ...


class _Session(NamedTuple):
    session: Any
    bound: bool
    """Whether it runs through an IOBinding."""
    kinds: Mapping[str, object]
    """The type and shape of each output that may be computed into a recycled value."""
    defaulted: set[str]
    """The inputs that have a default."""
    allocators: InputAllocators | None
    path: Path
    stage: Stage


class LocalEngine:
    def __init__(self, provider: KnownProvider, options: Mapping[str, str], threads: int = 0) -> None:
        self.provider, self._options, self._threads = provider, options, threads
        self.copier = Copier(provider, options)
        self._sessions: dict[int, _Session] = {}
        self._overriding: dict[int, _Session] = {}
        self._to_reopen: set[int] = set()
        self._spares: dict[object, list[Value]] = {}
        self._handles = itertools.count()

    def load(self, path: Path, stage: Stage, varying: Collection[str] = ()) -> Loaded:
        version = import_onnxruntime(self.provider).__version__
        ignored = tuple(map(int, version.split(".")[:2])) < NODE_SWITCH_RELEASE
        if ignored and NODE_SWITCH in stage.session_options.config and self.provider.key != "cpu":
            raise ProviderUnavailable(f"ONNX Runtime {version} would ignore its placement; upgrade it")
        session = self._open(path, stage)
        inputs = {arg.name: arg.type for arg in session.get_inputs() + session.get_overridable_initializers()}
        outputs = {arg.name: arg.type for arg in session.get_outputs()}
        for ports, types in ((stage.inputs, inputs), (stage.outputs, outputs)):
            for port in ports:
                if port.name not in types:
                    raise InputError(f"the manifest lists {port.name!r}, which the file lacks")
        has_memory = bool(self.provider.memory)
        bound = has_memory or any(map(is_opaque, outputs.values()))
        bound = bound and all(map(is_bindable, (*inputs.values(), *outputs.values())))
        handle = next(self._handles)
        kinds = _fixed_outputs(session) if self.provider.slow_allocator else {}
        device_inputs = [name for name, kind in inputs.items() if has_memory and is_bindable(kind)]
        allocators = None
        if self.provider.name == DIRECTML:
            allocators = InputAllocators(session, self.copier, set(varying).intersection(device_inputs))
        defaulted = {arg.name for arg in session.get_overridable_initializers()}
        self._sessions[handle] = _Session(session, bound, kinds, defaulted, allocators, path, stage)
        return Loaded(handle, device_inputs, list(outputs) if has_memory and bound else [], bool(defaulted))

    def run(
        self,
        handle: int,
        feeds: Mapping[str, Value],
        outputs: Mapping[str, bool],
        run_options: Any = None,
        kept: Collection[str] = (),
    ) -> list[Value]:
        stage = self._session(handle)
        # DirectML also gives no value for an output that is an input's default.
        used = [*feeds, *outputs] if self.provider.name == DIRECTML else feeds
        if self.provider.bakes_defaults and not stage.defaulted.isdisjoint(used):
            stage = self._session_for_overrides(handle)
        try:
            if stage.allocators:
                feeds = stage.allocators.prepare(feeds, kept)
            if stage.bound:
                results = self._run_bound(stage, feeds, outputs, run_options)
            else:
                results = stage.session.run(list(outputs), feeds, run_options)
            if self.provider.name == DIRECTML:
                fetched = [value for value, stays in zip(results, outputs.values(), strict=True) if not stays]
                if len(fetched) > 1 and _has_empty_tensor(fetched):
                    results = self._run_downloading_singly(stage, feeds, outputs, run_options)
                _check_sequences(stage.stage, dict(zip(outputs, results, strict=True)))
        except Exception as error:
            self._note_failure(handle, error)
            raise _classify(error) from error
        return results

    def run_into(
        self, handle: int, feeds: Mapping[str, np.ndarray], outputs: Mapping[str, np.ndarray]
    ) -> bool:
        """Computes straight into the given arrays. False if that failed, as it does when a shape is wrong."""
        session = self._session(handle).session
        try:
            binding = session.io_binding()
            for name, array in feeds.items():
                binding.bind_cpu_input(name, array)
            places = [(array.ctypes.data, list(array.shape)) for array in outputs.values()]
            for (name, array), (address, shape) in zip(outputs.items(), places, strict=True):
                binding.bind_output(name, "cpu", 0, array.dtype, shape, address)
            session.run_with_iobinding(binding)
        except Exception as error:
            self._note_failure(handle, error)
            return False
        return places == [(value.data_ptr(), value.shape()) for value in binding.get_outputs()]

    def upload(self, value: Value) -> Value:
        try:
            return self.copier.to_device(value)
        except Exception as error:
            raise _classify(error) from error

    def download(self, value: Value) -> Value:
        try:
            return self.copier.to_host(value)
        except Exception as error:
            raise _classify(error) from error

    def recycle(self, value: Value) -> None:
        if value.kind:
            self._spares.setdefault(value.kind, []).append(value)

    def unload(self, handle: int) -> None:
        del self._sessions[handle]
        self._overriding.pop(handle, None)

    def close(self) -> None:
        self._spares, self._sessions, self._overriding = {}, {}, {}
        self.copier = Copier(self.provider, self._options)

    def _note_failure(self, handle: int, error: Exception) -> None:
        """Marks the session for reopening, if it would give garbage with no error from now on."""
        if self.provider.spoiled_by and self.provider.spoiled_by in error_text(error):
            self._to_reopen.add(handle)

    def _session(self, handle: int) -> _Session:
        if handle in self._to_reopen:
            old = self._sessions[handle]
            self._sessions[handle] = old._replace(session=self._open(old.path, old.stage))
            self._to_reopen.discard(handle)
        return self._sessions[handle]

    def _open(self, path: Path, stage: Stage) -> Any:
        try:
            options = session_options(stage.session_options)
            options.log_severity_level = _FATAL_ONLY  # Errors are raised; the log would repeat them.
            options.intra_op_num_threads = stage.session_options.threads or self._threads
            session = open_session(path, _installed(stage.provider), stage.provider_options, options)
        except PartitionError:
            raise
        except Exception as error:
            self._check_provider_starts(stage.provider_options)
            self.copier.keep_newest_session()
            raise _classify(error) from error
        self.copier.keep_newest_session()
        return session

    def _session_for_overrides(self, handle: int) -> _Session:
        """A second session that reads what is fed: the provider's if it can, or else the CPU's."""
        if handle not in self._overriding:
            first = self._sessions[handle]
            stage, settings = first.stage, first.stage.session_options
            if unbaking := self.provider.unbaking_config:
                second = replace(
                    stage, session_options=replace(settings, config={**settings.config, **unbaking})
                )
            else:
                second = replace(
                    stage, provider=CPU, provider_options={}, session_options=replace(settings, config={})
                )
            session = self._open(first.path, second)
            self._overriding[handle] = first._replace(session=session, allocators=None)
        return self._overriding[handle]

    def _check_provider_starts(self, provider_options: Mapping[str, str]) -> None:
        """Raises if the provider fails even on an empty model. Then its device is missing."""
        try:
            Copier(self.provider, provider_options).open_empty_session()
        except Exception as error:
            raise ProviderUnavailable(
                f"{self.provider.title} cannot start ({_classify(error)}); check its options and the driver"
            ) from None

    def _run_bound(
        self, stage: _Session, feeds: Mapping[str, Value], outputs: Mapping[str, bool], run_options: Any
    ) -> list[Value]:
        session, kinds = stage.session, stage.kinds
        binding = session.io_binding()  # A fresh one, which no thread shares.
        for name, value in feeds.items():
            if not isinstance(value, np.ndarray):
                binding.bind_ortvalue_input(name, value)
            elif name in stage.defaulted:  # `bind_cpu_input` does not know these.
                binding.bind_ortvalue_input(name, host_ort_value(value))
            else:
                binding.bind_cpu_input(name, value)
        reused = {}
        for name, on_device in outputs.items():
            if not on_device:
                binding.bind_output(name)
            elif spares := self._spares.get(kinds.get(name)):
                reused[name] = spares.pop()
                binding.bind_ortvalue_output(name, reused[name])
            else:
                binding.bind_output(name, *self.copier.device)
        session.run_with_iobinding(binding, run_options)
        if len(reused) == len(outputs):
            return list(reused.values())
        binding.clear_binding_inputs()  # The results keep the binding alive.
        results = []
        for value, (name, on_device) in zip(binding.get_outputs(), outputs.items(), strict=True):
            # An output that is an input shares that input's buffer.
            value.owner = (session, feeds[name]) if name in feeds else session
            value.allocator = None if name in feeds else session
            value.adapter, value.kind = self.copier.adapter, kinds.get(name)
            results.append(reused.get(name, value) if on_device else from_host_ort_value(value))
        return results

    def _run_downloading_singly(
        self, stage: _Session, feeds: Mapping[str, Value], outputs: Mapping[str, bool], run_options: Any
    ) -> list[Value]:
        """Runs a DirectML stage again. It downloads a run's outputs together, and none if one is empty."""
        if not stage.bound:
            return [stage.session.run([name], feeds, run_options)[0] for name in outputs]
        results = self._run_bound(stage, feeds, dict.fromkeys(outputs, True), run_options)
        pairs = zip(results, outputs.values(), strict=True)
        return [value if stays else self.copier.to_host(value) for value, stays in pairs]


def _has_empty_tensor(value: Value) -> bool:
    if isinstance(value, list):
        return any(map(_has_empty_tensor, value))
    return 0 in (value.shape() if is_ort_value(value) else getattr(value, "shape", ()))


def _check_sequences(stage: Stage, results: Mapping[str, Value]) -> None:
    """DirectML downloads a sequence's tensors together, so one that is empty leaves garbage in the others."""
    for port in stage.outputs:
        value = results.get(port.name)
        if (
            port.memory == "device"
            and isinstance(value, list)
            and len(set(map(_has_empty_tensor, value))) > 1
        ):
            raise MachineError(
                "DirectML cannot download a sequence with an empty tensor; split with --pin '*Sequence*=cpu'"
            )


def _fixed_outputs(session: Any) -> dict[str, object]:
    """The type and shape of each output whose shape is certain, and which has a buffer of its own."""
    inputs = {arg.name: arg for arg in session.get_inputs() + session.get_overridable_initializers()}

    def is_fixed(arg: Any) -> bool:
        return bool(arg.shape) and all(isinstance(size, int) for size in arg.shape)  # No rank reads as [].

    outputs = session.get_outputs() if all(map(is_fixed, inputs.values())) else ()
    return {arg.name: (arg.type, *arg.shape) for arg in outputs if is_fixed(arg) and arg.name not in inputs}


def _installed(provider: KnownProvider) -> KnownProvider:
    """A stage that was planned for a built-in provider runs on its plugin, where only that is installed."""
    if not (twin := installed_twin(provider)) or is_built_in(import_onnxruntime(), provider):
        return provider
    message = f"only the {twin.title} is installed, which places nodes otherwise; split again for {twin.key}"
    warnings.warn(message, RuntimeWarning, stacklevel=2)
    return twin


def _classify(error: Exception) -> PartitionError:
    if isinstance(error, PartitionError):
        return error
    message = plain_message(error) or type(error).__name__
    ours = type(error).__name__ in _BAD_INPUT or re.search(_BAD_INPUT_SIGNS, error_text(error))
    return InputError(message) if ours else MachineError(message)
