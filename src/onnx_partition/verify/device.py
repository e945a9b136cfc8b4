"""Finds out, by a tiny trial, whether a provider is installed and its device computes."""

import contextlib
import os
from dataclasses import dataclass

import numpy as np
import onnx.parser

from onnx_partition.model.io.files import Model
from onnx_partition.support.text import StrPath, one_line
from onnx_partition.verify.compare import TOLERANCES, relative_error
from onnx_partition.verify.deployment import Deployment
from onnx_partition.verify.inputs.samples import Kind
from onnx_partition.verify.limits import Limits, OverLimit
from onnx_partition.verify.runner import RunFailed, Runner

_MODEL = """
    <ir_version: 7, opset_import: ["" : 13]>
    trial (float[32, 32] a, float[32, 32] b) => (float[32, 32] y) { p = MatMul(a, b) y = Add(p, a) }
"""


@dataclass(frozen=True, slots=True)
class DeviceTrial:
    refusal: str = ""
    """Why its numbers are not to be had; empty if the device computes."""
    coarse: bool = False
    """It computes float32 with fewer digits, such as in float16."""

    @property
    def tolerance(self) -> float:
        return TOLERANCES["bfloat16" if self.coarse else "float16"]

    @property
    def left_out(self) -> tuple[Kind, ...]:
        """Every device breaks ties in its own way, and one that computes in float16 lacks the range."""
        return ("ties", "large") if self.coarse else ("ties",)


_trials: dict[object, DeviceTrial] = {}


def try_device(deployment: Deployment, python: StrPath | None = None) -> DeviceTrial:
    """Multiplies two matrices on the provider, in a child of `python`. The answer is remembered."""
    key = (deployment.provider, frozenset(deployment.provider_options.items()), python and os.fspath(python))
    if key not in _trials:
        with contextlib.closing(Runner(python, Limits())) as runner:
            _trials[key] = run_trial(deployment, runner)
    return _trials[key]


def run_trial(deployment: Deployment, runner: Runner) -> DeviceTrial:
    """The trial itself, in a child of this runner."""
    if deployment.known_provider.out_of_reach:
        return DeviceTrial(deployment.known_provider.out_of_reach)
    a, b = np.random.default_rng(0).standard_normal((2, 32, 32), np.float32)
    path = runner.save(Model(onnx.parser.parse_model(_MODEL)), "trial")
    try:
        (outcome,) = runner.run_each(path, [{"a": a, "b": b}], ["y"], deployment)
    except OverLimit:
        return DeviceTrial(f"{deployment.title} gives no answer")
    if isinstance(outcome, RunFailed):
        if "is not in the ONNX Runtime of" in str(outcome) or "pip install" in str(
            outcome
        ):  # Our own words for a missing provider.
            return DeviceTrial(f"{deployment.known_provider.title} is not installed")
        return DeviceTrial(f"{deployment.title} does not work here ({one_line(outcome, 120)})")
    error = relative_error(a @ b + a, outcome["y"])
    if error > TOLERANCES["bfloat16"]:
        return DeviceTrial(f"the device of {deployment.title} gets a small product of matrices wrong")
    return DeviceTrial(coarse=error > TOLERANCES["float32"] / 10)
