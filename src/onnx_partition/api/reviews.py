"""`partition analyze` for several models and targets: a review of each model on each target."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from onnx_partition.analysis.gate import Baseline, GateResult, read_baselines
from onnx_partition.analysis.waivers import Waiver
from onnx_partition.api.model_sets import sizes_by_model
from onnx_partition.api.review import Review, review
from onnx_partition.api.settings import settings_file
from onnx_partition.errors import InputError
from onnx_partition.model.io.files import Model
from onnx_partition.pipeline.providers import DEFAULT_PROVIDER
from onnx_partition.providers.target import make_target, options_by_spec

_NO_BASELINE = GateResult(
    "--baseline", False, "it has no report of this model on this target; write a new one"
)


@dataclass(frozen=True)
class Entry:
    path: str
    """From the project's folder, so that a baseline holds on any machine."""
    spec: str
    review: Review


def review_each(
    models: Sequence[Model],
    specs: Sequence[str],
    options: Mapping[str, Any],
    *,
    baseline: Path | None = None,
    ignore: Sequence[str] = (),
    progress: Callable[[str], None],
    **demands: Any,
) -> list[Entry]:
    """With no `specs`, the `options` name the one target. `demands` are further arguments of `review`."""
    waivers = list(dict.fromkeys(map(Waiver.parse, ignore)))
    earlier = read_baselines(baseline, waivers) if baseline else []
    targets = options_by_spec(specs, options) if specs else {options.get("providers", ""): dict(options)}
    pairs = list(product(zip(models, sizes_by_model(models, options), strict=True), targets.items()))
    entries = []
    for number, ((model, sizes), (spec, own)) in enumerate(pairs, 1):
        path, spec = _project_path(model), spec or DEFAULT_PROVIDER
        if len(pairs) > 1:
            progress(f"Analyzing, step {number} of {len(pairs)}: {model.name} on {spec}")
        # One report is the baseline of any one model, such as the next export.
        is_given = len(pairs) == len(earlier) == 1
        before = earlier[0] if is_given else _baseline_of(model, path, spec, own, earlier)
        try:
            done = review(model, own | sizes, baseline=before, waivers=waivers, progress=progress, **demands)
        except InputError as error:
            raise InputError(f"{path}: {error}") if len(models) > 1 else error from None
        if baseline and not before:
            done = replace(done, checks=[*done.checks, _NO_BASELINE])
        entries.append(Entry(path, spec, done))
    return entries


def _baseline_of(
    model: Model, path: str, spec: str, options: Mapping[str, Any], earlier: Sequence[Baseline]
) -> Baseline | None:
    """The report of this file on these providers; of several releases, the one that is spelled alike."""
    if not earlier:
        return None
    labels = [provider.label for provider in make_target(**options).providers]
    found = [
        each
        for each in earlier
        if each.providers == labels and (each.path == path if each.path else each.model == model.name)
    ]
    return found[0] if len(found) == 1 else next((each for each in found if each.spec == spec), None)


def _project_path(model: Model) -> str:
    given, settings = model.path or Path(model.name), settings_file()
    path = given.parent.resolve() / given.name  # The file itself may be a link into a cache.
    root = settings.parent if settings else Path.cwd()
    return (path.relative_to(root) if path.is_relative_to(root) else given).as_posix()
