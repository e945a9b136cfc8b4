"""Names the adapters that a provider can use, and the one that a session's options choose."""

import contextlib
import ctypes
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from onnx_partition.pipeline.manifest import Stage
from onnx_partition.pipeline.plugins import is_emulated
from onnx_partition.pipeline.providers import CUDA, DIRECTML, KnownProvider

EMULATOR = "QNN's emulator, since this machine has no Qualcomm NPU"
_NAME_BYTES = 256


def adapter_name(provider: KnownProvider, options: Mapping[str, str]) -> str:
    """As in `DirectML GPU.1 (Intel Arc A770)`. Empty for the CPU, and for WebGPU, which does not tell."""
    if is_emulated(provider):
        return EMULATOR
    if "device_type" in options and not provider.has_device_id:
        return f"{provider.title} {options['device_type']}"
    if not provider.has_device_id:
        return ""
    number = options.get("device_id") or _default_number(provider, options)
    if not number:
        return ""
    return f"{provider.title} {numbered_adapters(provider).get(number, f'GPU.{number}')}"


def stage_adapters(stages: Sequence[Stage], overrides: Mapping[str, Mapping[str, str]]) -> list[str]:
    """The `adapter_name` of each stage. `overrides` holds, by a provider's key, options laid over its own."""
    return [
        adapter_name(stage.provider, {**stage.provider_options, **overrides.get(stage.provider.key, {})})
        for stage in stages
    ]


def numbered_adapters(provider: KnownProvider) -> dict[str, str]:
    """For each `device_id`, a name such as `GPU.1 (Intel Arc A770)`. Empty where they cannot be listed."""
    if provider.name == DIRECTML:
        names = {each["DxgiAdapterNumber"]: each.get("Description", "") for each in _directml_adapters()}
    else:
        names = _cuda_adapters() if provider.name == CUDA else {}
    return {number: f"GPU.{number} ({names[number]})" for number in sorted(names, key=int)}


def _default_number(provider: KnownProvider, options: Mapping[str, str]) -> str:
    """CUDA takes device 0. DirectML in Python takes the adapter that Windows ranks as the fastest."""
    if provider.name != DIRECTML:
        return "0"
    if options.keys() & {"performance_preference", "device_filter"}:
        return ""
    ranked = [each for each in _directml_adapters() if "DxgiHighPerformanceIndex" in each]
    ranked.sort(key=lambda each: int(each["DxgiHighPerformanceIndex"]))
    return ranked[0]["DxgiAdapterNumber"] if ranked else ""


def _directml_adapters() -> list[Mapping[str, str]]:
    """What ONNX Runtime knows of each, from release 1.22 on."""
    ort: Any = sys.modules.get("onnxruntime")
    devices: list[Any] = getattr(ort, "get_ep_devices", list)()
    described = [each.device.metadata for each in devices if each.ep_name == DIRECTML]
    return [metadata for metadata in described if "DxgiAdapterNumber" in metadata]


def _cuda_adapters() -> dict[str, str]:
    """From NVIDIA's driver, which numbers them as the provider does. ONNX Runtime lists none on Linux."""
    names = {}
    with contextlib.suppress(OSError, AttributeError):
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        count, device, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(_NAME_BYTES)
        driver.cuInit(0)
        driver.cuDeviceGetCount(ctypes.byref(count))
        for number in range(count.value):
            driver.cuDeviceGet(ctypes.byref(device), number)
            driver.cuDeviceGetName(name, _NAME_BYTES, device)
            names[str(number)] = name.value.decode(errors="replace")
    return names
