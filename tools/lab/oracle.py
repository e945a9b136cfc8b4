"""Asks a real provider where each node of a model goes and which copies it inserts."""

import hashlib
import json
import shutil
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import onnx
from onnx import ModelProto

from onnx_partition.model.dims import fix_dims
from onnx_partition.model.walk import subgraphs
from onnx_partition.observe.inquiry import Inquiry, LoadFailed, name_nodes
from onnx_partition.observe.observation import Observation
from onnx_partition.providers.target import make_target
from tools.lab.models import Source, load
from tools.lab.store import remembered
from tools.lab.targets import LabTarget, lab_target
from tools.lab.worker import Worker, WorkerDied, shared_worker

_CAPABILITIES = {"float64": "NULLGPU_FP64", "float16": "NULLGPU_FP16", "int64": "NULLGPU_INT64"}


def observe(
    source: Source,
    target: str | LabTarget = "dml",
    *,
    optimization: str = "all",
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    without: Sequence[str] = (),
    layout: str | None = None,
    cpu_only: bool = False,
    count_fused: bool = False,
    config: Mapping[str, str] | None = None,
) -> Observation:
    """What the provider does with a file (.onnx or .onnxtxt) or a proto. Answers are kept, failures too.

    `dims` and `shapes` are written into the model, which is what `--dim` and `--shape` mean.
    `without` names what DirectML's adapter lacks, and `layout` is WebGPU's. `cpu_only` asks the same
    runtime without the provider. `count_fused` counts DirectML's fused graphs, if there is no control flow.
    """
    target = lab_target(target).reference if cpu_only else lab_target(target)
    is_file = not isinstance(source, ModelProto) and Path(source).suffix != ".onnxtxt"
    if is_file and Path(source).is_file():
        with Path(source).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
    else:
        source = load(source)
        digest = hashlib.sha256(source.SerializeToString())
    config = dict(config or {})
    if layout:
        config["ep.webgpuexecutionprovider.preferredLayout"] = layout.upper()
    dims, shapes = dict(dims or {}), dict(shapes or {})
    request = {"level": optimization, "dims": dims, "config": config, "cpu_only": cpu_only}
    if dims or shapes:  # Otherwise the keys of the answers that are kept stay as they are.
        request["shapes"] = shapes
    settings = tuple((_CAPABILITIES[name], "0") for name in sorted(without))
    count_fused = count_fused and target.key == "dml"
    device = target.name if target.lavapipe else target.spec
    key = json.dumps([digest.hexdigest()[:32], device, target.version, request, settings, count_fused])

    def ask() -> dict[str, Any]:
        provider = "cpu" if cpu_only else target.key
        session = {
            "providers": {provider: target.options if provider == target.key else {}},
            "settings": {"optimization": optimization, "config": config},
            "compiles": [target.provider]
            if not cpu_only and make_target(provider).preferred.claims_subgraphs
            else [],
        }
        inquiry = _inquiry(source, target, shared_worker(target, settings), session, dims, shapes)
        seen = inquiry.observe()
        return asdict(replace(seen, groups=_count_fused(inquiry)) if count_fused and not seen.error else seen)

    return Observation(**remembered(key, ask))


def _inquiry(
    source: Source,
    target: LabTarget,
    worker: Worker,
    session: dict[str, Any],
    dims: Mapping[str, int],
    shapes: Mapping[str, Sequence[int]],
) -> Inquiry:
    model, path = deepcopy(fix_dims(load(source), dims, shapes)), worker.folder / "model.onnx"
    renamed = name_nodes(model)
    if isinstance(source, ModelProto):
        path.write_bytes(model.SerializeToString())
    elif renamed or dims or shapes or not str(source).isascii():  # Wine's locale cannot spell other names.
        onnx.load_external_data_for_model(model, str(Path(source).parent))
        path.write_bytes(model.SerializeToString())
    else:
        path = Path(source)

    def call(request: dict[str, Any], timeout: float) -> dict[str, Any]:
        try:
            return worker.call("inquire", timeout, request=request)
        except WorkerDied as death:
            raise LoadFailed(str(death)) from None

    return Inquiry(model, path, session, call, worker.folder, target.path)


def _count_fused(inquiry: Inquiry) -> int | None:
    """DirectML can write a file for each fused graph, but nested graphs overwrite each other's."""
    if any(any(subgraphs(node)) for node in inquiry.model.graph.node):
        return None
    folder = inquiry.folder / inquiry.path.stem
    folder.mkdir(exist_ok=True)
    try:
        inquiry.open({"ep.dml.enable_graph_serialization": "true"})
        return len(list(folder.glob("Partition_*.bin")))
    except LoadFailed:
        return None
    finally:
        shutil.rmtree(folder)
