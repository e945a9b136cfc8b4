"""Does `split --measure` keep the best candidate? Times all candidates again, independently and for longer.

python -m tools.benchmarks.split_measure --target openvino [MODEL...]

Run it on a quiet machine.
"""

import argparse
import tempfile
from pathlib import Path

from onnx_partition import PartitionError, split
from onnx_partition.measure.timing import TimedModel, time_interleaved
from onnx_partition.splitting.writing import write_plan
from tools.benchmarks.split_corpus import steady_feeds
from tools.lab.corpus import fetch_models
from tools.lab.interpreters import launcher


def row(model: Path, scratch: Path, target: str, seconds: float) -> list[str]:
    python, feeds = launcher(target), steady_feeds(model)
    result = split(model, scratch / "kept", target, measure=True, python=python, inputs=feeds, check=False)
    entrants = []
    for number, trial in enumerate(result.trials):
        folder = result.folder if trial.kept else scratch / str(number)
        if not trial.kept:
            folder.mkdir()
            write_plan(trial.plan, folder)
        entrants.append(TimedModel(trial.timing.name, folder))
    timings = time_interleaved(entrants, feeds, python=python, seconds=seconds, drop_slow=True)
    (kept,) = (timing for timing, trial in zip(timings, result.trials, strict=True) if trial.kept)
    best = min((timing for timing in timings if timing.usable), key=lambda timing: timing.seconds)
    default = "fails" if timings[1].failure else f"{timings[1].seconds * 1e3:.3g}"
    default += " (differs)" * (timings[1].check.status == "differs")
    figures = f"{kept.seconds * 1e3:.3g}", default, f"{kept.seconds / best.seconds:.3f}"
    return [str(len(timings)), kept.name, *figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", help="corpus names; default: the whole corpus")
    parser.add_argument("--target", choices=("openvino", "webgpu"), default="openvino")
    parser.add_argument("--seconds", type=float, default=3, help="for each candidate, the second time")
    args = parser.parse_args()
    print("| model | candidates | kept | its ms | default's ms | kept / best (target 1.03) |")
    print("|---|--:|---|--:|--:|--:|")
    for model in fetch_models(args.models) if args.models else fetch_models():
        with tempfile.TemporaryDirectory() as scratch:
            try:
                cells = row(model, Path(scratch), args.target, args.seconds)
            except PartitionError as error:
                cells = [str(error)]
        print(f"| {model.stem} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
