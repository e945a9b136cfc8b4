"""Opens an InferenceSession on exactly the provider asked for, or says why it cannot."""

import contextlib
import importlib
import importlib.util
import io
import json
import os
import sys
import threading
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from onnx_partition.errors import MachineError
from onnx_partition.pipeline.adapters import numbered_adapters
from onnx_partition.pipeline.manifest import SessionSettings
from onnx_partition.pipeline.providers import CPU, CUDA, OPENVINO, KnownProvider, find_provider
from onnx_partition.support.messages import NO_NPU_FALLBACK, error_text
from onnx_partition.support.text import StrPath

_LEVELS = {
    "disable": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_ERRORS_ONLY = 3
_registering = threading.Lock()


class ProviderUnavailable(MachineError):
    """The provider is not installed, or found no device."""


def import_onnxruntime(wanted: KnownProvider = CPU) -> Any:
    try:
        ort = importlib.import_module("onnxruntime")
    except ImportError as error:
        cause = "is not installed" if error.name == "onnxruntime" else f"fails to load ({error})"
        message = f"ONNX Runtime {cause} in {sys.executable}; {_how_to_install(wanted)}"
        raise MachineError(message) from None
    if not hasattr(ort, "InferenceSession"):  # Removing one of two wheels leaves an empty folder.
        raise MachineError(f"ONNX Runtime is damaged in {sys.executable}; {wanted.install} --force-reinstall")
    return ort


def session_options(settings: SessionSettings | None = None) -> Any:
    """A SessionOptions with these settings, for the caller to add to."""
    ort, settings = import_onnxruntime(), settings or SessionSettings()
    options = ort.SessionOptions()
    options.log_severity_level = _ERRORS_ONLY
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, _LEVELS[settings.optimization])
    options.intra_op_num_threads = settings.threads
    for key, value in settings.config.items():
        options.add_session_config_entry(key, value)
    return options


def open_session(
    model: StrPath | bytes,
    provider: str | KnownProvider = CPU,
    provider_options: Mapping[str, str] | None = None,
    options: Any = None,
    then: Mapping[str, Mapping[str, str]] | None = None,
) -> Any:
    """A session on `provider`, those in `then`, and the CPU. No other session may use its SessionOptions.

    Raises ProviderUnavailable where ONNX Runtime would quietly go on with the CPU alone. Errors in the
    model are ONNX Runtime's own.
    """
    first = find_provider(provider) if isinstance(provider, str) else provider
    wanted = {first: dict(provider_options or {})} | {
        find_provider(k): dict(v) for k, v in (then or {}).items()
    }
    ort = import_onnxruntime(first)
    options = options or session_options()
    for known in wanted:
        _find_libraries(ort, known)
    built_in = [known for known, settings in wanted.items() if not _add_plugin(ort, known, settings, options)]
    for known in built_in:
        if known.name == OPENVINO:
            _forbid_npu_fallback(wanted[known])
    if any(known.sequential for known in wanted):
        options.enable_mem_pattern = False
        options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    if len(built_in) < len(wanted) and any(known.key != CPU.key for known in built_in):
        raise ProviderUnavailable("one Python session cannot hold both a plugin and a built-in provider")
    providers = [(known.name, wanted[known]) for known in built_in] if len(built_in) == len(wanted) else None
    source = model if isinstance(model, bytes) else os.fspath(model)
    try:
        session = ort.InferenceSession(source, options, providers=providers, enable_fallback=False)
    except Exception:
        for known, settings in wanted.items():
            _check_adapter_exists(known, settings.get("device_id"))
        raise
    session.disable_fallback()
    for known, settings in wanted.items():
        if known.name not in session.get_providers():
            device = f" ({settings['device_type']})" if settings.get("device_type") else ""
            raise ProviderUnavailable(
                f"ONNX Runtime dropped {known.title}{device} and kept only the CPU; "
                "install the device's driver and the provider's libraries (`partition doctor` checks them)"
            )
    return session


def _check_adapter_exists(provider: KnownProvider, number: str | None) -> None:
    adapters = numbered_adapters(provider) if number else {}
    if adapters and number not in adapters:
        listed = ", ".join(adapters.values())
        raise ProviderUnavailable(f"{provider.title} has no adapter GPU.{number}, only {listed}") from None


def _find_libraries(ort: Any, provider: KnownProvider) -> None:
    if provider.name == OPENVINO and not provider.wheel_is_plugin and sys.platform == "win32":
        _add_openvino_wheel_to_path()
    if provider.name == CUDA and CUDA in ort.get_available_providers():
        _load_cuda_wheels(ort)


@cache
def _load_cuda_wheels(ort: Any) -> None:
    """pip puts NVIDIA's libraries where the provider does not look. From 1.21, this call finds them."""
    if hasattr(ort, "preload_dlls"):
        with _registering, contextlib.redirect_stdout(io.StringIO()):  # It prints each one that it misses.
            ort.preload_dlls()


def _forbid_npu_fallback(settings: dict[str, str]) -> None:
    """What does not compile for the NPU goes to OpenVINO's CPU device, at load or in a run, with no error.

    ONNX Runtime's own switch against that also forbids every node on the CPU provider. So the CPU device
    gets a setting that it refuses, which it reads only when it is asked to stand in.
    """
    if settings.get("device_type", "").startswith("NPU"):
        with contextlib.suppress(ValueError, TypeError):  # The provider says what is wrong with the user's.
            config = json.loads(settings.get("load_config") or "{}")
            settings["load_config"] = json.dumps({"CPU": {"PERFORMANCE_HINT": NO_NPU_FALLBACK}} | config)


def _add_openvino_wheel_to_path() -> None:
    """On Windows, OpenVINO's libraries come in a wheel of their own, where the provider does not look."""
    spec = importlib.util.find_spec("openvino")
    for folder in (spec and spec.submodule_search_locations) or ():
        libraries = str(Path(folder, "libs"))
        if libraries not in os.environ.get("PATH", ""):
            os.environ["PATH"] = os.pathsep.join([libraries, os.environ.get("PATH", "")])


def _add_plugin(ort: Any, known: KnownProvider, settings: dict[str, str], options: Any) -> bool:
    """False if the provider is built in. A plugin named in `providers` would be ignored without a word."""
    if devices := _plugin_devices(ort, known):
        device = _choose_device(known, devices, settings.pop("device_type", ""))
        options.add_provider_for_devices([device], settings)
    elif known.name not in ort.get_available_providers():
        raise ProviderUnavailable(
            f"{known.title} is not in the ONNX Runtime of {sys.executable}; {_how_to_install(known)}"
        )
    return bool(devices)


def _plugin_devices(ort: Any, provider: KnownProvider) -> list[Any]:
    """The devices of the provider's plugin, which is registered here unless the application has done it."""
    if not (provider.plugin or provider.wheel_is_plugin) or not hasattr(ort, "get_ep_devices"):
        return []

    def listed() -> list[Any]:
        devices = [device for device in ort.get_ep_devices() if device.ep_name == provider.name]
        return [device for device in devices if "library_path" in device.ep_metadata]

    with _registering:
        if listed() or not provider.plugin or provider.name in ort.get_available_providers():
            return listed()
        try:
            library = importlib.import_module(provider.plugin).get_library_path()
        except ImportError:
            return []
        try:
            ort.register_execution_provider_library(provider.name, library)
        except Exception as error:
            if "already registered" not in error_text(error):
                raise ProviderUnavailable(
                    f"the {provider.title} plugin fails to load: {error_text(error)}"
                ) from None
        if not listed():
            raise ProviderUnavailable(f"the {provider.title} plugin finds no device; install the driver")
        return listed()


def _choose_device(provider: KnownProvider, devices: list[Any], device_type: str) -> Any:
    """`device_type` is OpenVINO's spelling, such as `GPU.1`; without one, the plugin's first device."""
    kind, _, number = device_type.upper().partition(".")
    matching = [device for device in devices if not kind or device.device.type.name == kind.partition("_")[0]]
    index = int(number) if number.isdigit() else 0
    if index >= len(matching):
        raise ProviderUnavailable(f"the {provider.title} plugin finds no {device_type}; install its driver")
    return matching[index]


def _how_to_install(provider: KnownProvider) -> str:
    if not provider.wheel:
        return "install a build that has it"
    if provider.key == CPU.key or provider.wheel_is_plugin:
        return f"run `{provider.install}`"
    system = " on Windows" if provider.windows_only and sys.platform != "win32" else ""
    return f"run `{provider.install}`{system}, in place of any other onnxruntime wheel"
