"""Writes a plan as a folder: a model for each stage, and pipeline.json."""

import os
import re
import shutil
from pathlib import Path

from onnx_partition.errors import InputError
from onnx_partition.model.files import Model
from onnx_partition.model.writing import save_model
from onnx_partition.plan.plan import Plan, PlannedStage
from onnx_partition.providers.provider import Provider
from onnx_partition.runtime.manifest import SessionSettings, Stage
from onnx_partition.runtime.manifest_file import FILE_NAME, write_manifest
from onnx_partition.runtime.signature import manifest_for
from onnx_partition.runtime.staging import write_error
from onnx_partition.runtime.text import StrPath

_OWN_FILE = re.compile(rf"{re.escape(FILE_NAME)}|stage\d+_\w+\.onnx(\.data)?")


def check_output_folder(model: Model, folder: StrPath, force: bool) -> None:
    """Refuses a folder that holds anything, unless `force` is given, and one that replacing would damage."""
    real = Path(os.path.realpath(folder))
    try:
        if real.exists() and not real.is_dir():
            raise InputError(f"the output {folder} is a file; name a folder")
        held = [path for path in (model.path, *model.data_files) if path]
        places = [place for path in held for place in (path.parent.resolve() / path.name, path.resolve())]
        if any(place.is_relative_to(real) for place in places):
            raise InputError(f"the folder {folder} holds the input, and would be replaced; choose another")
        if Path.cwd().is_relative_to(real):
            raise InputError(
                f"the output {folder} holds the current folder, and would be replaced; name a new one"
            )
        names = sorted(path.name for path in real.iterdir()) if real.exists() else []
    except OSError as error:
        raise write_error(folder, error) from None
    if names and not force:
        raise InputError(f"{folder} already exists; use --force to replace it")
    if inner := [name for name in names if (real / name).is_dir() or (real / name).is_symlink()]:
        raise InputError(
            f"{folder} holds {inner[0]!r}, which no split wrote; move it, or choose another folder"
        )


def keep_other_files(folder: StrPath, draft: Path) -> None:
    """Carries over the files that no split wrote, so that `--force` costs the user nothing else."""
    for path in Path(folder).iterdir() if Path(folder).is_dir() else ():
        if not _OWN_FILE.fullmatch(path.name):
            shutil.copy2(path, draft / path.name)


def stage_files(plan: Plan) -> list[str]:
    """Names that sort in running order."""
    digits = len(str(len(plan.stages) - 1))
    return [f"stage{index:0{digits}}_{stage.provider.key}.onnx" for index, stage in enumerate(plan.stages)]


def write_plan(plan: Plan, folder: Path) -> None:
    """Fills an empty folder. Making that all or nothing is the caller's part."""
    stages = []
    for stage, name in zip(plan.stages, stage_files(plan), strict=True):
        _, *data = save_model(plan.model.with_proto(stage.proto), folder / name)
        stages.append(_entry(plan, stage, name, data))
    write_manifest(folder, manifest_for(plan.model.proto, stages))


def _entry(plan: Plan, stage: PlannedStage, file: str, data: list[Path]) -> Stage:
    options, config = session_setup(stage.provider)
    if len(plan.stages) > 1:  # Otherwise its threads spin on, and take the cores from the next stage.
        config["session.force_spinning_stop"] = "1"
    threads = 0 if stage.works_on_cpu or stage.provider.is_cpu else 1
    settings = SessionSettings(plan.analysis.target.optimization, threads, {**stage.config, **config})
    data_files = tuple(path.name for path in data)
    return Stage(file, stage.provider.name, stage.inputs, stage.outputs, options, settings, data_files)


def session_setup(provider: Provider) -> tuple[dict[str, str], dict[str, str]]:
    """The provider options and the configuration entries that make a session the one that was simulated."""
    options = dict(provider.options)
    layouts = provider.behaviour.details.items("layouts", str)
    if layouts and provider.layout != layouts[0]:
        return options, {f"ep.{provider.name.lower()}.preferredLayout": provider.layout.upper()}
    return options, {}
