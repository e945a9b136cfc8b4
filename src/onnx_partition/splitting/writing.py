"""Writes a plan as a folder: a model for each stage, and pipeline.json."""

from collections.abc import Callable
from pathlib import Path

from onnx_partition.model.io.writing import write_new_model
from onnx_partition.model.provenance import stamped
from onnx_partition.model.signature import manifest_for
from onnx_partition.pipeline.manifest import SessionSettings, Stage
from onnx_partition.pipeline.manifest_file import write_manifest
from onnx_partition.splitting.plan import Plan
from onnx_partition.splitting.stages.stage import PlannedStage


def stage_files(plan: Plan) -> list[str]:
    """Names that sort in running order."""
    digits = len(str(len(plan.stages) - 1))
    return [f"stage{index:0{digits}}_{stage.provider.key}.onnx" for index, stage in enumerate(plan.stages)]


def write_plan(
    plan: Plan, folder: Path, progress: Callable[[str], None] = lambda _: None, provenance: str = ""
) -> None:
    """Fills an empty folder. Making that all or nothing is the caller's part."""
    stages: list[Stage] = []
    for stage, name in zip(plan.stages, stage_files(plan), strict=True):
        progress(f"Writing the stages, step {len(stages) + 1} of {len(plan.stages)}")
        model = plan.model.with_proto(stage.proto)
        _, *data = write_new_model(stamped(model, provenance) if provenance else model, folder / name)
        stages.append(_entry(plan, stage, name, data))
    write_manifest(folder, manifest_for(plan.model.proto, stages))


def _entry(plan: Plan, stage: PlannedStage, file: str, data: list[Path]) -> Stage:
    options, config = dict(stage.provider.options), stage.provider.config
    if len(plan.stages) > 1:  # Otherwise its threads spin on, and take the cores from the next stage.
        config["session.force_spinning_stop"] = "1"
    threads = 0 if stage.works_on_cpu or stage.provider.is_cpu else 1
    settings = SessionSettings(plan.analysis.target.optimization, threads, {**stage.config, **config})
    data_files = tuple(path.name for path in data)
    return Stage(file, stage.provider.known, stage.inputs, stage.outputs, options, settings, data_files)
