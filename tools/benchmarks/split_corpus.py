"""Splits the corpus, or random graphs, and holds every stage against the real provider.

python -m tools.benchmarks.split_corpus --target dml --mode ort [MODEL...]
python -m tools.benchmarks.split_corpus --target webgpu --mode copies --run
python -m tools.benchmarks.split_corpus --target cuda --random 100
"""

import argparse
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from onnx_partition import PartitionError, analyze, split
from onnx_partition.model.io.files import read_model
from onnx_partition.splitting.advice import advise
from onnx_partition.verify.checker import Checker
from tools.lab.cases.random_graphs import random_case
from tools.lab.corpus import fetch_models
from tools.lab.interpreters import optimizer_python, run_python
from tools.lab.purity import heavy_nodes_lost, stage_faults
from tools.lab.targets import DEVICE_TARGETS, LAB, lab_target

MODES = {"ort": {"placement": "ort"}, "copies": {"objective": "copies"}, "time": {}}
MODES["pins"] = MODES["ort"]  # With some nodes pinned to the CPU, which forces cuts at odd places.


def steady_feeds(model: Path) -> dict:
    with Checker(read_model(model)) as checker:
        feeds = checker.feeds()
    if "scales" in feeds:  # A Piper voice is random unless its noise scales are 0.
        feeds["scales"] = np.array([0, 1, 0], np.float32)
    if "speed" in feeds:  # Kokoro on a software GPU needs minutes for a second of speech.
        feeds = {name: value[:, :2] if value.dtype == np.int64 else value for name, value in feeds.items()}
        feeds["speed"] = np.full_like(feeds["speed"], 8)
    return feeds


def real_error(model: Path, folder: Path, target: str) -> str:
    """How far the stages on their real provider are from the original on the CPU."""
    np.savez(feeds := folder.parent / "feeds.npz", **steady_feeds(model))
    done = run_python(
        lab_target(target).computing, LAB / "inside/run_stages.py", model, folder, feeds, timeout=1800
    )
    return (done.stdout if not done.returncode else done.stderr or "crashed").strip().splitlines()[-1][:300]


def trial(model: Path, folder: Path, args: argparse.Namespace) -> tuple[list[object], list[str]]:
    """A row of the table, and the faults."""
    python, start = optimizer_python(lab_target(args.target).release), time.perf_counter()
    options = {"python": python, "check": not args.no_check, "force": True, **MODES[args.mode]}
    try:
        if args.mode == "pins":
            nodes = analyze(model, args.target, python=python).nodes
            names = [node.name for node in nodes if not node.graph]
            options["pins"] = dict.fromkeys(random.Random(0).sample(names, -(-len(names) // 4)), "cpu")
        result = split(model, folder, args.target, **options)
    except PartitionError as error:
        return [model.stem, "failed"], [str(error)]
    seconds, plan = time.perf_counter() - start, result.plan
    faults = stage_faults(folder)
    # A node with a hazard must leave the device, and takes the If or Loop around it along.
    keeps_heavy = args.mode in ("ort", "copies") and not plan.analysis.errors
    if keeps_heavy and (lost := heavy_nodes_lost(model, folder, args.target)):
        faults.append(f"{len(lost)} heavy nodes left the device, such as {lost[0]}")
    real = f"{len(faults)} faults" if faults else "pure"
    if args.run:
        real += f"; {(outcome := real_error(model, folder, args.target))}"
        faults += [outcome] * (not outcome.startswith("error "))
    if args.mode == "time":
        verdict = advise(analyze(model, args.target, python=python)).verdict
        faults += [f"analyze's verdict is {verdict}"] * (verdict != plan.advice.verdict)
    before = "fails" if plan.analysis.errors else len(plan.analysis.crossings)
    check = result.check.status + " (by stage)" * result.check.piecewise
    counts = len(plan.stages), before, len(plan.crossings)
    return [model.stem, *counts, plan.advice.verdict, check, real, f"{seconds:.1f}"], faults


def models(args: argparse.Namespace, scratch: Path) -> Iterator[Path]:
    for index in range(args.random):
        case = random_case(args.seed, index)
        (scratch / f"{case.name}.onnx").write_bytes(case.data)
        yield scratch / f"{case.name}.onnx"
    yield from (Path(name) if Path(name).is_file() else fetch_models([name])[0] for name in args.models)
    yield from () if args.random or args.models else fetch_models()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", help="corpus names or files; default: the whole corpus")
    parser.add_argument("--random", type=int, default=0, metavar="N", help="seeded random graphs instead")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--target", choices=DEVICE_TARGETS, default="dml")
    parser.add_argument("--mode", choices=MODES, default="copies")
    parser.add_argument("--no-check", action="store_true", help="don't run the stages on the CPU")
    parser.add_argument("--run", action="store_true", help="also run them, on any target but cuda")
    parser.add_argument("--keep", type=Path, help="keep the splits and the random graphs in this folder")
    args = parser.parse_args()
    print("| model | stages | crossings before | after | verdict | check | real provider | seconds |")
    print("|---|--:|--:|--:|---|---|---|--:|")
    results = []
    with tempfile.TemporaryDirectory() as name:
        scratch = args.keep or Path(name)
        scratch.mkdir(parents=True, exist_ok=True)
        for model in models(args, scratch):
            cells, faults = trial(model, scratch / (model.stem if args.keep else "split"), args)
            print("|", " | ".join(map(str, cells)), "|", flush=True)
            print(*(f"    {fault}\n" for fault in faults[:6]), sep="", end="", file=sys.stderr, flush=True)
            results.append(not faults)
    print(f"\n{sum(results)} of {len(results)} without a fault")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
