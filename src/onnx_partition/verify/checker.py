"""Holds a rewritten model, or a pipeline, against its original on the CPU."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from onnx_partition.errors import InputError
from onnx_partition.model.files import Model, read_model
from onnx_partition.runtime.feeds import Inputs
from onnx_partition.runtime.manifest import Manifest
from onnx_partition.runtime.manifest_file import read_manifest
from onnx_partition.runtime.text import StrPath
from onnx_partition.runtime.values import Value
from onnx_partition.verify import instrument
from onnx_partition.verify.check import Check
from onnx_partition.verify.compare import default_tolerance, describe_difference, relative_error
from onnx_partition.verify.reference import CannotRun, Reference
from onnx_partition.verify.runner import RunFailed, Runner, Values
from onnx_partition.verify.seeded_weights import filled_weights, with_seeded_weights

# Two correct models can be a few times further apart than the original is from itself.
_STABILITY_MARGIN = 10
_ORDINARY_ROUNDING = 1e-5
_FIRST_IR_WITH_DEFAULTS = 4


class Checker:
    """Keeps a child process, the inputs and the original's results from one check to the next.

    `inputs` is a .npz file or a mapping; without it, inputs are generated within `dims` and `shapes`.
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
    ) -> None:
        if tolerance is not None and not tolerance >= 0:
            raise InputError(f"the tolerance must be 0 or more, not {tolerance}")
        self._original = original
        self._another = partial(
            Checker, inputs=inputs, dims=dims, shapes=shapes, tolerance=tolerance, python=python
        )
        self._exact_integers = tolerance is None
        self._tolerance = instrument.model_tolerance(original.proto) if tolerance is None else tolerance
        self._runner = Runner(python)
        self._reference = Reference(original, self._runner, inputs, dims, shapes)

    def feeds(self) -> Values:
        """One set of inputs: the given ones, or generated ones on which the original runs."""
        if self._reference.given is not None:
            return self._reference.given
        try:
            if not self._reference.feeds:
                self._reference.prepare([], self._reference.random, self._original.proto.ir_version)
        except CannotRun as error:
            raise InputError(str(error)) from None
        return self._reference.feeds[0]

    def check_model(self, candidate: Model, tensors: Iterable[str] = ()) -> Check:
        """Compares the outputs, and those of `tensors` that the main graphs of both models make."""
        reference, original = self._reference, self._original.proto
        outputs = {value.name for value in candidate.proto.graph.output}
        if lost := [name for name in reference.outputs if name not in outputs]:
            return Check("differs", f"the output {lost[0]!r} is missing", tensor=lost[0])
        made = set(instrument.made_tensors(candidate.proto))
        shared_random = reference.random & instrument.random_outputs(candidate.proto)
        # A rewrite may have lowered an IR version that this ONNX Runtime refuses.
        ir_version = min(original.ir_version, max(candidate.proto.ir_version, _FIRST_IR_WITH_DEFAULTS))
        named = made.intersection(tensors)

        def run(piecewise: bool) -> tuple[list[str], list[Values]]:
            wanted = named.union(instrument.changed_tensors(original, candidate.proto) if piecewise else ())
            inner = [name for name in instrument.made_tensors(original) if name in wanted]
            reference.prepare(inner, shared_random, ir_version)
            return inner, self._run_model(candidate, inner, shared_random, piecewise)

        check = self._check(run, "rewritten part")
        if check.status == "not checked" and reference.feeds and not reference.varies:
            return self._with_seeded_weights(candidate, named) or check
        return check

    def check_pipeline(self, folder: StrPath) -> Check:
        """Runs every stage on the CPU, and compares the outputs and the tensors at each cut."""
        manifest, reference = read_manifest(folder), self._reference
        outputs = {argument.name for argument in manifest.outputs}
        if lost := [name for name in reference.outputs if name not in outputs]:
            return Check("differs", f"the output {lost[0]!r} is missing", tensor=lost[0])
        known = set(instrument.made_tensors(self._original.proto))
        cuts = [port.tensor for stage in manifest.stages for port in stage.outputs if port.tensor in known]
        paths, shared_random = self._seeded_stages(Path(folder), manifest)

        def run(piecewise: bool) -> tuple[list[str], list[Values]]:
            reference.prepare(cuts, shared_random, self._original.proto.ir_version)
            return cuts, self._run_stages(manifest, paths, piecewise)

        return self._check(run, "stage")

    def close(self) -> None:
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check(self, run: Callable[[bool], tuple[list[str], list[Values]]], part: str) -> Check:
        try:
            check = self._judge(*run(False))
            if check.status == "differs":
                own_error = self._reference.own_error()
                if own_error > max(self._tolerance / _STABILITY_MARGIN, _ORDINARY_ROUNDING):
                    pieces = self._judge(*run(True))
                    how = (
                        f"the original amplifies rounding (it differs from itself by {_figure(own_error)}), "
                        f"so each {part} was fed the original's own tensors"
                    )
                    reason = f"{pieces.reason}; {how}"
                    check = replace(pieces, reason=reason, piecewise=True, output_error=check.output_error)
        except CannotRun as error:
            return Check("not checked", str(error), tolerance=self._tolerance)
        except RunFailed as error:
            if error.inconclusive:
                return Check("not checked", f"the check could not finish: {error}", tolerance=self._tolerance)
            return Check("differs", f"the result fails where the original runs: {error}")
        if check.status == "matches" and not self._reference.varies:
            reason = "the original's outputs do not vary with its inputs, so equal outputs prove nothing"
            return replace(check, status="not checked", reason=reason)
        return check

    def _with_seeded_weights(self, candidate: Model, tensors: Iterable[str]) -> Check | None:
        """Weights that are all alike can hide any fault, so both models get the same random ones."""
        names = filled_weights(self._original.proto).keys() & filled_weights(candidate.proto).keys()
        if not names:
            return None
        first, second = (
            each.with_proto(with_seeded_weights(each.proto, names)) for each in (self._original, candidate)
        )
        with self._another(first) as checker:
            check = checker.check_model(second, tensors)
        return replace(
            check, reason=f"{check.reason}; its weights are all alike, so seeded random ones stood in"
        )

    def _run_model(
        self, candidate: Model, inner: list[str], shared_random: set[str], piecewise: bool
    ) -> list[Values]:
        reference, proto = self._reference, instrument.copy_of(candidate.proto)
        instrument.seed_random_nodes(proto, shared_random)
        instrument.expose(proto, inner)
        names = [*inner, *reference.outputs]
        results = self._run_each(candidate.with_proto(proto), reference.feeds, names)
        if not piecewise:
            return results
        # Only floats carry rounding. Those whose type has changed cannot be swapped.
        examples = {
            name: expected
            for name in inner
            if _same_float_type(expected := reference.results[0][name], results[0][name])
        }
        renamed = instrument.cut_open(proto, examples)
        feeds = [
            given | {name: expected[name] for name in examples}
            for given, expected in zip(reference.feeds, reference.results, strict=True)
        ]
        results = self._run_each(
            candidate.with_proto(proto), feeds, [renamed.get(name, name) for name in names]
        )
        return [{name: result[renamed.get(name, name)] for name in names} for result in results]

    def _run_each(self, model: Model, feed_sets: list[Values], names: list[str]) -> list[Values]:
        with self._runner.open(self._runner.save(model, "candidate")) as run:
            return [run(feeds, names) for feeds in feed_sets]

    def _seeded_stages(self, folder: Path, manifest: Manifest) -> tuple[list[Path], set[str]]:
        """The file to run for each stage, and the random tensors that both sides name alike."""
        paths = [folder / stage.file for stage in manifest.stages]
        shared: set[str] = set()
        for index, path in enumerate(paths if self._reference.random else ()):
            model = read_model(path)
            if random := instrument.random_outputs(model.proto):
                shared |= random & self._reference.random
                proto = instrument.copy_of(model.proto)
                instrument.seed_random_nodes(proto, self._reference.random)
                paths[index] = self._runner.save(model.with_proto(proto), f"stage{index}")
        return paths, shared

    def _run_stages(self, manifest: Manifest, paths: list[Path], piecewise: bool) -> list[Values]:
        """Stage by stage for all input sets, so that one stage's weights are in memory at a time."""
        reference = self._reference
        results = [dict(feeds) for feeds in reference.feeds]
        for stage, path in zip(manifest.stages, paths, strict=True):
            try:
                with self._runner.open(path) as run:
                    for values, expected in zip(results, reference.results, strict=True):
                        source = values | expected if piecewise else values
                        feeds = {
                            port.name: source[port.tensor] for port in stage.inputs if port.tensor in source
                        }
                        made = run(feeds, [port.name for port in stage.outputs])
                        values.update((port.tensor, made[port.name]) for port in stage.outputs)
            except RunFailed as error:
                error.args = (f"{stage.file}: {error}",)
                raise
        return results

    def _judge(self, inner: list[str], results: list[Values]) -> Check:
        reference = self._reference
        outputs, names = set(reference.outputs), list(dict.fromkeys([*inner, *reference.outputs]))
        errors: dict[str, float] = dict.fromkeys(names, 0.0)
        faults: dict[str, str] = {}
        for name in names:
            for expected_run, actual_run in zip(reference.results, results, strict=True):
                expected, actual = expected_run[name], actual_run.get(name)
                retyped = name in outputs and getattr(expected, "dtype", 0) != getattr(actual, "dtype", 0)
                error = math.inf if retyped else relative_error(expected, actual)
                errors[name] = max(errors[name], error)
                if fault := self._fault(expected, actual, error):
                    faults.setdefault(name, fault)
        worst = max(errors, key=errors.__getitem__)
        check = Check(
            status="matches",
            reason=self._summary(len(outputs), len(names) - len(outputs), errors[worst]),
            error=errors[worst],
            tolerance=self._tolerance,
            tensor=worst if errors[worst] else None,
            compared=len(names),
            runs=len(results),
            output_error=max(errors[name] for name in outputs),
        )
        for name, fault in faults.items():
            return replace(check, status="differs", reason=f"{name!r} {fault}", tensor=name)
        return check

    def _fault(self, expected: Value, actual: Value, error: float) -> str | None:
        if error == math.inf:
            return describe_difference(expected, actual)
        if error > self._tolerance:
            return f"is off by {_figure(error)} of its size, over the tolerance of {self._tolerance:g}"
        if error and self._exact_integers and not default_tolerance(expected):
            return "holds other integers"
        return None

    def _summary(self, outputs: int, inner: int, error: float) -> str:
        runs = len(self._reference.feeds)
        what = _count(outputs, "output") + (f" and {_count(inner, 'inner tensor')}" if inner else "")
        on = "the given inputs" if self._reference.given is not None else _count(runs, "generated input set")
        return f"{what} on {on}; largest error {_figure(error)}, tolerance {self._tolerance:g}"


def _same_float_type(first: Value, second: Value) -> bool:
    are_arrays = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    return are_arrays and first.dtype.kind == "f" and first.dtype == second.dtype


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _figure(error: float) -> str:
    return f"{error:.2g}" if math.isfinite(error) else "its shape"
