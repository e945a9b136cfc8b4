"""`split`: a folder of provider-pure stages, and the manifest that chains them."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnx_partition.errors import CheckError, InputError
from onnx_partition.model.files import ModelSource, read_model
from onnx_partition.plan.document import plan_document
from onnx_partition.plan.machine import Machine
from onnx_partition.plan.pins import pinned_providers
from onnx_partition.plan.plan import Demands, Plan
from onnx_partition.plan.planner import Planner
from onnx_partition.plan.single_file import check_switch, single_file_plan
from onnx_partition.plan.survey import Survey
from onnx_partition.plan.writing import check_output_folder, keep_other_files, write_plan
from onnx_partition.providers.target import make_target
from onnx_partition.runtime import optimizer
from onnx_partition.runtime.feeds import Inputs
from onnx_partition.runtime.staging import staged_folder
from onnx_partition.runtime.text import StrPath
from onnx_partition.verify.check import Check
from onnx_partition.verify.checker import Checker


@dataclass(frozen=True)
class Split:
    """What `split` wrote. `Pipeline(split.folder)` runs it."""

    folder: Path
    plan: Plan
    check: Check

    def to_dict(self) -> dict[str, Any]:
        """The JSON report."""
        return plan_document(self.plan) | {"folder": str(self.folder), "check": self.check.to_dict()}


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
    check: bool = True,
    inputs: Inputs | None = None,
    tolerance: float | None = None,
    force: bool = False,
    progress: Callable[[str], None] | None = None,
    ort: str | None = None,
    optimization: str = "all",
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    rules: StrPath | None = None,
    without: str | Iterable[str] = (),
    layout: str | None = None,
    python: StrPath | None = None,
) -> Split:
    """Splits a model into stages that each run on one provider, and writes them to the folder `output`.

    placement: "best" chooses a provider for each node; "ort" keeps ONNX Runtime's choice.
    objective: "time", or "copies": the fewest crossings with every heavy node left on its device.
    pins: from a node name or operator, with `*` and `?`, to a provider. The last match wins.
    device: the profile for estimates: "discrete-gpu", "integrated-gpu", "npu" or a file.
    single_file: write one model and its session options, where the release can place single nodes.
    check: run the stages against the original on the CPU first, on `inputs` or on generated ones.
    force: replace an earlier split in `output`.
    progress: called with a few words as each phase starts.
    The other options are those of `analyze`. A mismatch or an unmet demand raises CheckError, and
    leaves `output` as it was.
    """
    target = make_target(
        providers, ort=ort, optimization=optimization, dims=dims, shapes=shapes, rules=rules,
        without=without, layout=layout, python=python,
    )  # fmt: skip
    demands, machine = _demands(placement, objective, pins, max_stages), Machine.of(target, device)
    pinned_providers(demands.pins, machine.providers)
    if single_file:
        check_switch(target)
    if not check and (inputs is not None or tolerance is not None):
        raise InputError("--inputs and --tolerance are for the check, which is turned off")
    report = progress or (lambda _: None)
    optimizer.start(target.python)
    original = read_model(model)
    check_output_folder(original, output, force)
    with contextlib.ExitStack() as stack:
        report("Analyzing")
        survey = Survey.of(original, target)
        checker = None
        if check:
            # ONNX Runtime refuses a model with the defects that the survey repairs.
            reference = survey.model if survey.repairs else original
            sizes = survey.target if survey.repairs else target
            checker = Checker(
                reference,
                inputs=inputs,
                dims=sizes.dims,
                shapes=sizes.shapes,
                tolerance=tolerance,
                python=python,
            )
            stack.enter_context(checker)
        planner = Planner(survey, machine, progress)
        plan = single_file_plan(planner, demands) if single_file else planner.plan(demands)
        draft = stack.enter_context(staged_folder(output))
        report("Writing the stages")
        write_plan(plan, draft)
        report("Checking the stages against the original")
        result = (
            checker.check_pipeline(draft) if checker else Check("not checked", "the check was turned off")
        )
        if result.status == "differs":
            raise CheckError(f"the stages differ from the original, so nothing was written: {result.reason}")
        keep_other_files(output, draft)
    return Split(Path(output), plan, result)


def _demands(
    placement: str, objective: str, pins: Mapping[str, str] | None, max_stages: int | None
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
        placement == "ort", "copies" if objective == "copies" else "time", dict(pins or {}), max_stages
    )
