"""Chooses what becomes float16: converts, asks the simulator, measures, and keeps more until both agree."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.analysis.simulate import simulate
from onnx_partition.errors import CheckError
from onnx_partition.model.io.files import Model
from onnx_partition.rewrites.checking import deployment_of
from onnx_partition.rewrites.float16.casts import with_fewest_casts
from onnx_partition.rewrites.float16.conversion import Converted, Precision, convert, separate_dimensions
from onnx_partition.rewrites.float16.graph import FloatGraph
from onnx_partition.rewrites.float16.placement import harm, made_on_cpu, misplaced
from onnx_partition.rewrites.float16.reasons import Kept, Reason, keep_by_range, kept_by_structure
from onnx_partition.rewrites.float16.rounding import worst_rounders
from onnx_partition.verify.half_trials import HalfTrials

_ERROR_MARGIN = 2
"""Other inputs and other kernels round otherwise, so the search aims this far below the tolerance."""
_MOST_ROUNDS = 16


@dataclass(frozen=True)
class Choice:
    precision: Precision
    converted: Converted
    kept: Kept
    analyses: tuple[Analysis, ...]
    """One for each target."""
    error: float
    """The largest on the input sets, with each node rounded as a device would."""
    device_errors: dict[str, float]
    """The same on each target's real device, where there is one."""


class Chooser:
    """`before` has the float32 model's analysis for each target."""

    def __init__(
        self, model: Model, before: Sequence[Analysis], trials: HalfTrials, progress: Callable[[str], None]
    ) -> None:
        self.graph = FloatGraph(model.proto)
        self._model, self._before = model.with_proto(self.graph.proto), before
        self.trials, self._progress = trials, progress
        self._kept, self._judged = kept_by_structure(self.graph)
        self._wide_sums = all(each.target.preferred.behaviour.sums_in_float32 for each in before)
        self._runs = 0

    def choose(self, tolerance: float, *, strict: bool) -> Choice:
        """A `strict` choice takes ranges from the awkward inputs too, and has twice the margin."""
        self._measure(awkward=strict)
        margin = _ERROR_MARGIN * (2 if strict else 1)
        aim, kept = tolerance / margin, self._kept
        for _ in range(_MOST_ROUNDS):
            precision = with_fewest_casts(self.graph, kept)
            converted = convert(self.graph, precision)
            if strict:
                separate_dimensions(self.graph, converted)
            analyses = self._placed(precision, converted)
            if analyses is None:
                continue
            errors = self._errors(precision, self.trials.ordinary)
            worst = max(errors, key=errors.__getitem__)
            if errors[worst] <= aim:
                seen = self._on_devices(precision, tolerance)
                if (largest := max(seen.values(), default=0)) <= tolerance:
                    return Choice(precision, converted, kept, analyses, errors[worst], seen)
                aim = errors[worst] * tolerance / largest / margin
            kept.add(self._worst_rounders(worst, aim), Reason.ROUNDING)
        raise CheckError(
            f"no conversion to float16 was found that meets the tolerance of {tolerance:g} and is placed "
            "as well, so nothing was written; try a larger --tolerance, or real --inputs"
        )

    def _measure(self, *, awkward: bool) -> None:
        """Runs the float32 model, and keeps what is out of range."""
        self._progress("Converting to float16: measuring the ranges")
        graph = self.graph
        nodes = graph.float_nodes
        tensors = {name for key, node in nodes.items() for name in (*graph.reads[key], *node.output)}
        tensors = set(filter(graph.is_float, tensors)) - graph.stored.keys()
        self.trials.measure(self._model, sorted(tensors), self._judged, awkward=awkward)
        keep_by_range(graph, self._kept, self.trials.magnitudes)
        for analysis in self._before:
            self._kept.add(made_on_cpu(analysis).intersection(nodes), Reason.ON_CPU)

    def _placed(self, precision: Precision, converted: Converted) -> tuple[Analysis, ...] | None:
        """The analyses, unless more nodes had to be kept."""
        self._progress("Converting to float16: simulating")
        model, blamed = self._model.with_proto(converted.proto), set()
        analyses = tuple(simulate(model, each.target) for each in self._before)
        for before, after in zip(self._before, analyses, strict=True):
            blamed |= misplaced(self.graph, precision, converted, before, after)
            if not precision.nodes and (cause := harm(before, after)):
                raise CheckError(
                    f"even with only its weights in float16 the model is worse on "
                    f"{before.target.preferred.label}, so nothing was written: {cause}"
                )
        self._kept.add(sorted(blamed), Reason.TARGET)
        return None if blamed else analyses

    def _worst_rounders(self, index: int, aim: float) -> list[str]:
        return worst_rounders(
            self.graph,
            self._kept,
            self.trials.products,
            lambda precision: self._errors(precision, [index])[index],
            aim,
        )

    def _errors(self, precision: Precision, sets: Sequence[int]) -> dict[int, float]:
        self._runs += 1
        self._progress(f"Converting to float16: measuring the error, trial {self._runs}")
        converted = convert(self.graph, precision, self.trials.judged)
        return self.trials.errors(converted.proto, converted.originals, sets, wide_sums=self._wide_sums)

    def _on_devices(self, precision: Precision, tolerance: float) -> dict[str, float]:
        """A device that misses the tolerance in float32 too says nothing of the conversion."""
        proto, found = convert(self.graph, precision, self.trials.judged).proto, {}
        for deployment in (deployment_of(each.target) for each in self._before):
            error = self.trials.error_on(deployment, proto)
            if error is None:
                continue
            if error <= tolerance or (self.trials.error_on(deployment, self.graph.proto) or 0) <= tolerance:
                found[deployment.title] = error
        return found
