"""`split --measure`: runs the candidates on this machine, and keeps the fastest."""

import contextlib
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from onnx_partition.errors import MachineError
from onnx_partition.live.timing import Entrant, Timing, fastest, time_interleaved
from onnx_partition.plan.advice import Verdict
from onnx_partition.plan.candidates import Candidate
from onnx_partition.plan.plan import Plan
from onnx_partition.plan.writing import session_setup, write_plan
from onnx_partition.providers.target import Target
from onnx_partition.runtime.providers import find_provider
from onnx_partition.runtime.sessions import ProviderUnavailable
from onnx_partition.runtime.text import StrPath
from onnx_partition.runtime.values import Value
from onnx_partition.runtime.worker import WorkerEngine

_SECONDS_TO_START = 300


@dataclass(frozen=True)
class Trial:
    plan: Plan
    timing: Timing
    kept: bool


def check_providers(target: Target, workers: Mapping[str, StrPath]) -> None:
    """Without its provider every candidate but the CPU would fail, and the CPU would seem to have won."""
    pythons = {find_provider(key).key: path for key, path in workers.items()}
    for provider in (provider for provider in target.providers if not provider.is_cpu):
        python, (options, _) = pythons.get(provider.key, target.python), session_setup(provider)
        engine = WorkerEngine(find_provider(provider.key), options, 0, python, _SECONDS_TO_START)
        try:
            with contextlib.closing(engine):
                engine.check_provider()
        except ProviderUnavailable as error:
            raise MachineError(
                f"--measure runs the model, but {error}. Or name another environment's Python "
                f"(--python {provider.key}=PATH)"
            ) from None


def keep_fastest(
    candidates: Sequence[Candidate],
    folder: Path,
    feeds: Mapping[str, Value],
    workers: Mapping[str, StrPath],
    tolerance: float | None,
    progress: Callable[[str], None],
) -> tuple[Plan, tuple[Trial, ...]]:
    """Leaves the winner's files in the empty `folder`. The candidates start with CPU only and the default."""
    entrants = []
    for number, candidate in enumerate(candidates):
        progress(f"Writing candidate {number + 1} of {len(candidates)}")
        entrants.append(Entrant(candidate.name, folder / str(number)))
        entrants[-1].path.mkdir()
        write_plan(candidate.plan, entrants[-1].path)
    python = candidates[0].plan.analysis.target.python
    timings = time_interleaved(
        entrants, feeds, python=python, workers=workers, tolerance=tolerance, race=True, progress=progress
    )
    default = timings[min(1, len(timings) - 1)]
    best = fastest(timings, default)
    if not best.usable:
        raise MachineError(f"--measure found no candidate that runs; on the CPU: {timings[0].failure}")
    winner = timings.index(best)
    for file in list(entrants[winner].path.iterdir()):
        file.rename(folder / file.name)
    for entrant in entrants:
        shutil.rmtree(entrant.path)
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
