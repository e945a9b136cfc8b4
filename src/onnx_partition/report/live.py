"""What `analyze --live` adds to the report."""

import contextlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import onnx.parser
import onnx.printer
from onnx import NodeProto

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.model.walk import all_nodes
from onnx_partition.model.weights import all_tensors, is_deferred
from onnx_partition.observe.live_run import LiveRun, was_foreseen
from onnx_partition.observe.results import Results
from onnx_partition.report.console import Line, diagnostic, styled, wrap
from onnx_partition.support.wording import plural, some_names

_MOST_TEXT, _MOST_DIFFERENCES = 2500, 4
_KINDS = {
    "false alarm": "it loads, although a failure was predicted",
    "misplaced": "nodes are on another provider than predicted",
    "copies": "the copy nodes are not those predicted",
    "clusters": "the number of clusters is not that predicted",
    "not seen": "the results are the CPU's on these inputs, although a fault was predicted",
}
_FAULTS = {"wrong": "wrong result", "fails": "run"}


def live_document(analysis: Analysis, live: LiveRun, saved: Path | None) -> dict[str, Any]:
    real, results, differences = live.observation, live.results, _differences(analysis, live)
    if results.is_fault:
        differences[_FAULTS[results.status]] = [results.text]
    return {
        "runtime": live.runtime,
        "adapter": live.adapter or None,
        "agrees": not differences and results.status != "undecided",
        "differences": [
            {"kind": kind, "text": text} for kind, texts in differences.items() for text in texts
        ],
        "failure": live.failure,
        "culprits": [{"name": name, "op_type": op_type} for name, op_type in live.culprits],
        "nodes": [
            {key: node[key] for key in ("name", "op_type", "provider", "outputs")} for node in real.nodes
        ],
        "copies": real.copies,
        "clusters": real.groups,
        "results": _results_document(results),
        "reproducer": live.reproducer and {"text": _as_text(live), "file": saved and str(saved)},
    }


def live_lines(analysis: Analysis, live: LiveRun, saved: Path | None, everything: bool) -> list[Line]:
    differences, results = _differences(analysis, live), live.results
    opening = [styled("Live", "bold"), f": ONNX Runtime {live.runtime} "]
    lines: list[Line] = [[*opening, *_headline(analysis, live, bool(differences))]]
    if live.adapter:
        lines += wrap(f"On {live.adapter}.", "  ")
    if live.failure:
        lines += _failure_lines(live)
    else:
        lines += wrap(_placement(analysis, live), "  ")
        lines += _results_lines(results)
        if results.awkward:
            lines += _fault_lines("warning", results.awkward)
        for kind, texts in differences.items():
            shown = texts if everything else texts[:_MOST_DIFFERENCES]
            lines += diagnostic("warning", kind.replace(" ", "-"), _KINDS[kind])
            lines += [line for text in shown for line in wrap(text, "    ", "      ")]
            if left := len(texts) - len(shown):
                lines.append(f"    and {left:,} more; --all lists them")
    if live.reproducer:
        size = plural(sum(1 for _ in all_nodes(live.reproducer.proto.graph)), "node")
        text = _as_text(live)
        where = f"It is in {saved}" if saved else "--reproducer FILE.onnx saves it"
        same = "does the same on the tensors that reach it" if results.trace.part else "does the same"
        lines += ["", *wrap(f"A model of {size} {same}. {where}{':' if text else '.'}")]
        lines += [f"  {line}" for line in (text or "").splitlines()]
    if live.differences and not live.failure:
        advice = (
            "If your adapter or release is the cause, `partition rules probe` measures rules for --rules."
        )
        lines += ["", *wrap(advice, style="dim")]
    return lines


def _differences(analysis: Analysis, live: LiveRun) -> dict[str, list[str]]:
    differences = dict(live.differences)
    predicted = [f"{hazard.node}: {hazard.code}" for hazard in analysis.errors if hazard.when == "run"]
    if predicted and live.results.status == "matches" and not live.results.awkward:
        differences["not seen"] = predicted
    return differences


def _headline(analysis: Analysis, live: LiveRun, differs: bool) -> list[str]:
    results, title = live.results, analysis.target.preferred.title
    if results.is_fault:
        fault = styled("gives wrong results" if results.status == "wrong" else "fails to run it", "error")
        return [fault, f" on {title}, as predicted." if was_foreseen(analysis, results) else f" on {title}."]
    if differs:
        return [styled("differs from", "warning"), " the prediction."]
    if not live.failure and (results.status in ("undecided", "not compared") or results.awkward):
        return ["places the nodes as predicted."]
    return [styled("agrees with", "good"), " the prediction."]


def _results_document(results: Results) -> dict[str, Any]:
    def named(node: NodeProto) -> dict[str, str]:
        return {"name": node.name, "op_type": node.op_type}

    trace = results.trace
    return {
        "status": results.status,
        "text": results.text,
        "input_sets": results.input_sets,
        "error": results.error,
        "tolerance": results.tolerance,
        "inputs": results.inputs,
        "node": trace.node and named(trace.node) | {"text": trace.text},
        "together_with": list(map(named, trace.together_with)),
        "amplifiers": list(map(named, trace.amplifiers)),
        "awkward": results.awkward and _results_document(results.awkward),
    }


def _results_lines(results: Results) -> list[Line]:
    if results.is_fault:
        return _fault_lines("error", results)
    if results.status == "not compared":
        return diagnostic("warning", "not-compared", f"its results were not compared: {results.text}")
    amplifiers = _names(results.trace.amplifiers)
    if results.status == "undecided":
        message = f"the run is not as on the CPU, and the cause was not found: {results.text}"
        return diagnostic("warning", "undecided", message, ("with", results.inputs), ("noise", amplifiers))
    if results.status == "rounding":
        message = f"{results.text}, but no node is wrong: the model amplifies rounding, or is random"
        return diagnostic("note", "rounding", message, ("with", results.inputs), ("at", amplifiers))
    sets = plural(results.input_sets, "input set")
    return wrap(
        f"Its results are the CPU's on {sets}, within {results.tolerance:g} of each output's size.", "  "
    )


def _fault_lines(severity: str, results: Results) -> list[Line]:
    trace, is_wrong = results.trace, results.status == "wrong"
    place = _names([trace.node]) if trace.node else "no node was found that does this in a session of its own"
    if is_wrong and trace.node:
        place += ", the first node that differs" + ("" if trace.text == results.text else f": {trace.text}")
    if trace.together_with:
        place += f"; the fault lies in it and the nodes before it: {_names(trace.together_with)}"
    return diagnostic(
        severity,
        "wrong-result" if is_wrong else "run",
        results.text if is_wrong else "it fails to run, and the CPU does not",
        ("says", "" if is_wrong else results.text),
        ("with", results.inputs),
        ("at", place),
    )


def _names(nodes: Iterable[NodeProto]) -> str:
    return some_names([f"{node.name} ({node.op_type})" for node in nodes], 140)


def _failure_lines(live: LiveRun) -> list[Line]:
    names = [f"{name} ({op_type})" for name, op_type in live.culprits]
    message = "it fails to load, and on the CPU alone too" if live.fails_on_cpu else "it fails to load"
    return diagnostic("error", "load", message, ("says", live.failure or ""), ("at", some_names(names, 140)))


def _placement(analysis: Analysis, live: LiveRun) -> str:
    real = live.observation
    counts = Counter(node["provider"] for node in real.nodes)
    providers = analysis.target.providers
    where = [
        f"{plural(counts[each.name], 'node')} on {each.title}" for each in providers if counts[each.name]
    ]
    cost = plural(len(real.copies), "copy node") if real.groups is None else plural(real.groups, "cluster")
    return f"It loads, with {', '.join(where)}, and {cost}." if where else f"It loads, with {cost}."


def _as_text(live: LiveRun) -> str | None:
    """In ONNX's text format, which every command reads. None if it is long, or still holds weights."""
    assert live.reproducer
    if any(map(is_deferred, all_tensors(live.reproducer.proto))):
        return None
    text = onnx.printer.to_text(live.reproducer.proto)
    with contextlib.suppress(onnx.parser.ParseError):  # The printer cannot spell every name.
        return text if len(text) <= _MOST_TEXT and onnx.parser.parse_model(text) else None
    return None
