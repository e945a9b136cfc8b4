"""`bench --suite`: calibrates, times small models of our own, and holds the advice against those times."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.analysis.simulate import simulate
from onnx_partition.api.bench import CPU_ONLY, DEFAULT, REWRITTEN, SPLIT, Bench, bench, calibrate
from onnx_partition.cost.profiles import Profile
from onnx_partition.doctor.installed import installed_options
from onnx_partition.errors import InputError
from onnx_partition.measure.suite_models import SUITE, SuiteModel
from onnx_partition.measure.timing import Timing
from onnx_partition.measure.verdicts import Judgement, holds_against, judge
from onnx_partition.model.io.files import read_model
from onnx_partition.providers.target import make_target
from onnx_partition.splitting.advice import advise
from onnx_partition.support.text import StrPath

_LARGE_BATCH = 16
_MOST_SECONDS_A_RUN = 0.25


@dataclass(frozen=True)
class Case:
    """One model at one batch size."""

    name: str
    batch: int
    analysis: Analysis
    bench: Bench
    built_in: Judgement
    calibrated: Judgement

    def timing(self, name: str) -> Timing | None:
        return _named(self.bench.timings, name)

    @property
    def rewrite_holds(self) -> bool | None:
        """Whether the rewritten model is right and not clearly slower; None if no rewrite was kept."""
        rewritten, default = self.timing(REWRITTEN), self.timing(DEFAULT)
        return holds_against(rewritten, [default]) if rewritten and default else None


@dataclass(frozen=True)
class Suite:
    profile: Profile
    cases: tuple[Case, ...]


def run_suite(
    output: Path,
    *,
    seconds: float = 2.0,
    force: bool = False,
    workers: Mapping[str, StrPath] | None = None,
    progress: Callable[[str], None],
    **options: Any,
) -> Suite:
    """Writes a profile, as `calibrate` does. A large batch is timed only where a run would be short."""
    if options.get("dims") or options.get("shapes"):
        raise InputError("--suite times models of its own, so it takes no --dim and no --shape")
    profile = calibrate(output, seconds=seconds, force=force, workers=workers, progress=progress, **options)
    options, _ = installed_options(options, workers)
    cases = []
    for number, model in enumerate(SUITE, 1):

        def report(text: str, step: str = f"Model {number} of {len(SUITE)}") -> None:
            progress(f"{step}: {text}")

        cases.append(time_case(model, 1, output, seconds, workers, report, options))
        slowest = max((each.seconds for each in cases[-1].bench.timings if not each.failure), default=0)
        if slowest * _LARGE_BATCH <= _MOST_SECONDS_A_RUN:
            cases.append(time_case(model, _LARGE_BATCH, output, seconds, workers, report, options))
    return Suite(profile, tuple(cases))


def time_case(
    model: SuiteModel,
    batch: int,
    profile: StrPath,
    seconds: float,
    workers: Mapping[str, StrPath] | None,
    progress: Callable[[str], None],
    options: Mapping[str, Any],
) -> Case:
    with tempfile.TemporaryDirectory(prefix="partition-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(model.proto(batch).SerializeToString())
        analysis = simulate(read_model(path), make_target(**options))
        timed = bench(
            [path],
            seconds=seconds,
            device=profile,
            workers=workers,
            float16=True,
            progress=progress,
            **options,
        )
    cpu, default, split = (_named(timed.timings, name) for name in (CPU_ONLY, DEFAULT, SPLIT))
    assert cpu and default
    built_in, calibrated = (
        judge(advise(analysis, device), cpu, default, split) for device in (None, profile)
    )
    return Case(model.name, batch, analysis, timed, built_in, calibrated)


def _named(timings: Sequence[Timing], name: str) -> Timing | None:
    """A `split for copies` passes for the split."""
    return next((timing for timing in timings if timing.name.startswith(name)), None)
