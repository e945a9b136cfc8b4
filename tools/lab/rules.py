"""Regenerates the measured part of rules/ from the real providers."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from onnx_partition.model.types import ELEMENT_NAMES
from onnx_partition.probe.tables import (
    Row,
    as_difference,
    kernel_table,
    release_document,
    rules_text,
    signature_document,
)
from onnx_partition.probe.trials import OPENVINO_SOURCE, Trials, openvino_names
from onnx_partition.support.safe_writing import write_text
from tools.lab.install import build_kernel_spy
from tools.lab.interpreters import launcher
from tools.lab.qnn_kernels import qnn_kernels
from tools.lab.targets import VERSIONS, LabError, LabTarget, lab_target
from tools.lab.worker import Worker, shared_worker


def regenerate(folder: Path, keys: Sequence[str] = tuple(VERSIONS)) -> None:
    """The newest release of each provider is stored in full, and each older one against the next newer."""
    for key in keys:
        newer = None
        for version in VERSIONS[key]:
            document = measure(LabTarget(key, version))
            stored = as_difference(document, newer) if newer else document
            _write(folder / key / f"{document['release']}.json", stored)
            newer = document
    # DirectML's build alone has its own domain, and the newest release has the longest signatures.
    schemas = [schema for key in ("dml", "cuda", "cpu") for schema in _listing(lab_target(key))["schemas"]]
    _write(folder / "signatures.json", signature_document(schemas))


def measure(target: LabTarget) -> Row:
    """One release's file, in full."""
    listing = _listing(target)
    if target.key == "openvino":
        with Trials(launcher(target)) as trials:
            names = openvino_names(trials, listing)
        return release_document(target.key, listing, OPENVINO_SOURCE) | {"operators": names}
    if target.key == "qnn":
        source = "the real plugin's verdicts on each operator, in each type and at each rank"
        return release_document(target.key, listing, source) | {
            "kernels": qnn_kernels(target, listing["schemas"])
        }
    if target.key == "webgpu":
        source, kernels = "the kernels that the real plugin registers", _plugin_kernels(target)
    else:
        source = "the kernel registry of the real provider"
        registered = shared_worker(target).call("kernels")["kernels"]
        kernels = [kernel for kernel in registered if kernel["provider"] == target.provider]
    if not kernels:
        raise LabError(f"{target.name} lists no kernel")
    return release_document(target.key, listing, source) | {"kernels": kernel_table(kernels)}


def _listing(target: LabTarget) -> dict[str, Any]:
    return shared_worker(target).call("runtime")


def _plugin_kernels(target: LabTarget) -> list[Row]:
    worker = Worker(target, {"KERNEL_SPY": str(build_kernel_spy()), "KERNEL_SPY_LOG": "kernels.jsonl"})
    worker.call("runtime")
    kernels, types = [], {}
    for line in (worker.folder / "kernels.jsonl").read_text().splitlines():
        record = json.loads(line)
        if "constraint" in record:
            types[record["constraint"]] = [ELEMENT_NAMES[number] for number in record["elements"]]
        else:
            kernels.append(record | {"types": types})
            types = {}
    worker.close()
    return kernels


def _write(path: Path, document: Row) -> None:
    write_text(path, rules_text(document))
    print(path)
