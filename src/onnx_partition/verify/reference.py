"""The original model's side of a check: inputs that it accepts, and what it computes from them."""

from collections.abc import Collection, Sequence
from copy import deepcopy
from functools import cached_property
from pathlib import Path

import numpy as np
from onnx import ModelProto

from onnx_partition.model.io.files import Model
from onnx_partition.model.symbolic import ModelFacts, infer_facts
from onnx_partition.pipeline.values import Value, Values
from onnx_partition.verify import instrument
from onnx_partition.verify.compare import default_tolerance, is_float, magnitude, relative_error
from onnx_partition.verify.deployment import UNOPTIMIZED, Deployment
from onnx_partition.verify.half import round_to_half
from onnx_partition.verify.inputs.samples import Sample, nudged, shaken
from onnx_partition.verify.inputs.sampling import CannotRun, Sampler
from onnx_partition.verify.runner import Outcome, RunFailed, Runner, Session


class Reference:
    """After `prepare`, `samples` holds the input sets and `results` the original's tensors for each.

    Inputs are generated for `sized`, the model with the sizes that are asked for, unless they are `given`.
    """

    def __init__(
        self, model: Model, runner: Runner, sized: ModelProto, given: Values | None, slot: str = "original"
    ) -> None:
        self.model, self.runner, self.sized, self.given = model, runner, sized, given
        self.outputs = list(dict.fromkeys(value.name for value in model.proto.graph.output))
        self.random = instrument.random_outputs(model.proto)
        self.samples: list[Sample] = []
        self.results: list[Values] = []
        self.varies = self.in_half = False
        self.notes: list[str] = []
        self._slot = slot
        self._names: list[str] = []
        self._settings: tuple[set[str], int] = (set(), model.proto.ir_version)
        self._path = Path()
        self._unrepeatable: dict[int, bool] = {}
        self._wide: list[Outcome] | None = None
        self._remembered: dict[str, list[Outcome]] = {}

    def like(self, proto: ModelProto) -> "Reference":
        """The reference for an edited copy of the model. It takes the scratch file of the last such one."""
        sized = with_inputs_of(self.sized, proto)
        return Reference(self.model.with_proto(proto), self.runner, sized, self.given, f"{self._slot}-like")

    @cached_property
    def facts(self) -> ModelFacts:
        return infer_facts(self.sized)

    @property
    def feeds(self) -> list[Values]:
        return [sample.feeds for sample in self.samples]

    def prepare(
        self, tensors: Sequence[str], shared_random: Collection[str], ir_version: int, *, awkward: bool = True
    ) -> None:
        """Computes the outputs and these tensors, unless the last call did."""
        settings, names = (set(shared_random), ir_version), list(dict.fromkeys([*tensors, *self.outputs]))
        if self.results and settings == self._settings and set(names) <= set(self._names):
            return
        if settings != self._settings:
            self._remembered.clear()
        self._settings, self._names, self.results, self._wide = settings, names, [], None
        proto = self.loadable_copy()
        instrument.expose(proto, tensors)
        self.in_half = round_to_half(proto)
        instrument.refuse_misfit_masks(proto)
        self._path = self.runner.save(self.model.with_proto(proto), self._slot)
        try:
            results = [] if self.samples else self._find_samples(awkward)
            if self.random or not results:  # Trial runs have moved the random generators on.
                with Session(self.runner, self._path) as session:
                    results = [session.run(feeds, names) for feeds in self.feeds]
        except RunFailed as error:
            raise CannotRun(f"the original does not run on the CPU here: {error}") from None
        self.results = results

    def loadable_copy(self) -> ModelProto:
        """A copy to instrument: seeded, and without what could keep it from loading."""
        proto = self._seeded_copy()
        instrument.drop_annotations(proto)
        return proto

    def as_written(self, deployment: Deployment) -> list[Outcome]:
        """The outputs of the user's own file, with no tensor exposed."""
        if (key := repr(deployment)) not in self._remembered:
            model = self.model.with_proto(self._seeded_copy())
            self._remembered[key] = self.runner.run_model(model, self.feeds, self.outputs, deployment)
        return self._remembered[key]

    @property
    def wide_results(self) -> list[Outcome]:
        """The same tensors as `results`, with float16 computed in float32, as the CPU provider does."""
        if self._wide is None:
            proto = self.loadable_copy()
            shown = {name: self._shown_wide(proto, name) for name in self._names}
            instrument.expose(proto, list(shown.values()))
            self._wide = [
                run if isinstance(run, RunFailed) else {name: run[copy] for name, copy in shown.items()}
                for run in self.runner.run_model(
                    self.model.with_proto(proto), self.feeds, list(shown.values())
                )
            ]
        return self._wide

    def _shown_wide(self, proto: ModelProto, name: str) -> str:
        """A copy of a float16 tensor to expose: the CPU does not widen a node that makes an output."""
        if name in self.outputs or self.facts.type(name).name != "float16":
            return name
        for old, new in ((name, f"{name}#negated"), (f"{name}#negated", f"{name}#shown")):
            proto.graph.node.add(op_type="Neg", input=[old], output=[new])
        return f"{name}#shown"

    def shaken_results(self, precision: float = 0.0) -> list[list[Outcome]]:
        """Two more runs of each set, on inputs that differ by rounding."""
        feed_sets = ([shaken(feeds, direction, precision) for feeds in self.feeds] for direction in (1, -1))
        return [self.runner.run_each(self._path, each, self._names) for each in feed_sets]

    def own_error(self, indices: Collection[int]) -> float:
        """How far the original moves on these sets, when it is optimised and their last bits change."""
        feed_sets = [{name: nudged(value) for name, value in feeds.items()} for feeds in self.feeds]
        outcomes = self.runner.run_each(self._path, feed_sets[: max(indices) + 1], self._names, Deployment())
        ran = {index: outcome for index in indices if not isinstance(outcome := outcomes[index], RunFailed)}
        errors = (
            self.error(index, name, self.results[index][name], actual[name])
            for index, actual in ran.items()
            for name in self._names
        )
        return max(errors, default=0.0)

    def fails_on(self, index: int) -> bool:
        """Whether the original has no answer for an awkward set after all.

        The user's file may refuse what its instrumented copy took, and a kernel that checks too little
        returns whatever an earlier run left in memory.
        """
        if self.samples[index].is_ordinary:
            return False
        outcome = self.as_written(UNOPTIMIZED)[index]
        if isinstance(outcome, RunFailed) and not outcome.loading:
            return True
        if self.random:
            return False
        if index not in self._unrepeatable:
            feeds = self.feeds
            runs = [feeds[index], feeds[0], feeds[index], feeds[index // 2], feeds[index]]
            self._unrepeatable[index] = any(
                isinstance(again, RunFailed)
                or any(
                    relative_error(value, again[name]) > default_tolerance(value)
                    for name, value in self.results[index].items()
                )
                for again in self.runner.run_each(self._path, runs, self._names)[::2]
            )
        return self._unrepeatable[index]

    def error(self, index: int, name: str, expected: Value, actual: Value) -> float:
        """The relative error of a tensor on one of the input sets.

        An awkward set can leave a tensor nothing but rounding, so its size on the ordinary sets counts too.
        Where such a set gives NaN, or overflows float16, the original has failed, and nothing is compared.
        """
        sample = self.samples[index]
        if sample.is_ordinary or not (is_float(expected) and is_float(actual)):
            return relative_error(expected, actual)
        if expected.shape == actual.shape:
            failed = ~np.isfinite(expected) if self.in_half and sample.kind == "large" else np.isnan(expected)
            if failed.any():
                expected, actual = expected[~failed], actual[~failed]
        error = relative_error(expected, actual)
        return error and relative_error(expected, actual, self._usual_size(name))

    def _usual_size(self, name: str) -> float:
        pairs = zip(self.samples, self.results, strict=True)
        return max(magnitude(results[name]) for sample, results in pairs if sample.is_ordinary)

    def _seeded_copy(self) -> ModelProto:
        proto = deepcopy(self.model.proto)
        shared_random, proto.ir_version = self._settings
        instrument.seed_random_nodes(proto, shared_random)
        return proto

    def _find_samples(self, awkward: bool) -> list[Values]:
        sizes = {name: found.bytes or 0 for name, found in self.facts.types.items()}
        if largest := max(sizes, key=sizes.__getitem__, default=None):
            self.runner.limits.check_size(f"the tensor {largest!r}", sizes[largest])
        with Session(self.runner, self._path) as session:
            sampler = Sampler(session, self._names, self.outputs, self.runner.limits)
            if self.given is None:
                sampler.generate(self.sized, awkward=awkward)
            else:
                sampler.take(self.given)
        self.samples, self.varies, self.notes = sampler.samples, sampler.varies, sampler.notes
        return sampler.results


def with_inputs_of(source: ModelProto, proto: ModelProto) -> ModelProto:
    """A copy of `proto` whose inputs are declared as in `source`."""
    types, copy = {value.name: value.type for value in source.graph.input}, deepcopy(proto)
    for value in copy.graph.input:
        if value.name in types:
            value.type.CopyFrom(types[value.name])
    return copy
