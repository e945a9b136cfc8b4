"""The second part of a check: the result as it is written, at the target's level and on its device."""

from dataclasses import replace
from typing import Literal

from onnx_partition.verify.check import Check, DeviceStatus
from onnx_partition.verify.deployment import Deployment
from onnx_partition.verify.deviations import DeployedRun, Deviation, Expectation
from onnx_partition.verify.device import try_device
from onnx_partition.verify.limits import OverLimit

_BEST_FIRST = (None, "matches", "not checked", "differs", "fails")


def check_optimized(check: Check, expectation: Expectation, level: str) -> Check:
    """Adds to a check that has passed with optimisation off what the CPU shows at this level."""
    deviations = DeployedRun(expectation, Deployment(level), expectation.tolerance).deviations()
    where = f"on the CPU at the optimisation level {level}"
    return _concluded(replace(check, optimization=level), deviations, where, "optimized")


def check_on_device(check: Check, expectation: Expectation, deployment: Deployment) -> Check:
    """Adds what the device shows, or a note that says why it was not asked."""
    runner = expectation.reference.runner
    trial = try_device(deployment, runner.python)
    if trial.refusal:
        return replace(check, notes=tuple(dict.fromkeys((*check.notes, trial.refusal))))
    tolerance = max(expectation.tolerance, trial.tolerance)
    runner.limits.restart()
    try:
        deviations = DeployedRun(
            expectation, deployment, tolerance, trial.left_out, trial.coarse
        ).deviations()
    except OverLimit as cause:
        return replace(check, notes=(*check.notes, f"it did not finish on {deployment.title}: {cause}"))
    check = _with_device(check, deployment.title, _device_status(deviations))
    return _concluded(check, deviations, f"on {deployment.title}", "device")


def _with_device(check: Check, title: str, status: DeviceStatus) -> Check:
    """Of several devices, a check names those on which the result did worst."""
    if check.device_status == status:
        return replace(check, device=check.device if check.device == title else f"{check.device} and {title}")
    is_worse = _BEST_FIRST.index(status) > _BEST_FIRST.index(check.device_status)
    return replace(check, device=title, device_status=status) if is_worse else check


def _device_status(deviations: list[Deviation]) -> DeviceStatus:
    telling = [each for each in deviations if each.ordinary or each.cause == "result"]
    if faults := [each for each in telling if each.cause not in ("rounding", "machine")]:
        return "fails" if any(each.failed for each in faults) else "differs"
    return "not checked" if telling else "matches"


def _concluded(
    check: Check, deviations: list[Deviation], where: str, fault: Literal["optimized", "device"]
) -> Check:
    for deviation in deviations:
        if deviation.cause == "result":
            reason = f"{where}, {deviation.text}; the original has no such fault there"
            return replace(check, status="differs", fault=fault, reason=reason, tensor=deviation.tensor)
    endings = {
        "fails too": "the original fails there too",
        "wrong too": "the original is wrong there too",
        "rounding": "rounding moves the original about as far, so this shows no fault",
        "machine": "this machine may be to blame",
    }
    if fault == "optimized":
        endings["wrong too"] = "the optimiser changes the original's numbers too"
    told = [each for each in deviations if each.ordinary or each.cause != "rounding"]
    if not told:
        return check
    worst = min(told, key=lambda each: (not each.ordinary, not each.failed, each.cause == "rounding"))
    return replace(check, notes=(*check.notes, f"{where}, {worst.text}; {endings[worst.cause]}"))
