"""Splits the corpus, and holds every stage against the real provider.

python -m tools.benchmarks.split_corpus --target dml --mode ort [MODEL...]
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from onnx_partition import PartitionError, split
from onnx_partition.model.files import read_model
from onnx_partition.verify.checker import Checker
from tools.lab.corpus import fetch_models
from tools.lab.interpreters import optimizer_python, run_python
from tools.lab.purity import heavy_nodes_lost, stage_faults
from tools.lab.targets import DEVICE_TARGETS, LAB, lab_target

MODES = {"ort": {"placement": "ort"}, "copies": {"objective": "copies"}, "time": {}}


def real_error(model: Path, folder: Path, target: str) -> str:
    """How far the stages on their real provider are from the original on the CPU."""
    with Checker(read_model(model)) as checker:
        feeds = checker.feeds()
    if "scales" in feeds:  # A Piper voice is random unless its noise scales are 0.
        feeds["scales"] = np.array([0, 1, 0], np.float32)
    np.savez(folder.parent / "feeds.npz", **feeds)
    done = run_python(
        target, LAB / "inside/run_stages.py", model, folder, folder.parent / "feeds.npz", timeout=1800
    )
    return (done.stdout if not done.returncode else done.stderr or "crashed").strip().splitlines()[-1][:300]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="corpus names or files; default: the whole corpus")
    parser.add_argument("--target", choices=DEVICE_TARGETS, default="dml")
    parser.add_argument("--mode", choices=MODES, default="copies")
    parser.add_argument("--no-check", action="store_true", help="don't run the stages on the CPU")
    parser.add_argument("--run", action="store_true", help="also run them on openvino or webgpu")
    parser.add_argument("--keep", type=Path, help="keep the splits in this folder")
    args = parser.parse_args()
    models = [Path(name) if Path(name).is_file() else fetch_models([name])[0] for name in args.models]
    python = optimizer_python(lab_target(args.target).release)
    print("| model | stages | crossings before | after | verdict | check | real provider | seconds |")
    print("|---|--:|--:|--:|---|---|---|--:|")
    failed = False
    for model in models or fetch_models():
        with tempfile.TemporaryDirectory() as scratch:
            folder, start = (args.keep or Path(scratch)) / model.stem, time.perf_counter()
            try:
                result = split(
                    model,
                    folder,
                    args.target,
                    python=python,
                    check=not args.no_check,
                    force=True,
                    **MODES[args.mode],
                )
            except PartitionError as error:
                print(f"| {model.stem} | {error} |", flush=True)
                failed = True
                continue
            seconds, plan = time.perf_counter() - start, result.plan
            faults = stage_faults(folder)
            if args.mode != "time" and (lost := heavy_nodes_lost(model, folder, args.target)):
                faults.append(f"{len(lost)} heavy nodes left the device, such as {lost[0]}")
            real = f"{len(faults)} faults" if faults else "pure"
            real += f"; {real_error(model, folder, args.target)}" if args.run else ""
            before = "fails" if plan.analysis.errors else len(plan.analysis.crossings)
            check = result.check.status + " (by stage)" * result.check.piecewise
            cells = (
                model.stem,
                len(plan.stages),
                before,
                len(plan.crossings),
                plan.advice.verdict,
                check,
                real,
            )
            print("|", " | ".join(map(str, cells)), f"| {seconds:.1f} |", flush=True)
            print(*(f"    {fault}\n" for fault in faults[:6]), sep="", end="", file=sys.stderr, flush=True)
            failed |= bool(faults)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
