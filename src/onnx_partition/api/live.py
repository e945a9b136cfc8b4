"""`analyze --live`: the prediction for the provider that is installed, and what that provider really does."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.analysis.simulate import simulate
from onnx_partition.api.overflow import with_overflows
from onnx_partition.doctor.installed import installed_options
from onnx_partition.doctor.trials import ask_adapter, try_compiler
from onnx_partition.errors import MachineError
from onnx_partition.model.dims import fix_dims
from onnx_partition.model.io.files import Model
from onnx_partition.model.signature import manifest_for
from onnx_partition.observe.live_run import LiveRun, run_live, with_real_failure
from onnx_partition.pipeline.feeds import read_feeds
from onnx_partition.providers.target import make_target
from onnx_partition.rewrites.cures import name_cures
from onnx_partition.support.text import StrPath


def analyze_live(
    model: Model, options: Mapping[str, Any], progress: Callable[[str], None], inputs: StrPath | None = None
) -> tuple[Analysis, LiveRun]:
    """`options` are those of `analyze`. The provider and the release are this machine's by default."""
    settled, runtime = installed_options(options, compile_only=True)
    target = make_target(**settled)
    if target.preferred.is_cpu and "providers" not in options:
        raise MachineError(
            "--live finds no working provider but the CPU; see `partition doctor`, or give --python"
        )
    given = None
    if inputs is not None:
        signature = manifest_for(fix_dims(model.proto, target.dims, target.shapes), ())
        given = read_feeds(inputs, signature.inputs, signature.overridable, model.interface.removed)
    analysis = name_cures(simulate(model, target, steps=True))
    sized = model.with_proto(fix_dims(model.proto, target.dims, target.shapes))
    analysis = with_overflows(sized, analysis, inputs, progress)
    provider = target.preferred
    asked = provider.key, dict(provider.options), target.python
    virtual = try_compiler(*asked).facts.get("virtual", "") if provider.needs_fixed_sizes else ""
    live = run_live(model, analysis, runtime, progress, given, bool(virtual))
    adapter = f"{virtual}, since this machine has no real one" if virtual else ask_adapter(*asked)
    return with_real_failure(analysis, live), replace(live, adapter=adapter)
