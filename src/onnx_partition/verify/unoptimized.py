"""The first part of a check: both sides on the CPU with optimisation off, inner tensors included.

Equal graphs give equal bits here. After a mismatch the original is measured against itself, with
optimisation on and its float inputs moved by one bit. If it moves by more than a tenth of the tolerance,
and by more than 1e-5, it amplifies rounding, and the check is repeated piecewise at the same tolerance.
"""

import math
from dataclasses import dataclass, replace

from onnx_partition.pipeline.values import Value, Values
from onnx_partition.support.wording import plural
from onnx_partition.verify.check import Check
from onnx_partition.verify.compare import default_tolerance, describe_error, figure, results_vary
from onnx_partition.verify.figures import with_figures
from onnx_partition.verify.reference import Reference
from onnx_partition.verify.rounding import MARGIN, gap, own_gaps
from onnx_partition.verify.runner import Outcome, RunFailed
from onnx_partition.verify.selections import Selections
from onnx_partition.verify.subjects import Subject

_ORDINARY_ROUNDING = 1e-5

_Place = tuple[int, str]
"""An input set's index, and a tensor."""


@dataclass(frozen=True, slots=True)
class Standard:
    """What a result is held to. An infinite tolerance only measures."""

    tolerance: float
    exact_integers: bool
    lossy: bool = False


@dataclass
class _Comparison:
    names: list[str]
    results: dict[int, Values]
    errors: dict[_Place, float]
    faults: list[_Place]
    as_sets: bool = False

    def excuse(self, places: list[_Place]) -> None:
        for place in places:
            self.errors.pop(place, None)
        self.faults = [place for place in self.faults if place in self.errors]


class Unoptimized:
    """After `check`, `outcomes` holds the subject's outputs and `inner` tensors for each input set."""

    def __init__(self, reference: Reference, subject: Subject, standard: Standard) -> None:
        self.reference, self.subject, self.standard = reference, subject, standard
        self._selections = Selections(reference)
        self.inner: list[str] = []
        self.outcomes: list[Outcome] = []

    def check(self) -> Check:
        reference = self.reference
        self.inner, self.outcomes = self.subject.exposed()
        if failure := self._failure(self.outcomes):
            return failure
        whole = self._compare(self.inner, self.outcomes)
        check = self._verdict(whole)
        if whole.faults and self.standard.tolerance < math.inf and (cause := self._why_in_pieces(whole)):
            inner, outcomes = self.subject.piecewise()
            if not self._failure(outcomes):
                pieces = self._compare(inner, outcomes)
                self._excuse_rounding(pieces)
                found = self._verdict(pieces)
                how = f"so each {self.subject.part} was fed the original's own tensors"
                reason = f"{found.reason}; {cause}, {how}"
                check = replace(found, reason=reason, piecewise=True, output_error=check.output_error)
        if check.status == "matches" and self.standard.lossy:
            return with_figures(check, reference, self._selections, self.outcomes)
        return check

    def outputs_vary(self) -> bool:
        """Whether any set, ordinary or awkward, changes the outputs otherwise than by emptying them."""
        reference = self.reference
        filled = [
            results
            for results in reference.results
            if all(getattr(results[name], "size", 1) for name in reference.outputs)
        ]
        awkward_ones_do = any(
            results_vary([reference.results[0], each], reference.outputs) for each in filled
        )
        return reference.varies or awkward_ones_do

    def _counts(self, index: int) -> bool:
        return not (self.standard.lossy and self.reference.samples[index].needs_range)

    def _failure(self, outcomes: list[Outcome]) -> Check | None:
        for index, outcome in enumerate(outcomes):
            if isinstance(outcome, RunFailed) and self._counts(index):
                if outcome.inconclusive:
                    raise outcome
                if outcome.loading or not self.reference.fails_on(index):
                    mention = self.reference.samples[index].mention
                    reason = f"the result fails where the original runs{mention}: {outcome}"
                    return Check("differs", reason, fault="run")
        return None

    def _compare(self, inner: list[str], outcomes: list[Outcome]) -> _Comparison:
        reference = self.reference
        names = list(dict.fromkeys([*inner, *reference.outputs]))
        results = {
            index: outcome
            for index, outcome in enumerate(outcomes)
            if not isinstance(outcome, RunFailed) and self._counts(index)
        }
        errors = {
            (index, name): self._error(index, name, results[index]) for name in names for index in results
        }
        faults = [place for place, error in errors.items() if self._is_fault(place, error)]
        comparison = _Comparison(names, results, errors, faults)
        for index in {index for index, _ in faults}:
            if reference.fails_on(index):
                comparison.excuse([(index, name) for name in names])
                del results[index]
            elif agreeing := self._agreeing_as_sets(comparison, index):
                comparison.excuse([(index, name) for name in agreeing])
                comparison.as_sets = True
        if reference.in_half and comparison.faults:
            comparison.excuse(
                [place for place in comparison.faults if self._is_finer(place, results[place[0]])]
            )
        return comparison

    def _is_finer(self, place: _Place, results: Values) -> bool:
        """Whether it has the original's value from before the rounding to float16, which is no fault."""
        index, name = place
        reference = self.reference
        wide = reference.wide_results[index]
        if isinstance(wide, RunFailed) or _form(wide[name]) != _form(results[name]):
            return False
        return not self._is_fault(place, reference.error(index, name, wide[name], results[name]))

    def _error(self, index: int, name: str, results: Values) -> float:
        expected, actual = self.reference.results[index][name], results.get(name)
        if name in self.reference.outputs and getattr(expected, "dtype", 0) != getattr(actual, "dtype", 0):
            return math.inf
        return self.reference.error(index, name, expected, actual)

    def _is_fault(self, place: _Place, error: float) -> bool:
        if error == math.inf or error > self.standard.tolerance:
            return True
        expected = self.reference.results[place[0]][place[1]]
        return bool(error and self.standard.exact_integers and not default_tolerance(expected))

    def _agreeing_as_sets(self, comparison: _Comparison, index: int) -> set[str]:
        reference, tolerance = self.reference, self.standard.tolerance
        expected, actual = reference.results[index], comparison.results[index]
        faulty = {name for other, name in comparison.faults if other == index}
        selected = faulty & self._selections.tensors
        if tolerance == math.inf:  # Their number may change, but not their type or rank.
            return {name for name in selected if _form(expected[name]) == _form(actual[name])}
        if reference.samples[index].kind == "ties":  # There the order of equal scores is under test.
            return set()
        return selected & self._selections.agreeing(index, expected, actual, selected, tolerance)

    def _why_in_pieces(self, comparison: _Comparison) -> str:
        reference = self.reference
        if all(name in self._selections.tensors for _, name in comparison.faults):
            return "rounding can change what the model selects"
        ordinary = [index for index, sample in enumerate(reference.samples) if sample.is_ordinary]
        own_error = reference.own_error({*ordinary, *(index for index, _ in comparison.faults)})
        if own_error > max(self.standard.tolerance / MARGIN, _ORDINARY_ROUNDING):
            return f"the original amplifies rounding (it differs from itself by {figure(own_error)})"
        return ""

    def _excuse_rounding(self, comparison: _Comparison) -> None:
        """An awkward value can make one node amplify rounding, as large scores do in a softmax."""
        reference, tolerance = self.reference, self.standard.tolerance
        kinds = {reference.samples[index].kind for index, _ in comparison.faults}
        if not kinds or not kinds <= {"awkward", "large"}:
            return
        shaken = reference.shaken_results()

        def is_explained(index: int, name: str, actual: Value) -> bool:
            ours = gap(reference, index, name, reference.results[index][name], actual, tolerance)
            own = own_gaps(reference, shaken, index, name, tolerance)
            return ours.error < math.inf and ours.explained_by(own)

        comparison.excuse(
            [
                (index, name)
                for index, name in comparison.faults
                if is_explained(index, name, comparison.results[index][name])
            ]
        )

    def _verdict(self, comparison: _Comparison) -> Check:
        reference, tolerance = self.reference, self.standard.tolerance
        errors = {  # What a lossy rewrite loses is told for ordinary inputs.
            place: error
            for place, error in comparison.errors.items()
            if tolerance < math.inf or reference.samples[place[0]].is_ordinary
        }
        if tolerance == math.inf:
            errors = {
                place: error for place, error in errors.items() if place[1] not in self._selections.tensors
            }
        worst = max(errors, key=errors.__getitem__, default=None)
        largest = errors[worst] if worst else 0.0
        check = Check(
            status="matches",
            reason=self._summary(comparison, largest if worst else None),
            error=largest if worst else None,
            tolerance=tolerance if tolerance < math.inf else None,
            tensor=worst[1] if worst and largest else None,
            compared=len(comparison.names),
            runs=len(comparison.results),
            output_error=max(
                (error for (_, name), error in errors.items() if name in reference.outputs), default=None
            ),
        )
        for index, name in comparison.faults:
            expected, actual = reference.results[index][name], comparison.results[index].get(name)
            fault = describe_error(expected, actual, comparison.errors[index, name], tolerance)
            reason = f"{name!r} {fault}{reference.samples[index].mention}"
            return replace(check, status="differs", fault="results", reason=reason, tensor=name)
        return check

    def _summary(self, comparison: _Comparison, error: float | None) -> str:
        reference, tolerance = self.reference, self.standard.tolerance
        text = plural(len(reference.outputs), "output")
        if inner := len(comparison.names) - len(reference.outputs):
            text += f" and {plural(inner, 'inner tensor')}"
        if reference.given is None:
            text += f" on {plural(len(comparison.results), 'generated input set')}"
        else:
            text += " on the given inputs"
        if reference.in_half:
            text += ", in true float16"
        if error is not None:
            text += f"; largest error {figure(error)}"
            if tolerance < math.inf:
                text += f", tolerance {tolerance:g}"
        if comparison.as_sets and tolerance < math.inf:
            text += "; the rows that it selects differ only where rounding decides"
        return text


def _form(value: object) -> object:
    return type(value), getattr(value, "dtype", None), getattr(value, "ndim", None)
