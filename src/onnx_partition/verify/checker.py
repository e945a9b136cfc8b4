"""Holds a rewritten model, or a pipeline, against its original, as the user will run it."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from onnx import ModelProto

from onnx_partition.errors import InputError
from onnx_partition.model.dims import fix_dims
from onnx_partition.model.io.files import Model
from onnx_partition.model.signature import manifest_for
from onnx_partition.pipeline.feeds import Inputs, read_feeds
from onnx_partition.pipeline.manifest_file import read_manifest
from onnx_partition.pipeline.values import Values
from onnx_partition.support.text import StrPath
from onnx_partition.verify import instrument
from onnx_partition.verify.check import Check
from onnx_partition.verify.deployed import check_on_device, check_optimized
from onnx_partition.verify.deployment import Deployment
from onnx_partition.verify.deviations import Expectation
from onnx_partition.verify.forcing import check_unreached
from onnx_partition.verify.inputs.sampling import CannotRun
from onnx_partition.verify.limits import Limits, OverLimit
from onnx_partition.verify.reference import Reference, with_inputs_of
from onnx_partition.verify.runner import RunFailed, Runner
from onnx_partition.verify.seeded_weights import filled_weights, with_seeded_weights
from onnx_partition.verify.selections import Selections
from onnx_partition.verify.subjects import RewrittenModel, Stages, Subject
from onnx_partition.verify.unoptimized import Standard, Unoptimized

_CONSTANT = "the original's outputs do not vary with its inputs, so equal outputs prove nothing"


class Checker:
    """Keeps child processes, the inputs and the original's results from one check to the next.

    Args:
        inputs: a .npz file or a mapping; without it, inputs are generated within `dims` and `shapes`.
        sized: a model whose inputs state the sizes to keep to, if they are narrower than the original's.
        deployment: the level and the provider at which the result also runs; None for neither.
        further: more providers on which it runs, at that level.
        limit: false lets a check take any time and memory.
    """

    def __init__(
        self,
        original: Model,
        *,
        inputs: Inputs | None = None,
        dims: Mapping[str, int] | None = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
        tolerance: float | None = None,
        python: StrPath | None = None,
        sized: ModelProto | None = None,
        deployment: Deployment | None = Deployment(),  # noqa: B008 (it is frozen)
        further: Sequence[Deployment] = (),
        limit: bool = True,
        progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        if tolerance is not None and not tolerance >= 0:
            raise InputError(f"the tolerance must be 0 or more, not {tolerance}")
        proto = fix_dims(with_inputs_of(sized, original.proto) if sized else original.proto, dims, shapes)
        signature = manifest_for(proto, ())
        given = None
        if inputs is not None:
            given = read_feeds(inputs, signature.inputs, signature.overridable, original.interface.removed)
        self._rounding = instrument.model_tolerance(original.proto)
        self._standard = Standard(self._rounding if tolerance is None else tolerance, tolerance is None)
        self._deployment, self._further, self._progress = deployment, further, progress
        self._runner = Runner(python, Limits(limit))
        self._reference = Reference(original, self._runner, proto, given)

    def feeds(self) -> Values:
        """One set of inputs: the given ones, or generated ones on which the original runs."""
        if self._reference.given is not None:
            return self._reference.given
        self._runner.limits.restart()
        reference = self._reference
        if not reference.samples:  # The awkward sets are left until a check needs them.
            reference = reference.like(reference.model.proto)
        try:
            if not reference.samples:
                reference.prepare([], reference.random, reference.model.proto.ir_version, awkward=False)
        except (CannotRun, OverLimit) as error:
            raise InputError(str(error)) from None
        return reference.feeds[0]

    def check_model(self, candidate: Model, tensors: Iterable[str] = (), *, lossy: bool = False) -> Check:
        """Compares the outputs, and those of `tensors` that the main graphs of both models make.

        A mapping gives the tensors' names in the candidate. For a `lossy` candidate the check has the
        figures by which to judge the loss.
        """
        self._runner.limits.restart()
        reference, tensors = self._reference, tensors if isinstance(tensors, Mapping) else list(tensors)
        standard = replace(self._standard, lossy=lossy)
        check = self._check(reference, RewrittenModel(reference, candidate, tensors), standard, candidate)
        filled = filled_weights(reference.model.proto).keys() & filled_weights(candidate.proto).keys()
        if check.status == "differs" or not reference.results or reference.varies or not filled:
            return check
        # Weights that are all alike can hide any fault, so both models get the same random ones.
        reference = reference.like(with_seeded_weights(reference.model.proto, filled))
        candidate = candidate.with_proto(with_seeded_weights(candidate.proto, filled))
        check = self._check(reference, RewrittenModel(reference, candidate, tensors), standard, candidate)
        return replace(
            check, reason=f"{check.reason}; its weights are all alike, so seeded random ones stood in"
        )

    def check_pipeline(self, folder: StrPath) -> Check:
        """Compares the outputs and the tensors at each cut, then runs the stages as the manifest says."""
        self._runner.limits.restart()
        stages = Stages(self._reference, Path(folder), read_manifest(folder))
        return self._check(self._reference, stages, self._standard, None)

    def close(self) -> None:
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check(
        self, reference: Reference, subject: Subject, standard: Standard, model: Model | None
    ) -> Check:
        if lost := [name for name in reference.outputs if name not in subject.outputs]:
            return Check("differs", f"the output {lost[0]!r} is missing", tensor=lost[0], fault="results")
        tolerance = standard.tolerance if standard.tolerance < math.inf else None
        first, check = Unoptimized(reference, subject, standard), None
        deployments = [self._deployment, *self._further] if self._deployment else []
        devices = list({repr(each): each for each in map(subject.device, deployments) if each}.values())
        steps = itertools.count(1)
        total = 1 + len(devices) + sum(each is not None for each in (self._deployment, model))

        def announce(step: str) -> None:
            self._progress(f"Checking, step {next(steps)} of {total}: {step}")

        try:
            announce("with optimisation off")
            check = first.check()
            if check.status == "matches":
                check = replace(check, notes=tuple(reference.notes))
                if not first.outputs_vary():
                    check = replace(check, status="not checked", reason=_CONSTANT)
            if self._deployment and check.status != "differs":
                announce("as it is written, on the CPU")
                expectation = self._expectation(first, model)
                check = check_optimized(check, expectation, self._deployment.optimization)
                for device in devices:
                    if check.status != "differs":
                        announce(f"on {device.title}")
                        check = check_on_device(check, expectation, device)
            if model and check.status != "differs":
                announce("the parts that no input reaches")
                self._runner.limits.restart()
                check = check_unreached(check, reference, model, standard, first.inner)
        except CannotRun as error:
            return Check("not checked", str(error), tolerance=tolerance)
        except (OverLimit, RunFailed) as error:
            covered = "; with optimisation off it had matched" if check and check.status == "matches" else ""
            return Check("not checked", f"the check could not finish: {error}{covered}", tolerance=tolerance)
        return check

    def _expectation(self, first: Unoptimized, model: Model | None) -> Expectation:
        """Optimisers and devices round in their own ways, so no tolerance is tighter than the type's."""
        standard = first.standard
        tolerances = [self._rounding, instrument.model_tolerance(model.proto) if model else 0]
        if not standard.lossy and standard.tolerance < math.inf:
            tolerances.append(standard.tolerance)
        selections = Selections(first.reference, model if standard.lossy else None)
        return Expectation(
            first.reference, first.subject, first.outcomes, selections, max(tolerances), standard.lossy
        )
