"""`bench`: times a model on this machine as it is, on the CPU alone, rewritten and split."""

import itertools
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from onnx_partition.api.files import protect_files
from onnx_partition.api.rewrite import rewrite
from onnx_partition.api.split import split
from onnx_partition.cost.profiles import Profile, save_profile
from onnx_partition.doctor.installed import installed_options
from onnx_partition.errors import CheckError, InputError, MachineError
from onnx_partition.measure.calibration import measure_profile
from onnx_partition.measure.timing import TimedModel, Timing, check_timing_options, time_interleaved
from onnx_partition.model.io.files import Model, read_model
from onnx_partition.model.io.text import TEXT_SUFFIXES
from onnx_partition.model.io.writing import save_model
from onnx_partition.pipeline.feeds import read_feeds
from onnx_partition.pipeline.manifest_file import read_manifest
from onnx_partition.pipeline.values import Values
from onnx_partition.providers.target import Target, adapter_options, make_target
from onnx_partition.support.safe_writing import staged_file
from onnx_partition.support.text import StrPath
from onnx_partition.verify.checker import Checker
from onnx_partition.verify.inputs.for_pipeline import candidate_feeds

CPU_ONLY, DEFAULT, REWRITTEN, FLOAT16, SPLIT = "CPU only", "default", "rewritten", "float16", "split"
_INPUT_TRIES = 6


@dataclass(frozen=True)
class Bench:
    model: str
    target: Target
    runtime: str
    timings: tuple[Timing, ...]
    """The first is what the others' outputs and times are held against."""
    feeds: Values
    generated: bool
    notes: tuple[str, ...]


def bench(
    paths: Sequence[Path],
    *,
    inputs: Path | None = None,
    seconds: float = 2.0,
    tolerance: float | None = None,
    device: StrPath | None = None,
    workers: Mapping[str, StrPath] | None = None,
    float16: bool = False,
    progress: Callable[[str], None],
    **options: Any,
) -> Bench:
    """Times the first path against the others; a lone model, against its own rewrite and split.

    With `float16`, that model is also timed as `--allow float16` writes it.
    """
    check_timing_options(seconds, tolerance)
    sources = [read_manifest(path) if path.is_dir() else read_model(path) for path in paths]
    first, adapters = sources[0], adapter_options(options.get("providers") or list(workers or ()))
    if not any(isinstance(source, Model) for source in sources):
        options = {"providers": "cpu", **options}  # Each stage names its own.
    progress("Starting the provider")
    options, runtime = installed_options(options, workers)
    target = make_target(**options)
    notes: list[str] = []
    with tempfile.TemporaryDirectory(prefix="partition-", ignore_cleanup_errors=True) as name:
        scratch, timed = Path(name), []
        for number, (path, source) in enumerate(zip(paths, sources, strict=True)):
            if not isinstance(source, Model):
                timed.append(TimedModel(str(path), path, provider_options=adapters))
                continue
            is_text = path.suffix.lower() in TEXT_SUFFIXES
            file = save_model(source, scratch / f"{number}.onnx")[0] if is_text else path
            if not number:
                timed.append(TimedModel(CPU_ONLY, file, target.only(target.cpu)))
            if number or not target.preferred.is_cpu:
                timed.append(TimedModel(str(path) if number else DEFAULT, file, target))
        progress("Making the inputs")
        candidates: Iterable[Values]
        if isinstance(first, Model):
            with Checker(
                first, inputs=inputs, dims=target.dims, shapes=target.shapes, python=target.python
            ) as checker:
                candidates = [checker.feeds()]
        elif inputs:
            candidates = [read_feeds(inputs, first.inputs, first.overridable)]
        else:
            candidates = itertools.islice(candidate_feeds(paths[0], target.dims, target.shapes), _INPUT_TRIES)
        if target.preferred.is_cpu and isinstance(first, Model):
            notes.append("No other provider runs here, so the default is the CPU; see `partition doctor`.")
        elif len(paths) == 1 and isinstance(first, Model):
            timed += _variants(first, scratch, options, device, notes, progress)
            if float16:
                timed += _in_float16(first, scratch, options, notes, progress)
        measure = partial(
            time_interleaved, timed, python=target.python, workers=workers, seconds=seconds,
            tolerance=tolerance, progress=progress,
        )  # fmt: skip
        feeds, timings = _first_that_runs(candidates, measure)
    if all(timing.failure for timing in timings):
        raise MachineError(f"nothing could be timed: {timings[0].name} {timings[0].failure}")
    return Bench(paths[0].name, target, runtime, tuple(timings), feeds, inputs is None, tuple(notes))


def _first_that_runs(
    candidates: Iterable[Values], measure: Callable[[Values], list[Timing]]
) -> tuple[Values, list[Timing]]:
    """A pipeline comes without its model, so only a run shows which generated sizes it takes."""
    tried = []
    for feeds in candidates:
        timings = measure(feeds)
        if timings[0].failure is None or timings[0].load_seconds is None:
            return feeds, timings
        tried.append((feeds, timings))
    if not tried:
        raise InputError("the inputs are too large to generate; give --inputs FILE.npz")
    return tried[0]


def _variants(
    model: Model,
    scratch: Path,
    options: dict[str, Any],
    device: StrPath | None,
    notes: list[str],
    progress: Callable[[str], None],
) -> list[TimedModel]:
    """Those that differ from the default and from CPU only. Their outputs are checked as they are timed."""
    timed, target = [], make_target(**options)
    try:
        if rewrite(model, scratch / "rewritten.onnx", check=False, progress=progress, **options).changes:
            timed.append(TimedModel(REWRITTEN, scratch / "rewritten.onnx", target))
        else:
            notes.append("No rewrite helps, so none was timed.")
    except CheckError as error:
        notes.append(f"No rewrite was timed: {error}.")
    try:
        for objective in ("time", "copies"):
            folder = scratch / objective
            result = split(
                model, folder, objective=objective, device=device, check=False, progress=progress, **options
            )
            if len(result.plan.stages) > 1:
                return [*timed, TimedModel(SPLIT if objective == "time" else f"{SPLIT} for copies", folder)]
        notes.append("The planner keeps the model whole, so no split was timed.")
    except CheckError as error:
        notes.append(f"No split was timed: {error}.")
    return timed


def _in_float16(
    model: Model, scratch: Path, options: dict[str, Any], notes: list[str], progress: Callable[[str], None]
) -> list[TimedModel]:
    path = scratch / "float16.onnx"
    try:
        result = rewrite(model, path, allow=FLOAT16, check=False, progress=progress, **options)
    except CheckError as error:
        notes.append(f"No float16 model was timed: {error}.")
        return []
    if not any(change.rewrite == FLOAT16 for change in result.changes):
        notes.append("Nothing could be converted to float16, so no such model was timed.")
        return []
    return [TimedModel(FLOAT16, path, make_target(**options))]


def calibrate(
    output: Path,
    *,
    seconds: float = 2.0,
    force: bool = False,
    workers: Mapping[str, StrPath] | None = None,
    progress: Callable[[str], None],
    **options: Any,
) -> Profile:
    """Measures the first provider and the CPU, and writes a profile for `--device`."""
    check_timing_options(seconds, None)
    if output.suffix.lower() != ".toml":
        raise InputError(f"--calibrate wants a file name that ends in .toml, not '{output}'")
    protect_files([output], force=force, workers=workers, **options)
    with staged_file(output) as draft:  # A path that cannot be written fails now, not after the measuring.
        progress("Starting the provider")
        options, runtime = installed_options(options, workers)
        target = make_target(**options)
        if target.preferred.is_cpu:
            raise MachineError("there is no provider but the CPU to calibrate; see `partition doctor`")
        profile = measure_profile(target, output.stem, seconds / 2, workers or {}, progress)
        comment = (
            f"Measured by `partition bench --calibrate` on {target.preferred.label}, ONNX Runtime {runtime}."
        )
        save_profile(profile, draft, comment)
    return profile
