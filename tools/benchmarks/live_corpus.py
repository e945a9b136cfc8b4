"""Holds `partition analyze --live` against `lab probe`, and against the prediction, on the corpus.

python -m tools.benchmarks.live_corpus [--target dml] [--keep DIR] [MODEL...]
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from onnx_partition.observe.observation import Observation
from tools.lab.corpus import fetch_models
from tools.lab.interpreters import launcher, start_wine
from tools.lab.oracle import observe
from tools.lab.targets import DEVICE_TARGETS, LAVAPIPE_TARGETS, lab_target


def analyze_live(model: Path, key: str) -> dict:
    target = lab_target(key)
    start_wine(target)
    command = [
        sys.executable,
        "-m",
        "onnx_partition",
        "analyze",
        str(model),
        "--live",
        "--json",
        "-p",
        target.key,
    ]
    command += ["--python", launcher(key), *(f"--without={name}" for name in target.lacks)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL).stdout)


def is_what_the_lab_sees(live: dict, probe: Observation) -> bool:
    if probe.error or live["failure"]:
        return bool(probe.error and live["failure"])
    placed = {name: node["provider"] for node in live["nodes"] for name in node["outputs"]}
    copies = [sorted(tuple(copy.values()) for copy in side) for side in (live["copies"], probe.copies)]
    return (
        probe.placed.items() <= placed.items() and copies[0] == copies[1] and live["clusters"] == probe.groups
    )


def describe(results: dict) -> str:
    place = f" at {results['node']['op_type']}" if results["node"] else ""
    awkward = results["awkward"] and f"; with {results['awkward']['inputs']}: {describe(results['awkward'])}"
    return f"{results['status']}{place}{awkward or ''}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="names in the corpus; default: all")
    parser.add_argument("--target", action="append", choices=(*DEVICE_TARGETS, *LAVAPIPE_TARGETS))
    parser.add_argument("--keep", type=Path, help="a folder for each model's `live` object")
    arguments, misses = parser.parse_args(), 0
    for key in arguments.target or DEVICE_TARGETS:
        for model in fetch_models(arguments.models):
            start = time.perf_counter()
            live = analyze_live(model, key)["live"]
            seconds, same = time.perf_counter() - start, is_what_the_lab_sees(live, observe(model, key))
            misses += not same
            culprits = ", ".join(node["op_type"] for node in live["culprits"])
            print(
                f"{key:12}{model.stem:17}{'as the lab' if same else 'NOT AS THE LAB':16}"
                f"{'as predicted' if live['agrees'] else 'NOT AS PREDICTED':18}{seconds:4.0f} s",
                f" fails to load at {culprits}" if live["failure"] else f" {describe(live['results'])}",
                flush=True,
            )
            if arguments.keep:
                (arguments.keep / f"{model.stem}.{key}.json").write_text(json.dumps(live))
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
