"""Times `partition rewrite`, as a whole process.

python -m tools.benchmarks.rewrite_speed slim [--target dml] [MODEL...]    with no check, against onnxslim
python -m tools.benchmarks.rewrite_speed phases [--target dml] [MODEL...]  against `analyze`, with the check
python -m tools.benchmarks.rewrite_speed growth --target cuda [NODES...]   on ever longer chains
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from tools.lab.corpus import fetch_models
from tools.lab.interpreters import optimizer_python
from tools.lab.slim import slim_command
from tools.lab.targets import DEVICE_TARGETS, lab_target

Command = Callable[..., list[str]]
_TAKEN, _REFUSED = ("Neg", "Sigmoid", "Abs", "Tanh"), ("Hardmax", "Tan", "Sinh", "Atan")


def seconds(command: list[str]) -> tuple[float, float]:
    """By the clock, and of processor time with its children's."""
    start, used = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start, sum(os.times()[2:4]) - used


def print_row(name: str, cells: Sequence[float]) -> None:
    print("|", " | ".join([name, *(f"{cell:.1f}" for cell in cells)]), "|", flush=True)


def slim(names: list[str], command: Command, folder: Path) -> None:
    print("| model | rewrite, s | processor, s | onnxslim, s | processor, s |\n|---|--:|--:|--:|--:|")
    total = np.zeros(4)
    for model in fetch_models(names):
        theirs = slim_command(model, folder / f"{model.stem}.slim.onnx")
        row = *seconds(command("rewrite", model, "--no-check")), *seconds(theirs)
        total += row
        print_row(model.stem, row)
    print_row("total", total)


def phases(names: list[str], command: Command, folder: Path) -> None:
    print("| model | analyze, processor s | rewrite --no-check | rewrite |\n|---|--:|--:|--:|")
    for model in fetch_models(names):
        commands = (
            command("analyze", model),
            command("rewrite", model, "--no-check"),
            command("rewrite", model),
        )
        print_row(model.stem, [seconds(each)[1] for each in commands])


def growth(sizes: list[str], command: Command, folder: Path) -> None:
    print("| nodes | rewrite --no-check, processor s |\n|---|--:|")
    for size in sizes or ("3000", "20000"):
        onnx.save(chain(int(size)), folder / "chain.onnx")
        print_row(size, [seconds(command("rewrite", folder / "chain.onnx", "--no-check"))[1]])


def chain(count: int) -> onnx.ModelProto:
    """Every third node has no kernel on CUDA."""
    operators = [_REFUSED[n // 3 % 4] if n % 3 == 1 else _TAKEN[n % 4] for n in range(count)]
    nodes = [helper.make_node(op, [f"t{n}"], [f"t{n + 1}"], f"n{n}") for n, op in enumerate(operators)]
    first, last = (helper.make_tensor_value_info(f"t{n}", TensorProto.FLOAT, [1, 64]) for n in (0, count))
    graph = helper.make_graph(nodes, "chain", [first], [last])
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])


def main() -> None:
    kinds = {measure.__name__: measure for measure in (slim, phases, growth)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("subjects", nargs="*", help="corpus names, by default all; or numbers of nodes")
    parser.add_argument("--target", choices=DEVICE_TARGETS, default="dml")
    args = parser.parse_intermixed_args()
    options = ["--providers", args.target, "--python", optimizer_python(lab_target(args.target).release)]
    with tempfile.TemporaryDirectory() as folder:

        def command(name: str, model: Path, *more: str) -> list[str]:
            output = ["-o", f"{folder}/rewritten.onnx", "--force"] if name == "rewrite" else []
            return [sys.executable, "-m", "onnx_partition", name, str(model), *options, *output, *more]

        kinds[args.kind](args.subjects, command, Path(folder))


if __name__ == "__main__":
    main()
