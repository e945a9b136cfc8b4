"""The result of holding a changed model against its original."""

from dataclasses import asdict, dataclass
from math import isfinite
from typing import Any, Literal

Status = Literal["matches", "differs", "not checked"]
Fault = Literal["results", "run", "optimized", "device"]
DeviceStatus = Literal["matches", "differs", "fails", "not checked"]


@dataclass(frozen=True, slots=True)
class Check:
    """Errors are relative to a tensor's largest value (see `compare.relative_error`)."""

    status: Status
    reason: str
    """One line for the user, to follow the status."""
    error: float | None = None
    """The largest error among the compared tensors; infinite for a wrong shape, type or NaN."""
    tolerance: float | None = None
    tensor: str | None = None
    """The first tensor that differs, or else the one with the largest error."""
    compared: int = 0
    runs: int = 0
    piecewise: bool = False
    """The original amplifies rounding, so each part was fed the original's own intermediate tensors."""
    output_error: float | None = None
    """The largest error of the outputs from end to end, even in a piecewise check."""
    fault: Fault | None = None
    """What differs: the results or the run with optimisation off, or either when optimised or on a device."""
    optimization: str | None = None
    """The level at which the result also ran on the CPU, as it is written."""
    device: str | None = None
    """The provider on which it also ran."""
    device_status: DeviceStatus | None = None
    """How it did there. It can differ or fail in a check that matches, where the original does so too."""
    notes: tuple[str, ...] = ()
    """What was left out, and the faults that the original has too."""
    cosine: float | None = None
    """Of a lossy result: the lowest cosine similarity of an output to the original's."""
    top_class: float | None = None
    """Of a lossy result: the share of its first output's rows whose largest entry has kept its place."""
    detections: float | None = None
    """Of a lossy result: the share of detections that both models find."""

    def to_dict(self) -> dict[str, Any]:
        """JSON has no infinity, so an infinite error is null."""
        items = (asdict(self) | {"notes": list(self.notes)}).items()
        return {key: None if isinstance(item, float) and not isfinite(item) else item for key, item in items}
