"""Holds the product's prediction for one model against the real provider's answer."""

import functools
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx
from onnx import ModelProto

from onnx_partition.analysis.analysis import Analysis, Hazard
from onnx_partition.analysis.simulate import simulate
from onnx_partition.model.dims import fix_dims
from onnx_partition.model.io.files import read_model
from onnx_partition.observe.blame import names_the_cause
from onnx_partition.observe.observation import Observation
from onnx_partition.providers.target import make_target
from tools.lab.comparison import Score, Verdict, compare
from tools.lab.interpreters import optimizer_python
from tools.lab.models import Source, load
from tools.lab.oracle import observe
from tools.lab.targets import LabTarget


@dataclass(frozen=True)
class Judge:
    """One target and one set of options, for any number of models."""

    target: LabTarget
    optimization: str = "all"
    dims: Mapping[str, int] = field(default_factory=dict)
    without: Sequence[str] = ()
    layout: str | None = None
    newest_optimizer: bool = False
    """The product uses the newest onnxruntime for level 1, and not the target's own release."""
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)

    def observe(self, source: Source, **more: bool) -> Observation:
        return observe(source, self.target, **self._options, **more)

    def predict(self, source: Source) -> Analysis:
        if not isinstance(source, ModelProto) and Path(source).suffix == ".onnxtxt":
            source = load(source)
        key, release = self.target.spec, self.target.release
        options = self._options | {"without": (*self.without, *self.target.lacks)}
        return simulate(read_model(source), make_target(key, ort=release, python=self._python, **options))

    def score(self, source: Source) -> Score:
        real = self.observe(source)
        if real.error and self.observe(source, cpu_only=True).error:
            return Score(Verdict.LEFT_OUT, details=(real.error,))
        try:
            analysis = self.predict(source)
        except Exception:  # Whatever the product raises is its miss, and must not end a sweep.
            lines = traceback.format_exc().splitlines()
            place = next(line.strip() for line in reversed(lines) if line.startswith('  File "'))
            return Score(
                Verdict.UNFORESEEN if real.error else Verdict.DIFFERS, "no report", (lines[-1], place)
            )
        if real.error is None:
            return compare(analysis, real)
        alarms = [hazard for hazard in analysis.errors if hazard.when == "load"]
        if alarms and self._names_the_cause(alarms, source, real.error):
            return Score(Verdict.FORESEEN)
        blamed = [f"blamed {hazard.node} ({hazard.code})" for hazard in alarms]
        return Score(Verdict.UNFORESEEN, "wrong node" if alarms else "load", (real.error, *blamed[:3]))

    def _names_the_cause(self, alarms: Sequence[Hazard], source: Source, error: str) -> bool:
        model = fix_dims(_with_weights(source), self.dims, self.shapes)
        # A part of the model has its sizes, and may lack their names.
        return names_the_cause(alarms, model, error, replace(self, dims={}, shapes={}).observe)

    @property
    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("optimization", "dims", "shapes", "without", "layout")}

    @functools.cached_property
    def _python(self) -> str:
        return optimizer_python(None if self.newest_optimizer else self.target.release)


def _with_weights(source: Source) -> ModelProto:
    model = load(source)
    if not isinstance(source, ModelProto):
        onnx.load_external_data_for_model(model, str(Path(source).parent))
    return model
