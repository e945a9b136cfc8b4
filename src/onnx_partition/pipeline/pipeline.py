"""Runs a split model as if it were one InferenceSession."""

import contextlib
import copy
import os
import threading
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from onnx_partition.errors import InputError, MachineError, PartitionError
from onnx_partition.pipeline.copier import DEVICE_LOCK
from onnx_partition.pipeline.engine import Engine, LocalEngine
from onnx_partition.pipeline.manifest import Argument, Metadata, Stage
from onnx_partition.pipeline.manifest_file import check_files, read_manifest
from onnx_partition.pipeline.providers import CPU, PROVIDERS, KnownProvider, find_provider
from onnx_partition.pipeline.schedule import OpenStage, Place, RunStep, Schedule, varying_inputs
from onnx_partition.pipeline.sessions import ProviderUnavailable, import_onnxruntime
from onnx_partition.pipeline.values import NUMPY_TYPES, Value, from_host_ort_value, is_ort_value
from onnx_partition.support.text import StrPath, one_line

_SCHEDULES_KEPT = 256


class FeedError(InputError, ValueError):
    """A wrong call to `run`. It is a ValueError too, as InferenceSession's is."""


class Pipeline:
    """The stages in a folder that `split` wrote, chained. Several threads may call `run` at once.

    Args:
        folder: holds pipeline.json.
        allow_cpu: runs a stage on the CPU when its provider is missing, in place of raising MachineError.
        python: for a provider, the interpreter that runs its stages, as in `{"openvino": PATH}`.
        provider_options: for a provider, options that are laid over the manifest's.
        threads: the threads of each CPU stage; 0 leaves it to ONNX Runtime.
        timeout: the seconds that a stage in another interpreter may run; loading gets ten times as long.
        check_hashes: reads every file once, to refuse one that has changed.
    """

    def __init__(
        self,
        folder: StrPath,
        *,
        allow_cpu: bool = False,
        python: Mapping[str, StrPath] | None = None,
        provider_options: Mapping[str, Mapping[str, object]] | None = None,
        threads: int = 0,
        timeout: float | None = 120.0,
        check_hashes: bool = True,
    ) -> None:
        if python is not None and not isinstance(python, Mapping):
            raise InputError('`python` maps a provider to an interpreter, as in {"openvino": PATH}')
        if timeout is not None and not 0 < timeout * 10 < threading.TIMEOUT_MAX:
            raise InputError(f"the timeout must be a number of seconds above 0, not {timeout}")
        if type(threads) is not int or threads < 0:
            raise InputError(f"`threads` must be a whole number from 0, not {threads!r}")
        self._folder = Path(folder).absolute()
        self._manifest = manifest = read_manifest(folder)
        check_files(folder, manifest, hashes=check_hashes)
        known = [*(stage.provider for stage in manifest.stages), *PROVIDERS.values()]
        self._pythons = {find_provider(key, known): path for key, path in (python or {}).items()}
        self._overrides = {
            find_provider(key, known): value for key, value in (provider_options or {}).items()
        }
        self._threads, self._timeout = threads, timeout
        self._input_types = {arg.name: arg.type for arg in (*manifest.inputs, *manifest.overridable)}
        self._output_names = tuple(arg.name for arg in manifest.outputs)
        self._engines: dict[object, Engine] = {}
        self._stages: list[OpenStage] = []
        self._schedules: dict[object, Schedule] = {}
        self._closed, self._process = False, os.getpid()
        self._lock: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
        try:
            for index, stage in enumerate(manifest.stages):
                self._stages.append(self._open(index, stage, allow_cpu))
        except BaseException:
            self.close()
            raise

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Value],
        run_options: Any = None,
        *,
        keep_on_device: bool | Collection[str] = False,
    ) -> list[Value]:
        """Computes the named outputs, or all of them for None, with only the stages that they need.

        A feed may be an OrtValue, in host or device memory. The outputs in `keep_on_device` (True for all)
        come back as OrtValues, in the memory where their stage makes them; `.numpy()` reads one.
        """
        if isinstance(output_names, str) or isinstance(keep_on_device, str):
            raise FeedError("give output names as a list, not as one string")
        outputs = tuple(output_names or self._output_names)
        kept = outputs if keep_on_device is True else tuple(keep_on_device or ())
        if os.getpid() != self._process:
            self._refuse_inherited_device()
        with self._lock:
            values, places = self._read_feeds(input_feed)
            request = (outputs, kept, tuple(input_feed), places)
            schedule = self._schedules.get(request) or self._schedule(*request)
            results = _execute(schedule, values, run_options)
        for index, name in enumerate(outputs):
            producer = schedule.producers.get(schedule.outputs[index])
            if isinstance(producer, LocalEngine):
                producer.copier.patch_numpy(results[index])
            if name in input_feed and isinstance(results[index], np.ndarray):
                results[index] = results[index].copy()
            if name in kept:
                results[index] = _as_ort_value(results[index])
        return results

    def get_inputs(self) -> list[Argument]:
        return copy.deepcopy(list(self._manifest.inputs))

    def get_outputs(self) -> list[Argument]:
        return copy.deepcopy(list(self._manifest.outputs))

    def get_overridable_initializers(self) -> list[Argument]:
        return copy.deepcopy(list(self._manifest.overridable))

    def get_modelmeta(self) -> Metadata:
        return copy.deepcopy(self._manifest.metadata)

    def get_providers(self) -> list[str]:
        """The provider that really runs each stage, in order."""
        return [stage.engine.provider.name for stage in self._stages]

    def close(self) -> None:
        """Ends the workers and releases the sessions. Dropping the last reference does the same."""
        self._closed = True
        with self._lock:
            for engine in self._engines.values():
                engine.close()
            self._schedules.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, index: int, stage: Stage, allow_cpu: bool) -> OpenStage:
        provider = stage.provider
        overrides = {key: str(value) for key, value in self._overrides.get(provider, {}).items()}
        stage = replace(stage, provider_options={**stage.provider_options, **overrides})
        label = f"stage {index} ({stage.file}, {provider.title})"
        try:
            engine = self._engine(provider, stage.provider_options)
            # A worker is fed from host memory only.
            fed = self._input_types if isinstance(engine, LocalEngine) else ()
            varying = varying_inputs(stage, engine, self._stages, self._manifest.stages, fed)
            with self._lock:
                loaded = engine.load(self._folder / stage.file, stage, varying)
            return OpenStage(label, stage, engine, loaded)
        except ProviderUnavailable as error:
            if allow_cpu and provider.key != CPU.key:
                return self._open(index, replace(stage, provider=CPU, provider_options={}), allow_cpu)
            raise MachineError(
                f"{label}: {error}. Or use another environment's Python (--python {provider.key}=PATH), "
                "or the CPU (--allow-cpu, allow_cpu=True)"
            ) from None
        except PartitionError as error:
            raise _named(f"{label} failed to load", error) from error

    def _engine(self, provider: KnownProvider, options: Mapping[str, str]) -> Engine:
        # Other options may mean another adapter, whose memory is not this one's.
        key = (provider, frozenset(options.items()) if provider.memory else None)
        if key in self._engines:
            return self._engines[key]
        if provider in self._pythons:
            from onnx_partition.pipeline.worker import WorkerEngine

            python = self._pythons[provider]
            self._engines[key] = WorkerEngine(provider, options, self._threads, python, self._timeout)
        else:
            self._engines[key] = LocalEngine(provider, options, self._threads)
            if provider.single_threaded:
                self._lock = DEVICE_LOCK
        return self._engines[key]

    def _device_engines(self) -> list[LocalEngine]:
        """Those in this process that have device memory, and run a stage."""
        engines = dict.fromkeys(stage.engine for stage in self._stages)
        return [engine for engine in engines if isinstance(engine, LocalEngine) and engine.provider.memory]

    def _refuse_inherited_device(self) -> None:
        """Refuses to use a device in a fork: the driver's threads are gone, so a run would hang."""
        if engines := self._device_engines():
            raise MachineError(
                f"this process is a fork of the one that opened {engines[0].provider.title}, which cannot be "
                "shared; make the Pipeline after the fork, or start the process with `spawn`"
            )

    def _read_feeds(self, feeds: Mapping[str, Value]) -> tuple[list[Value], tuple[Place, ...]]:
        values, places = [], []
        for name, value in feeds.items():
            place = None
            if not isinstance(value, np.ndarray):
                try:
                    value, place = self._convert_feed(value, self._input_types.get(name, ""))
                except (ValueError, TypeError, OverflowError, RuntimeError) as error:
                    raise FeedError(f"the input {name!r} cannot be used: {one_line(error)}") from None
            values.append(value)
            places.append(place)
        return values, tuple(places)

    def _convert_feed(self, value: Value, type_name: str) -> tuple[Value, Place]:
        if not is_ort_value(value):
            if type_name not in NUMPY_TYPES:
                return value, None
            if value is None:
                raise TypeError(f"None is not a {type_name}")
            return np.asarray(value, NUMPY_TYPES[type_name]), None
        if value.is_tensor():
            memory, adapter = value.device_name(), getattr(value, "adapter", None)
            for engine in self._device_engines():
                if engine.provider.memory == memory and adapter in (None, engine.copier.adapter):
                    return value, engine
        return from_host_ort_value(value), None

    def _schedule(
        self, outputs: tuple[str, ...], kept: tuple[str, ...], fed: tuple[str, ...], places: tuple[Place, ...]
    ) -> Schedule:
        if self._closed:
            raise FeedError("the pipeline is closed")
        _refuse_unknown("input", fed, self._input_types)
        _refuse_unknown("output", (*outputs, *kept), self._output_names)
        # A worker's device memory cannot be handed to the caller.
        remote = [stage.stage for stage in self._stages if not isinstance(stage.engine, LocalEngine)]
        reachable = set(kept).difference(port.tensor for stage in remote for port in stage.outputs)
        schedule = Schedule(self._stages, dict(zip(fed, places, strict=True)), outputs, reachable)
        required = [arg.name for arg in self._manifest.inputs if not arg.type.startswith("optional")]
        if missing := [name for name in required if name in schedule.missing]:
            raise FeedError(f"required inputs are missing: {', '.join(map(repr, missing))}")
        self._warn_of_overrides(schedule)
        if len(self._schedules) >= _SCHEDULES_KEPT:
            self._schedules.clear()
        self._schedules[outputs, kept, fed, places] = schedule
        return schedule

    def _warn_of_overrides(self, schedule: Schedule) -> None:
        defaulted = {arg.name for arg in self._manifest.overridable}
        for step in schedule.steps:
            provider = step.engine.provider
            if not isinstance(step, RunStep) or not provider.bakes_defaults or provider.unbaking_config:
                continue
            if names := sorted(defaulted.intersection(step.inputs)):
                cause = f"{provider.title} would ignore the value of {names[0]!r}"
                warnings.warn(f"{step.label} runs on the CPU: {cause}", RuntimeWarning, stacklevel=4)


def _execute(schedule: Schedule, values: list[Value], run_options: Any) -> list[Value]:
    values += [None] * (schedule.size - len(values))
    try:
        for step in schedule.steps:
            if isinstance(step, RunStep):
                _run_stage(step, values, run_options)
            else:
                transfer = step.engine.upload if step.to_device else step.engine.download
                values[step.result] = transfer(values[step.source])
            for slot in step.frees:
                if slot in schedule.producers:
                    schedule.producers[slot].recycle(values[slot])
                values[slot] = None
        return [values[slot] for slot in schedule.outputs]
    except PartitionError as error:
        raise _named(f"{step.label} failed", error) from error
    finally:
        values.clear()


def _run_stage(step: RunStep, values: list[Value], run_options: Any) -> None:
    """Runs one stage. Its local variables end with it, so they keep no freed tensor alive."""
    feeds = {name: values[slot] for name, slot in step.inputs.items()}
    results = step.engine.run(step.handle, feeds, step.outputs, run_options, step.kept)
    for slot, value in zip(step.results, results, strict=True):
        values[slot] = value


def _as_ort_value(value: Value) -> Value:
    """Wraps an array of numbers. Python cannot make an OrtValue of strings, sequences or maps."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return import_onnxruntime().OrtValue.ortvalue_from_numpy(value)
    return value


def _refuse_unknown(role: str, names: Sequence[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise FeedError(f"unknown {role} {name!r}; the model has {one_line(', '.join(map(repr, known)))}")


def _named(place: str, error: PartitionError) -> PartitionError:
    return (InputError if isinstance(error, InputError) else MachineError)(f"{place}: {error}")
