"""The second part of a check: the result as it is written, at the target's level and on its device."""

from dataclasses import replace
from typing import Literal

from onnx_partition.verify.check import Check, DeviceStatus
from onnx_partition.verify.compare import TOLERANCES
from onnx_partition.verify.deployment import Deployment
from onnx_partition.verify.device import try_device
from onnx_partition.verify.findings import Baseline, DeployedRun, Finding
from onnx_partition.verify.limits import OverLimit
from onnx_partition.verify.samples import Kind


def check_deployed(check: Check, baseline: Baseline, deployment: Deployment) -> Check:
    """Adds to a check that has passed with optimisation off what the CPU and the device show."""
    level = deployment.optimization
    findings = DeployedRun(baseline, Deployment(level), baseline.tolerance).findings()
    where = f"on the CPU at the optimisation level {level}"
    check = _concluded(replace(check, optimization=level), findings, where, "optimized")
    device = baseline.subject.device(deployment)
    return _check_on_device(check, baseline, device) if device and check.status != "differs" else check


def _check_on_device(check: Check, baseline: Baseline, deployment: Deployment) -> Check:
    runner = baseline.reference.runner
    trial = try_device(deployment, runner.python)
    if trial.refusal:
        return replace(check, notes=(*check.notes, trial.refusal))
    tolerance = max(baseline.tolerance, TOLERANCES["bfloat16" if trial.coarse else "float16"])
    # Every device breaks ties in its own way, and one that computes in float16 lacks the range.
    left_out: tuple[Kind, ...] = ("ties", "large") if trial.coarse else ("ties",)
    runner.limits.restart()
    try:
        findings = DeployedRun(baseline, deployment, tolerance, left_out, trial.coarse).findings()
    except OverLimit as cause:
        return replace(check, notes=(*check.notes, f"it did not finish on {deployment.title}: {cause}"))
    check = replace(check, device=deployment.title, device_status=_device_status(findings))
    return _concluded(check, findings, f"on {deployment.title}", "device")


def _device_status(findings: list[Finding]) -> DeviceStatus:
    telling = [each for each in findings if each.ordinary or each.cause == "ours"]
    if faults := [each for each in telling if each.cause not in ("rounding", "machine")]:
        return "fails" if any(each.failed for each in faults) else "differs"
    return "not checked" if telling else "matches"


def _concluded(
    check: Check, findings: list[Finding], where: str, fault: Literal["optimized", "device"]
) -> Check:
    for finding in findings:
        if finding.cause == "ours":
            reason = f"{where}, {finding.text}; the original has no such fault there"
            return replace(check, status="differs", fault=fault, reason=reason, tensor=finding.tensor)
    endings = {
        "fails too": "the original fails there too",
        "wrong too": "the original is wrong there too",
        "rounding": "rounding moves the original about as far, so this shows no fault",
        "machine": "this machine may be to blame",
    }
    if fault == "optimized":
        endings["wrong too"] = "the optimiser changes the original's numbers too"
    told = [each for each in findings if each.ordinary or each.cause != "rounding"]
    if not told:
        return check
    worst = min(told, key=lambda each: (not each.ordinary, not each.failed, each.cause == "rounding"))
    return replace(check, notes=(*check.notes, f"{where}, {worst.text}; {endings[worst.cause]}"))
