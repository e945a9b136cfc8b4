"""The text that `split` prints."""

from collections.abc import Sequence

from onnx_partition.analysis.analysis import Copy, crossings_among, total_bytes
from onnx_partition.analysis.size_advice import size_advice
from onnx_partition.api.measure import Trial
from onnx_partition.api.split import SplitResult
from onnx_partition.cost.machine import Estimate
from onnx_partition.report.check import check_lines, device_warning
from onnx_partition.report.console import Line, styled, table, wrap
from onnx_partition.report.phrases import provider_title
from onnx_partition.splitting.plan import Plan
from onnx_partition.splitting.writing import stage_files
from onnx_partition.support.wording import (
    format_bytes,
    format_range,
    format_seconds,
    format_share,
    listed,
    operator_counts,
    plural,
)

_MOST_STAGES_SHOWN = 8


def split_lines(split: SplitResult) -> list[Line]:
    plan = split.plan
    despite = " all the same" if plan.advice.verdict != "split" and len(plan.stages) > 1 else ""
    written = [plural(len(plan.stages), "stage"), "pipeline.json", *([split.runner] if split.runner else [])]
    lines = [
        *wrap(plan.advice.text, _notice(split), "", style="bold"),
        "",
        *(_measured(split.trials) if split.trials else _estimated(split)),
        "",
        *wrap(f"Wrote {listed(written)} to {split.folder}{despite}"),
        *_stages(plan),
        "",
    ]
    if rewritten := split.rewritten:
        names = ", ".join(dict.fromkeys(change.rewrite for change in rewritten.changes))
        details = (f"; {change.rewrite}: {change.detail}" for change in rewritten.changes if change.detail)
        lines += wrap(names + "".join(details), "Rewritten first: ", "    ")
        lossy = any(change.lossy for change in rewritten.changes)
        lines += check_lines(rewritten.check, lossy=lossy, subject="Rewrites")
    lines += check_lines(split.check, subject="Stages")
    for note in (*plan.notes, *plan.analysis.notes):
        lines += wrap(note, [styled("note", "note"), ": "])
    return lines


def _notice(split: SplitResult) -> Line:
    """What the first line must say of the checks."""
    if seen := device_warning(split.check):
        return [styled(seen, "error"), " "]
    checks = [split.check, *([split.rewritten.check] if split.rewritten else [])]
    if any(check.status == "not checked" for check in checks):
        return [styled("Not checked.", "warning"), " "]
    return ""


def _measured(trials: Sequence[Trial]) -> list[Line]:
    rows, failures = [["", "stages", "copies", "measured time", "middle half", ""]], []
    for trial in trials:
        timing, counts = trial.timing, (str(len(trial.plan.stages)), str(len(trial.plan.crossings)))
        if timing.usable:
            times = format_seconds(timing.seconds), format_range(timing.low, timing.high)
            rows.append([timing.name, *counts, *times, styled("kept", "good") if trial.kept else ""])
        else:
            rows.append(
                [timing.name, *counts, styled("fails" if timing.failure else "wrong", "error"), "", ""]
            )
            failures += wrap(timing.failure or timing.check.reason, f"  {timing.name}: ", "    ", style="dim")
    adapters = dict.fromkeys(
        name for trial in trials if trial.timing.usable for name in trial.timing.adapters
    )
    ran_on = wrap(", ".join(adapters), "  Ran on: ", "    ", style="dim") if adapters else []
    return [*table(rows, "<>>>><"), *ran_on, *failures]


def _estimated(split: SplitResult) -> list[Line]:
    plan = split.plan
    given = split.rewritten.before if split.rewritten else plan

    def row(name: str, stages: int, copies: Sequence[Copy], estimate: Estimate | None) -> list[str]:
        crossings = crossings_among(copies)
        time = format_range(estimate.low, estimate.high) if estimate else styled("fails", "error")
        size = format_bytes(total_bytes(crossings)) if crossings else "-"
        return [name, str(stages), str(len(crossings)), size, str(len(copies) - len(crossings)), time]

    rows = [
        ["", "stages", "copies", "bytes", "feeds+fetches", "estimated time"],
        row("CPU only", 1, (), given.advice.cpu),
        row("default", 1, given.analysis.copies, given.advice.default),
        *([row("rewritten", 1, plan.analysis.copies, plan.advice.default)] if split.rewritten else []),
        row("this plan", len(plan.stages), plan.copies, plan.estimate),
    ]
    return [*table(rows, "<>>>>>"), *wrap(" ".join(_footnotes(plan)), "  ", style="dim")]


def _footnotes(plan: Plan) -> list[str]:
    notes = [f"Times are estimates for the profile {plan.advice.profile}; --measure times the candidates."]
    if plan.bound and plan.bound.crossings is not None:
        excess = len(plan.crossings) - plan.bound.crossings
        bound = (
            f"the minimum cut saves {plural(excess, 'copy')} more" if excess > 0 else "no plan copies less"
        )
        notes.append(f"With the heavy nodes on the device, {bound}.")
    elif plan.gap is not None:
        distance = f"is {format_share(plan.gap, 1) if plan.gap < 1 else f'{plan.gap:.0%}'} above"
        notes.append(
            f"The plan {distance if plan.gap > 1e-6 else 'equals'} the minimum cut, which none can beat."
        )
    if plan.analysis.decoder:
        notes.append(
            "These times count the key/value cache as copied in each run; `partition analyze` prices a "
            "decoder's steps with the cache on the device."
        )
    sizes = size_advice(plan.analysis, (*plan.analysis.crossings, *plan.crossings))
    return [*notes, f"{sizes[0].upper()}{sizes[1:]}."] if sizes else notes


def _stages(plan: Plan) -> list[Line]:
    """Every stage, or for a long chain the heaviest."""
    nodes, flops = plan.analysis.nodes, list(map(plan.flops, plan.stages))
    total = sum(flops)
    shown = sorted(sorted(range(len(flops)), key=lambda number: -flops[number])[:_MOST_STAGES_SHOWN])
    files = stage_files(plan)
    rows = [["file", "provider", "nodes", "work", "mostly"]]
    for number in shown:
        stage = plan.stages[number]
        operators = operator_counts((nodes[index].op_type for index in stage.nodes), limit=2)
        title = provider_title(stage.provider, release=False)
        rows.append(
            [files[number], title, f"{len(stage.nodes):,}", format_share(flops[number], total), operators]
        )
    lines = table(rows, "<<>><", fold=True)
    if hidden := len(flops) - len(shown):
        rest = format_share(total - sum(flops[number] for number in shown), total)
        lines += wrap(f"and {hidden} more, with {rest} of the work; --json lists them", "  ", style="dim")
    return lines
