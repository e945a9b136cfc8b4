"""Opens an InferenceSession on exactly the provider asked for, or says why it cannot."""

import contextlib
import importlib
import importlib.util
import io
import json
import os
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from onnx_partition.errors import MachineError
from onnx_partition.pipeline.adapters import numbered_adapters
from onnx_partition.pipeline.manifest import SessionSettings
from onnx_partition.pipeline.plugins import ProviderUnavailable as ProviderUnavailable
from onnx_partition.pipeline.plugins import (
    installed_twin,
    is_built_in,
    plugin_device,
    plugin_options,
    registering,
)
from onnx_partition.pipeline.providers import CPU, CUDA, OPENVINO, KnownProvider, find_provider
from onnx_partition.support.messages import NO_NPU_FALLBACK
from onnx_partition.support.text import StrPath

_LEVELS = {
    "disable": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_ERRORS_ONLY = 3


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
    compile_only: bool = False,
) -> Any:
    """A session on `provider`, those in `then`, and the CPU. No other session may use its SessionOptions.

    Raises ProviderUnavailable where ONNX Runtime would quietly go on with the CPU alone. Errors in the
    model are ONNX Runtime's own. With `compile_only` it will not be run, so a plugin's virtual device serves.
    """
    first = find_provider(provider) if isinstance(provider, str) else provider
    wanted = {first: dict(provider_options or {})} | {
        find_provider(k): dict(v) for k, v in (then or {}).items()
    }
    for known in wanted:
        if known.out_of_reach:
            raise ProviderUnavailable(known.out_of_reach)
    ort = import_onnxruntime(first)
    options = options or session_options()
    for known in wanted:
        _find_libraries(ort, known)
    if any(known.sequential for known in wanted):
        options.enable_mem_pattern = False
        options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    providers = _add_providers(ort, wanted, options, compile_only)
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


def _add_providers(
    ort: Any, wanted: Mapping[KnownProvider, dict[str, str]], options: Any, compile_only: bool
) -> list[tuple[str, dict[str, str]]] | None:
    """The session's `providers`. A plugin would be ignored there, so with one they all go into `options`."""
    devices = {}
    for known, settings in wanted.items():
        devices[known] = plugin_device(ort, known, settings.get("device_type", ""), compile_only)
        if devices[known] is None and not is_built_in(ort, known):
            raise _missing(known)
        if devices[known] is None and known.name == OPENVINO:
            _forbid_npu_fallback(settings)
    if not any(devices.values()):
        return [(known.name, settings) for known, settings in wanted.items()]
    for known, settings in wanted.items():
        if devices[known]:
            options.add_provider_for_devices([devices[known]], plugin_options(known, settings))
        elif known.key != CPU.key or known != list(wanted)[-1]:
            options.add_provider(known.name, settings)
    return None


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
        with registering, contextlib.redirect_stdout(io.StringIO()):  # It prints each one that it misses.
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


def _missing(provider: KnownProvider) -> ProviderUnavailable:
    message = f"{provider.title} is not in the ONNX Runtime of {sys.executable}"
    if twin := installed_twin(provider):
        return ProviderUnavailable(
            f"{message}, which has the {twin.title}: that is another provider, whose name is {twin.key}. "
            f"For this one, {_how_to_install(provider)}"
        )
    return ProviderUnavailable(f"{message}; {_how_to_install(provider)}")


def _how_to_install(provider: KnownProvider) -> str:
    if not provider.wheel:
        return "install a build that has it"
    if provider.key == CPU.key or provider.wheel_is_plugin:
        return f"run `{provider.install}`"
    system = " on Windows" if provider.windows_only and sys.platform != "win32" else ""
    return f"run `{provider.install}`{system}, in place of any other onnxruntime wheel"
