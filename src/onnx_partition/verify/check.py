"""The result of holding a changed model against its original."""

from dataclasses import asdict, dataclass
from math import isfinite
from typing import Any, Literal

Status = Literal["matches", "differs", "not checked"]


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

    def to_dict(self) -> dict[str, Any]:
        """JSON has no infinity, so an infinite error is null."""
        items = asdict(self).items()
        return {key: None if isinstance(item, float) and not isfinite(item) else item for key, item in items}
