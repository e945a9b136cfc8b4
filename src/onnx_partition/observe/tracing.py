"""Traces a difference between a device and the CPU to the first node that shows it.

Showing every tensor would undo the provider's fusions, which may be at fault. So the model is cut short, at
one place at a time, and the first wrong cut is found by bisection. The node there is at fault only if the
CPU, given the device's own inputs to it, computes something else. Otherwise it has amplified rounding, or
is random, and the search goes on behind it, from the CPU's tensors.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from onnx import ModelProto, NodeProto

from onnx_partition.model.io.files import Model
from onnx_partition.model.schemas import GENERATORS
from onnx_partition.observe.parts import Parts, is_random
from onnx_partition.observe.plain_runner import PlainRunner
from onnx_partition.pipeline.values import Value, Values
from onnx_partition.verify.compare import describe_error, is_float, magnitude, relative_error, share_off
from onnx_partition.verify.inputs.samples import shaken
from onnx_partition.verify.rounding import MARGIN, Gap
from onnx_partition.verify.runner import Outcome, RunFailed

_MOST_FAILED_CUTS = 6
_WINDOWS = (1, 2, 3, 4, 6, 8, 16, 32)
# Their sums move by a whole number when one quantised value rounds the other way.
_QUANTIZED_SUMS = {"MatMulInteger", "ConvInteger"}


@dataclass(frozen=True)
class Trace:
    """With no `node` and no `amplifiers`, no part of the model showed the difference."""

    node: NodeProto | None = None
    text: str = ""
    """What is wrong at that node."""
    part: ModelProto | None = None
    """The fewest nodes up to it that are wrong on the CPU's tensors."""
    together_with: Sequence[NodeProto] = ()
    """The other nodes of that part."""
    amplifiers: Sequence[NodeProto] = ()
    finished: bool = True
    """False if a part would not run, and the nodes behind the last amplifier are not cleared."""


@dataclass(frozen=True)
class _Cut:
    """What the steps before `end` gave, on both sides."""

    end: int
    expected: Values = field(default_factory=dict)
    actual: Outcome = field(default_factory=dict)
    wrong: bool = False


class Tracer:
    """`precision` is the relative step of the device's arithmetic."""

    def __init__(
        self,
        model: Model,
        runner: PlainRunner,
        tolerance: float,
        precision: float,
        progress: Callable[[str], None],
    ) -> None:
        self._model, self._runner, self._progress = model, runner, progress
        self._tolerance, self._precision = tolerance, precision
        self._parts = Parts(model.proto)
        self._sums = {node.output[0] for node in self._parts.steps if node.op_type in _QUANTIZED_SUMS}
        self.amplifiers: list[NodeProto] = []
        """Those of the latest trace, so far."""

    def is_off(self, name: str, expected: Value, actual: Value, error: float | None = None) -> bool:
        """Integers must be equal, unless they are quantised numbers."""
        error = relative_error(expected, actual) if error is None else error
        is_count = isinstance(expected, np.ndarray) and expected.dtype.kind in "iu" and expected.itemsize > 2
        return error > (0 if is_count and name not in self._sums else self._tolerance)

    def trace(self, feeds: Values, failed: bool) -> Trace:
        """`failed` says that the whole model's run failed. Otherwise a part that fails shows nothing."""
        steps, start, known = self._parts.steps, 0, dict(feeds)
        self.amplifiers = []
        if not failed and (generators := self._generators_to_blame(feeds)):
            return Trace(amplifiers=generators)
        while start < len(steps):
            whole = self._try(start, len(steps), known, failed)
            if whole is None or not whole.wrong:
                return Trace(amplifiers=self.amplifiers, finished=whole is not None)
            right, wrong = self._bisect(start, whole, known, failed)
            text = self._fault(right, wrong, known)
            if text is None:
                return Trace(amplifiers=self.amplifiers, finished=False)
            if text:
                return self._blame(start, right, wrong, known, text)
            self.amplifiers.append(steps[wrong.end - 1])
            start, known = wrong.end, known | wrong.expected
        return Trace(amplifiers=self.amplifiers)

    def _generators_to_blame(self, feeds: Values) -> list[NodeProto]:
        """The random generators, if the device is right on the CPU's random numbers. It saves the search."""
        generators = [node for node in self._parts.steps if node.op_type in GENERATORS]
        if not (drawn := self._on_cpu(feeds, [node.output[0] for node in generators])):
            return []
        whole = self._try(0, len(self._parts.steps), feeds | drawn, failed=False)
        return generators if whole and not whole.wrong else []

    def _bisect(self, start: int, wrong: _Cut, known: Values, failed: bool) -> tuple[_Cut, _Cut]:
        """A right cut and a wrong one, which are neighbours unless those between them do not run."""
        right, useless = _Cut(start), set[int]()
        while len(useless) < _MOST_FAILED_CUTS:
            ends = [end for end in range(right.end + 1, wrong.end) if end not in useless]
            if not ends:
                break
            end = ends[len(ends) // 2]
            if (cut := self._try(start, end, known, failed)) is None:
                useless.add(end)
            elif cut.wrong:
                wrong = cut
            else:
                right = cut
        return right, wrong

    def _try(self, start: int, end: int, known: Values, failed: bool) -> _Cut | None:
        """None if the part cannot be compared."""
        self._progress(f"Looking for the first node that differs: trying nodes {start + 1:,} to {end:,}")
        if not (names := [name for name in self._parts.results(start, end) if name not in known]):
            return _Cut(end)
        part, feeds = self._parts.cut(known, names)
        path = self._runner.save(self._model.with_proto(part), "part")
        (expected,) = self._runner.run_each(path, [feeds], names)
        if isinstance(expected, RunFailed):
            return None
        # Beside an empty output, DirectML leaves the others undownloaded.
        fetched = [name for name in names if getattr(expected[name], "size", 1)] or names
        (actual,) = self._runner.run_each(path, [feeds], fetched, self._runner.device)
        if isinstance(actual, RunFailed):
            shows = failed and not actual.loading and not actual.inconclusive
            return _Cut(end, expected, actual, wrong=True) if shows else None
        wrong = any(self.is_off(name, expected[name], actual[name]) for name in fetched)
        return _Cut(end, expected, actual, wrong)

    def _fault(self, right: _Cut, wrong: _Cut, known: Values) -> str | None:
        """What the steps between the cuts get wrong. Empty if rounding explains it; None if unknown."""
        if isinstance(wrong.actual, RunFailed):
            return str(wrong.actual)
        if any(map(is_random, self._parts.steps[right.end : wrong.end])):
            return ""
        assert not isinstance(right.actual, RunFailed)
        inputs, names = known | right.expected | right.actual, self._parts.results(right.end, wrong.end)
        part, feeds = self._parts.cut(inputs, names)
        feed_sets = [feeds, *(shaken(feeds, direction, self._precision) for direction in (1, -1))]
        own, *moved = self._runner.run_model(self._model.with_proto(part), feed_sets, names)
        if isinstance(own, RunFailed):
            return None
        # Functions such as Sigmoid are exact to the last bit of 1, however small their results are.
        negligible = self._precision * min(1.0, max(map(magnitude, feeds.values()), default=0.0))
        for name, actual in wrong.actual.items():
            expected = own.get(name, inputs.get(name))
            if not self.is_off(name, wrong.expected[name], actual) or not self.is_off(name, expected, actual):
                continue
            if _largest_difference(expected, actual) <= negligible:
                continue
            others = [run[name] for run in moved if not isinstance(run, RunFailed) and name in run]
            gaps = [_gap(expected, other, self._tolerance / MARGIN) for other in others]
            if not (gap := _gap(expected, actual, self._tolerance)).explained_by(gaps):
                return f"{name!r} {describe_error(expected, actual, gap.error, self._tolerance)}"
        return ""

    def _blame(self, start: int, right: _Cut, wrong: _Cut, known: Values, text: str) -> Trace:
        """Finds how many of the nodes before it the fault needs."""
        steps, end = self._parts.steps, wrong.end
        for first in dict.fromkeys(max(start, right.end + 1 - size) for size in _WINDOWS):
            inputs = known | self._on_cpu(known, self._parts.results(start, first))
            cut = self._try(first, end, inputs, isinstance(wrong.actual, RunFailed))
            if cut and cut.wrong:
                part, _ = self._parts.cut(inputs, self._parts.results(first, end))
                return Trace(steps[end - 1], text, part, steps[first : end - 1], self.amplifiers)
        return Trace(steps[end - 1], text, None, steps[right.end : end - 1], self.amplifiers)

    def _on_cpu(self, known: Values, names: Sequence[str]) -> Values:
        if not names:
            return {}
        part, feeds = self._parts.cut(known, names)
        (values,) = self._runner.run_model(self._model.with_proto(part), [feeds], names)
        return {} if isinstance(values, RunFailed) else values


def _largest_difference(expected: Value, actual: Value) -> float:
    if not (is_float(expected) and is_float(actual) and expected.shape == actual.shape):
        return math.inf
    with np.errstate(invalid="ignore"):
        return float(np.abs(np.subtract(expected, actual, dtype=np.float64)).max(initial=0))


def _gap(expected: Value, actual: Value, tolerance: float) -> Gap:
    return Gap(relative_error(expected, actual), share_off(expected, actual, tolerance))
