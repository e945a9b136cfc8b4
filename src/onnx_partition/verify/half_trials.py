"""Runs a float32 model for its ranges, and its conversions to float16 for their errors."""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace

from onnx import ModelProto

from onnx_partition.model.io.files import Model
from onnx_partition.model.io.writing import source_files
from onnx_partition.model.signature import manifest_for
from onnx_partition.model.walk import identity
from onnx_partition.pipeline.feeds import Inputs, read_feeds
from onnx_partition.pipeline.values import Value
from onnx_partition.verify import instrument
from onnx_partition.verify.accumulation import PRODUCTS, Product, round_as_device
from onnx_partition.verify.compare import magnitude, results_vary
from onnx_partition.verify.deployment import UNOPTIMIZED, Deployment
from onnx_partition.verify.device import try_device
from onnx_partition.verify.half import round_to_half
from onnx_partition.verify.inputs.sampling import CannotRun
from onnx_partition.verify.reference import Reference
from onnx_partition.verify.runner import RunFailed, Runner

_SATURATED = 0.01


class HalfTrials:
    """`measure` comes first. The input sets are those of a check: `inputs`, or generated ones."""

    _reference: Reference

    def __init__(self, runner: Runner, inputs: Inputs | None) -> None:
        self._runner, self._inputs = runner, inputs
        self.judged: list[str] = []
        """The tensors whose error counts."""
        self.saturated: dict[str, str] = {}
        """The results of a Sigmoid that generated inputs leave near 0, each with its logits."""
        self.magnitudes: dict[str, float] = {}
        self.products: dict[str, Product] = {}
        """By the node's identity, at the largest sizes that were run."""
        self.ordinary: list[int] = []
        """The input sets on which errors count."""

    def measure(self, model: Model, tensors: Sequence[str], judged: Sequence[str], *, awkward: bool) -> None:
        """Finds the ranges of `tensors`, and the values of those `judged`. Raises CannotRun."""
        signature, proto = manifest_for(model.proto, ()), deepcopy(model.proto)
        given = None
        if self._inputs is not None:
            given = read_feeds(self._inputs, signature.inputs, signature.overridable, model.interface.removed)
        probes = instrument.probe_magnitudes(proto, tensors)
        products = [node for node in model.proto.graph.node if node.op_type in PRODUCTS and not node.domain]
        shapes = {name: f"{name}#shape" for node in products for name in (*node.input, *node.output) if name}
        for name, probe in shapes.items():
            proto.graph.node.add(op_type="Shape", input=[name], output=[probe])
        # A model with data files has its weights copied to the scratch folder once, and not for each trial.
        probed = replace(model, proto=proto, data_files=tuple(source_files(model)))
        reference = self._reference = Reference(probed, self._runner, model.proto, given)
        logits = _logits(model.proto, judged) if given is None else {}
        names = [*judged, *logits.values(), *probes.values(), *shapes.values()]
        reference.prepare(names, reference.random, proto.ir_version, awkward=awkward)

        self.ordinary = [index for index, sample in enumerate(reference.samples) if sample.is_ordinary]
        usual = [reference.results[index] for index in self.ordinary]
        self.saturated = {
            name: source
            for name, source in logits.items()
            if all(magnitude(run[name]) < _SATURATED for run in usual)
        }
        self.judged = [self.saturated.get(name, name) for name in judged]
        if judged and given is None and not (reference.varies or results_vary(usual, self.judged)):
            raise CannotRun("its outputs do not vary with generated inputs; give --inputs FILE.npz")
        pairs = zip(reference.samples, reference.results, strict=True)
        runs = [run for sample, run in pairs if not sample.needs_range]
        for name, probe in probes.items():
            sizes = (float(run[probe]) for run in runs)
            self.magnitudes[name] = max((size for size in sizes if size > 0), default=0.0)
        found = [{name: run[probe].tolist() for name, probe in shapes.items()} for run in runs]
        self.products = {identity(node): max(Product.of(node, each) for each in found) for node in products}

    def errors(
        self, proto: ModelProto, halves: Mapping[str, str], sets: Sequence[int], *, wide_sums: bool
    ) -> dict[int, float]:
        """A conversion's error on these sets, rounded as on a device. It changes `proto`."""
        instrument.drop_annotations(proto)
        round_as_device(proto, halves, {} if wide_sums else self.products)
        if self._reference.in_half:
            round_to_half(proto)
        return self._run(proto, sets, UNOPTIMIZED)

    def error_on(self, deployment: Deployment, proto: ModelProto) -> float | None:
        """The largest error on a real device. None if there is none, or it would draw other numbers."""
        if deployment.on_cpu or self._reference.random or try_device(deployment, self._runner.python).refusal:
            return None
        return max(self._run(deepcopy(proto), self.ordinary, deployment).values())

    def _run(self, proto: ModelProto, sets: Sequence[int], deployment: Deployment) -> dict[int, float]:
        reference = self._reference
        if not self.judged:
            return dict.fromkeys(sets, 0.0)
        instrument.seed_random_nodes(proto, reference.random)
        instrument.expose(proto, self.judged)
        # A random node's numbers depend on how many runs came before.
        indices = range(max(sets) + 1) if reference.random else sets
        self._runner.limits.restart()
        outcomes = self._runner.run_model(
            reference.model.with_proto(proto), [reference.feeds[i] for i in indices], self.judged, deployment
        )
        errors = {}
        for index, outcome in zip(indices, outcomes, strict=True):
            if not isinstance(outcome, RunFailed):
                errors[index] = max(self._error(index, name, outcome[name]) for name in self.judged)
            elif outcome.inconclusive or (outcome.loading and deployment.on_cpu):
                raise outcome
        return {index: errors.get(index, math.inf) for index in sets}

    def _error(self, index: int, name: str, actual: Value) -> float:
        """For logits, the error that the Sigmoid would show where it is steepest."""
        expected = self._reference.results[index][name]
        error = self._reference.error(index, name, expected, actual)
        return error * max(magnitude(expected) / 4, 1) if name in self.saturated.values() else error


def _logits(proto: ModelProto, judged: Sequence[str]) -> dict[str, str]:
    sigmoids = (node for node in proto.graph.node if node.op_type == "Sigmoid" and not node.domain)
    return {node.output[0]: node.input[0] for node in sigmoids if node.output[0] in judged}
