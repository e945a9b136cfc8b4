"""A plan: frozen data that says what each stage holds. Writing it is a separate step."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from onnx_partition.analysis.analysis import Analysis, Copy, crossings_among
from onnx_partition.cost.machine import Estimate
from onnx_partition.model.io.files import Model
from onnx_partition.splitting.advice import Advice
from onnx_partition.splitting.stages.stage import PlannedStage

Objective = Literal["time", "copies"]


@dataclass(frozen=True)
class Demands:
    """What the user asks of a plan."""

    own_placement: bool = False
    """Keep ONNX Runtime's placement, and only cut along it."""
    objective: Objective = "time"
    pins: Mapping[str, str] = field(default_factory=dict)
    """From a pattern to a provider. Where several match a node, the last wins."""
    max_stages: int | None = None
    single_file: bool = False
    border_factor: float = 1.0
    """Plan as if copies and stages cost this many times what the profile says."""


@dataclass(frozen=True, slots=True)
class Bound:
    """The minimum cut, which no plan can beat: its compute and copies, with a single stage's price."""

    seconds: float | None = None
    crossings: int | None = None
    """In place of `seconds` when the objective is copies."""


@dataclass(frozen=True)
class Plan:
    model: Model
    """What was cut: the user's model, with its dimensions fixed and its defects repaired."""
    analysis: Analysis = field(repr=False)
    """Of that model, whole."""
    stages: tuple[PlannedStage, ...]
    copies: tuple[Copy, ...]
    """Every copy of a run. One between stages has the kind that it would have in one session."""
    estimate: Estimate | None
    """None if a stage would fail."""
    advice: Advice
    bound: Bound | None = None
    notes: tuple[str, ...] = ()

    @property
    def crossings(self) -> tuple[Copy, ...]:
        return crossings_among(self.copies)

    def flops(self, stage: PlannedStage) -> float:
        return sum(self.analysis.nodes[index].flops for index in stage.nodes)

    @property
    def gap(self) -> float | None:
        """How far the plan is above its bound, as a share of the bound."""
        if self.bound and self.bound.seconds and self.estimate:
            return max(0.0, self.estimate.seconds / self.bound.seconds - 1)
        if self.bound and self.bound.crossings is not None:
            return max(0, len(self.crossings) - self.bound.crossings) / max(self.bound.crossings, 1)
        return None
