"""Creates sessions on the real provider and reports what ONNX Runtime says of them. Nothing is run."""

import os
import re
import sys
from pathlib import Path
from typing import Any

import onnxruntime as ort
import onnxruntime.datasets

_PROVIDERS = {
    # device_id selects DXGI over DXCore, which Wine 8 lacks.
    "dml": ("DmlExecutionProvider", {"device_id": "0"}),
    "openvino": ("OpenVINOExecutionProvider", {"device_type": "CPU"}),
    "cuda": ("CUDAExecutionProvider", {}),
    "webgpu": ("WebGpuExecutionProvider", {}),
    "cpu": ("CPUExecutionProvider", {}),
}
_LEVELS = {
    "disable": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
_LOG = Path("session.log")


class Sessions:
    def __init__(self, target: str) -> None:
        self._target = target
        self._devices: list[Any] = []
        self._keeps_device_open: ort.InferenceSession | None = None

    def start(self) -> dict[str, Any]:
        ort.set_default_logger_severity(3)
        if spy := os.environ.get("KERNEL_SPY"):
            ort.register_execution_provider_library("spy", spy)
        if self._target == "webgpu":
            import onnxruntime_ep_webgpu as plugin

            ort.register_execution_provider_library("webgpu", plugin.get_library_path())
            self._devices = [d for d in ort.get_ep_devices() if d.ep_name == _PROVIDERS["webgpu"][0]][-1:]
        self._keeps_device_open = self._open(ort.datasets.get_example("sigmoid.onnx"), ort.SessionOptions())
        return {}

    def observe(
        self,
        path: str,
        level: str,
        dims: dict[str, int],
        config: dict[str, str],
        save: str | None,
        cpu_only: bool,
        verbose: bool,
    ) -> dict[str, Any]:
        options = ort.SessionOptions()
        options.graph_optimization_level = _LEVELS[level]
        options.log_severity_level = 0 if verbose else 4
        options.intra_op_num_threads = 1
        for name, size in dims.items():
            options.add_free_dimension_override_by_name(name, size)
        for key, value in config.items():
            options.add_session_config_entry(key, value)
        if save:
            options.optimized_model_filepath = save
        with _LOG.open("wb") as log:
            os.dup2(log.fileno(), 2)
        try:
            session = self._open(path, options, cpu_only)
        except _ProviderDropped:
            raise
        except Exception as error:
            return {"error": " ".join(str(error).split()) or type(error).__name__}
        return _read_log() | {"claims": _claims(session, config)}

    def _open(self, path: str, options: ort.SessionOptions, cpu_only: bool = False) -> ort.InferenceSession:
        name, settings = _PROVIDERS["cpu" if cpu_only else self._target]
        providers = [(name, settings)]
        if self._target == "webgpu" and not cpu_only:
            options.add_provider_for_devices(self._devices, settings)
            providers = None
        session = ort.InferenceSession(path, options, providers=providers, enable_fallback=False)
        if name not in session.get_providers():
            raise _ProviderDropped(f"ONNX Runtime silently dropped {name}")
        return session


class _ProviderDropped(Exception):
    """The lab is broken, not the model."""


def _read_log() -> dict[str, Any]:
    """Nodes are listed by name unless one provider has them all."""
    text = _LOG.read_bytes().decode("utf-16-le" if sys.platform == "win32" else "utf-8", "replace")
    counts, listed, provider = {}, [], None
    for line in re.findall(r"VerifyEachNodeIsAssignedToAnEp\] ([^\r\n\x1b]*)", text):
        if heading := re.search(r"placed on \[(\w+)\]\. Number of nodes: (\d+)", line):
            provider = heading[1]
            counts[provider] = int(heading[2])
        elif node := re.fullmatch(r"  (\S+) \((.*)\)", line):
            listed.append([node[2], node[1], provider])
    return {"counts": counts, "listed": listed}


def _claims(session: ort.InferenceSession, config: dict[str, str]) -> list[Any] | None:
    """Each provider's claims as it made them. Releases before 1.24 do not record them."""
    recorded = "session.record_ep_graph_assignment_info" in config
    if not recorded or not hasattr(session, "get_provider_graph_assignment_info"):
        return None
    return [
        [claim.ep_name, [[node.name, node.op_type] for node in claim.get_nodes()]]
        for claim in session.get_provider_graph_assignment_info()
    ]
