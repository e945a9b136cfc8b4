"""Times `partition rewrite --no-check` and onnxslim on the corpus, each as a whole process.

python -m tools.benchmarks.rewrite_speed [--target dml] [MODEL...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tools.lab.corpus import fetch_models
from tools.lab.interpreters import optimizer_python
from tools.lab.slim import slim_command
from tools.lab.targets import DEVICE_TARGETS, lab_target


def seconds(command: list[str]) -> tuple[float, float]:
    """By the clock, and of processor time with its children's."""
    start, used = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start, sum(os.times()[2:4]) - used


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="corpus names; default: the whole corpus")
    parser.add_argument("--target", choices=DEVICE_TARGETS, default="dml")
    args = parser.parse_args()
    options = ["--providers", args.target, "--python", optimizer_python(lab_target(args.target).release)]
    print("| model | rewrite, s | processor, s | onnxslim, s | processor, s |\n|---|--:|--:|--:|--:|")
    total = np.zeros(4)
    for model in fetch_models(args.models):
        with tempfile.TemporaryDirectory() as folder:
            ours = [sys.executable, "-m", "onnx_partition", "rewrite", str(model), "--no-check", *options]
            theirs = slim_command(model, Path(folder, "slim.onnx"))
            row = *seconds([*ours, "-o", f"{folder}/rewritten.onnx"]), *seconds(theirs)
        total += row
        print("|", " | ".join([model.stem, *(f"{cell:.1f}" for cell in row)]), "|", flush=True)
    print("|", " | ".join(["total", *(f"{cell:.1f}" for cell in total)]), "|")


if __name__ == "__main__":
    main()
