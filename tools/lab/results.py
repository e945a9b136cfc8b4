"""The sweep of results: which failed runs and wrong numbers the product foresees, and which it cures.

The models are single operators with drawn attributes, optional inputs and types; patterns that providers
fuse; stale declared shapes; and random graphs. Half have free dimensions, which take two sizes in one
session. Left out are those that the CPU refuses, that compute on NaN, whose result moves as far when their
inputs are rounded otherwise, or on which ONNX's reference or the newest CPU provider sides with the
provider. WebGPU's attention gets three queries at most, since the software device compiles slowly.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from onnx import ModelProto

import onnx_partition
from onnx_partition.analysis.analysis import Analysis, Hazard
from tools.lab.cases.trial import Trial
from tools.lab.faults import FAULTS, Finding, findings
from tools.lab.interpreters import optimizer_python
from tools.lab.score import Judge
from tools.lab.sweep import readable
from tools.lab.targets import LabTarget

_TITLES = {"run": "failed runs", "wrong": "wrong results", "load": "failed loads"}
FALSE_ALARM = "false alarm"


@dataclass(frozen=True)
class Miss:
    trial: Trial
    kind: str
    """One of FAULTS with the stress that it needs, or `false alarm`."""
    detail: str


@dataclass
class Tally:
    """Faults are counted by their kind, and by whether ordinary inputs meet them."""

    faults: Counter[tuple[str, bool]] = field(default_factory=Counter)
    by_error: Counter[tuple[str, bool]] = field(default_factory=Counter)
    by_warning: Counter[tuple[str, bool]] = field(default_factory=Counter)
    by_note: Counter[tuple[str, bool]] = field(default_factory=Counter)
    models: Counter[str] = field(default_factory=Counter)
    misses: list[Miss] = field(default_factory=list)
    uncured: list[Miss] = field(default_factory=list)


def sweep_results(target: LabTarget, trials: Iterable[Trial], cure: bool = False) -> Tally:
    tally, judge = Tally(), Judge(target.computing)
    for trial in trials:
        found = findings(trial, target)
        count(tally, trial, found, judge.predict)
        if cure and (fault := _faults(trial, found).get("")) and fault.kind != "load":
            _count_cure(tally, trial, target, fault)
    return tally


def count(
    tally: Tally, trial: Trial, found: list[Finding], predict: Callable[[ModelProto], Analysis]
) -> None:
    """Holds the prediction for one model against what its runs showed."""
    faults = _faults(trial, found)
    ordinary = {each.kind for run, each in zip(trial.runs, found, strict=True) if not run.stress}
    if "" not in faults and "right" not in ordinary:
        tally.models[min(ordinary)] += 1
        return
    hazards = [hazard for hazard in predict(trial.model).hazards if hazard.when != "speed"]
    _count_faults(tally, trial, faults, hazards)
    if "" not in faults:
        _count_alarms(tally, trial, faults, hazards)


def _faults(trial: Trial, found: list[Finding]) -> dict[str, Finding]:
    """By stress. A model that fails on ordinary inputs has that one fault."""
    faults: dict[str, Finding] = {}
    for run, finding in zip(trial.runs, found, strict=True):
        if finding.kind in FAULTS:
            faults.setdefault(run.stress, finding)
    return {"": faults[""]} if "" in faults else faults


def _count_faults(tally: Tally, trial: Trial, faults: dict[str, Finding], hazards: list[Hazard]) -> None:
    """A hazard must be of the right kind. A warning counts only if it names what the faulty run had."""
    for stress, fault in faults.items():
        key = fault.kind, not stress
        fitting = [hazard for hazard in hazards if hazard.wrong_result == (fault.kind == "wrong")]
        needs = [stress] if stress else ["size", "value"]
        tally.faults[key] += 1
        if not stress and any(hazard.severity == "error" for hazard in fitting):
            tally.by_error[key] += 1
        elif named := [hazard.severity for hazard in fitting if hazard.needs in needs]:
            (tally.by_warning if "warning" in named else tally.by_note)[key] += 1
        else:
            tally.misses.append(Miss(trial, f"{fault.kind} {stress}".strip(), fault.detail))


def _count_alarms(tally: Tally, trial: Trial, faults: dict[str, Finding], hazards: list[Hazard]) -> None:
    tally.models["good"] += 1
    if errors := [hazard.code for hazard in hazards if hazard.severity == "error"]:
        tally.models["error"] += 1
        tally.misses.append(Miss(trial, FALSE_ALARM, ", ".join(errors)))
    elif not faults and any(hazard.needs and hazard.severity == "warning" for hazard in hazards):
        tally.models["warned"] += 1


def _count_cure(tally: Tally, trial: Trial, target: LabTarget, fault: Finding) -> None:
    """Cured means that the rewritten model is right on the provider, in each ordinary run."""
    tally.models["faulty"] += 1
    options = {"ort": target.release, "python": optimizer_python(target.release)}
    try:
        model = onnx_partition.rewrite(trial.model, providers=target.key, **options).to_proto()
        left = _faults(trial, findings(trial, target, model)).get("")
    except Exception as error:  # Whatever the product raises is its miss, and must not end a sweep.
        left = Finding("load", str(error))
    if left:
        tally.uncured.append(Miss(trial, f"{fault.kind}, not cured", left.detail))
    else:
        tally.models["cured"] += 1


def describe(misses: Iterable[Miss], verbose: bool = False) -> Iterator[str]:
    groups = defaultdict(list)
    for miss in misses:
        groups[miss.trial.subject, miss.kind].append(miss)
    for (subject, kind), members in sorted(groups.items(), key=lambda item: -len(item[1])):
        yield f"{len(members):4}  {subject}: {kind}"
        for miss in members if verbose else members[:2]:
            yield f"        {miss.trial.name}: {readable(miss.detail, None if verbose else 200)}"


def summary(title: str, tally: Tally) -> Iterator[str]:
    yield f"{title}:"
    for kind, name in _TITLES.items():
        plain, stressed = (kind, True), (kind, False)
        foreseen = sum(by[plain] + by[stressed] for by in (tally.by_error, tally.by_warning, tally.by_note))
        yield (
            f"  {name} foreseen: {_rate(foreseen, tally.faults[plain] + tally.faults[stressed])}. "
            f"Of {tally.faults[plain]} on ordinary inputs, {tally.by_error[plain]} by an error and "
            f"{tally.by_warning[plain] + tally.by_note[plain]} by a warning or a note; "
            f"of {tally.faults[stressed]} on large or empty ones, "
            f"{tally.by_warning[stressed]} by a warning and {tally.by_note[stressed]} by a note"
        )
    models = tally.models
    yield f"  good models given an error: {_rate(models['error'], models['good'])}"
    yield f"  good models given a warning that no run bore out: {_rate(models['warned'], models['good'])}"
    if models["faulty"]:
        yield f"  cured by rewrite: {_rate(models['cured'], models['faulty'])}"
    yield (
        f"  left out: {models['cpu-fails']} that the CPU refuses, {models['cpu-wrong']} that it gets wrong, "
        f"{models['rounding']} that rounding decides, {models['nan']} that compute on NaN, "
        f"{models['slow']} too slow"
    )


def _rate(part: int, whole: int) -> str:
    return f"{part} of {whole}" + (f" ({100 * part / whole:.1f}%)" if whole else "")
