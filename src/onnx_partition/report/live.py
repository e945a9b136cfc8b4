"""What `analyze --live` adds to the report."""

import contextlib
from collections import Counter
from pathlib import Path
from typing import Any

import onnx.parser
import onnx.printer

from onnx_partition.live.observing.reality import Reality
from onnx_partition.model.walk import all_nodes
from onnx_partition.model.weights import all_tensors, is_deferred
from onnx_partition.placement.analysis import Analysis
from onnx_partition.report.console import Line, diagnostic, plural, styled, wrap
from onnx_partition.report.phrases import some_names

_MOST_TEXT, _MOST_DIFFERENCES = 2500, 4
_KINDS = {
    "false alarm": "it loads, although a failure was predicted",
    "misplaced": "nodes are on another provider than predicted",
    "copies": "the copy nodes are not those predicted",
    "clusters": "the number of clusters is not that predicted",
}


def reality_document(reality: Reality, saved: Path | None) -> dict[str, Any]:
    real = reality.observation
    return {
        "runtime": reality.runtime,
        "agrees": not reality.differences,
        "differences": [
            {"kind": kind, "text": text} for kind, texts in reality.differences.items() for text in texts
        ],
        "failure": reality.failure,
        "culprits": [{"name": name, "op_type": op_type} for name, op_type in reality.culprits],
        "nodes": [
            {key: node[key] for key in ("name", "op_type", "provider", "outputs")} for node in real.nodes
        ],
        "copies": real.copies,
        "clusters": real.groups,
        "reproducer": reality.reproducer and {"text": _as_text(reality), "file": saved and str(saved)},
    }


def reality_lines(analysis: Analysis, reality: Reality, saved: Path | None, everything: bool) -> list[Line]:
    status = styled("differs from", "warning") if reality.differences else styled("agrees with", "good")
    lines: list[Line] = [
        [styled("Live", "bold"), f": ONNX Runtime {reality.runtime} ", status, " the prediction."]
    ]
    if reality.failure:
        lines += _failure_lines(reality)
    else:
        lines += wrap(_placement(analysis, reality), "  ")
        for kind, texts in reality.differences.items():
            shown = texts if everything else texts[:_MOST_DIFFERENCES]
            lines += diagnostic("warning", kind.replace(" ", "-"), _KINDS[kind])
            lines += [line for text in shown for line in wrap(text, "    ", "      ")]
            lines += [f"    and {len(texts) - len(shown):,} more; --all lists them"] * (
                len(shown) < len(texts)
            )
    if reality.reproducer:
        size = plural(sum(1 for _ in all_nodes(reality.reproducer.proto.graph)), "node")
        text = _as_text(reality)
        where = f"It is in {saved}" if saved else "--reproducer FILE.onnx saves it"
        lines += ["", *wrap(f"A model of {size} does the same. {where}{':' if text else '.'}")]
        lines += [f"  {line}" for line in (text or "").splitlines()]
    if reality.differences and not reality.failure:
        advice = (
            "If your adapter or release is the cause, `partition rules probe` measures rules for --rules."
        )
        lines += ["", *wrap(advice, style="dim")]
    return lines


def _failure_lines(reality: Reality) -> list[Line]:
    names = [f"{name} ({op_type})" for name, op_type in reality.culprits]
    message = "it fails to load, and on the CPU alone too" if reality.fails_on_cpu else "it fails to load"
    return diagnostic(
        "error", "load", message, ("says", reality.failure or ""), ("at", some_names(names, 140))
    )


def _placement(analysis: Analysis, reality: Reality) -> str:
    real = reality.observation
    counts = Counter(node["provider"] for node in real.nodes)
    providers = analysis.target.providers
    where = [
        f"{plural(counts[each.name], 'node')} on {each.title}" for each in providers if counts[each.name]
    ]
    cost = plural(len(real.copies), "copy node") if real.groups is None else plural(real.groups, "cluster")
    return f"It loads, with {', '.join(where)}{', and ' * bool(where)}{cost}."


def _as_text(reality: Reality) -> str | None:
    """In ONNX's text format, which every command reads. None if it is long, or still holds weights."""
    assert reality.reproducer
    if any(map(is_deferred, all_tensors(reality.reproducer.proto))):
        return None
    text = onnx.printer.to_text(reality.reproducer.proto)
    with contextlib.suppress(onnx.parser.ParseError):  # The printer cannot spell every name.
        return text if len(text) <= _MOST_TEXT and onnx.parser.parse_model(text) else None
    return None
