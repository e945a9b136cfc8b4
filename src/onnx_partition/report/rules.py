"""The text of the `rules` command."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from onnx_partition.report.console import Line, styled, table, wrap
from onnx_partition.support.wording import plural

Document = dict[str, Any]


def targets_lines(document: Document) -> list[Line]:
    rows = [["provider", "release", "operators", "opsets to", "IR to", "devices"]]
    for target in document["targets"]:
        devices = [f"{name}*" if name in target["unverified_devices"] else name for name in target["devices"]]
        counts = (str(target[key]) for key in ("operators", "max_opset", "max_ir_version"))
        rows.append([target["provider"], target["release"], *counts, ", ".join(devices)])
    lines = table(rows, "<<>>><", indent=0)
    if any(target["unverified_devices"] for target in document["targets"]):
        lines += ["", "* Not checked against the real device."]
    return lines


def operator_lines(document: Document) -> list[Line]:
    """Releases that treat the operator alike share a paragraph."""
    lines: list[Line] = [styled(document["operator"], "bold")]
    for (provider, facts), alike in groupby(document["targets"], lambda t: (t["provider"], _facts(t))):
        releases = [target["release"] for target in alike]
        span = f"{releases[-1]} to {releases[0]}" if len(releases) > 1 else releases[0]
        lines += ["", styled(f"{provider} {span}", "bold")]
        for label, text in facts:
            lines += wrap(text, f"  {label:<10}")
    return lines


def probe_lines(document: Document) -> list[Line]:
    folder = Path(document["folder"])
    lines = wrap(f"Measured ONNX Runtime {document['runtime']}: {plural(len(document['files']), 'file')}.")
    lines += [f"  {folder / name}" for name in document["files"]]
    for note in document["notes"]:
        lines += wrap(note, [styled("note", "note"), ": "])
    return [*lines, f"Use them with --rules {folder}"]


def _facts(target: Document) -> list[tuple[str, str]]:
    if not target["opsets"]:
        return [("opsets", "none")]
    taken, missing = target["opsets"], target["missing_opsets"]
    newest = max(taken + missing)
    facts = [("opsets", _spans(taken, newest) + (f"; not {_spans(missing, newest)}" if missing else ""))]
    latest = max((kernel["versions"][0] for kernel in target["kernels"]), default=0)
    kernels = [kernel for kernel in target["kernels"] if kernel["versions"][0] == latest]
    for constraint in dict.fromkeys(name for kernel in kernels for name in kernel["types"]):
        types = sorted({kind for kernel in kernels for kind in kernel["types"].get(constraint, ())})
        plain = [kind for kind in types if "(" not in kind]
        others = sorted({f"{kind.partition('(')[0]}(...)" for kind in types if "(" in kind})
        facts.append(("types", f"{constraint}: {' '.join(plain + others)}"))
    for side in ("input", "output"):
        if slots := sorted({slot for kernel in kernels for slot in kernel[f"host_{side}s"]}):
            facts.append(("on host", f"{side}{'s' if len(slots) > 1 else ''} {', '.join(map(str, slots))}"))
    facts += [("refused", rule["reason"]) for rule in target["refusals"]]
    return facts + [("hazard", rule["reason"]) for rule in target["hazards"]]


def _spans(numbers: Sequence[int], newest: int) -> str:
    """`1-10, 13 and later`."""
    spans = []
    for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in run)
        last = rest[-1] if rest else first
        spans.append(f"{first} and later" if last == newest else f"{first}-{last}" if rest else str(first))
    return ", ".join(spans)
