"""Rewrites every corpus model for each provider that computes, and runs the result there.

python -m tools.benchmarks.rewrite_runs [--target openvino] [--time SECONDS] [--keep DIR] [MODEL...]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnx

from onnx_partition import rewrite
from onnx_partition.model.io.files import read_model
from onnx_partition.verify.checker import Checker
from onnx_partition.verify.seeded_weights import filled_weights, with_seeded_weights
from tools.lab.corpus import CORPUS, fetch_models
from tools.lab.interpreters import optimizer_python, run_python
from tools.lab.targets import LAB, lab_target

COMPUTING = ("dml", "openvino", "webgpu")
SHAPES = {
    "silero_vad": {"input": (1, 576)},
    "captcha_lstm_q8": {"input1": (1, 1, 64, 160)},
    "kokoro": {"input_ids": (1, 3)},
}
"""The sizes of the feeds. Each model is rewritten with its sizes free."""


def line_of_text(seed: int = 0) -> np.ndarray:
    """A white page with a band of black specks."""
    page = np.ones((1, 3, 64, 128), np.float32)
    specks = np.where(np.random.default_rng(seed).random((8, 48)) < 0.4, -1, 1)
    page[..., 24:40, 16:112] = specks.repeat(2, 0).repeat(2, 1)
    return page


INPUTS = {"piper": {"scales": np.array([0, 1, 0], np.float32)}, "ocr_det": {"x": line_of_text()}}
"""No two providers draw piper's noise alike, and a text detector gives only zeros for a random image."""


def save_feeds(model: Path, path: Path) -> Path:
    with Checker(read_model(model), shapes=SHAPES.get(model.stem)) as checker:
        np.savez(path, **checker.feeds() | INPUTS.get(model.stem, {}))
    return path


def last_line(target: str, script: str, *arguments: str | Path) -> str:
    done = run_python(lab_target(target).computing, LAB / "inside" / script, *arguments, timeout=3600)
    return (done.stderr or "crashed" if done.returncode else done.stdout).strip().splitlines()[-1][:200]


def real_error(original: Path, rewritten: Path, target: str) -> str:
    """The rewritten model on the real provider, against the original on the CPU."""
    paths = [original, rewritten]
    with tempfile.TemporaryDirectory() as folder:
        if names := filled_weights(read_model(original).proto):
            for index, path in enumerate((original, rewritten)):
                paths[index] = Path(folder, f"seeded{index}.onnx")
                onnx.save(with_seeded_weights(onnx.load(path), names), paths[index])
        feeds = save_feeds(original, Path(folder, "feeds.npz"))
        return last_line(target, "run_rewritten.py", *paths, target, feeds)


def time_ratio(original: Path, rewritten: Path, target: str, seconds: float) -> str:
    with tempfile.TemporaryDirectory() as folder:
        feeds = save_feeds(original, Path(folder, "feeds.npz"))
        return last_line(target, "time_in_turns.py", original, rewritten, target, feeds, str(seconds))


def row(model: Path, target: str, folder: Path, seconds: float) -> list[str]:
    output, python = folder / f"{model.stem}-{target}.onnx", optimizer_python(lab_target(target).release)
    result = rewrite(model, output, target, python=python, force=True)
    kept = ", ".join(dict.fromkeys(change.rewrite for change in result.changes))
    cells = [target, model.stem, kept or "none", result.check.status]
    if not seconds:
        return [*cells, real_error(model, output, target)]
    if result.before.errors or not result.changes:
        return [*cells, "the original fails" if result.before.errors else "the same file"]
    return [*cells, time_ratio(model, output, target, seconds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="corpus names; default: all")
    parser.add_argument("--target", choices=COMPUTING, help="default: all")
    parser.add_argument("--time", type=float, default=0, metavar="SECONDS", help="time each pair in turns")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the rewritten models here")
    args = parser.parse_args()
    print(f"| target | model | rewrites kept | check | {'time' if args.time else 'error'} on provider |")
    print("|---|---|---|---|--:|")
    for target in [args.target] if args.target else COMPUTING:
        for model in fetch_models(args.models or list(CORPUS)):
            with tempfile.TemporaryDirectory() as folder:
                print(
                    "|", " | ".join(row(model, target, args.keep or Path(folder), args.time)), "|", flush=True
                )


if __name__ == "__main__":
    main()
