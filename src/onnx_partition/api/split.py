"""`split`: a folder of provider-pure stages, and the manifest that chains them."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from onnx_partition.api.checking import UNCHECKED, Checking, checked_improvement
from onnx_partition.api.files import files_read
from onnx_partition.api.float16 import with_float16
from onnx_partition.api.measure import Trial, keep_fastest
from onnx_partition.api.provenance import provenance_of
from onnx_partition.cost.machine import Machine
from onnx_partition.doctor.installed import installed_options
from onnx_partition.errors import CheckError, InputError
from onnx_partition.model.dims import describe_fixed
from onnx_partition.model.interface import with_interface
from onnx_partition.model.io.files import Model, ModelSource, read_model
from onnx_partition.pipeline.feeds import Inputs
from onnx_partition.providers.target import Target, make_target
from onnx_partition.rewrites.catalogue import FLOAT16, select
from onnx_partition.rewrites.checking import deployment_of
from onnx_partition.rewrites.families.control import inline_if
from onnx_partition.rewrites.improve import has_ruled_out_branches
from onnx_partition.rewrites.result import Change
from onnx_partition.splitting.candidates import candidates, planned
from onnx_partition.splitting.document import Document, plan_document, side_document
from onnx_partition.splitting.folder import check_new_names, check_output_folder, staged_split
from onnx_partition.splitting.pins import pinned_providers
from onnx_partition.splitting.plan import Demands, Plan
from onnx_partition.splitting.planner import Planner
from onnx_partition.splitting.runners import runner_file, write_runner
from onnx_partition.splitting.single_file import check_switch
from onnx_partition.splitting.survey import Survey
from onnx_partition.splitting.writing import stage_files, write_plan
from onnx_partition.support import optimizer
from onnx_partition.support.text import StrPath
from onnx_partition.verify.check import Check
from onnx_partition.verify.checker import Checker


@dataclass(frozen=True)
class Rewritten:
    """What was done to the user's model before it was planned."""

    changes: tuple[Change, ...]
    check: Check
    before: Plan
    """The user's model, whole on the CPU: its analysis and advice are those of the model as it came."""


@dataclass(frozen=True)
class SplitResult:
    """What `split` wrote. `Pipeline(split.folder)` runs it."""

    folder: Path
    plan: Plan
    check: Check
    """Of the stages against the model that they were cut from."""
    rewritten: Rewritten | None = None
    trials: tuple[Trial, ...] = ()
    runner: str | None = None
    """The name of the runner's file in the folder."""

    def to_dict(self) -> dict[str, Any]:
        """The JSON report."""
        document = plan_document(self.plan)
        document |= {"folder": str(self.folder), "runner": self.runner, "check": self.check.to_dict()}
        document |= {"rewritten": None, "measured": [_trial_document(trial) for trial in self.trials]}
        if rewritten := self.rewritten:
            names = list(dict.fromkeys(change.rewrite for change in rewritten.changes))
            document["rewritten"] = document["default"] | {
                "rewrites": names,
                "check": rewritten.check.to_dict(),
            }
            document["default"] = side_document(
                rewritten.before.analysis.copies, rewritten.before.advice.default
            )
        return document


def split(
    model: ModelSource,
    output: StrPath,
    providers: str | Iterable[str] = "dml",
    *,
    placement: str = "best",
    objective: str = "time",
    pins: Mapping[str, str] | None = None,
    max_stages: int | None = None,
    device: StrPath | None = None,
    single_file: bool = False,
    runner: str | None = None,
    rewrite: bool = False,
    only: str | Iterable[str] = (),
    skip: str | Iterable[str] = (),
    allow: str | Iterable[str] = (),
    measure: bool = False,
    workers: Mapping[str, StrPath] | None = None,
    constants: Mapping[str, Any] | None = None,
    outputs: str | Iterable[str] = (),
    check: bool = True,
    require_check: bool = False,
    check_limit: bool = True,
    inputs: Inputs | None = None,
    tolerance: float | None = None,
    force: bool = False,
    progress: Callable[[str], None] | None = None,
    **target_options: Any,
) -> SplitResult:
    """Splits a model into stages that each run on one provider, and writes them to the folder `output`.

    placement: "best" chooses a provider for each node; "ort" keeps ONNX Runtime's choice.
    objective: "time", or "copies": the fewest copies with every heavy node left on its device.
    pins: from a node name or operator, with `*` and `?`, to a provider. The last match wins.
    device: the profile for estimates: "discrete-gpu", "integrated-gpu", "npu" or a file.
    single_file: write one model and its session options, where the release can place single nodes.
    runner: "cpp" or "csharp" adds the source file that runs the stages from that language.
    rewrite: first apply the rewrites that help; `only`, `skip` and `allow` are those of `rewrite`.
    measure: time several plans and the unsplit model on this machine, and keep the fastest.
    workers: for a provider, the interpreter that runs its stages while they are timed.
    check: run the stages against the original first, on `inputs` or on generated ones.
    require_check: fail where the check cannot be made.
    check_limit: false lets the check take any time and memory.
    force: replace an earlier split in `output`. Other files there stay.
    progress: called with a few words as each phase starts, and with "step n of m" where m is known.
    The other options are those of `analyze`. A mismatch or an unmet demand raises CheckError, and
    leaves `output` as it was.
    """
    report, options = progress or (lambda _: None), {"providers": providers, **target_options}
    if measure:  # Without its provider every candidate would fail, and the CPU would seem to have won.
        options, _ = installed_options(options, workers)
    target = make_target(**options)
    demands = _demands(placement, objective, pins, max_stages, single_file)
    machine, rewrites = Machine.of(target, device), select(only, skip, allow)
    pinned_providers(demands.pins, machine.providers)
    if single_file:
        check_switch(target)
    source = None if runner is None else runner_file(runner)
    checking = Checking(check, require_check, check_limit, inputs, tolerance)
    if (only or skip or allow) and not rewrite:
        raise InputError("--only, --skip and --allow pick among the rewrites, so they need --rewrite")
    if workers and not measure:
        raise InputError("--python PROVIDER=PATH runs a provider's stages, which only --measure does")
    if not (check or measure or FLOAT16 in rewrites) and (inputs is not None or tolerance is not None):
        raise InputError("--inputs and --tolerance are for the check, which is turned off")
    optimizer.start(target.python)
    original = with_interface(read_model(model), constants, outputs)
    read = files_read(inputs=inputs, device=device, workers=workers, **target_options)
    check_output_folder(original, output, force, read)
    if source:
        check_new_names(output, [source.name])

    with contextlib.ExitStack() as stack:

        def prepare(subject: Model, sizes: Target) -> tuple[Planner, Checker | None]:
            report("Analyzing")
            planner = Planner(Survey.of(subject, sizes), machine, report)
            if not (check or measure):
                return planner, None
            if planner.survey.repairs:  # ONNX Runtime refuses a model with those defects.
                subject, sizes = planner.survey.model, planner.survey.target
            return planner, stack.enter_context(
                Checker(
                    subject, inputs=inputs, dims=sizes.dims, shapes=sizes.shapes, tolerance=tolerance,
                    python=sizes.python, deployment=deployment_of(sizes), limit=check_limit, progress=report,
                )
            )  # fmt: skip

        planner, checker = given, given_checker = prepare(original, target)
        rewritten = None
        notes: list[str] = []
        if not rewrite:  # Sizes may rule out branches, and ONNX Runtime then refuses a stage that holds them.
            rewrites = [inline_if] if has_ruled_out_branches(original, target) else []
        if rewrites:
            checked = checked_improvement(original, target, rewrites, checking, report)
            if FLOAT16 in rewrites:
                checked = with_float16(checked, checking, report)
            notes += checked.notes
            if (improved := checked.improved).steps:
                rewritten = Rewritten(improved.changes, checked.check, given.whole())
                planner, checker = prepare(improved.model, improved.target)

        @cache  # It hashes the model's files.
        def provenance(is_rewritten: bool) -> str:
            if rewritten and is_rewritten:
                return provenance_of("split", original, [target], rewritten.changes)
            return provenance_of("split", original, [target], ())

        trials: tuple[Trial, ...] = ()
        draft = stack.enter_context(staged_split(output, force))
        if measure and checker:
            timed = candidates(given, planner, demands)
            plan, trials = keep_fastest(
                timed, draft, checker.feeds(), workers or {}, tolerance, report,
                lambda plan: provenance(plan.model is not given.survey.model),
            )  # fmt: skip
            if plan.model is given.survey.model:
                rewritten, checker = None, given_checker
        else:
            plan = planned(planner, demands)
            check_new_names(output, stage_files(plan))
            write_plan(plan, draft, report, provenance(True))
        if source:
            write_runner(source, draft)
        if rewrite and not rewritten and not measure:
            notes.append("no rewrite helps this model")
        if fixed := describe_fixed(original.proto, target.dims, target.shapes):
            notes.insert(0, f"{fixed}; the stages take no other size")
        plan = replace(plan, notes=(*notes, *plan.notes))
        report("Checking the stages")
        result = checker.check_pipeline(draft) if check and checker else UNCHECKED
        if result.status == "differs":
            way_out = "try real --inputs, or a --tolerance" if result.fault == "results" else "try a --pin"
            raise CheckError(
                f"the stages differ from the original, so nothing was written: {result.reason}; {way_out}"
            )
        checking.insist_on(result)
    return SplitResult(Path(output), plan, result, rewritten, trials, source.name if source else None)


def _demands(
    placement: str, objective: str, pins: Mapping[str, str] | None, max_stages: int | None, single_file: bool
) -> Demands:
    if placement not in ("best", "ort"):
        raise InputError(f"unknown placement {placement!r}; the known ones are best, ort")
    if objective not in ("time", "copies"):
        raise InputError(f"unknown objective {objective!r}; the known ones are time, copies")
    if placement == "ort" and objective != "time":
        raise InputError("--placement ort chooses nothing, so it takes no --objective")
    if max_stages is not None and (type(max_stages) is not int or max_stages < 1):
        raise InputError(f"--max-stages wants a whole number from 1, not {max_stages!r}")
    if pins is not None and not isinstance(pins, Mapping):
        raise InputError(f"pins are a mapping from a pattern to a provider, not {pins!r}")
    return Demands(
        own_placement=placement == "ort",
        objective="copies" if objective == "copies" else "time",
        pins=dict(pins or {}),
        max_stages=max_stages,
        single_file=single_file,
    )


def _trial_document(trial: Trial) -> Document:
    timing = trial.timing
    times = {key: None if timing.failure else getattr(timing, key) for key in ("seconds", "low", "high")}
    return {
        "name": timing.name,
        "kept": trial.kept,
        "stages": len(trial.plan.stages),
        "crossings": len(trial.plan.crossings),
        **times,
        "failure": timing.failure,
        "adapters": list(timing.adapters),
        "check": timing.check.status,
    }
