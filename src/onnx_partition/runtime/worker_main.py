"""The worker's side of worker.py. Its interpreter needs only numpy and onnxruntime."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from onnx_partition.runtime.engine import LocalEngine
from onnx_partition.runtime.manifest import Port, SessionSettings, Stage
from onnx_partition.runtime.parcels import Held, pack, unpack
from onnx_partition.runtime.providers import PROVIDERS
from onnx_partition.runtime.shared_memory import SharedMemory
from onnx_partition.runtime.values import Value


class _Worker:
    def __init__(self, provider: str, options: dict[str, str], threads: int, memory: list[int | str]) -> None:
        self.engine = LocalEngine(PROVIDERS[provider], options, threads)
        self._incoming, self._outgoing = map(SharedMemory, memory)
        self._held: dict[int, Value] = {}
        self._numbers = itertools.count()

    def load(self, path: str, fields: dict[str, Any]) -> dict[str, Any]:
        for side in ("inputs", "outputs"):
            fields[side] = tuple(Port(**port) for port in fields[side])
        fields["session_options"] = SessionSettings(**fields["session_options"])
        loaded = self.engine.load(Path(path), Stage(**fields))
        return {name: getattr(loaded, name) for name in ("handle", "device_inputs", "device_outputs")}

    def compute(self, request: dict[str, Any]) -> dict[str, Any]:
        for block in request["returned"]:
            self._outgoing.give_back(tuple(block))
        for number in request["dropped"]:
            del self._held[number]
        content = np.frombuffer(self._incoming.view(tuple(request["block"])), np.uint8)
        values = [unpack(description, content, copy=False) for description in request["values"]]
        values = [self._held[value.number] if isinstance(value, Held) else value for value in values]
        if request["do"] == "upload":
            results = [self._hold(self.engine.upload(values[0]))]
        elif request["do"] == "download":
            results = [self.engine.download(values[0])]
        else:
            feeds, outputs = dict(zip(request["inputs"], values, strict=True)), request["outputs"]
            made = zip(self.engine.run(request["handle"], feeds, outputs), outputs.values(), strict=True)
            results = [self._hold(value) if on_device else value for value, on_device in made]
        descriptions, block = pack(results, self._outgoing)
        return {"values": descriptions, "block": block}

    def _hold(self, value: Value) -> Held:
        number = next(self._numbers)
        self._held[number] = value
        return Held(number)


_worker: _Worker | None = None


def handle(request: dict[str, Any]) -> dict[str, Any]:
    global _worker
    _worker = _worker or _Worker(**request["start"])
    if request["do"] == "load":
        return _worker.load(request["path"], request["stage"])
    if request["do"] == "unload":
        _worker.engine.unload(request["handle"])
        return {}
    return _worker.compute(request)
