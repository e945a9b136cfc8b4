"""Records the real providers' answers for testmodels/, so that the plain tests need no lab."""

import dataclasses
import hashlib
import json
from pathlib import Path

from onnx_partition.runtime.staging import write_text
from tools.lab.oracle import observe
from tools.lab.targets import DEVICE_TARGETS, REPOSITORY, VERSIONS, LabTarget

MODELS = REPOSITORY / "testmodels"


def record() -> None:
    """A file for each provider's newest and oldest release, with one model a line."""
    for key in DEVICE_TARGETS:
        for version in dict.fromkeys([VERSIONS[key][0], VERSIONS[key][-1]]):
            target = LabTarget(key, version)
            head = {"format": 1, "provider": key, "release": target.release, "runtime": version}
            lines = [_line(path, target) for path in sorted(MODELS.glob("*.onnxtxt"))]
            path = MODELS / f"answers/{key}-{target.release}.json"
            write_text(path, json.dumps(head)[:-1] + ', "models": {\n' + ",\n".join(lines) + "\n}}\n")
            print(path)


def _line(model: Path, target: LabTarget) -> str:
    seen = dataclasses.asdict(observe(model, target, count_fused=True))
    kept = ("error",) if seen["error"] else ("placed", "copies", "groups")
    digest = hashlib.sha256(model.read_text().encode()).hexdigest()[:12]
    return f"{json.dumps(model.stem)}: {json.dumps({'digest': digest, **{key: seen[key] for key in kept}})}"
