"""Holds the product's prediction for one model against the real provider's answer."""

import enum
import functools
import traceback
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnx import ModelProto

import onnx_partition
from onnx_partition.placement.analysis import Analysis
from tools.lab.blame import names_the_cause
from tools.lab.interpreters import optimizer_python
from tools.lab.models import Source, load
from tools.lab.observation import Observation
from tools.lab.oracle import observe
from tools.lab.targets import LabTarget


class Verdict(enum.Enum):
    EXACT = "exact"
    DIFFERS = "DIFFERS"
    FORESEEN = "foreseen"
    UNFORESEEN = "NOT FORESEEN"
    LEFT_OUT = "left out"
    """The CPU refuses it too."""

    @property
    def is_miss(self) -> bool:
        return self in (Verdict.DIFFERS, Verdict.UNFORESEEN)


@dataclass(frozen=True)
class Score:
    verdict: Verdict
    kind: str = ""
    """For a miss, the first of: no report, false alarm, wrong node, load, misplaced, copies, clusters."""
    details: tuple[str, ...] = ()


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

    def observe(self, source: Source, **more: bool) -> Observation:
        return observe(source, self.target, **self._options, **more)

    def predict(self, source: Source) -> Analysis:
        if not isinstance(source, ModelProto) and Path(source).suffix == ".onnxtxt":
            source = load(source)
        key, release = self.target.key, self.target.release
        return onnx_partition.analyze(
            source, providers=key, ort=release, python=self._python, **self._options
        )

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
        if alarms and names_the_cause(alarms, source, real.error, self.observe):
            return Score(Verdict.FORESEEN)
        blamed = [f"blamed {hazard.node} ({hazard.code})" for hazard in alarms]
        return Score(Verdict.UNFORESEEN, "wrong node" if alarms else "load", (real.error, *blamed[:3]))

    @property
    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("optimization", "dims", "without", "layout")}

    @functools.cached_property
    def _python(self) -> str:
        return optimizer_python(None if self.newest_optimizer else self.target.release)


def compare(analysis: Analysis, real: Observation) -> Score:
    """Exact: every tensor of the file on the right provider, the same copies and clusters, no false alarm."""
    guessed = {tensor: node.provider for node in analysis.nodes for tensor in node.outputs}

    def tally(copies: Iterable[tuple[str, str]]) -> Counter[str]:
        """Tensors that the optimiser made up are compared by direction alone."""
        return Counter(f"{name if name in real.placed else '?'} {direction}" for name, direction in copies)

    ours = tally((copy.tensor, copy.direction) for copy in analysis.copies if copy.kind == "memcpy")
    theirs = tally((copy["tensor"], copy["direction"]) for copy in real.copies)
    faults = {
        "false alarm": [f"{h.node}: {h.code}" for h in analysis.errors if h.when == "load"],
        "misplaced": [
            f"{tensor} is on {_short(provider)}, not {_short(guessed.get(tensor, 'absent'))}"
            for tensor, provider in real.placed.items()
            if guessed.get(tensor) != provider
        ],
        "copies": [
            *(f"missed {copy}" for copy in (theirs - ours).elements()),
            *(f"invented {copy}" for copy in (ours - theirs).elements()),
        ],
        "clusters": [],
    }
    if real.groups not in (None, len(analysis.groups)):
        faults["clusters"].append(f"{real.groups}, not {len(analysis.groups)}")
    found = {kind: items for kind, items in faults.items() if items}
    if not found:
        return Score(Verdict.EXACT)
    details = tuple(f"{kind} ({len(items)}): {'; '.join(items[:6])}" for kind, items in found.items())
    return Score(Verdict.DIFFERS, next(iter(found)), details)


def summary(title: str, verdicts: Counter[Verdict]) -> str:
    def rate(hit: Verdict, miss: Verdict) -> str:
        total = verdicts[hit] + verdicts[miss]
        return f"{verdicts[hit]}/{total}" + (f" ({100 * verdicts[hit] / total:.2f}%)" if total else "")

    return (
        f"{title}: {rate(Verdict.EXACT, Verdict.DIFFERS)} exact, "
        f"{rate(Verdict.FORESEEN, Verdict.UNFORESEEN)} failed loads foreseen, "
        f"{verdicts[Verdict.LEFT_OUT]} left out because the CPU refuses them too"
    )


def _short(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider")
