"""The CI gate: holds an analysis against budgets and an earlier report, and says what got worse."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.analysis.document import FORMAT, Document
from onnx_partition.analysis.size_advice import size_advice
from onnx_partition.errors import InputError
from onnx_partition.support.text import check_format, read_json
from onnx_partition.support.wording import format_bytes, plural, some_names


@dataclass(frozen=True)
class GateResult:
    """Whether the demand of one flag is met."""

    flag: str
    passed: bool
    text: str


@dataclass(frozen=True)
class Baseline:
    """What the gate compares of one report."""

    providers: list[str]
    sizes: tuple[object, object]
    """The dims and shapes that were fixed: bytes are comparable only at the same ones."""
    crossings: int
    crossing_bytes: int | None
    fallback_nodes: int
    failures: Counter[str]
    causes: Counter[str]

    @classmethod
    def of(cls, document: Document) -> "Baseline":
        summary, target = document["summary"], document["target"]
        causes: Counter[str] = Counter()
        for cause in document["fallbacks"]:
            if not cause["harmless"]:
                causes[_name(cause)] += len(cause["nodes"]) + len(cause["copies"])
        return cls(
            [str(provider["label"]) for provider in target["providers"]],
            (target["dims"], target["shapes"]),
            int(summary["crossings"]),
            None if summary["crossing_bytes"] is None else int(summary["crossing_bytes"]),
            int(summary["fallback_nodes"]),
            Counter(_name(hazard) for hazard in document["hazards"] if hazard["severity"] == "error"),
            causes,
        )


def read_baseline(path: Path) -> Baseline:
    document = read_json(path)
    check_format(document, FORMAT, path)
    try:
        return Baseline.of(document)
    except (KeyError, TypeError, ValueError, OverflowError):
        raise InputError(f"{path}: not a report written by `partition analyze --json`") from None


def run_gate(
    analysis: Analysis,
    *,
    max_copies: int | None = None,
    max_copy_bytes: int | None = None,
    fail_on: Sequence[str] = (),
    baseline: Baseline | None = None,
) -> list[GateResult]:
    checks = []
    if max_copies is not None:
        count = len(analysis.crossings)
        text = f"{plural(count, 'copy')}; the limit is {max_copies:,}"
        checks.append(GateResult("--max-copies", count <= max_copies, text))
    if max_copy_bytes is not None:
        checks.append(_check_bytes(analysis, max_copy_bytes))
    checks += [_check_findings(analysis, kind) for kind in dict.fromkeys(fail_on)]
    if baseline is not None:
        checks.append(_check_baseline(baseline, Baseline.of(analysis.to_dict())))
    return checks


def _check_bytes(analysis: Analysis, limit: int) -> GateResult:
    """A budget that cannot be checked does not pass."""
    crossings = analysis.crossings
    known = sum(copy.bytes or 0 for copy in crossings)
    unknown = sum(copy.bytes is None for copy in crossings)
    if unknown and known <= limit:
        text = f"{plural(unknown, 'copy')} of unknown size; {size_advice(analysis, crossings)}"
        return GateResult("--max-copy-bytes", False, text)
    copied, allowed = _distinct_sizes(known, limit)
    text = f"{'at least ' if unknown else ''}{copied} copied; the limit is {allowed}"
    return GateResult("--max-copy-bytes", known <= limit, text)


def _check_findings(analysis: Analysis, kind: str) -> GateResult:
    codes = [hazard.code for hazard in analysis.errors]
    if kind == "warning":
        codes += [fallback.code for fallback in analysis.fallbacks if not fallback.harmless]
        codes += [hazard.code for hazard in analysis.hazards if hazard.severity == "warning"]
    text = f"found {some_names(list(dict.fromkeys(codes)), 200)}" if codes else "found none"
    return GateResult(f"--fail-on {kind}", not codes, text)


def _check_baseline(before: Baseline, now: Baseline) -> GateResult:
    if before.providers != now.providers:
        raise InputError(
            f"the baseline is for {','.join(before.providers)}, not {','.join(now.providers)}; "
            "give the same --providers, or write a new baseline"
        )
    if before.sizes != now.sizes:
        raise InputError("the baseline has another --dim or --shape; give the same, or write a new baseline")
    worse = list(_regressions(before, now))
    if not worse:
        if before.crossing_bytes is None and now.crossings:
            return GateResult("--baseline", True, "nothing got worse; bytes were not compared")
        return GateResult("--baseline", True, "nothing got worse")
    if grown := now.causes - before.causes:
        worse.append(f"new or grown causes: {some_names(list(grown), 200)}")
    return GateResult("--baseline", False, "; ".join(worse))


def _regressions(before: Baseline, now: Baseline) -> Iterator[str]:
    if failures := now.failures - before.failures:
        yield f"new failures: {some_names(list(failures), 200)}"
    if now.crossings > before.crossings:
        yield f"copies rose from {before.crossings:,} to {now.crossings:,}"
    if before.crossing_bytes is not None:
        if now.crossing_bytes is None:
            yield f"copied bytes went from {format_bytes(before.crossing_bytes)} to unknown"
        elif now.crossing_bytes > before.crossing_bytes:
            earlier, later = _distinct_sizes(before.crossing_bytes, now.crossing_bytes)
            yield f"copied bytes rose from {earlier} to {later}"
    if now.fallback_nodes > before.fallback_nodes:
        yield f"nodes that fall back rose from {before.fallback_nodes:,} to {now.fallback_nodes:,}"


def _distinct_sizes(first: int, second: int) -> tuple[str, str]:
    """Rounded, unless rounding would hide that they differ."""
    if first != second and format_bytes(first) == format_bytes(second):
        return f"{first:,} B", f"{second:,} B"
    return format_bytes(first), format_bytes(second)


def _name(entry: Document) -> str:
    return f"{entry['op_type']} [{entry['code']}]" if entry["op_type"] else f"[{entry['code']}]"
