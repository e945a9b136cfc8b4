"""What `partition bench --suite` prints."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from onnx_partition.api.bench import CPU_ONLY, DEFAULT, FLOAT16, REWRITTEN, SPLIT
from onnx_partition.api.suite import Case, Suite
from onnx_partition.measure.timing import Timing
from onnx_partition.measure.verdicts import Judgement
from onnx_partition.report.bench import (
    NOISY,
    bench_document,
    is_noisy,
    profile_document,
    profile_lines,
    timing_faults,
)
from onnx_partition.report.console import Line, paragraphs, styled, table, wrap
from onnx_partition.report.phrases import provider_title
from onnx_partition.support.wording import format_seconds

_FORMS = (CPU_ONLY, DEFAULT, REWRITTEN, FLOAT16, SPLIT)


def suite_document(suite: Suite, path: Path) -> dict[str, Any]:
    return profile_document(suite.profile, path) | {"cases": [_case_document(case) for case in suite.cases]}


def suite_lines(suite: Suite, path: Path) -> list[Line]:
    cases, first = suite.cases, suite.cases[0].bench
    title = f"{provider_title(first.target.preferred, release=False)}, ONNX Runtime {first.runtime}"
    adapters = dict.fromkeys(name for case in cases for each in case.bench.timings for name in each.adapters)
    times = [["model", "batch", *_FORMS]]
    times += [[case.name, str(case.batch), *(_time(case.timing(form)) for form in _FORMS)] for case in cases]
    verdicts = [
        ["model", "batch", "copies", "built-in profile", "calibrated", "rewrite"],
        *map(_verdicts, cases),
    ]
    rewrites = _count(case.rewrite_holds for case in cases)
    totals = [
        _total("the built-in profile", [case.built_in for case in cases]),
        _total("the calibrated one", [case.calibrated for case in cases]),
        f"Rewrites that were right and not measurably slower: {rewrites}.",
    ]
    if suite.profile.device.gflops < suite.profile.cpu.gflops:
        totals.append(
            "This device computes more slowly than the CPU. If it is software, it says nothing of a GPU."
        )
    totals += [
        f"{case.name}, batch {case.batch}: {note}"
        for case in cases
        for note in case.bench.notes
        if FLOAT16 in note
    ]
    if any(is_noisy(case.bench) for case in cases):
        totals.append(NOISY)
    faults = [
        line for case in cases for line in timing_faults(case.bench, f"{case.name}, batch {case.batch}, ")
    ]
    return paragraphs(
        wrap(", ".join([title, *adapters]), style="bold"),
        table(times, "<>>>>>>"),
        table(verdicts, "<>><<<"),
        [line for total in totals for line in wrap(total)] + faults,
        profile_lines(suite.profile, path),
    )


def _case_document(case: Case) -> dict[str, Any]:
    judgements = {
        key: {"advice": each.advice.to_dict(), "holds": each.holds, "in_range": list(each.in_range)}
        for key, each in (("built_in", case.built_in), ("calibrated", case.calibrated))
    }
    own = {"model": case.name, "batch": case.batch, "crossings": len(case.analysis.crossings)}
    return bench_document(case.bench) | own | judgements | {"rewrite_holds": case.rewrite_holds}


def _time(timing: Timing | None) -> str:
    if timing is None:
        return "-"
    if not timing.usable:
        return styled("fails" if timing.failure else "differs", "error")
    return format_seconds(timing.seconds)


def _verdicts(case: Case) -> list[str]:
    advised = (_outcome(each.holds, f"{each.advice.verdict}: ") for each in (case.built_in, case.calibrated))
    rewrite = "-" if case.rewrite_holds is None else _outcome(case.rewrite_holds)
    return [case.name, str(case.batch), str(len(case.analysis.crossings)), *advised, rewrite]


def _outcome(holds: bool | None, opening: str = "") -> str:
    if holds is None:
        return f"{opening}not timed"
    return styled(f"{opening}holds", "good") if holds else styled(f"{opening}wrong", "error")


def _total(profile: str, judgements: Sequence[Judgement]) -> str:
    verdicts = _count(each.holds for each in judgements)
    estimates = _count(within for each in judgements for within in each.in_range)
    return f"With {profile}, {verdicts} verdicts hold, and {estimates} times lie in their estimated range."


def _count(outcomes: Iterable[bool | None]) -> str:
    known = [outcome for outcome in outcomes if outcome is not None]
    return f"{sum(known)} of {len(known)}"
