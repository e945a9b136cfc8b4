"""Writes a rules folder from the installed ONNX Runtime, for a release or an adapter that ours lack."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnx_partition.errors import InputError, MachineError
from onnx_partition.pipeline.providers import PROVIDERS
from onnx_partition.probe.tables import (
    Row,
    Table,
    kernel_table,
    release_document,
    rules_text,
    signature_document,
)
from onnx_partition.probe.trials import OPENVINO_SOURCE, Trials, adapter_lacks, openvino_names
from onnx_partition.providers.target import make_target
from onnx_partition.support.child import ChildDied
from onnx_partition.support.safe_writing import write_text


@dataclass
class Probed:
    runtime: str
    documents: dict[str, Row] = field(default_factory=dict)
    """By their paths within a rules folder."""
    notes: list[str] = field(default_factory=list)

    def add(self, document: Row) -> None:
        self.documents[f"{document['provider']}/{document['release']}.json"] = document


def probe_rules(python: str | None = None) -> Probed:
    with Trials(python) as trials:
        listing = trials.ask("runtime")
        probed = Probed(listing["runtime"])
        names = listing["providers"]
        installed = [key for key, known in PROVIDERS.items() if known.name in names and not known.bundle]
        if "openvino" in installed:  # Its wheel crashes when asked for kernels.
            names = openvino_names(trials, listing)
            probed.add(release_document("openvino", listing, OPENVINO_SOURCE) | {"operators": names})
        else:
            _add_kernel_tables(probed, trials, listing, installed)
    probed.documents["signatures.json"] = signature_document(listing["schemas"])
    return probed


def write_rules(probed: Probed, folder: Path, force: bool = False) -> None:
    """Other files in the folder stay, so that one folder can gather several runtimes."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"cannot write the folder {folder}: it is a file")
    for name, document in probed.documents.items():
        if "provider" in document and (folder / name).exists() and not force:
            raise InputError(f"{folder / name} already exists; use --force to replace it")
    for name, document in probed.documents.items():
        if force or not (folder / name).exists():
            write_text(folder / name, rules_text(document))


def _add_kernel_tables(probed: Probed, trials: Trials, listing: dict[str, Any], installed: list[str]) -> None:
    try:
        kernels = trials.ask("kernels")["kernels"]
    except ChildDied:
        raise MachineError(
            f"ONNX Runtime {probed.runtime} crashed while listing its kernels, as it does when the libraries "
            "of a provider (CUDA, cuDNN, TensorRT) are missing; `partition doctor` checks them"
        ) from None
    for key in installed:
        table = kernel_table(kernel for kernel in kernels if kernel["provider"] == PROVIDERS[key].name)
        if not table:
            probed.notes.append(f"{PROVIDERS[key].title} does not list its kernels, so ours stay in use")
            continue
        source = "the kernel registry of the installed provider"
        if key != "cpu":
            source += f"; host slots as in {_borrow_host_slots(table, key, probed.runtime)}"
        document = release_document(key, listing, source)
        if key == "dml" and (lacking := adapter_lacks(trials)):
            document["without"] = lacking
            probed.notes.append(f"this DirectML adapter lacks {' and '.join(lacking)}, and the rules say so")
        probed.add(document | {"kernels": table})


def _borrow_host_slots(table: Table, key: str, runtime: str) -> str:
    """Python's listing omits them, so a kernel gets those of its nearest version in our nearest release."""
    nearest = make_target(key, ort=runtime).preferred
    for operator, rows in table.items():
        known = nearest.table.kernels.get(operator, ())
        for row in rows if known else ():
            first = row["versions"][0]
            like = min(known, key=lambda kernel: max(kernel.first - first, first - kernel.last, 0))
            slots = {"host_inputs": like.host_inputs, "host_outputs": like.host_outputs}
            row.update({side: list(numbers) for side, numbers in slots.items() if numbers})
    return nearest.release
