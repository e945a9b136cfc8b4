"""Prints how far a split on its real providers is from the CPU: run_stages.py MODEL FOLDER FEEDS.npz"""

import sys
from pathlib import Path

import numpy as np

from onnx_partition import Pipeline
from onnx_partition.pipeline.manifest_file import read_manifest
from onnx_partition.pipeline.sessions import open_session
from onnx_partition.verify.compare import relative_error

CLOSE = 1e-3
WRONG = 1e-2
# An output that is all but zero has a large relative error from rounding alone.
NEGLIGIBLE = 1e-6


def worst_stage(folder: Path, tensors: dict) -> float:
    """Each stage on its provider against itself on the CPU, both fed what the CPU computed before it."""
    worst = 0.0
    for stage in read_manifest(folder).stages:
        feeds = {port.name: tensors[port.tensor] for port in stage.inputs}
        expected = open_session(folder / stage.file).run(None, feeds)
        actual = open_session(folder / stage.file, stage.provider, stage.provider_options).run(None, feeds)
        worst = max(worst, *map(relative_error, expected, actual))
        tensors.update(zip((port.tensor for port in stage.outputs), expected, strict=True))
    return worst


model, folder, feeds = sys.argv[1], Path(sys.argv[2]), dict(np.load(sys.argv[3]))
with Pipeline(folder) as pipeline:
    wanted, found = open_session(model).run(None, feeds), pipeline.run(None, feeds)
error = max(map(relative_error, wanted, found))
pairs = [(a, b) for a, b in zip(wanted, found, strict=True) if a.shape == b.shape]
absolute = max((np.abs(np.subtract(a, b, dtype=float)).max() for a, b in pairs), default=np.inf)
if error <= CLOSE:
    print(f"error {error:.1e}")
else:
    by_stage = worst_stage(folder, feeds)
    summary = f"error {error:.1e} (absolute {absolute:.1e}), by stage {by_stage:.1e}"
    if not (by_stage <= WRONG or absolute <= NEGLIGIBLE):
        sys.exit(f"mismatch: {summary}")
    print(summary)
