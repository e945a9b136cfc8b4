"""The check as `rewrite` and `split` apply it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnx_partition.errors import CheckError, InputError
from onnx_partition.model.files import Model
from onnx_partition.providers.target import Target
from onnx_partition.rewrites.checking import check_rewrites, check_validity
from onnx_partition.rewrites.improve import Improved, improve
from onnx_partition.rewrites.rule import Rewrite
from onnx_partition.runtime.feeds import Inputs
from onnx_partition.verify.check import Check

UNCHECKED = Check("not checked", "the check was turned off")


@dataclass(frozen=True)
class Checking:
    """What the user asked of the check."""

    on: bool
    required: bool
    inputs: Inputs | None
    tolerance: float | None

    def __post_init__(self) -> None:
        if self.tolerance is not None and not self.tolerance >= 0:
            raise InputError(f"the tolerance must be 0 or more, not {self.tolerance}")
        if self.required and not self.on:
            raise InputError("--require-check and --no-check contradict each other")

    def insist_on(self, check: Check) -> None:
        if self.required and check.status == "not checked":
            raise CheckError(f"the result could not be checked, so nothing was written: {check.reason}")


def checked_improvement(
    model: Model,
    target: Target,
    rewrites: Sequence[Rewrite],
    checking: Checking,
    progress: Callable[[str], None],
    everywhere: bool = False,
) -> tuple[Improved, Check]:
    """Rewrites a model and checks the result. Raises CheckError where it may not be written."""
    improved = improve(model, target, rewrites, progress, everywhere)
    check_validity(improved)
    if not checking.on:
        return improved, UNCHECKED
    progress("Checking the rewrites")
    check = check_rewrites(improved, checking.inputs, checking.tolerance)
    checking.insist_on(check)
    return improved, check
