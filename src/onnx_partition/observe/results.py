"""Runs a model on the installed provider and on the CPU, and compares shapes and numbers.

The status is `matches`, `wrong` or `fails`; `rounding` if outputs differ only through nodes that amplify
rounding or are random; `undecided` if the search ended early, since a part would not run or 10 minutes had
passed; and `not compared` if the model does not load or run on the CPU, or the device gets a small trial
wrong. Only `wrong` and `fails` are faults.
"""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from onnx import NodeProto

from onnx_partition.model.io.files import Model
from onnx_partition.observe.plain_runner import PlainRunner
from onnx_partition.observe.tracing import Trace, Tracer
from onnx_partition.pipeline.values import Values
from onnx_partition.providers.target import Target
from onnx_partition.verify.compare import TOLERANCES, describe_error
from onnx_partition.verify.deployment import Deployment
from onnx_partition.verify.device import DeviceTrial, run_trial
from onnx_partition.verify.inputs.sampling import CannotRun
from onnx_partition.verify.instrument import model_tolerance
from onnx_partition.verify.limits import SECONDS, OverLimit
from onnx_partition.verify.reference import Reference
from onnx_partition.verify.rounding import gap, own_gaps
from onnx_partition.verify.runner import Outcome, RunFailed
from onnx_partition.verify.selections import Selections

Status = Literal["matches", "wrong", "fails", "rounding", "undecided", "not compared"]

# Awkward inputs are ten times as many as ordinary ones, so they are for models that are quick.
_QUICK_SECONDS = 5
_SECONDS_FOR_MORE_TRACES = 60
_HALF_STEP, _SINGLE_STEP = 2.0**-10, 2.0**-20
_OUT_OF_TIME = (
    f"it was stopped after {SECONDS:g} s, or at a tensor of gigabytes; try smaller --shape or --dim"
)


@dataclass(frozen=True)
class Results:
    """`rounding`: outputs differ, but only since some nodes amplify rounding or are random."""

    status: Status
    text: str = ""
    """What differs, what the provider said, or why there is no answer."""
    input_sets: int = 0
    error: float | None = None
    """The largest relative error of an output, where all are within the tolerance."""
    tolerance: float | None = None
    inputs: str = ""
    """The set that showed it."""
    trace: Trace = Trace()  # noqa: RUF009 (it is frozen)
    awkward: "Results | None" = None
    """A fault that only some input shows, such as an odd size or a very large integer."""

    @property
    def is_fault(self) -> bool:
        return self.status in ("wrong", "fails")

    @property
    def nodes(self) -> Sequence[NodeProto]:
        """Those at fault. The first that differs comes last."""
        return [*self.trace.together_with, self.trace.node] if self.trace.node else []


def compare_results(
    model: Model, target: Target, given: Values | None, progress: Callable[[str], None]
) -> Results:
    """`model` has the target's sizes, and named nodes. Inputs are generated unless they are `given`."""
    with contextlib.closing(PlainRunner(target)) as runner:
        if runner.device.on_cpu:
            return Results("not compared", "the provider is the CPU")
        progress(f"Trying the device of {runner.device.title}")
        trial = run_trial(runner.device, runner)
        if trial.refusal:
            return Results("not compared", trial.refusal)
        runner.run_seconds.clear()
        try:
            results = _DeviceComparison(model, runner, given, trial, progress).on_ordinary_inputs()
        except CannotRun as error:
            return Results("not compared", str(error).replace("the original", "the model"))
        except OverLimit:
            return Results("not compared", _OUT_OF_TIME)
        is_quick = sum(runner.run_seconds) < _QUICK_SECONDS
        if results.status == "matches" and not results.awkward and given is None and is_quick:
            with contextlib.suppress(CannotRun, OverLimit):
                return _DeviceComparison(model, runner, None, trial, progress).with_awkward_inputs(results)
        return results


class _DeviceComparison:
    def __init__(
        self,
        model: Model,
        runner: PlainRunner,
        given: Values | None,
        trial: DeviceTrial,
        progress: Callable[[str], None],
    ) -> None:
        self._runner, self._progress, self._trial = runner, progress, trial
        self._reference = Reference(model, runner, model.proto, given)
        self._selections = Selections(self._reference)
        own = model_tolerance(model.proto)
        self._tolerance = max(own, trial.tolerance)
        self._precision = _HALF_STEP if trial.coarse or own > TOLERANCES["float32"] else _SINGLE_STEP
        self._tracer = Tracer(model, runner, self._tolerance, self._precision, progress)
        self._largest = 0.0

    def on_ordinary_inputs(self) -> Results:
        outcomes = self._run(awkward=False)
        odd = self._failed_for_their_sizes(outcomes)
        indices = [index for index in range(len(outcomes)) if index not in odd]
        found = self._judge(outcomes, indices)
        if found.status == "matches":
            found = replace(found, error=self._largest)
        if odd and not found.is_fault and (failure := self._judge(outcomes, odd)).is_fault:
            found = replace(found, awkward=failure)
        return replace(found, input_sets=len(indices), tolerance=self._tolerance)

    def _failed_for_their_sizes(self, outcomes: Sequence[Outcome]) -> list[int]:
        """The sets that fail, if most run, and at other sizes. The model may never see those sizes."""
        sizes = [_describe_sizes(feeds) for feeds in self._reference.feeds]
        failed = [index for index, outcome in enumerate(outcomes) if isinstance(outcome, RunFailed)]
        working = {size for index, size in enumerate(sizes) if index not in failed}
        is_rare = 2 * len(failed) < len(outcomes)
        return [index for index in failed if is_rare and sizes[index] not in working]

    def with_awkward_inputs(self, ordinary: Results) -> Results:
        outcomes = self._run(awkward=True)
        left_out = ("ordinary", *self._trial.left_out)
        indices = [
            index for index, sample in enumerate(self._reference.samples) if sample.kind not in left_out
        ]
        found = self._judge(outcomes, indices)
        count = ordinary.input_sets + (len(indices) if found.status == "matches" else 0)
        return replace(ordinary, input_sets=count, awkward=found if found.is_fault else None)

    def _run(self, *, awkward: bool) -> list[Outcome]:
        reference, proto = self._reference, self._reference.model.proto
        self._progress("Running the model on the CPU")
        reference.prepare([], reference.random, proto.ir_version, awkward=awkward)
        self._progress(f"Running the model on {self._runner.device.title}")
        return reference.as_written(self._runner.device)

    def _judge(self, outcomes: Sequence[Outcome], indices: Sequence[int]) -> Results:
        """The first fault on these input sets, or else what is known of their differences."""
        symptoms = {index: found for index in indices if (found := self._symptom(index, outcomes[index]))}
        verdict, deadline = Results("matches"), time.monotonic() + _SECONDS_FOR_MORE_TRACES
        for index in sorted(symptoms, key=lambda index: symptoms[index].status != "fails"):
            found = self._explain(index, symptoms[index], outcomes[index])
            if found.is_fault:
                return found
            if verdict.status != "undecided":
                verdict = found
            if time.monotonic() > deadline:
                break
        return verdict

    def _symptom(self, index: int, actual: Outcome) -> Results | None:
        reference, sample = self._reference, self._reference.samples[index]
        inputs = sample.about or _describe_sizes(sample.feeds)
        if isinstance(actual, RunFailed):
            if isinstance(self._on_cpu(index), RunFailed) and not sample.is_ordinary:
                return None
            return Results("undecided" if actual.inconclusive else "fails", str(actual), inputs=inputs)
        if not (names := self._off(index, actual)):
            return None
        expected, found = reference.results[index][names[0]], actual[names[0]]
        words = describe_error(
            expected, found, reference.error(index, names[0], expected, found), self._tolerance
        )
        return Results("wrong", f"{names[0]!r} {words}", inputs=inputs)

    def _on_cpu(self, index: int) -> Outcome:
        """What an application gets on the CPU, at the same level."""
        return self._reference.as_written(Deployment(self._runner.device.optimization))[index]

    def _off(self, index: int, actual: Values) -> list[str]:
        """The outputs that are not the CPU's, with optimisation or without."""
        reference, names = self._reference, []
        for name in reference.outputs:
            expected = reference.results[index][name]
            error = reference.error(index, name, expected, actual[name])
            if self._tracer.is_off(name, expected, actual[name], error):
                if isinstance(optimized := self._on_cpu(index), RunFailed):
                    names += [name] if reference.samples[index].is_ordinary else []
                    continue
                error = reference.error(index, name, optimized[name], actual[name])
            if self._tracer.is_off(name, expected, actual[name], error):
                names.append(name)
            else:
                self._largest = max(self._largest, error)
        alike = self._selections.agreeing(index, reference.results[index], actual, names, self._tolerance)
        return [name for name in names if name not in alike]

    def _explain(self, index: int, symptom: Results, actual: Outcome) -> Results:
        if symptom.status == "undecided":
            return symptom
        try:
            trace = self._tracer.trace(self._reference.feeds[index], isinstance(actual, RunFailed))
        except OverLimit:
            trace = Trace(amplifiers=self._tracer.amplifiers, finished=False)
        found = replace(symptom, trace=trace)
        if trace.node or isinstance(actual, RunFailed):
            return found
        if not trace.finished:
            return replace(found, status="undecided")
        if trace.amplifiers or self._moves_as_far(index, actual):
            return replace(found, status="rounding")
        return found

    def _moves_as_far(self, index: int, actual: Values) -> bool:
        """Whether rounding the inputs does as much to the CPU's outputs, or they are random."""
        reference, runs = self._reference, self._reference.shaken_results(self._precision)
        return bool(reference.random) or all(
            gap(
                reference, index, name, reference.results[index][name], actual[name], self._tolerance
            ).explained_by(own_gaps(reference, runs, index, name, self._tolerance))
            for name in self._off(index, actual)
        )


def _describe_sizes(feeds: Values) -> str:
    return ", ".join(f"{name} {list(value.shape)}" for name, value in feeds.items() if hasattr(value, "ndim"))
