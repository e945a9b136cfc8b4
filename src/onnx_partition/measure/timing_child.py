"""Holds one model or pipeline, and times its runs on request. Needs numpy and onnxruntime alone."""

import gc
import sys
import time
from typing import Any

import numpy as np

from onnx_partition.errors import MachineError
from onnx_partition.pipeline.adapters import adapter_name, stage_adapters
from onnx_partition.pipeline.described_session import open_described
from onnx_partition.pipeline.manifest_file import read_manifest
from onnx_partition.pipeline.packing import pack, unpack
from onnx_partition.pipeline.pipeline import Pipeline
from onnx_partition.pipeline.providers import find_provider
from onnx_partition.pipeline.sessions import import_onnxruntime
from onnx_partition.pipeline.values import Value
from onnx_partition.support.messages import plain_message
from onnx_partition.support.shared_memory import SharedMemory

# Windows counts processor time in ticks of 16 ms.
_QUIET_SECONDS = 0.02 if sys.platform == "win32" else 0.003
_MOST_SETTLING_SECONDS = 0.3
_WAKING_SHARE = 0.25


class _LoadedModel:
    def __init__(self, request: dict[str, Any]) -> None:
        self._incoming, self._outgoing = map(SharedMemory, request["memory"])
        self._feeds: dict[str, Value] = {}
        import_onnxruntime()
        start = time.perf_counter()
        if request["session"]:
            self._runner = open_described(request["path"], request["session"])
        else:
            self._runner = Pipeline(
                request["path"], provider_options=request["provider_options"], python=request["workers"],
                timeout=None, check_hashes=False,
            )  # fmt: skip
        self.load_seconds = time.perf_counter() - start

    def compute(self, request: dict[str, Any]) -> dict[str, Any]:
        """One run on new feeds, which the timed runs then use."""
        content = np.frombuffer(self._incoming.view(tuple(request["block"])), np.uint8)
        self._feeds = {name: unpack(value, content, copy=True) for name, value in request["values"].items()}
        values, block = pack(self._runner.run(None, self._feeds), self._outgoing)
        self._outgoing.give_back(block)
        _settle()
        names = [output.name for output in self._runner.get_outputs()]
        return {"values": dict(zip(names, values, strict=True)), "block": block}

    def burst(self, seconds: float) -> list[float]:
        """Runs for about that long. The first runs only wake the caches and the clocks."""
        run, feeds, clock = self._runner.run, self._feeds, time.perf_counter
        gc.disable()
        ends = [clock()]
        while ends[-1] - ends[0] < seconds or len(ends) < 2:
            run(None, feeds)
            ends.append(clock())
        gc.enable()
        _settle()
        waking = min(int(np.searchsorted(ends, ends[0] + seconds * _WAKING_SHARE)), len(ends) - 2)
        times: list[float] = np.diff(ends[waking:]).tolist()
        return times


def _adapters(request: dict[str, Any]) -> list[str]:
    if not request["session"]:
        names = stage_adapters(read_manifest(request["path"]).stages, request["provider_options"])
    else:
        providers = request["session"]["providers"]
        names = [adapter_name(find_provider(key), options) for key, options in providers.items()]
    return [name for name in dict.fromkeys(names) if name]


def _settle() -> None:
    """Waits until the thread pools stop spinning, or they would take cores from the next one to be timed."""
    deadline = time.perf_counter() + _MOST_SETTLING_SECONDS
    while time.perf_counter() < deadline:
        used = time.process_time()
        time.sleep(_QUIET_SECONDS)
        if time.process_time() - used < _QUIET_SECONDS / 10:
            return


_model: _LoadedModel


def handle(request: dict[str, Any]) -> dict[str, Any]:
    global _model
    try:
        if request["do"] == "load":
            _model = _LoadedModel(request)
            return {"seconds": _model.load_seconds, "adapters": _adapters(request)}
        if request["do"] == "compute":
            return _model.compute(request)
        return {"times": _model.burst(request["seconds"])}
    except Exception as error:
        raise MachineError(plain_message(error) or type(error).__name__) from None
