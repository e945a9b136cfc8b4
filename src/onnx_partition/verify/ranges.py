"""Measures how large a model's tensors get, on the inputs of a check."""

import contextlib
import math
from collections.abc import Sequence

from onnx_partition.model.io.files import Model
from onnx_partition.pipeline.values import Values
from onnx_partition.support.text import StrPath
from onnx_partition.verify.inputs.sampling import CannotRun
from onnx_partition.verify.instrument import probe_magnitudes
from onnx_partition.verify.limits import Limits, OverLimit
from onnx_partition.verify.reference import Reference
from onnx_partition.verify.runner import RunFailed, Runner


def largest_values(
    model: Model, tensors: Sequence[str], given: Values | None, python: StrPath | None
) -> dict[str, float] | None:
    """The largest magnitude of each of these tensors of the main graph, on the CPU. None if it does not run.

    Inputs are generated unless they are `given`. A tensor that holds an infinity or a NaN counts as 0.
    """
    with contextlib.closing(Runner(python, Limits())) as runner:
        reference = Reference(model, runner, model.proto, given)
        proto = reference.loadable_copy()
        probes = probe_magnitudes(proto, tensors)
        probed = reference.like(proto)
        try:
            probed.prepare(list(probes.values()), probed.random, proto.ir_version, awkward=False)
        except (CannotRun, OverLimit, RunFailed):
            return None
    found = {name: [float(run[probe]) for run in probed.results] for name, probe in probes.items()}
    return {name: max(filter(math.isfinite, sizes), default=0) for name, sizes in found.items()}
