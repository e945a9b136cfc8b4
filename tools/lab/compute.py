"""Runs models on the providers that give real numbers."""

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from onnx import ModelProto, helper

from tools.lab.models import Source, load
from tools.lab.targets import LabTarget, lab_target
from tools.lab.worker import WorkerDied, shared_worker

Feeds = Mapping[str, Any]


@dataclass(frozen=True)
class Result:
    """What one set of feeds gave."""

    outputs: dict[str, Any] = field(default_factory=dict)
    """By name, in the model's order."""
    failed: Literal["load", "run"] | None = None
    message: str = ""
    """ONNX Runtime's own, or one that starts with "crash:" or "hang:"."""


def run_model(
    source: Source,
    target: str | LabTarget,
    feed_sets: Sequence[Feeds],
    *,
    optimization: str = "all",
    cpu_only: bool = False,
    config: Mapping[str, str] | None = None,
    timeout: float = 300,
) -> list[Result]:
    """Runs a file (.onnx or .onnxtxt) or a proto on each set of feeds in turn, in one session.

    `dml` and `webgpu` stand for `dml-compute` and `webgpu-f16`. `cpu_only` asks the same runtime without
    the provider. The sets that follow a crash get a new session. One process serves many calls.
    """
    target = lab_target(target).computing
    target = target.reference if cpu_only else target
    worker = shared_worker(target)
    if isinstance(source, ModelProto) or Path(source).suffix == ".onnxtxt":
        path = worker.folder / "run.onnx"
        path.write_bytes(load(source).SerializeToString())
    else:
        path = Path(source)
    request = {
        "model": target.path(path),
        "provider": "cpu" if cpu_only else target.key,
        "options": {} if cpu_only else target.options,
        "optimization": optimization,
        "config": dict(config or {}),
    }
    results: list[Result] = []
    while waiting := [dict(feeds) for feeds in feed_sets[len(results) :]]:
        (worker.folder / "feeds.pickle").write_bytes(pickle.dumps(waiting, protocol=4))
        (worker.folder / "results.pickle").write_bytes(b"")
        death = []
        try:
            if worker.call("run", timeout, **request)["spoiled"]:
                worker.restart()
        except WorkerDied as error:
            death.append(str(error))
        load_error, *answers = _unpickle_all(worker.folder / "results.pickle") + death
        if load_error is not None:
            return results + [Result(failed="load", message=load_error)] * len(waiting)
        if len(answers) > len(waiting):  # It died as the session closed.
            del answers[-2]
        for answer in answers:
            results.append(
                Result(failed="run", message=answer) if isinstance(answer, str) else Result(answer)
            )
    return results


def compare_with_cpu(
    source: Source,
    target: str | LabTarget,
    feeds: Feeds | None = None,
    *,
    dims: Mapping[str, int] | None = None,
    against: Source | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """`errors`, a `difference` for each output; or the step that `failed`, and its `message`.

    The CPU runs `against`, if that is given. `settings` are those of `run_model`, for the provider.
    """
    reference = source if against is None else against
    feeds = plain_feeds(load(reference), dims or {}) if feeds is None else feeds
    (expected,) = run_model(reference, target, [feeds], cpu_only=True)
    if expected.failed:
        return {"failed": "cpu", "message": expected.message}
    (actual,) = run_model(source, target, [feeds], **settings)
    if actual.failed:
        return {"failed": actual.failed, "message": actual.message}
    return {"errors": [difference(value, actual.outputs[name]) for name, value in expected.outputs.items()]}


def plain_feeds(model: ModelProto, dims: Mapping[str, int]) -> dict[str, np.ndarray]:
    """Normal floats, and integers of 1. A free dimension that `dims` does not name is 2."""
    random, feeds = np.random.default_rng(0), {}
    defaults = {tensor.name for tensor in model.graph.initializer}
    for value in model.graph.input:
        if value.name not in defaults:
            tensor = value.type.tensor_type
            shape = [
                dim.dim_value
                if dim.HasField("dim_value") and dim.dim_value >= 0
                else dims.get(dim.dim_param, 2)
                for dim in tensor.shape.dim
            ]
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            values = random.standard_normal(shape) if dtype.kind == "f" else np.ones(shape)
            feeds[value.name] = np.asarray(values, dtype)
    return feeds


def difference(expected: Any, actual: Any) -> float | str:
    """The largest difference as a share of the largest expected value, or in words where there is none."""
    if not isinstance(expected, np.ndarray) or expected.dtype.kind not in "biuf":
        try:
            np.testing.assert_equal(actual, expected)
        except AssertionError:
            return "not equal"
        return 0.0
    if expected.shape != actual.shape:
        return f"shape {list(actual.shape)}, not {list(expected.shape)}"
    expected, actual = expected.astype(np.longdouble), actual.astype(np.longdouble)  # It holds any int64.
    finite = np.isfinite(expected)
    if (
        not np.array_equal(expected[~finite], actual[~finite], equal_nan=True)
        or not np.isfinite(actual[finite]).all()
    ):
        return "NaN or infinity in other places"
    largest = max(np.abs(expected[finite]).max(initial=0), 1e-30)
    return float(np.abs(expected[finite] - actual[finite]).max(initial=0) / largest)


def _unpickle_all(path: Path) -> list[Any]:
    items = []
    with path.open("rb") as file:
        while file.peek(1):
            items.append(pickle.load(file))
    return items
