"""`analyze --live`: the prediction for the provider that is installed, and what that provider really does."""

from collections.abc import Callable, Mapping
from typing import Any

from onnx_partition.errors import MachineError
from onnx_partition.live.installed import installed_options
from onnx_partition.live.observing.reality import Reality, confront, with_real_failure
from onnx_partition.model.files import Model
from onnx_partition.placement.analysis import Analysis
from onnx_partition.placement.simulate import simulate
from onnx_partition.providers.target import make_target
from onnx_partition.rewrites.cures import name_cures


def analyze_live(
    model: Model, options: Mapping[str, Any], progress: Callable[[str], None]
) -> tuple[Analysis, Reality]:
    """`options` are those of `analyze`. The provider and the release are this machine's by default."""
    settled, runtime = installed_options(options)
    target = make_target(**settled)
    if target.preferred.is_cpu and "providers" not in options:
        raise MachineError(
            "--live finds no working provider but the CPU; see `partition doctor`, or give --python"
        )
    analysis = name_cures(simulate(model, target))
    reality = confront(model, analysis, runtime, progress)
    return with_real_failure(analysis, reality), reality
