"""Asks a real provider where each node of a model goes and which copies it inserts."""

import hashlib
import json
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import ModelProto

from onnx_partition.model.walk import all_nodes, subgraphs
from tools.lab.models import Source, load, name_nodes, uniquely_made
from tools.lab.observation import CPU, Observation
from tools.lab.store import remembered
from tools.lab.targets import LabTarget, lab_target
from tools.lab.worker import Worker, WorkerDied, shared_worker

_Answer = dict[str, Any]
_DIRECTIONS = {"MemcpyFromHost": "to_device", "MemcpyToHost": "to_host"}
_CAPABILITIES = {"float64": "NULLGPU_FP64", "float16": "NULLGPU_FP16", "int64": "NULLGPU_INT64"}
_COPY_SUFFIX = re.compile(r"_(Dml|CUDA|WebGpu)ExecutionProvider(_token_\d+)?$")
_SECONDS, _SECONDS_PER_NODE = 90, 0.3


def observe(
    source: Source,
    target: str | LabTarget = "dml",
    *,
    optimization: str = "all",
    dims: Mapping[str, int] | None = None,
    without: Sequence[str] = (),
    layout: str | None = None,
    cpu_only: bool = False,
    count_fused: bool = False,
) -> Observation:
    """What the provider does with a file (.onnx or .onnxtxt) or a proto. Answers are kept, failures too.

    `without` names what DirectML's adapter lacks, and `layout` is WebGPU's. `cpu_only` asks the same
    runtime without the provider. `count_fused` counts DirectML's fused graphs, if there is no control flow.
    """
    target = lab_target(target)
    is_file = not isinstance(source, ModelProto) and Path(source).suffix != ".onnxtxt"
    if is_file and Path(source).is_file():
        with Path(source).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
    else:
        source = load(source)
        digest = hashlib.sha256(source.SerializeToString())
    config = {"ep.webgpuexecutionprovider.preferredLayout": layout.upper()} if layout else {}
    request = {"level": optimization, "dims": dict(dims or {}), "config": config, "cpu_only": cpu_only}
    settings = tuple((_CAPABILITIES[name], "0") for name in sorted(without))
    count_fused = count_fused and target.key == "dml"
    key = json.dumps([digest.hexdigest()[:32], target.key, target.version, request, settings, count_fused])

    def ask() -> _Answer:
        try:
            return _Inquiry(source, target, shared_worker(target, settings), request).answer(count_fused)
        except (WorkerDied, _LoadFailed) as failure:
            return {"error": str(failure)}

    return Observation(**remembered(key, ask))


class _LoadFailed(Exception):
    pass


class _Inquiry:
    """No one session shows everything: a saved graph has the copies, and the log has the providers."""

    def __init__(self, source: Source, target: LabTarget, worker: Worker, request: _Answer) -> None:
        self._target, self._worker, self._request = target, worker, request
        self._model = ModelProto()
        self._model.CopyFrom(load(source))
        self._path = worker.folder / "model.onnx"
        renamed = name_nodes(self._model)
        if isinstance(source, ModelProto):
            self._path.write_bytes(self._model.SerializeToString())
        elif renamed or not str(source).isascii():  # Wine's locale cannot spell other names.
            onnx.load_external_data_for_model(self._model, str(Path(source).parent))
            self._path.write_bytes(self._model.SerializeToString())
        else:
            self._path = Path(source)

    def answer(self, count_fused: bool) -> _Answer:
        if self._target.key == "openvino" and not self._request["cpu_only"]:
            answer = self._claimed()
        else:
            if self._target.key == "dml":  # Saving turns fusion off, and a user's load can fail in it.
                self._open(verbose=False)
            answer = self._saved() | {"groups": self._count_fused() if count_fused else None}
        named = uniquely_made(self._model)
        placed = {tensor: node["provider"] for node in answer["nodes"] for tensor in node["outputs"]}
        return answer | {"placed": {name: where for name, where in placed.items() if where and name in named}}

    def _open(self, config: _Answer | None = None, save: str | None = None, verbose: bool = True) -> _Answer:
        request = self._request | {"config": self._request["config"] | (config or {})}
        timeout = _SECONDS + _SECONDS_PER_NODE * len(self._model.graph.node)
        path = self._target.path(self._path)
        reply = self._worker.call("open", timeout, path=path, save=save, verbose=verbose, **request)
        if "error" in reply:
            raise _LoadFailed(reply["error"].replace(path, "the model"))
        return reply

    def _saved(self) -> _Answer:
        config = {"session.optimized_model_external_initializers_file_name": "final.data"}
        provider_of = _provider_lookup(self._open(config, save="final.onnx"))
        final = onnx.load(self._worker.folder / "final.onnx", load_external_data=False)
        nodes, copies = [], []
        for node in all_nodes(final.graph):
            inputs, outputs = ([_COPY_SUFFIX.sub("", n) for n in side] for side in (node.input, node.output))
            if node.op_type in _DIRECTIONS:
                tensor = min(node.input[0], node.output[0], key=len)
                copies.append({"tensor": tensor, "direction": _DIRECTIONS[node.op_type]})
            else:
                provider = provider_of(node.name, node.op_type)
                nodes.append(_node(node.name, node.op_type, node.domain, provider, inputs, outputs))
        return {"nodes": nodes, "copies": copies}

    def _claimed(self) -> _Answer:
        """A graph with compiled nodes cannot be saved, so they are matched to the file's by name."""
        reply = self._open({"session.record_ep_graph_assignment_info": "1"})
        claims = reply["claims"]
        if claims is None:
            claims = [[CPU, [[name, op]]] for name, op, provider in reply["listed"] if provider == CPU]
            groups = reply["counts"].get(self._target.provider, 0)
        else:
            groups = sum(provider != CPU for provider, _ in claims)
        written, nodes = {node.name: node for node in all_nodes(self._model.graph)}, []
        for index, (provider, members) in enumerate(claims):
            for name, op_type in members:
                own = written.get(name, onnx.NodeProto())
                node = _node(name, op_type, own.domain, provider, own.input, own.output)
                nodes.append(node if provider == CPU else node | {"group": index})
        return {"nodes": nodes, "groups": groups}

    def _count_fused(self) -> int | None:
        """DirectML can write a file for each fused graph, but nested graphs overwrite each other's."""
        if any(any(subgraphs(node)) for node in self._model.graph.node):
            return None
        folder = self._worker.folder / self._path.stem
        folder.mkdir(exist_ok=True)
        try:
            self._open({"ep.dml.enable_graph_serialization": "true"}, verbose=False)
            return len(list(folder.glob("Partition_*.bin")))
        except (WorkerDied, _LoadFailed):
            return None
        finally:
            shutil.rmtree(folder)


def _provider_lookup(reply: _Answer) -> Callable[[str, str], str | None]:
    """None where two graphs have like nodes of one name on different providers."""
    providers = defaultdict(set)
    for name, op_type, provider in reply["listed"]:
        providers[name, op_type].add(provider)

    def provider_of(name: str, op_type: str) -> str | None:
        found = providers[name, op_type] or set(reply["counts"])
        return next(iter(found)) if len(found) == 1 else None

    return provider_of


def _node(
    name: str, op_type: str, domain: str, provider: str | None, inputs: Sequence[str], outputs: Sequence[str]
) -> _Answer:
    node = {"name": name, "op_type": op_type, "domain": domain, "provider": provider}
    return node | {"inputs": list(inputs), "outputs": list(outputs)}
