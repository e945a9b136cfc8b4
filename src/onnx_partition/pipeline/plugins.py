"""Registers a provider's plugin library, and finds the device that a session's options ask for."""

import contextlib
import importlib
import importlib.util
import json
import platform
import sys
import threading
from typing import Any

from onnx_partition.errors import MachineError
from onnx_partition.pipeline.providers import CPU, OPENVINO, PROVIDERS, QNN, KnownProvider
from onnx_partition.support.messages import error_text

_VIRTUAL = ".virtual"
"""Registered under a name that ends so, a plugin lists devices that it can compile for, and not run on."""
_INTEL = 0x8086
_PRECISIONS = {"FP16": "f16", "FP32": "f32"}
_EMULATED_CHIP = {"soc_model": "60", "htp_arch": "73"}
"""A Snapdragon X Elite, which bare `qnn` is predicted as. The emulator's own default compiles less."""
registering = threading.Lock()


class ProviderUnavailable(MachineError):
    """The provider is not installed, or found no device."""


def plugin_device(ort: Any, provider: KnownProvider, device_type: str, compile_only: bool = False) -> Any:
    """None if the provider is not here as a plugin. An application may have registered it already.

    `device_type` is OpenVINO's spelling, such as `GPU.1`; without one, the plugin's first device is taken.
    With `compile_only`, a virtual device stands in for one that the machine lacks.
    """
    if not hasattr(ort, "get_ep_devices"):
        return None
    kind, _, number = device_type.upper().partition(".")
    index = int(number) if number.isdigit() else 0

    def listed(virtual: bool, kind: str = "") -> list[Any]:
        return [
            each
            for each in ort.get_ep_devices()
            if each.ep_name == provider.name
            and "library_path" in each.ep_metadata
            and bool(virtual_name(each)) == virtual
            and kind in ("", each.device.type.name)
        ]

    kind = kind.partition("_")[0]
    with registering:
        if not listed(False) and (is_built_in(ort, provider) or not _register(ort, provider)):
            return None
        devices = listed(False, kind)
        if not devices and compile_only and _register(ort, provider, _VIRTUAL):
            devices = listed(True, kind)
    if provider.name == QNN:  # It lists a Snapdragon's CPU and GPU too.
        devices.sort(key=lambda each: each.device.type.name != "NPU")
    if index >= len(devices):
        raise ProviderUnavailable(_no_device(ort, provider, device_type))
    return devices[index]


def virtual_name(device: Any) -> str:
    """As in `a virtual NPU 4000`; empty for a real device."""
    if device.device.metadata.get("is_virtual") != "1":
        return ""
    return f"a virtual {device.device.type.name} {device.ep_metadata.get('npu_platform', '')}".strip()


def is_emulated(provider: KnownProvider) -> bool:
    """QNN's plugin, once registered, emulates an NPU on x86-64. On Arm, Python may be x86-64 by emulation."""
    if provider.name != QNN or platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    devices: list[Any] = getattr(sys.modules.get("onnxruntime"), "get_ep_devices", list)()
    return not any(each.ep_name == QNN and each.device.type.name == "NPU" for each in devices)


def plugin_options(provider: KnownProvider, options: dict[str, str]) -> dict[str, str]:
    """Without the device, which is chosen apart. OpenVINO's plugin reads a precision only in load_config."""
    options = dict(options)
    kind = options.pop("device_type", "CPU").upper().partition(".")[0]
    if provider.name == QNN and "backend_path" not in options:
        options.setdefault("backend_type", "htp")
    if is_emulated(provider) and not options.keys() & _EMULATED_CHIP.keys():
        options |= _EMULATED_CHIP
    if provider.name == OPENVINO and (precision := _PRECISIONS.get(options.get("precision", ""))):
        with contextlib.suppress(
            ValueError, TypeError, AttributeError
        ):  # It says what is wrong with the user's.
            config = json.loads(options.get("load_config") or "{}")
            config.setdefault(kind, {}).setdefault("INFERENCE_PRECISION_HINT", precision)
            options["load_config"] = json.dumps(config)
            del options["precision"]
    return options


def installed_twin(provider: KnownProvider) -> KnownProvider | None:
    """The plugin that has this built-in provider's name, if this interpreter has it."""
    twins = (known for known in _twins(provider) if known.plugin and not provider.plugin)
    return next((known for known in twins if importlib.util.find_spec(known.plugin)), None)


def _twins(provider: KnownProvider) -> list[KnownProvider]:
    others = (known for known in PROVIDERS.values() if known.key != provider.key and not known.bundle)
    return [known for known in others if known.name == provider.name]


def is_built_in(ort: Any, provider: KnownProvider) -> bool:
    """ONNX Runtime's list holds registered plugins too, and does not tell twins apart."""
    if provider.name not in ort.get_available_providers() or (provider.wheel_is_plugin and _twins(provider)):
        return False
    devices: list[Any] = getattr(ort, "get_ep_devices", list)()
    return not any(each.ep_name == provider.name and "library_path" in each.ep_metadata for each in devices)


def _register(ort: Any, provider: KnownProvider, suffix: str = "") -> bool:
    """False if it is not installed. Some plugins take the name that they are registered under."""
    try:
        library = provider.plugin and importlib.import_module(provider.plugin).get_library_path()
    except ImportError:
        return False
    try:
        if library:
            ort.register_execution_provider_library(provider.name + suffix, library)
    except Exception as error:
        if "already registered" not in error_text(error):
            raise ProviderUnavailable(f"{_title(provider)} fails to load: {error_text(error)}") from None
    return bool(library)


def _no_device(ort: Any, provider: KnownProvider, device_type: str) -> str:
    message = f"{_title(provider)} finds no {device_type or 'device'}"
    processors = [each.device for each in ort.get_ep_devices() if each.ep_name == CPU.name]
    is_intel = any(processor.vendor_id == _INTEL for processor in processors)
    if provider.name == OPENVINO and device_type.upper() in ("", "CPU") and not is_intel:
        return f"{message}: it offers none on a processor that is not Intel's"
    return f"{message}; install the driver"


def _title(provider: KnownProvider) -> str:
    return f"the {provider.title.removesuffix(' plugin')} plugin"
