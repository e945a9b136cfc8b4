"""Whether outputs from a real device agree with the CPU's, allowing for a device's coarser rounding."""

from dataclasses import dataclass

from onnx_partition.pipeline.values import Values
from onnx_partition.verify.check import Check
from onnx_partition.verify.compare import TOLERANCES, describe_error, relative_error

# Devices compute float32 models in float16, bfloat16 or TF32 by default.
_DEVICE_TOLERANCE = TOLERANCES["bfloat16"]
# A change in the last bit of float32 is some 10,000 times smaller than such a device's rounding.
_STEADY = 1e-3


@dataclass(frozen=True)
class ExpectedOutputs:
    expected: Values
    again: Values
    """From a second run, on inputs changed in their last bit."""
    tolerance: float | None = None

    def judge(self, actual: Values) -> Check:
        tolerance = _DEVICE_TOLERANCE if self.tolerance is None else self.tolerance
        if lost := [name for name in self.expected if name not in actual]:
            return Check("differs", f"the output {lost[0]!r} is missing", tensor=lost[0])
        errors = self._errors(actual)
        wrong = [name for name, error in errors.items() if error > tolerance]
        own = self._errors(self.again)
        certain = [name for name in wrong if own[name] <= _STEADY]
        worst = max(certain or errors, key=errors.__getitem__)
        error = errors[worst]
        figures = (error, tolerance, worst, len(errors), 1)
        if not wrong:
            return Check("matches", f"largest error {error:.2g}, tolerance {tolerance:g}", *figures)
        if not certain:
            return Check(
                "not checked", f"{worst!r} is random, or amplifies rounding, on the CPU too", *figures
            )
        fault = describe_error(self.expected[worst], actual[worst], error, tolerance)
        return Check("differs", f"{worst!r} {fault}", *figures)

    def _errors(self, actual: Values) -> dict[str, float]:
        return {name: relative_error(value, actual[name]) for name, value in self.expected.items()}
