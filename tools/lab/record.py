"""Records the real providers' answers for testmodels/, so that the plain tests need no lab."""

import functools
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from onnx_partition.model.walk import all_nodes
from onnx_partition.observe.blame import are_at_fault
from onnx_partition.support.safe_writing import write_text
from tools.lab.models import load, text_digest
from tools.lab.oracle import observe
from tools.lab.sweep import readable
from tools.lab.targets import REPOSITORY, VERSIONS, WINDOWS_ML, LabTarget, lab_target

MODELS = REPOSITORY / "testmodels"


def _model_paths(key: str) -> dict[str, Path]:
    """The models for every provider, and those in this provider's own folder."""
    paths = [*sorted(MODELS.glob("*.onnxtxt")), *sorted(MODELS.glob(f"{key}/*.onnxtxt"))]
    return {path.relative_to(MODELS).with_suffix("").as_posix(): path for path in paths}


def record(keys: Sequence[str]) -> None:
    """A file for each provider's default and oldest release, and Windows ML's, with one model a line."""
    for spec in keys:
        default = lab_target(spec)
        key, versions = default.key, VERSIONS[default.key]
        older = [version for version in versions if version != WINDOWS_ML]
        more = [] if default.device else [older[-1], *([WINDOWS_ML] if key == "dml" else [])]
        for version in dict.fromkeys([default.version, *more]):
            target = replace(default, version=version)
            head = {"format": 1, "provider": target.spec, "release": target.release, "runtime": version}
            lines = [_line(name, path, target) for name, path in _model_paths(key).items()]
            path = MODELS / f"answers/{target.spec.replace(':', '-')}-{target.release}.json"
            write_text(path, json.dumps(head)[:-1] + ', "models": {\n' + ",\n".join(lines) + "\n}}\n")
            print(path)


def _line(name: str, path: Path, target: LabTarget) -> str:
    seen = observe(path, target, count_fused=True)
    if seen.error:
        answer = {"error": readable(seen.error, 240), "causes": _causes(load(path), seen.error, target)}
    else:
        answer = {"placed": seen.placed, "copies": seen.copies, "groups": seen.groups}
    return f"{json.dumps(name)}: {json.dumps({'digest': text_digest(path), **answer})}"


def _causes(model: ModelProto, error: str, target: LabTarget) -> list[str]:
    """The nodes that a hazard may name for the failure to count as foreseen."""
    ask = functools.partial(observe, target=target)
    return [node.name for node in all_nodes(model.graph) if are_at_fault([node], model, error, ask)]
