"""Finds where a deployed result fails or differs, and whose fault each is.

The optimiser and the device can fail on the original too, or change its numbers. So the original runs in
the same way, and a fault counts only where the original has none.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from onnx_partition.pipeline.values import Values
from onnx_partition.verify.compare import describe_error
from onnx_partition.verify.deployment import UNOPTIMIZED, Deployment
from onnx_partition.verify.inputs.samples import Kind
from onnx_partition.verify.reference import Reference
from onnx_partition.verify.rounding import MARGIN, Gap, gap, own_gaps
from onnx_partition.verify.runner import Outcome, RunFailed
from onnx_partition.verify.selections import Selections
from onnx_partition.verify.subjects import RewrittenModel, Subject

# Twice the step of float16, so that inputs which are moved by it cross any border that rounding does.
_COARSE_PRECISION = 2.0**-10
_LARGEST_ROUNDING = 0.1

_Cause = Literal["result", "fails too", "wrong too", "rounding", "machine"]
"""Who is to blame: the result alone, the original as well (it fails or is wrong too), or neither."""


@dataclass(frozen=True, slots=True)
class Deviation:
    """A failure or a difference on one input set, which is `ordinary` or awkward."""

    cause: _Cause
    text: str
    ordinary: bool
    failed: bool = False
    tensor: str | None = None


@dataclass(frozen=True)
class Expectation:
    """What the deployed result is held to: its own outputs with optimisation off, which have passed."""

    reference: Reference
    subject: Subject
    outcomes: Sequence[Outcome]
    selections: Selections
    tolerance: float
    lossy: bool


@dataclass(frozen=True)
class DeployedRun:
    """`left_out` are the kinds of input set that do not count, and a `coarse` device computes in float16."""

    expectation: Expectation
    deployment: Deployment
    tolerance: float
    left_out: tuple[Kind, ...] = ()
    coarse: bool = False

    def deviations(self) -> list[Deviation]:
        expectation, found = self.expectation, []
        for index, actual in enumerate(expectation.subject.as_written(self.deployment)):
            sample, expected = expectation.reference.samples[index], expectation.outcomes[index]
            out_of_range = expectation.lossy and sample.needs_range
            if isinstance(expected, RunFailed) or sample.kind in self.left_out or out_of_range:
                continue
            if isinstance(actual, RunFailed):
                new = [self._failure(index, actual)]
            else:
                names = self._off(index, expected, actual)
                new = [self._difference(index, name, expected, actual) for name in names]
            if new and not expectation.reference.fails_on(index):
                found += new
            if any(deviation.cause == "result" for deviation in found):
                break
        return found

    @property
    def _originals(self) -> list[Outcome]:
        return self.expectation.reference.as_written(self.deployment)

    @cached_property
    def _deployed_selections(self) -> Selections:
        return Selections(self.expectation.reference, deployment=self.deployment)

    @cached_property
    def _shaken(self) -> list[list[Outcome]]:
        reference = self.expectation.reference
        return reference.shaken_results(_COARSE_PRECISION if self.coarse or reference.in_half else 0.0)

    def _failure(self, index: int, failure: RunFailed) -> Deviation:
        sample = self.expectation.reference.samples[index]
        cause: _Cause = "result"
        if failure.inconclusive:
            cause = "machine"
        elif isinstance(self._originals[index], RunFailed):
            cause = "fails too"
        how = "fails to load" if failure.loading else f"fails to run{sample.mention}"
        return Deviation(cause, f"the result {how}: {failure}", sample.is_ordinary, failed=True)

    def _off(self, index: int, expected: Values, actual: Values) -> list[str]:
        """The outputs that match neither side's unoptimised ones, even as sets."""
        reference = self.expectation.reference

        def beyond(names: list[str], other: Outcome) -> list[str]:
            if isinstance(other, RunFailed):
                return names
            return [
                name
                for name in names
                if reference.error(index, name, other[name], actual[name]) > self.tolerance
            ]

        names = beyond(beyond(reference.outputs, expected), reference.results[index])
        if names and self.deployment.on_cpu:  # The optimised original counts as right.
            original = self._originals[index]
            names = beyond(names, original)
            if not isinstance(original, RunFailed):
                names = _without(
                    names, self._deployed_selections.agreeing(index, original, actual, names, self.tolerance)
                )
        return _without(names, self._agreeing(self.expectation.selections, index, expected, actual, names))

    def _agreeing(
        self,
        selections: Selections,
        index: int,
        expected: Values,
        actual: Values,
        names: list[str],
        *more: Outcome,
    ) -> set[str]:
        def others() -> list[Outcome]:
            return [*(run[index] for run in self._shaken), *more]

        return selections.agreeing(index, expected, actual, names, self.tolerance, others)

    def _difference(self, index: int, name: str, expected: Values, actual: Values) -> Deviation:
        reference = self.expectation.reference
        sample = reference.samples[index]
        if reference.random and not self.deployment.on_cpu:
            return Deviation("rounding", "the random numbers are not the CPU's", sample.is_ordinary)
        ours = gap(reference, index, name, expected[name], actual[name], self.tolerance)
        fault = describe_error(expected[name], actual[name], ours.error, self.tolerance)
        text = f"{name!r} {fault}{sample.mention}"
        tables = () if reference.random else self.expectation.selections.tables(expected)
        if any(name in table.axes for table in tables):
            cause = self._cause_in_rows(index, name, expected, actual)
        else:
            cause = self._cause(index, name, ours)
        return Deviation(cause, text, sample.is_ordinary, tensor=name)

    def _cause_in_rows(self, index: int, name: str, expected: Values, actual: Values) -> _Cause:
        reference, original = self.expectation.reference, self._originals[index]
        if isinstance(original, RunFailed):
            return "fails too"
        if self._agreeing(self.expectation.selections, index, expected, actual, [name], original):
            return "rounding"
        before = reference.results[index]
        is_right = reference.error(index, name, before[name], original[name]) <= self.tolerance
        if is_right or self._agreeing(Selections(reference), index, before, original, [name]):
            return "result"
        return "wrong too"

    def _cause(self, index: int, name: str, ours: Gap) -> _Cause:
        reference, original = self.expectation.reference, self._originals[index]
        if ours.explained_by(self._gaps(self._shaken, index, name)):
            return "rounding"
        if isinstance(original, RunFailed):
            return "fails too"
        expected = self._undeployed(index)
        own = gap(reference, index, name, expected[name], original[name], self.tolerance / MARGIN)
        if own.error > self.tolerance:
            return "rounding" if reference.in_half and self.deployment.on_cpu else "wrong too"
        # Whether one rounded number flips is luck, so the gaps on every ordinary set count.
        gaps = [own]
        for other, sample in enumerate(reference.samples):
            if sample.is_ordinary:
                gaps += self._gaps([self._originals, *self._shaken], other, name)
        plausible = [each for each in gaps if each.error < _LARGEST_ROUNDING]
        return "rounding" if ours.explained_by(plausible) else "result"

    def _undeployed(self, index: int) -> Values:
        """The original's outputs from which its deployed ones would have moved.

        On the CPU a float16 model computes in float32, and a rewritten one must do so as well. A cut between
        stages rounds, though, and so does a kernel that overflows.
        """
        reference = self.expectation.reference
        is_whole = (
            isinstance(self.expectation.subject, RewrittenModel) and reference.samples[index].kind != "large"
        )
        if reference.in_half and self.deployment.on_cpu and is_whole:
            wide = reference.as_written(UNOPTIMIZED)[index]
            if not isinstance(wide, RunFailed):
                return wide
        return reference.results[index]

    def _gaps(self, runs: list[list[Outcome]], index: int, name: str) -> list[Gap]:
        return own_gaps(self.expectation.reference, runs, index, name, self.tolerance)


def _without(names: list[str], others: set[str]) -> list[str]:
    return [name for name in names if name not in others]
