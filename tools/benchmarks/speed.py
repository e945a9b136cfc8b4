"""Holds whole processes against the targets for speed and memory, and prints Markdown tables.

python -m tools.benchmarks.speed [startup] [corpus] [weights] [writing] [growth] [--runs 3] [--cpu-time]

Each figure is the best of the runs, which take turns. Memory is the largest process's. `writing` needs
9 GB of free disk. Needs Linux or macOS. This process imports nothing large, since a child's peak starts at
its parent's.
"""

import argparse
import compileall
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_partition

Command = Sequence[str | Path]
Rows = Iterator[Sequence[str]]
PYTHON = sys.executable
PARTITION = (PYTHON, "-m", "onnx_partition")
_SESSION = """import sys, onnx, onnxruntime
onnxruntime.set_default_logger_severity(3)
onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])"""
_IMPORT = """import sys, time, onnxruntime
clock = getattr(time, sys.argv[1])
start = clock()
from onnx_partition import Pipeline
print(clock() - start)"""
_CORPUS = "from tools.lab.corpus import fetch_models; print(*fetch_models(), sep='\\n')"
# The optimiser's time is ONNX Runtime's, and passes in a child: ours is this process's.
_OWN_PART = """import contextlib, io, sys, time
from onnx_partition.cli.main import main
with contextlib.redirect_stdout(io.StringIO()):
    main(["analyze", sys.argv[2], *sys.argv[3:]])
    start = time.process_time()
    status = main(["analyze", sys.argv[1], *sys.argv[3:]])
print(time.process_time(), time.process_time() - start)
sys.exit(status)"""


@dataclass(frozen=True)
class Usage:
    seconds: float
    megabytes: float
    output: str


@dataclass(frozen=True)
class Bench:
    folder: Path
    runs: int
    cpu_time: bool

    def once(self, command: Command) -> Usage:
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            output = process.stdout.read()
            _, status, used = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"failed: {' '.join(map(str, command))}")
        seconds = used.ru_utime + used.ru_stime if self.cpu_time else time.perf_counter() - start
        return Usage(seconds, used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6, output)

    def best(self, *commands: Command) -> list[Usage]:
        rounds = [[self.once(command) for command in commands] for _ in range(self.runs)]
        return [min(usages, key=lambda usage: usage.seconds) for usages in zip(*rounds, strict=True)]

    def model(self, kind: str, size: int) -> Path:
        path = self.folder / f"{kind}{size}.onnx"
        if not path.exists():
            self.once([PYTHON, "-m", "tools.benchmarks.synthetic", kind, str(size), path])
        return path


def analyze(model: str | Path) -> Command:
    return [*PARTITION, "analyze", model, "--providers", "dml"]


def met(*conditions: bool) -> str:
    return "yes" if all(conditions) else "NO"


def startup(bench: Bench) -> Rows:
    yield "work", "s", "target, s", "met"
    (usage,) = bench.best([*PARTITION, "--help"])
    yield "`partition --help`", f"{usage.seconds:.3f}", "0.15", met(usage.seconds <= 0.15)
    clock = "thread_time" if bench.cpu_time else "perf_counter"
    extra = min(float(bench.once([PYTHON, "-c", _IMPORT, clock]).output) for _ in range(bench.runs))
    yield "importing Pipeline, beyond onnxruntime", f"{extra:.3f}", "0.03", met(extra <= 0.03)


def corpus(bench: Bench) -> Rows:
    yield "model", "analyze, s", "CPU session, s", "target, s", "analyze, MB", "CPU session, MB", "met"
    for model in bench.once([PYTHON, "-c", _CORPUS]).output.splitlines():
        ours, session = bench.best(analyze(model), [PYTHON, "-c", _SESSION, model])
        allowed = max(1.5 * session.seconds, session.seconds + 0.7)
        yield (
            Path(model).stem,
            *(f"{seconds:.2f}" for seconds in (ours.seconds, session.seconds, allowed)),
            *(f"{usage.megabytes:.0f}" for usage in (ours, session)),
            met(ours.seconds <= allowed, ours.megabytes <= max(1.5 * session.megabytes, 250)),
        )


def weights(bench: Bench) -> Rows:
    yield "analyze", "s", "MB", "target", "met"
    tiny, large = bench.best(analyze(bench.model("weights", 8)), analyze(bench.model("weights", 8192)))
    yield "8 kB of weights", f"{tiny.seconds:.2f}", f"{tiny.megabytes:.0f}", "", ""
    good = met(large.seconds <= 2 * tiny.seconds, large.megabytes <= 300)
    yield "8.6 GB of weights", f"{large.seconds:.2f}", f"{large.megabytes:.0f}", "2 times, 300 MB", good


def writing(bench: Bench) -> Rows:
    yield "8.6 GB of weights, no check", "s", "MB", "target, MB", "met"
    model, out = bench.model("weights", 8192), bench.folder / "out"
    for name, *options in (("rewrite", out / "model.onnx"), ("split", out / "stages", "--placement", "ort")):
        out.mkdir()
        usage = bench.once([*PARTITION, name, model, "--no-check", "-o", *options])
        shutil.rmtree(out)
        yield name, f"{usage.seconds:.1f}", f"{usage.megabytes:.0f}", "500", met(usage.megabytes <= 500)


def growth(bench: Bench) -> Rows:
    """The target is for the whole process. The ratio after start-up is the sterner one."""
    yield (
        "our part of analyze",
        "10,000 nodes, s",
        "100,000 nodes, s",
        "ratio",
        "after start-up",
        "target",
        "met",
    )
    for kind in ("wide", "chain"):
        rest = [bench.model(kind, 100), "--providers", "dml"]
        (small, small_work), (large, large_work) = (
            min(tuple(map(float, bench.once(command).output.split())) for _ in range(bench.runs))
            for command in ([PYTHON, "-c", _OWN_PART, bench.model(kind, n), *rest] for n in (10**4, 10**5))
        )
        ratios = f"{large / small:.1f}", f"{large_work / small_work:.1f}"
        yield kind, f"{small:.2f}", f"{large:.2f}", *ratios, "12", met(large <= 12 * small)


def main() -> None:
    tables = {table.__name__: table for table in (startup, corpus, weights, writing, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"of {', '.join(tables)}; default: all")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument(
        "--cpu-time", action="store_true", help="for a busy machine; adds up parallel processes"
    )
    args = parser.parse_args()
    if unknown := set(args.tables) - set(tables):
        parser.error(f"there is no table {min(unknown)!r}")
    compileall.compile_dir(Path(onnx_partition.__file__).parent, quiet=1)  # As pip does on installing.
    with tempfile.TemporaryDirectory() as folder:
        for name in args.tables or tables:
            for number, row in enumerate(tables[name](Bench(Path(folder), args.runs, args.cpu_time))):
                print(f"| {' | '.join(row)} |" + ("" if number else "\n|---" + "|--:" * (len(row) - 1) + "|"))
                sys.stdout.flush()
            print()


if __name__ == "__main__":
    main()
