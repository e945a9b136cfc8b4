"""Finds the input sets of a check, by running the original on candidates."""

import itertools
import math
import time
from collections.abc import Sequence
from copy import deepcopy

from onnx import ModelProto, helper

from onnx_partition.model.dims import fed_inputs
from onnx_partition.model.symbolic import infer_facts
from onnx_partition.model.types import ValueType
from onnx_partition.pipeline.values import Values
from onnx_partition.verify.compare import relative_error, results_vary
from onnx_partition.verify.inputs.awkward import try_awkward_sets
from onnx_partition.verify.inputs.generator import InputGenerator, Recipe
from onnx_partition.verify.inputs.samples import Sample, disturbed
from onnx_partition.verify.limits import HOW_TO_LIFT, Limits
from onnx_partition.verify.runner import RunFailed, Session

_RUNS = 3
_MOST_RUNS = 8
_MOST_CRASHES = 3
# A length that suits audio can fill the machine's memory in a model with attention.
_RISKY_LENGTH = 1024
# An element is drawn as a float64, and then copied.
_BYTES_TO_GENERATE = 16
_LEAST_PATIENCE, _PATIENCE_FACTOR = 30.0, 20


class CannotRun(Exception):
    """The original does not run here. The message says why."""


class _Enough(Exception):
    """No more awkward sets can be tried. The message says why."""


class Sampler:
    """Collects `samples` that the original runs on, the ordinary ones first, and its `results` for each."""

    def __init__(
        self, session: Session, tensors: Sequence[str], outputs: Sequence[str], limits: Limits
    ) -> None:
        self._session, self._tensors, self._outputs, self._limits = session, tensors, outputs, limits
        self.samples: list[Sample] = []
        self.results: list[Values] = []
        self.varies = False
        """Whether the outputs change from one ordinary set to the next."""
        self.notes: list[str] = []
        self._failures: list[RunFailed] = []
        self._slowest = self._awkward_seconds = 0.0

    def take(self, feeds: Values) -> None:
        """Uses the user's inputs, and no others."""
        if not self._attempt(Sample(feeds)):
            raise CannotRun(f"the original fails on the given inputs: {self._failures[0]}")
        others, self.varies = {name: disturbed(value) for name, value in feeds.items()}, True
        if any(relative_error(feeds[name], others[name]) for name in feeds) and self._attempt(Sample(others)):
            self.varies = results_vary(self.results, self._outputs)
            del self.samples[1:], self.results[1:]

    def generate(self, proto: ModelProto, *, awkward: bool) -> None:
        elements = sum(ValueType.from_proto(value.type).elements or 0 for value in fed_inputs(proto))
        self._limits.check_size("generating the inputs", elements * _BYTES_TO_GENERATE)
        generator = InputGenerator(proto)
        working = self._find_ordinary(proto, generator)
        if not working:
            cause = self._failures[0] if self._failures else "they would be too large"
            raise CannotRun(f"the original fails on generated inputs ({cause}); give --inputs FILE.npz")
        try:
            if awkward:
                try_awkward_sets(proto, generator, working, self._attempt_awkward)
        except _Enough as cause:
            self.notes.append(f"some kinds of awkward input were left out, since {cause}")

    def _find_ordinary(self, proto: ModelProto, generator: InputGenerator) -> list[Recipe]:
        """Tries sizes until enough have run. If too few do, it repeats those with other values."""
        working: list[Recipe] = []
        seeds, has_inputs = itertools.count(), bool(fed_inputs(proto))

        def attempt(recipe: Recipe) -> bool:
            risky = recipe.scale.length >= _RISKY_LENGTH
            if risky and not self._limits.allow_more(0, _largest_tensor(proto, recipe)):
                return False
            if self._attempt(Sample(generator.make(recipe, next(seeds)))):
                if recipe not in working:
                    working.append(recipe)
                self.varies = not has_inputs or results_vary(self.results, self._outputs)
                return True
            failure = self._failures[-1]
            if failure.lost and (failure.inconclusive or self._crashes >= _MOST_CRASHES):
                raise failure
            return False

        for recipes in generator.recipes(math.inf):
            if any(map(attempt, recipes)) and len(working) == _RUNS:
                break
        # One input set may be refused for its values alone, such as a count that is too large.
        retries = working[:] or [recipe for recipes in generator.recipes(math.inf) for recipe in recipes][:2]
        for recipe in itertools.islice(itertools.cycle(retries), _MOST_RUNS):
            if len(self.samples) >= (_RUNS if self.varies else _RUNS + 1):
                break
            attempt(recipe)
        return working

    def _attempt_awkward(self, sample: Sample) -> bool:
        if not self._limits.allow_more(self._awkward_seconds, self._held_bytes):
            raise _Enough(f"the model is slow or large; {HOW_TO_LIFT}")
        if self._crashes >= 2 * _MOST_CRASHES:
            raise _Enough("the original kept crashing on them")
        started = time.monotonic()
        accepted = self._attempt(sample)
        self._awkward_seconds += time.monotonic() - started
        return accepted

    def _attempt(self, sample: Sample) -> bool:
        self._session.load()
        started = time.monotonic()
        # An awkward value can keep a Loop going for ever.
        patience = math.inf if sample.is_ordinary else _LEAST_PATIENCE + _PATIENCE_FACTOR * self._slowest
        try:
            self.results.append(self._session.run(sample.feeds, self._tensors, patience))
        except RunFailed as error:
            self._failures.append(error)
            return False
        self._slowest = max(self._slowest, time.monotonic() - started)
        self.samples.append(sample)
        self._limits.check_size("the inputs and the compared tensors", self._held_bytes)
        return True

    @property
    def _crashes(self) -> int:
        return sum(failure.lost for failure in self._failures)

    @property
    def _held_bytes(self) -> int:
        held = [*self.results, *(sample.feeds for sample in self.samples)]
        return sum(getattr(value, "nbytes", 0) for values in held for value in values.values())


def _largest_tensor(proto: ModelProto, recipe: Recipe) -> int:
    """The bytes of the largest tensor that the model computes at these sizes, as far as shapes tell."""
    sized = deepcopy(proto)
    for value in fed_inputs(sized):
        if value.type.HasField("tensor_type"):
            element = value.type.tensor_type.elem_type
            value.type.CopyFrom(helper.make_tensor_type_proto(element, recipe.shapes[value.name]))
    facts = infer_facts(sized)
    return max((facts.type(name).bytes or 0 for node in sized.graph.node for name in node.output), default=0)
