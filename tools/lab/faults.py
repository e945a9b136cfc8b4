"""Runs a trial on a real provider and on its release's CPU provider, and compares each run."""

import hashlib
import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto
from onnx.reference import ReferenceEvaluator

from onnx_partition.model.walk import all_nodes, attribute
from tools.lab.cases.trial import Run, Trial
from tools.lab.compute import Result, run_model
from tools.lab.store import remembered
from tools.lab.targets import LabTarget
from tools.lab.worker import shared_worker

Outputs = Mapping[str, np.ndarray]
FAULTS = ("load", "run", "wrong")
_TIMEOUT = 30
_NUDGES = 6
_FLATTENING = ("Hardmax", "LogSoftmax", "Softmax")
"""Before opset 13 they take several axes as one, which the reference implementation does not."""


@dataclass(frozen=True)
class Finding:
    """What one run showed."""

    kind: str = "right"
    """Else one of FAULTS, or why it says nothing: `cpu-fails`, `cpu-wrong`, `rounding`, `nan` or `slow`."""
    detail: str = ""


@dataclass(frozen=True)
class _Precision:
    share: float
    """Of an output's largest value, by which its elements may differ."""
    floor: float
    step: float
    """The rounding of one operation."""
    quantized: bool


def findings(trial: Trial, target: LabTarget, model: ModelProto | None = None) -> list[Finding]:
    """One for each run. The provider runs `model`, if given, for the trial's own. Answers are kept."""
    model = model or trial.model
    digest = hashlib.sha256(trial.model.SerializeToString() + model.SerializeToString())
    for run in trial.runs:
        for values in run.feeds.values():
            digest.update(values.tobytes())
    key = json.dumps(["results", digest.hexdigest()[:32], target.key, target.version])
    answer = remembered(key, lambda: {"runs": [asdict(found) for found in ask(trial, target, model)]})
    return [Finding(**found) for found in answer["runs"]]


def ask(trial: Trial, target: LabTarget, model: ModelProto) -> list[Finding]:
    """WebGPU's sessions share their shaders, so its wrong results count only in a fresh process."""
    found = _run_both(trial, target, model)
    is_wrong = any(
        each.kind == "wrong" and not run.stress for run, each in zip(trial.runs, found, strict=True)
    )
    if (target.key == "webgpu" or target.bundle) and is_wrong:
        shared_worker(target.computing).restart()
        return _run_both(trial, target, model)
    return found


def _run_both(trial: Trial, target: LabTarget, model: ModelProto) -> list[Finding]:
    """The provider gets only the runs that the CPU can do."""
    expected = run_model(trial.model, target, [run.feeds for run in trial.runs], cpu_only=True)
    usable = [
        not cpu.failed and not _overflows(run, cpu) for run, cpu in zip(trial.runs, expected, strict=True)
    ]
    feeds = [run.feeds for run, use in zip(trial.runs, usable, strict=True) if use]
    actual = iter(run_model(model, target, feeds, timeout=_TIMEOUT))
    return [
        _compare(trial.model, target, run, cpu.outputs, next(actual))
        if use
        else Finding("cpu-fails", _last_words(cpu.message))
        for run, cpu, use in zip(trial.runs, expected, usable, strict=True)
    ]


def _overflows(run: Run, cpu: Result) -> bool:
    """Large values whose true result the type cannot hold."""
    return run.stress == "large-value" and not all(np.isfinite(each).all() for each in cpu.outputs.values())


def _compare(model: ModelProto, target: LabTarget, run: Run, expected: Outputs, actual: Result) -> Finding:
    if actual.message.startswith("hang"):  # A software device cannot tell a hang from a slow compiler.
        return Finding("slow")
    if actual.failed:
        return Finding(actual.failed, _last_words(actual.message))
    precision = _precision(model)
    if not (detail := _mismatch(expected, actual.outputs, precision)):
        return Finding()
    reference = _by_the_standard(model, run)
    if not _has_nan(run.feeds) and _has_nan(reference) and not run.stress:
        return Finding("nan", detail)
    if _cpu_is_wrong(model, run, expected, actual.outputs, reference):
        return Finding("cpu-wrong", detail)
    nudged = run_model(model, target, _nudged(run, precision), cpu_only=True)
    if not _mismatch(
        expected, actual.outputs, precision, [each.outputs for each in nudged if not each.failed]
    ):
        return Finding("rounding", detail)
    return Finding("wrong", detail)


def _cpu_is_wrong(model: ModelProto, run: Run, cpu: Outputs, actual: Outputs, reference: Outputs) -> bool:
    """ONNX's reference sides with the provider on numbers or a shape, or the newest, unfused CPU does."""
    precision = _precision(model)
    if reference := {name: reference[name] for name in cpu if name in reference}:
        if not _mismatch(reference, actual, precision):
            return True
        if _shapes(reference) == _shapes(actual) != _shapes(cpu):
            return True
    (newest,) = run_model(model, "cpu", [run.feeds], optimization="disable")
    return not newest.failed and not _mismatch(newest.outputs, actual, precision)


def _has_nan(tensors: Outputs) -> bool:
    return any(values.dtype.kind == "f" and np.isnan(values).any() for values in tensors.values())


def _shapes(outputs: Outputs) -> list[tuple[int, ...]]:
    return [values.shape for values in outputs.values()]


def _precision(model: ModelProto) -> _Precision:
    nodes = [node for holder in (model.graph, *model.functions) for node in all_nodes(holder)]
    types = {value.type.tensor_type.elem_type for value in model.graph.input}
    types |= {attribute(node, "to") for node in nodes} | {each.data_type for each in model.graph.initializer}
    quantized = any("Quantize" in node.op_type or "QLinear" in node.op_type for node in nodes)
    if TensorProto.FLOAT16 in types:
        return _Precision(2e-2, 2e-3, 2**-10, quantized)
    return _Precision(2e-3, 1e-5, 2**-21, quantized)


def _mismatch(
    expected: Outputs, actual: Outputs, precision: _Precision, nudged: Sequence[Outputs] = ()
) -> str:
    """The first difference in words. An element may also differ by twice what `nudged` inputs move it."""
    for name, wanted in expected.items():
        given = actual[name]
        if wanted.shape != given.shape:
            return f"{name} has the shape {list(given.shape)}, not {list(wanted.shape)}"
        want, got = wanted.astype(np.longdouble), given.astype(np.longdouble)
        allowed: Any = int(precision.quantized and wanted.dtype.itemsize == 1)
        if wanted.dtype.kind == "f":
            allowed = max(precision.share * np.abs(want[np.isfinite(want)]).max(initial=0), precision.floor)
        with np.errstate(invalid="ignore"):
            for other in (each[name] for each in nudged if each[name].shape == want.shape):
                allowed = np.fmax(allowed, 2 * np.abs(other - want))
            wrong = ~((np.abs(want - got) <= allowed) | (want == got) | (np.isnan(want) & np.isnan(got)))
        if wrong.any():
            count = f"{wrong.sum()} of {wrong.size}"
            return f"{name} has {given[wrong][0]} for {wanted[wrong][0]}, and {count} differ"
    return ""


def _by_the_standard(model: ModelProto, run: Run) -> Outputs:
    """Each tensor as ONNX's reference implementation computes it; nothing if it cannot run the model."""
    is_old = any(entry.version < 13 for entry in model.opset_import if not entry.domain)
    if is_old and any(node.op_type in _FLATTENING for node in all_nodes(model.graph)):
        return {}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results = ReferenceEvaluator(model).run(None, run.feeds, intermediate=True)
    except Exception:
        return {}
    return {name: np.asarray(values) for name, values in results.items()}


def _nudged(run: Run, precision: _Precision) -> list[dict[str, np.ndarray]]:
    """The feeds with each float moved by a few roundings."""
    random = np.random.default_rng(0)

    def nudge(values: np.ndarray) -> np.ndarray:
        if values.dtype.kind != "f":
            return values
        return np.asarray(
            values * (1 + 2 * precision.step * random.uniform(-1, 1, values.shape)), values.dtype
        )

    return [{name: nudge(values) for name, values in run.feeds.items()} for _ in range(_NUDGES)]


def _last_words(message: str) -> str:
    return " ".join(message.split())[-400:]
