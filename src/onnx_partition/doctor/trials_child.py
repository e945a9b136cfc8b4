"""Describes this interpreter and its ONNX Runtime, and tries one provider. Either may be broken."""

import base64
import contextlib
import hashlib
import importlib
import importlib.metadata
import importlib.util
import os
import pkgutil
import re
import sys
from pathlib import Path
from typing import Any

from onnx_partition.pipeline.adapters import adapter_name, numbered_adapters
from onnx_partition.pipeline.described_session import FATAL_ONLY, log_to
from onnx_partition.pipeline.plugins import plugin_device, virtual_name
from onnx_partition.pipeline.providers import CPU, PROVIDERS
from onnx_partition.pipeline.sessions import import_onnxruntime, open_session, session_options
from onnx_partition.support.messages import error_text

_WHEELS = re.compile(r"onnxruntime.*|ort-nightly.*|openvino")
_BUILT_WITH = re.compile(r"OpenVINO\W* version (\d{4}\.\d+(?:\.\d+)?)")
_RUNTIME_CORE = "onnxruntime/capi/onnxruntime_pybind11_state"
_PLUGIN_PREFIX = "onnxruntime_ep_"
_DIRECTML = "DirectML.dll"
_WARNINGS = 2


def handle(request: dict[str, Any]) -> dict[str, Any]:
    log_to(request["log"])
    try:
        if request["do"] == "interpreter":
            return _interpreter()
        if request["do"] == "runtime":
            return _runtime(bytes.fromhex(request["model"]))
        if request["do"] == "adapter":
            import_onnxruntime()
            return {"adapter": adapter_name(PROVIDERS[request["provider"]], request["options"])}
        asked = request["provider"], request["options"], bytes.fromhex(request["model"])
        if request["do"] == "compile":
            return _try(*asked, run=False, compile_only=True)
        return _try(*asked, request["run"])
    except Exception as error:  # In full: the parent looks for known causes in it.
        return {"failure": error_text(error) or type(error).__name__, "kind": type(error).__name__}


def _interpreter() -> dict[str, Any]:
    found: dict[tuple[str, str, str], importlib.metadata.Distribution] = {}
    for wheel in importlib.metadata.distributions():
        name = re.sub(r"[-_.]+", "-", wheel.name if wheel.read_text("METADATA") else "").lower()
        if _WHEELS.fullmatch(name):
            found.setdefault((name, wheel.version, str(wheel.locate_file(""))), wheel)
    spec = importlib.util.find_spec("onnxruntime")
    return {
        "executable": sys.executable,
        "version": ".".join(map(str, sys.version_info[:3])),
        "platform": sys.platform,
        "openvino_on_path": any(Path(folder, "openvino.dll").exists() for folder in os.get_exec_path()),
        "has_pip": importlib.util.find_spec("pip") is not None,
        "origin": spec and (spec.origin or ""),
        "wheels": [_wheel(*key, wheel) for key, wheel in found.items()],
    }


def _wheel(name: str, version: str, folder: str, wheel: importlib.metadata.Distribution) -> dict[str, Any]:
    """`files` would leave out those that are missing, so the record is read here."""
    records = [line.rsplit(",", 2) for line in (wheel.read_text("RECORD") or "").splitlines()]
    own = {entry[0]: entry[1] for entry in records if len(entry) == 3 and entry[0].startswith("onnxruntime/")}
    cores = [path for path in own if path.startswith(_RUNTIME_CORE) and own[path]]
    return {
        "name": name,
        "version": version,
        "folder": folder,
        "installer": (wheel.read_text("INSTALLER") or "").strip(),
        "openvino": "".join(_BUILT_WITH.findall(wheel.read_text("METADATA") or "")[:1]),
        "is_runtime": bool(cores),
        "in_place": any(_digest(Path(folder, path)) == own[path] for path in cores),
        "missing": [
            path for path, digest in own.items() if cores and digest and not Path(folder, path).exists()
        ],
    }


def _digest(path: Path) -> str:
    with contextlib.suppress(OSError), path.open("rb") as file:
        digest = hashlib.sha256()
        while chunk := file.read(1 << 20):
            digest.update(chunk)
        return "sha256=" + base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
    return ""


def _runtime(model: bytes) -> dict[str, Any]:
    importlib.import_module("onnxruntime")  # First alone, so that a failure comes in its own words.
    ort = import_onnxruntime()
    default = None
    with contextlib.suppress(Exception):  # Some releases insist on a list.
        default = ort.InferenceSession(model).get_providers()[0]
    modules = [module.name for module in pkgutil.iter_modules()]
    known = {provider.plugin for provider in PROVIDERS.values()}
    return {
        "version": ort.__version__,
        "providers": ort.get_available_providers(),
        "plugins": [name for name in modules if name in known or name.startswith(_PLUGIN_PREFIX)],
        "default": default,
    }


def _try(
    provider: str, provider_options: dict[str, str], model: bytes, run: bool, compile_only: bool = False
) -> dict[str, Any]:
    """`provider` is one of our keys, another provider's full name, or another plugin's module."""
    ort, options = import_onnxruntime(), session_options()
    ort.set_default_logger_severity(_WARNINGS)  # A provider that is dropped says why only there.
    options.log_severity_level = FATAL_ONLY
    if provider in PROVIDERS and provider != CPU.key:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    _report_directml(ort, provider)
    try:
        if provider in PROVIDERS:
            session = open_session(model, provider, provider_options, options, compile_only=compile_only)
        else:
            session = _open_unknown(ort, provider, model, options)
    except Exception as error:
        if "fallback to CPU EP has been explicitly disabled" not in error_text(error):
            raise
        raise RuntimeError("ONNX Runtime gave the nodes to the CPU") from None
    finally:
        _report_directml(ort, provider)
    if compile_only:
        device = plugin_device(
            ort, PROVIDERS[provider], provider_options.get("device_type", ""), compile_only
        )
        return {"virtual": virtual_name(device) if device else ""}
    if not run:
        return {}
    facts: dict[str, Any] = {"started": True, "devices": _device_names(ort, session.get_providers()[0])}
    if known := PROVIDERS.get(provider):
        facts |= {"adapter": adapter_name(known, provider_options), "adapters": numbered_adapters(known)}
    return facts | _run(session)


def _run(session: Any) -> dict[str, Any]:
    import numpy as np

    x = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4) / 8 - 1
    session.disable_fallback()
    try:
        (y,) = session.run(None, {"x": x})
    except Exception as error:
        return {"failure": error_text(error)}
    return {"right": bool(np.allclose(y, np.maximum(x / 2 @ x, 0), atol=0.02))}


def _open_unknown(ort: Any, provider: str, model: bytes, options: Any) -> Any:
    providers = [provider]
    if provider.startswith(_PLUGIN_PREFIX):
        library = importlib.import_module(provider).get_library_path()
        ort.register_execution_provider_library(provider, library)
        devices = [device for device in ort.get_ep_devices() if "library_path" in device.ep_metadata]
        if not devices:
            raise RuntimeError("the plugin finds no device")
        options.add_provider_for_devices(devices[:1], {})
        providers = []
    session = ort.InferenceSession(model, options, providers=providers or None, enable_fallback=False)
    if session.get_providers() == [CPU.name]:
        raise RuntimeError("ONNX Runtime dropped it and kept only the CPU")
    return session


def _device_names(ort: Any, provider: str) -> list[str]:
    devices = [each.device for each in getattr(ort, "get_ep_devices", list)() if each.ep_name == provider]
    return [
        device.metadata.get("Description") or f"{device.vendor} {device.type.name}".strip()
        for device in devices
    ]


def _report_directml(ort: Any, provider: str) -> None:
    """Into the log, before and after a session opens, since the wrong DirectML.dll may crash the process."""
    if provider != "dml" or sys.platform != "win32":
        return
    import _winapi
    import ctypes

    if not Path(ort.__file__).with_name("capi").joinpath(_DIRECTML).exists():
        with contextlib.suppress(OSError):  # As ONNX Runtime is about to: from wherever Windows finds one.
            ctypes.WinDLL(_DIRECTML, winmode=0)
    find = ctypes.WinDLL("kernel32").GetModuleHandleW
    find.restype = ctypes.c_void_p
    if module := find(_DIRECTML):
        os.write(2, f"\nloaded DirectML: {_winapi.GetModuleFileName(module)}\n".encode())
