"""`split --measure`: runs the candidates on this machine, and keeps the fastest."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from onnx_partition.errors import MachineError
from onnx_partition.measure.timing import TimedModel, Timing, fastest, time_interleaved
from onnx_partition.pipeline.values import Value
from onnx_partition.splitting.advice import Verdict
from onnx_partition.splitting.candidates import Candidate
from onnx_partition.splitting.plan import Plan
from onnx_partition.splitting.writing import write_plan
from onnx_partition.support.text import StrPath


@dataclass(frozen=True)
class Trial:
    plan: Plan
    timing: Timing
    kept: bool


def keep_fastest(
    candidates: Sequence[Candidate],
    folder: Path,
    feeds: Mapping[str, Value],
    workers: Mapping[str, StrPath],
    tolerance: float | None,
    progress: Callable[[str], None],
    provenance: Callable[[Plan], str] = lambda _: "",
) -> tuple[Plan, tuple[Trial, ...]]:
    """Leaves the winner's files in the empty `folder`. The candidates start with CPU only and the default."""
    timed = []
    for number, candidate in enumerate(candidates):
        progress(f"Writing the candidates, step {number + 1} of {len(candidates)}")
        timed.append(TimedModel(candidate.name, folder / str(number)))
        timed[-1].path.mkdir()
        write_plan(candidate.plan, timed[-1].path, provenance=provenance(candidate.plan))
    python = candidates[0].plan.analysis.target.python
    timings = time_interleaved(
        timed, feeds, python=python, workers=workers, tolerance=tolerance, drop_slow=True, progress=progress
    )
    default = timings[min(1, len(timings) - 1)]
    best = fastest(timings, default)
    if not best.usable:
        raise MachineError(f"--measure found no candidate that runs; on the CPU: {timings[0].failure}")
    winner = timings.index(best)
    for file in list(timed[winner].path.iterdir()):
        file.rename(folder / file.name)
    for each in timed:
        shutil.rmtree(each.path)
    plan = candidates[winner].plan
    verdict, text = _judge(plan, best, default)
    trials = (
        Trial(each.plan, timing, timing is best) for each, timing in zip(candidates, timings, strict=True)
    )
    return replace(plan, advice=replace(plan.advice, verdict=verdict, text=text)), tuple(trials)


def _judge(plan: Plan, best: Timing, default: Timing) -> tuple[Verdict, str]:
    if best is default:
        finding = "nothing was measurably faster than the model as it is"
    elif default.usable:
        finding = f"measured here, it takes {best.seconds / default.seconds:.2g} times the default's time"
    else:
        finding = f"it is the fastest here, and the default {'fails' if default.failure else 'is wrong'}"
    first, *others = plan.stages
    if others or first.config:
        return "split", f"Split it: {finding}."
    if first.provider.is_cpu:
        return "cpu", f"Stay on the CPU: {finding}."
    return (
        "keep",
        f"Don't split: {finding}." if best is default else f"Keep it whole ({best.name}): {finding}.",
    )
