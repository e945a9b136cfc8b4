"""The original model's side of a check: inputs that it accepts, and what it computes from them."""

import contextlib
import itertools
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from onnx_partition.model.dims import fed_inputs, fix_dims
from onnx_partition.model.files import Model
from onnx_partition.runtime.feeds import Inputs, read_feeds
from onnx_partition.runtime.signature import manifest_for
from onnx_partition.runtime.values import Value
from onnx_partition.verify.compare import relative_error, results_vary
from onnx_partition.verify.inputs import InputGenerator, Recipe
from onnx_partition.verify.instrument import (
    copy_of,
    drop_annotations,
    expose,
    random_outputs,
    seed_random_nodes,
)
from onnx_partition.verify.runner import RunFailed, Runner, Session, Values

_RUNS = 3
_MOST_RUNS = 8
_MOST_CRASHES = 3


class CannotRun(Exception):
    """The original does not run here. The message says why."""


class Reference:
    """After `prepare`, `feeds` holds the input sets and `results` the original's tensors for each."""

    def __init__(
        self,
        model: Model,
        runner: Runner,
        inputs: Inputs | None,
        dims: Mapping[str, int] | None,
        shapes: Mapping[str, Sequence[int]] | None,
    ) -> None:
        self._model, self._runner = model, runner
        self._sized = fix_dims(model.proto, dims, shapes)
        self.given: Values | None = None
        if inputs is not None:
            signature = manifest_for(self._sized, ())
            self.given = read_feeds(inputs, signature.inputs, signature.overridable)
        self.outputs = list(dict.fromkeys(value.name for value in model.proto.graph.output))
        self.random = random_outputs(model.proto)
        self.feeds: list[Values] = []
        self.results: list[Values] = []
        self.varies = False
        self._names: list[str] = []
        self._prepared: object = None
        self._path = Path()

    def prepare(self, tensors: Sequence[str], shared_random: Collection[str], ir_version: int) -> None:
        """Computes the outputs and these tensors, unless the last call did."""
        settings = (set(shared_random), ir_version)
        if settings == self._prepared and set(tensors) <= set(self._names):
            return
        self._prepared, self._names = None, list(dict.fromkeys([*tensors, *self.outputs]))
        proto = copy_of(self._model.proto)
        drop_annotations(proto)
        proto.ir_version = ir_version
        expose(proto, tensors)
        seed_random_nodes(proto, shared_random)
        self._path = self._runner.save(self._model.with_proto(proto), "original")
        try:
            searched = not self.feeds
            if searched:
                self._search() if self.given is None else self._try_given(self.given)
            if self.random or not searched:  # Trial runs have moved the random generators on.
                self.results = []
                with self._runner.open(self._path) as run:
                    self.results = [run(feeds, self._names) for feeds in self.feeds]
        except RunFailed as error:
            raise CannotRun(f"the original does not run on the CPU here: {error}") from None
        self._prepared = settings

    def own_error(self) -> float:
        """How far the original moves when it is optimised and its inputs change in their last bit."""
        errors = [0.0]
        with contextlib.suppress(RunFailed), self._runner.open(self._path, "all") as run:
            for feeds, expected in zip(self.feeds, self.results, strict=True):
                actual = run({name: nudged(value) for name, value in feeds.items()}, self._names)
                errors += [relative_error(expected[name], actual[name]) for name in self._names]
        return max(errors)

    def _try_given(self, feeds: Values) -> None:
        with self._runner.open(self._path) as run:
            try:
                results = run(feeds, self._names)
            except RunFailed as error:
                raise CannotRun(f"the original fails on the given inputs: {error}") from None
            self.feeds, self.results, self.varies = [feeds], [results], True
            others = {name: _disturbed(value) for name, value in feeds.items()}
            if any(relative_error(feeds[name], others[name]) for name in feeds):
                with contextlib.suppress(RunFailed):
                    self.varies = results_vary([results, run(others, self.outputs)], self.outputs)

    def _search(self) -> None:
        """Tries sizes until enough have run. If too few do, it repeats those with other values."""
        generator, seeds = InputGenerator(self._sized), itertools.count()
        failures: list[RunFailed] = []
        working: list[Recipe] = []
        has_inputs = bool(fed_inputs(self._sized))
        with contextlib.ExitStack() as sessions:
            run: Session = sessions.enter_context(self._runner.open(self._path))

            def attempt(recipe: Recipe) -> bool:
                nonlocal run
                feeds = generator.make(recipe, next(seeds))
                try:
                    self.results.append(run(feeds, self._names))
                except RunFailed as error:
                    failures.append(error)
                    if error.lost:
                        if error.inconclusive or sum(failure.lost for failure in failures) >= _MOST_CRASHES:
                            raise
                        run = sessions.enter_context(self._runner.open(self._path))
                    return False
                self.feeds.append(feeds)
                self.varies = not has_inputs or results_vary(self.results, self.outputs)
                return True

            for recipes in generator.recipes():
                working += itertools.islice(filter(attempt, recipes), 1)
                if len(working) == _RUNS:
                    break
            # One input set may be refused for its values alone, such as a count that is too large.
            retries = working or [recipe for recipes in generator.recipes() for recipe in recipes][:2]
            for recipe in itertools.islice(itertools.cycle(retries), _MOST_RUNS):
                if len(self.feeds) >= (_RUNS if self.varies else _RUNS + 1):
                    break
                attempt(recipe)
        if not self.feeds:
            cause = failures[0] if failures else "they would be too large"
            raise CannotRun(f"the original fails on generated inputs ({cause}); give --inputs FILE.npz")


def nudged(value: Value) -> Value:
    """Floats changed in their last bit."""
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        return value
    return np.asarray(np.nextafter(value, np.zeros_like(value)))


def _disturbed(value: Value) -> Value:
    """Other values that are most likely still valid: floats are scaled, and the rest change places."""
    if not isinstance(value, np.ndarray) or not value.size:
        return value
    if value.dtype.kind != "f":
        return np.roll(value, 1)
    noise = np.random.default_rng(0).uniform(0.1, 0.5, value.shape)
    return np.asarray(value * noise + noise, value.dtype)
