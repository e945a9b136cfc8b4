"""The check as `rewrite` and `split` apply it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnx_partition.errors import CheckError, InputError
from onnx_partition.model.io.files import Model
from onnx_partition.pipeline.feeds import Inputs
from onnx_partition.providers.target import Target
from onnx_partition.rewrites.checking import DeploymentError, check_rewrites, check_validity
from onnx_partition.rewrites.improve import Improved, improve
from onnx_partition.rewrites.rule import Rewrite
from onnx_partition.rewrites.user_edits import EditFunction
from onnx_partition.verify.check import Check

UNCHECKED = Check("not checked", "the check was turned off")


@dataclass(frozen=True)
class Checking:
    """What the user asked of the check."""

    on: bool
    required: bool
    limited: bool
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


@dataclass(frozen=True)
class Checked:
    improved: Improved
    check: Check
    left_out: tuple[str, ...]
    """The rewrites whose results failed as they would be run."""

    @property
    def notes(self) -> tuple[str, ...]:
        return self.improved.notes + tuple(
            f"the rewrite {name} was left out, since its result was wrong or failed as it would be run"
            for name in self.left_out
        )


def checked_improvement(
    model: Model,
    target: Target | Sequence[Target],
    rewrites: Sequence[Rewrite],
    checking: Checking,
    progress: Callable[[str], None],
    everywhere: bool = False,
    functions: Sequence[EditFunction] = (),
) -> Checked:
    """Rewrites a model and checks the result. Raises CheckError where it may not be written.

    A rewrite whose result fails in the optimiser or on the provider is left out, and the search starts again.
    """
    left_out: tuple[str, ...] = ()
    while True:
        admitted = [each for each in rewrites if each.name not in left_out]
        improved = improve(model, target, admitted, progress, everywhere, functions)
        check_validity(improved)
        if not checking.on:
            return Checked(improved, UNCHECKED, left_out)
        progress("Checking the rewrites")
        try:
            check = check_rewrites(
                improved, checking.inputs, checking.tolerance, limit=checking.limited, progress=progress
            )
        except DeploymentError as error:
            blamed = [each.name for each in admitted if each.name in error.rewrites]
            if everywhere or len(blamed) in (0, len(admitted)):
                raise
            left_out += tuple(blamed)
        else:
            checking.insist_on(check)
            return Checked(improved, check, left_out)
