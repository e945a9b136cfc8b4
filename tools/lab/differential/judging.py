"""Rewrites a graph with the product's own check off, and compares the two with no code of that check."""

from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, TensorProto

from onnx_partition import rewrite
from onnx_partition.rewrites.improve import OUR_BUG
from tools.lab.compute import Result, run_model
from tools.lab.differential.graphs import NEWEST_OPSETS, Sample, evaluated, runtime_of
from tools.lab.interpreters import optimizer_python
from tools.lab.targets import LabTarget

LEVELS = ("disable", "all")


@dataclass(frozen=True)
class Fault:
    kind: str
    """Stays the same while a graph is shrunk."""
    detail: str
    feed_set: int = 0


@dataclass(frozen=True)
class Verdict:
    fired: tuple[str, ...] = ()
    result: ModelProto | None = None
    fault: Fault | None = None
    compared: int = 0
    """The sets of inputs on which the original ran."""
    in_half: bool = False
    """Whether it was also compared on a device that computes in float16."""


def judge(sample: Sample, target: str) -> Verdict:
    runtime = runtime_of(target)
    try:
        outcome = rewrite(
            sample.model,
            None,
            target,
            check=False,
            python=optimizer_python(runtime.release),
            **sample.options,
        )
    except Exception as error:
        return Verdict(fault=Fault("rewrite raises", f"{type(error).__name__}: {error}"))
    if bugs := [note for note in outcome.after.notes if OUR_BUG in note]:
        return Verdict(fault=Fault("rewrite raises", bugs[0]))
    fired = tuple(dict.fromkeys(change.rewrite for change in outcome.changes))
    if not fired:
        return Verdict()
    result = outcome.to_proto()
    if sample.reference:  # The newest operators have no kernel yet, and what replaces them has not changed.
        result.opset_import[0].version = min(result.opset_import[0].version, NEWEST_OPSETS[runtime.release])
        originals = [evaluated(sample.model, sample.feed_sets)] * len(LEVELS)
    else:
        originals = [_run(sample.sound or sample.model, runtime, sample, level) for level in LEVELS]
    compared = sum(not run.failed for run in originals[0])
    for level, expected in zip(LEVELS, originals, strict=True):
        if fault := _first_fault(sample, level, _run(result, runtime, sample, level), expected, originals[0]):
            return Verdict(fired, result, fault, compared)
    if outcome.after.errors:  # The report says that the result fails on the provider.
        return Verdict(fired, result, None, compared)
    in_half = target == "webgpu" and _has_half(sample.model)
    fault = _fault_on_device(sample, result, target, originals[0]) if in_half or sample.on_device else None
    return Verdict(fired, result, fault, compared, in_half)


def _run(model: ModelProto, runtime: LabTarget, sample: Sample, level: str) -> list[Result]:
    return run_model(model, runtime, sample.feed_sets, optimization=level, timeout=60)


def _has_half(model: ModelProto) -> bool:
    return any(value.type.tensor_type.elem_type == TensorProto.FLOAT16 for value in model.graph.input)


def _first_fault(
    sample: Sample, level: str, actual: list[Result], expected: list[Result], plain: list[Result]
) -> Fault | None:
    """Where the optimiser changes the original's results, either will do."""
    for index, runs in enumerate(zip(actual, expected, plain, strict=True)):
        if not runs[1].failed and not runs[2].failed:
            faults = [_fault(sample, runs[0], other, level, index) for other in runs[1:]]
            if all(faults):
                return faults[0]
    return None


def _fault_on_device(sample: Sample, result: ModelProto, target: str, on_cpu: list[Result]) -> Fault | None:
    """The CPU computes float16 in float32, which hides an overflow. WebGPU does not.

    What the provider gets wrong in the original too is not the rewrite's fault. Empty tensors are left out,
    since they crash providers at operators that they otherwise run.
    """
    indices = [
        index
        for index, (feeds, expected) in enumerate(zip(sample.feed_sets, on_cpu, strict=True))
        if not expected.failed and all(array.size for array in (*feeds.values(), *expected.outputs.values()))
    ]
    runs = run_model(result, target, [sample.feed_sets[index] for index in indices], timeout=60)
    for index, actual in zip(indices, runs, strict=True):
        if fault := _fault(sample, actual, on_cpu[index], "device", index):
            (original,) = run_model(sample.model, target, [sample.feed_sets[index]], timeout=60)
            if not _fault(sample, original, on_cpu[index], "device", index):
                return fault
    return None


def _fault(sample: Sample, actual: Result, expected: Result, where: str, index: int) -> Fault | None:
    if actual.failed:
        return Fault(f"fails to {actual.failed} ({where})", actual.message, index)
    for name, wanted in expected.outputs.items():
        if detail := difference(wanted, actual.outputs[name], sample.tolerances[name]):
            return Fault(f"differs ({where})", f"{name}: {detail}", index)
    return None


def difference(expected: np.ndarray, actual: np.ndarray, tolerance: float) -> str:
    """Empty if they agree. NaN and the infinities must be in the same places, and integers must be equal.

    A float may be off by `tolerance` times its own size plus the typical size in its tensor, or plus 1.
    """
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{list(actual.shape)} for {expected.dtype}{list(expected.shape)}"
    wrong = actual != expected
    if expected.dtype.kind == "f":
        sizes = np.abs(expected[np.isfinite(expected)].astype(float))
        typical = max(np.median(sizes), 1) if sizes.size else 1
        wrong = ~np.isclose(
            actual.astype(float), expected.astype(float), tolerance, tolerance * typical, equal_nan=True
        )
    if not wrong.any():
        return ""
    return f"{actual[wrong][0]} for {expected[wrong][0]}, and {wrong.sum()} of {wrong.size} values differ"
