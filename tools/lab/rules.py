"""Regenerates the measured part of rules/ from the real providers."""

import contextlib
import functools
import itertools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from onnx_partition.model.types import ELEMENT_NAMES
from onnx_partition.model.walk import operator_key
from onnx_partition.pipeline.providers import CPU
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
from tools.lab.targets import VERSIONS, WINDOWS_ML, LabError, LabTarget, lab_target
from tools.lab.worker import Worker, WorkerDied, shared_worker


def regenerate(folder: Path, keys: Sequence[str] = tuple(VERSIONS)) -> None:
    """A provider's default release is stored in full, an older one against the next newer, and Windows ML's
    against the default.
    """
    for key in keys:
        measured: list[Row] = []
        for version in VERSIONS[key]:
            document = measure(LabTarget(key, version))
            base = measured and measured[0 if version == WINDOWS_ML else -1]
            _write(
                folder / key / f"{document['release']}.json",
                as_difference(document, base) if base else document,
            )
            measured.append(document)
    # DirectML's build alone has its own domain, and the newest release has the longest signatures.
    schemas = [schema for key in ("dml", "cuda", "cpu") for schema in _listing(lab_target(key))["schemas"]]
    _write(folder / "signatures.json", signature_document(schemas))


def measure(target: LabTarget) -> Row:
    """One release's file, in full."""
    listing = _listing(target)
    if target.bundle:
        return _browser_document(target, listing)
    if target.key == "openvino":
        with Trials(launcher(target)) as trials:
            names = openvino_names(trials, listing)
        return release_document(target.key, listing, OPENVINO_SOURCE) | {"operators": names}
    if target.key == "qnn":
        source = "the real plugin's verdicts on each operator, in each type and at each rank"
        return release_document(target.key, listing, source) | {
            "kernels": qnn_kernels(target, listing["schemas"])
        }
    if target.key == "openvino-plugin":
        known = sorted({operator_key(schema["domain"], schema["op_type"]) for schema in listing["schemas"]})
        source = "a node for each operator, offered to the real plugin on its CPU device"
        return release_document(target.key, listing, source) | {"operators": plugin_operators(target, known)}
    if target.key == "webgpu":
        source, kernels = "the kernels that the real plugin registers", _plugin_kernels(target)
    else:
        source = "the kernel registry of the real provider"
        registered = shared_worker(target).call("kernels")["kernels"]
        kernels = [kernel for kernel in registered if kernel["provider"] == target.provider]
    if not kernels:
        raise LabError(f"{target.name} lists no kernel")
    return release_document(target.key, listing, source) | {"kernels": kernel_table(kernels)}


def _browser_document(target: LabTarget, listing: dict[str, Any]) -> Row:
    """A WebAssembly build has a CPU provider of its own, which is stored against the nearest full one."""
    registered = shared_worker(target).call("kernels")["kernels"]
    own, cpu = (
        kernel_table(kernel for kernel in registered if kernel["provider"] == name)
        for name in (target.provider, CPU.name)
    )
    if not own or not cpu:
        raise LabError(f"{target.name} lists no kernel")
    changes = as_difference({"kernels": cpu}, measure(target.reference))
    document = release_document(target.key, listing, f"the kernel registries of {target.bundle} in Chromium")
    return document | {"kernels": own, "cpu": changes}


def plugin_operators(target: LabTarget, operators: Iterable[str]) -> list[str]:
    """Those that OpenVINO's plugin claims. It goes by domain and name, and the same on every system."""
    return [operator for operator in operators if _is_claimed(target.key, operator)]


@functools.cache
def _is_claimed(key: str, operator: str) -> bool:
    worker = shared_worker(lab_target(key))
    for attempt in itertools.count():
        request = {"provider": key, "operator": operator, "attempt": attempt, "log": "session.log"}
        with contextlib.suppress(WorkerDied):  # So blank a node can crash either of them.
            if not worker.call("offer", **request)["offered"]:
                break
        log = (worker.folder / "session.log").read_text(errors="replace")
        # It is not asked about an invalid node, and is asked again after a function is expanded.
        if asked := log.count("GetCapability total_nodes"):
            return asked == 1 and "OpenVINOEpPlugin::Compile" in log
    return False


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
