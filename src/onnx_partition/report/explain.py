"""What `partition explain` prints."""

from dataclasses import asdict
from typing import Any

from onnx_partition.api.explain import ExplainedSession, Explanation
from onnx_partition.explain.causes import SeenCause
from onnx_partition.explain.record import Record
from onnx_partition.pipeline.providers import PROVIDERS
from onnx_partition.report.analyze import analysis_lines
from onnx_partition.report.console import Line, diagnostic, note_lines, styled, table, wrap
from onnx_partition.report.diagnoses import diagnosis_documents, diagnosis_lines
from onnx_partition.report.explain_node import node_document, node_lines
from onnx_partition.support.wording import (
    format_bytes,
    format_seconds,
    format_share,
    operator_counts,
    plural,
    some_names,
)

FORMAT = 1
_MOST_SESSIONS, _MOST_CAUSES, _MOST_COPIES, _MOST_NODES = 3, 5, 5, 3
_NAMES_WIDTH = 70
_WORTH_CURING = 0.05
_TITLES = {known.name: known.title for known in PROVIDERS.values()}
_UNKNOWN = (
    "Nothing in this text is known. For placement, give a log written with log_severity_level = 0, or the "
    "JSON of enable_profiling. For a failure, `partition doctor` checks the machine, and "
    "`partition analyze MODEL --live` the model."
)


def is_empty(explanation: Explanation) -> bool:
    analysis = explanation.analysis
    return not (
        explanation.sessions or explanation.diagnoses or explanation.nodes or (analysis and analysis.errors)
    )


def explanation_document(explanation: Explanation) -> dict[str, Any]:
    report = explanation.analysis.to_dict() if explanation.analysis else {}
    return {
        "format": FORMAT,
        "diagnoses": diagnosis_documents(explanation.diagnoses),
        "sessions": [_session_document(session) for session in explanation.sessions],
        "nodes": [node_document(asked, report) for asked in explanation.nodes],
        "hazards": report.get("hazards", []),
        "notes": list(explanation.notes),
    }


def explanation_lines(explanation: Explanation, everything: bool) -> list[Line]:
    if is_empty(explanation):
        return wrap(_UNKNOWN)
    analysis, sessions, nodes = explanation.analysis, explanation.sessions, explanation.nodes
    lines = diagnosis_lines(explanation.diagnoses)
    for number, session in enumerate(sessions if everything else sessions[:_MOST_SESSIONS], 1):
        lines.append("")
        if len(sessions) > 1:
            lines.append([styled(f"ExplainedSession {number} of {len(sessions)}", "bold")])
        lines += _session_lines(session, everything)
    if analysis:
        for asked in nodes if everything else nodes[:_MOST_NODES]:
            lines += ["", *node_lines(asked, analysis)]
        # Where the text itself names no node, the prediction stands in.
        if not nodes and not any(session.record.counts for session in sessions):
            lines += ["", [styled("Predicted", "bold")], *analysis_lines(analysis, everything=everything)]
    if not everything:
        lines += _more(len(sessions) - _MOST_SESSIONS, "session") + _more(len(nodes) - _MOST_NODES, "node")
    return [*lines, *note_lines(explanation.notes)][1:]


def _more(count: int, noun: str) -> list[Line]:
    return ["", f"And {plural(count, f'more {noun}')}; --all shows them."] if count > 0 else []


def _session_document(session: ExplainedSession) -> dict[str, Any]:
    record = session.record
    return {
        "providers": [
            {"provider": name, "nodes": count, "seconds": _seconds_on(record, name)}
            for name, count in record.counts.items()
        ],
        "runs": record.runs,
        "seconds": record.seconds,
        "copy_count": record.copy_count,
        "copies": [asdict(copy) for copy in record.copies],
        "fallbacks": [
            cause.why._asdict()
            | {"nodes": [{"name": n.name, "op_type": n.op_type, "seconds": n.seconds} for n in cause.nodes]}
            for cause in session.causes
        ],
        "notes": list(record.notes),
    }


def _session_lines(session: ExplainedSession, everything: bool) -> list[Line]:
    record, causes = session.record, session.causes
    lines = wrap(_verdict(session), style="bold")
    if record.counts:
        lines += ["", *(_time_table(record) if record.runs else _count_table(record))]
    if record.copies:
        lines += ["", *_copy_lines(record, everything)]
    shown = causes if everything else causes[:_MOST_CAUSES]
    for cause in shown:
        lines += ["", *_cause_lines(cause, record, everything)]
    lines += _more(len(causes) - len(shown), "cause")
    if record.runs and not record.is_cpu_only:
        caveat = "A GPU node's time is mostly that of queueing its work. A download also waits for that work"
        lines += ["", *wrap(f"{caveat}, so its time is the most that removing it can save.", style="dim")]
    return lines + note_lines(record.notes)


def _verdict(session: ExplainedSession) -> str:
    record = session.record
    copies = plural(record.copy_count, "copy node") if record.copy_count else "no copy node"
    if not record.counts:
        if record.copy_count:
            return f"The session has {copies}, so some of its work moves between the CPU and the GPU."
        return "Some nodes are on the CPU. ONNX Runtime also says so of harmless shape arithmetic."
    if record.is_cpu_only:
        return (
            "All on the CPU: no other provider was asked for, or it did not start (see `partition doctor`)."
        )
    fallen = [node for cause in session.causes if not cause.is_harmless for node in cause.nodes]
    if not fallen and not record.copy_count:
        if record.copy_count is None:
            return "The log ends before it shows the placement."
        but = " but harmless shape arithmetic" if session.causes else ""
        return f"Nothing fell back{but}, and nothing is copied."
    text = f"{plural(len(fallen), 'node')} fell back to the CPU" if fallen else "No work fell back to the CPU"
    text += "." if record.copy_count is None else f", {'with' if fallen else 'yet there is'} {copies}."
    if record.seconds:
        cost = sum(node.seconds or 0 for node in fallen) + sum(copy.seconds or 0 for copy in record.copies)
        text += f" That takes {format_seconds(cost)} of a run's {format_seconds(record.seconds)}"
        # The profiler's own time pads a run, so the nodes are the fairer measure.
        small = cost < sum(node.seconds or 0 for node in record.nodes) * _WORTH_CURING
        text += f" ({format_share(cost, record.seconds)}){', so a cure would gain little' if small else ''}."
    return text


def _title(provider: str) -> str:
    return _TITLES.get(provider, provider.removesuffix("ExecutionProvider"))


def _seconds_on(record: Record, provider: str) -> float | None:
    return (
        sum(node.seconds or 0 for node in record.nodes if node.provider == provider) if record.runs else None
    )


def _count_table(record: Record) -> list[Line]:
    rows = [[_title(name), f"{count:,}" if count else "-"] for name, count in record.counts.items()]
    return table([["placed on", "nodes, after fusing"], *rows], "<>")


def _time_table(record: Record) -> list[Line]:
    parts = [(_title(name), count, _seconds_on(record, name) or 0) for name, count in record.counts.items()]
    for label, direction in (("uploads", "to_device"), ("downloads", "to_host")):
        if copies := [copy for copy in record.copies if copy.direction == direction]:
            size = format_bytes(sum(copy.bytes or 0 for copy in copies))
            parts.append((f"{label} ({size})", len(copies), sum(copy.seconds or 0 for copy in copies)))
    timed = sum(seconds for _, _, seconds in parts)
    total = max(record.seconds or 0, timed)
    if total > timed:
        parts.append(("inputs, outputs, waiting, profiling", 0, total - timed))
    rows = [
        [label, f"{count:,}" if count else "", format_seconds(seconds), format_share(seconds, total)]
        for label, count, seconds in parts
    ]
    heading = f"the median of {record.runs:,} runs" if record.runs > 1 else "one run"
    return table([[heading, "nodes", "time", "share"], *rows], "<>>>")


def _copy_lines(record: Record, everything: bool) -> list[Line]:
    ranked = sorted(record.copies, key=lambda copy: -(copy.seconds or 0))
    shown = ranked if everything else ranked[:_MOST_COPIES]
    rows = [["copy", "direction", *(("size", "time") if record.runs else ())]]
    for copy in shown:
        figures = (format_bytes(copy.bytes), format_seconds(copy.seconds or 0)) if record.runs else ()
        rows.append([copy.name, "to CPU" if copy.direction == "to_host" else "to GPU", *figures])
    more = [f"  and {len(ranked) - len(shown):,} more"] if shown != ranked else []
    return [*table(rows, "<<>>"[: len(rows[0])]), *more]


def _cause_lines(cause: SeenCause, record: Record, everything: bool) -> list[Line]:
    why, names = cause.why, [node.name for node in cause.nodes if node.name and not cause.is_harmless]
    place = ", ".join(names) if everything else some_names(names, _NAMES_WIDTH)
    cost = f"{format_seconds(cause.seconds)} a run" if record.runs else ""
    cure = f"{why.help} (rewrite: {why.rewrite})" if why.rewrite else why.help
    message = f"{operator_counts(node.op_type for node in cause.nodes)}: {why.reason}"
    severity = "note" if cause.is_harmless or why.code == "shapes" else "warning"
    return diagnostic(severity, why.code, message, ("at", place), ("cost", cost), ("help", cure))
