"""The worker's side of worker.py. Its interpreter needs only numpy and onnxruntime."""

import itertools
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onnx_partition.pipeline.engine import LocalEngine
from onnx_partition.pipeline.manifest import Port, SessionSettings, Stage
from onnx_partition.pipeline.packing import Held, is_numbers, pack, unpack
from onnx_partition.pipeline.providers import described_provider
from onnx_partition.pipeline.values import Value
from onnx_partition.support.fields import Fields
from onnx_partition.support.shared_memory import SMALLEST_BLOCK, Block, SharedMemory


class _Layout(NamedTuple):
    """How a stage's last results were packed, and for what request."""

    request: object
    descriptions: list[Any]
    size: int


class _Worker:
    def __init__(
        self,
        provider: dict[str, Any],
        options: dict[str, str],
        threads: int,
        memory: list[int | str],
        reuse_outputs: bool,
    ) -> None:
        known = described_provider(Fields(provider, Path()))
        self._reuse_outputs = reuse_outputs and not known.memory
        self.engine = LocalEngine(known, options, threads)
        self._incoming, self._outgoing = map(SharedMemory, memory)
        self._held: dict[int, Value] = {}
        self._numbers = itertools.count()
        self._layouts: dict[int, _Layout] = {}
        self._unpredictable: set[int] = set()

    def load(self, path: str, fields: dict[str, Any], varying: list[str]) -> dict[str, Any]:
        for side in ("inputs", "outputs"):
            fields[side] = tuple(Port(**port) for port in fields[side])
        fields["session_options"] = SessionSettings(**fields["session_options"])
        fields["provider"] = self.engine.provider
        loaded = self.engine.load(Path(path), Stage(**fields), varying)
        return asdict(loaded)

    def compute(self, request: dict[str, Any]) -> dict[str, Any]:
        for block in request["returned"]:
            self._outgoing.give_back(tuple(block))
        for number in request["dropped"]:
            del self._held[number]
        content = np.frombuffer(self._incoming.view(tuple(request["block"])), np.uint8)
        values = [unpack(description, content, copy=False) for description in request["values"]]
        values = [self._held[value.number] if isinstance(value, Held) else value for value in values]
        if request["do"] == "upload":
            descriptions, block = pack([self._hold(self.engine.upload(values[0]))], self._outgoing)
        elif request["do"] == "download":
            descriptions, block = pack([self.engine.download(values[0])], self._outgoing)
        else:
            feeds = dict(zip(request["inputs"], values, strict=True))
            descriptions, block = self._run(request, feeds)
        return {"values": descriptions, "block": block}

    def _run(self, request: dict[str, Any], feeds: dict[str, Value]) -> tuple[list[Any], Block]:
        """Runs a stage, straight into shared memory if its feeds have the same shapes as last time.

        The results then mostly have the same shapes too, and a copy is saved. On a device it would not be:
        the download is the copy, and it checks the size but not the shape.
        """
        handle, outputs = request["handle"], request["outputs"]
        kind = (request["inputs"], request["values"], list(outputs))
        layout = self._layouts.get(handle)
        if layout and layout.request == kind:
            block = self._outgoing.take(layout.size)
            content = np.frombuffer(self._outgoing.view(block), np.uint8)
            arrays = [unpack(description, content, copy=False) for description in layout.descriptions]
            if self.engine.run_into(handle, feeds, dict(zip(outputs, arrays, strict=True))):
                return layout.descriptions, block
            self._outgoing.give_back(block)
            self._unpredictable.add(handle)
            del self._layouts[handle]
        made = zip(self.engine.run(handle, feeds, outputs), outputs.values(), strict=True)
        results = [self._hold(value) if on_device else value for value, on_device in made]
        descriptions, block = pack(results, self._outgoing)
        predictable = self._reuse_outputs and handle not in self._unpredictable
        if predictable and block[1] > SMALLEST_BLOCK and all(map(is_numbers, [*feeds.values(), *results])):
            self._layouts[handle] = _Layout(kind, descriptions, block[1])
        return descriptions, block

    def _hold(self, value: Value) -> Held:
        number = next(self._numbers)
        self._held[number] = value
        return Held(number)


_worker: _Worker | None = None


def handle(request: dict[str, Any]) -> dict[str, Any]:
    global _worker
    _worker = _worker or _Worker(**request["start"])
    if request["do"] == "load":
        return _worker.load(request["path"], request["stage"], request["varying"])
    if request["do"] == "unload":
        _worker.engine.unload(request["handle"])
        return {}
    return _worker.compute(request)
