"""The CI gate: holds an analysis against budgets and an earlier report, and says what got worse."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from onnx_partition.analysis.analysis import CPU, Analysis, Copy, crossings_among
from onnx_partition.analysis.document import Document
from onnx_partition.analysis.size_advice import size_advice
from onnx_partition.analysis.waivers import Waived, Waiver, waive
from onnx_partition.errors import InputError
from onnx_partition.support.text import check_format, read_json
from onnx_partition.support.wording import format_bytes, plural, some_names

SEVERAL_FORMAT = 2
"""Of the JSON that holds several reports, each of format 1."""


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

    model: str
    path: str | None
    spec: str | None
    """These two tell it from the other reports in its file."""

    @classmethod
    def of(cls, document: Document, waivers: Sequence[Waiver] = ()) -> "Baseline":
        summary, target, waived = document["summary"], document["target"], waive(document, waivers)
        causes: Counter[str] = Counter()
        for cause in document["fallbacks"]:
            if not cause["harmless"]:
                causes[_name(cause)] += len({*cause["nodes"]} - waived.nodes)
                causes[_name(cause)] += len({*cause["copies"]} - waived.copies)
        crossings, size = int(summary["crossings"]), summary["crossing_bytes"]
        if waived.copies:
            sizes = [
                copy["bytes"]
                for index, copy in enumerate(document["copies"])
                if index not in waived.copies and copy["kind"] not in ("feed", "fetch")
            ]
            crossings, size = len(sizes), None if None in sizes else sum(sizes)
        hazards = [hazard for index, hazard in enumerate(document["hazards"]) if index not in waived.hazards]
        return cls(
            [str(provider["label"]) for provider in target["providers"]],
            (target["dims"], target["shapes"]),
            crossings,
            None if size is None else int(size),
            int(summary["fallback_nodes"])
            - sum(document["nodes"][i]["provider"] == CPU for i in waived.nodes),
            Counter(_name(hazard) for hazard in hazards if hazard["severity"] == "error"),
            causes,
            document.get("model", ""),
            document.get("path"),
            document.get("spec"),
        )


def read_baselines(path: Path, waivers: Sequence[Waiver] = ()) -> list[Baseline]:
    """The one report in a file, or each of several."""
    document = read_json(path)
    check_format(document, SEVERAL_FORMAT, path)
    try:
        reports = document["reports"] if document["format"] == SEVERAL_FORMAT else [document]
        return [Baseline.of(report, waivers) for report in reports]
    except (KeyError, IndexError, TypeError, ValueError, OverflowError):
        raise InputError(f"{path}: not a report written by `partition analyze --json`") from None


def run_gate(
    analysis: Analysis,
    *,
    max_copies: int | None = None,
    max_copy_bytes: int | None = None,
    fail_on: Sequence[str] = (),
    baseline: Baseline | None = None,
    waivers: Sequence[Waiver] = (),
) -> list[GateResult]:
    """What the waivers cover counts in no check. The baseline must have been read with the same."""
    waived = waive(analysis.to_dict(), waivers) if waivers else Waived()
    crossings = crossings_among(copy for i, copy in enumerate(analysis.copies) if i not in waived.copies)
    spared = len(analysis.crossings) - len(crossings)
    besides = f", besides {plural(spared, 'copy')} waived" if spared else ""
    checks = []
    if max_copies is not None:
        text = f"{plural(len(crossings), 'copy')}{besides}; the limit is {max_copies:,}"
        checks.append(GateResult("--max-copies", len(crossings) <= max_copies, text))
    if max_copy_bytes is not None:
        checks.append(_check_bytes(analysis, crossings, max_copy_bytes, besides))
    checks += [_check_findings(analysis, kind, waived) for kind in dict.fromkeys(fail_on)]
    if baseline is not None:
        checks.append(_check_baseline(baseline, Baseline.of(analysis.to_dict(), waivers)))
    return checks


def _check_bytes(analysis: Analysis, crossings: Sequence[Copy], limit: int, besides: str) -> GateResult:
    """A budget that cannot be checked does not pass."""
    known = sum(copy.bytes or 0 for copy in crossings)
    unknown = sum(copy.bytes is None for copy in crossings)
    if unknown and known <= limit:
        text = f"{plural(unknown, 'copy')} of unknown size; {size_advice(analysis, crossings)}"
        return GateResult("--max-copy-bytes", False, text)
    copied, allowed = _distinct_sizes(known, limit)
    text = f"{'at least ' if unknown else ''}{copied} copied{besides}; the limit is {allowed}"
    return GateResult("--max-copy-bytes", known <= limit, text)


def _check_findings(analysis: Analysis, kind: str, waived: Waived) -> GateResult:
    hazards = [(each, index in waived.hazards) for index, each in enumerate(analysis.hazards)]
    found = [(each.code, is_waived) for each, is_waived in hazards if each.severity == "error"]
    if kind == "warning":
        causes = enumerate(analysis.fallbacks)
        found += [(each.code, index in waived.fallbacks) for index, each in causes if not each.harmless]
        found += [(each.code, is_waived) for each, is_waived in hazards if each.severity == "warning"]
    if codes := [code for code, is_waived in found if not is_waived]:
        return GateResult(f"--fail-on {kind}", False, f"found {some_names(list(dict.fromkeys(codes)), 200)}")
    return GateResult(f"--fail-on {kind}", True, "found only what is waived" if found else "found none")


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
