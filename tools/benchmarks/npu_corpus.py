"""Rewrites corpus models with fixed sizes for each NPU, and has its real compiler compile them.

python -m tools.benchmarks.npu_corpus [--target qnn] [--emulate] [MODEL...]

Exits with 1 unless each result is one cluster with no CPU node.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

from onnx_partition import rewrite
from tools.benchmarks.rewrite_runs import real_error
from tools.lab.corpus import SIZES, fetch_models
from tools.lab.interpreters import optimizer_python
from tools.lab.oracle import observe
from tools.lab.targets import lab_target

NPUS = ("qnn", "openvino-plugin:npu")
OPTIONS: dict[str, dict[str, Any]] = {
    "wakeword": {},
    "silero_vad": {"constants": {"sr": 16000}},
    "captcha_lstm_q8": {"allow": "dequantize", "dims": {"image_width": 160}},
    "minilm": {},
    "ocr_det": {"shapes": {"x": (1, 3, 64, 128)}},
    "ocr_rec": {},
    "distilgpt2": {},
    "dinov2_op23": {},
    "whisper_enc": {},
}


def row(model: Path, output: Path, target: str, emulate: bool) -> tuple[list[str], bool]:
    """Its cells, and whether the NPU takes the whole result."""
    options = SIZES.get(model.stem, {}) | OPTIONS.get(model.stem, {})
    python = optimizer_python(lab_target(target).release)
    result = rewrite(model, output, target, python=python, check=False, **options)
    cells = [target, model.stem, ", ".join(dict.fromkeys(change.rewrite for change in result.changes))]
    if (seen := observe(output, target)).error:
        return [*cells, "fails", seen.error], False
    error = real_error(output, output, target) if emulate and target == "qnn" else ""
    return [*cells, f"{seen.groups}, {len(seen.cpu_nodes)}", error], seen.groups == 1 and not seen.cpu_nodes


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"corpus names; default: {' '.join(OPTIONS)}")
    parser.add_argument("--target", choices=NPUS, help="default: both")
    parser.add_argument("--emulate", action="store_true", help="also hold QNN's emulator against the CPU")
    args, missed = parser.parse_args(), False
    print("| target | model | rewrites | clusters, CPU nodes | error |\n|---|---|---|--:|--:|")
    for target in [args.target] if args.target else NPUS:
        for model in fetch_models(args.models or list(OPTIONS)):
            with tempfile.TemporaryDirectory() as folder:
                cells, is_whole = row(model, Path(folder, model.name), target, args.emulate)
            print("|", " | ".join(cells), "|", flush=True)
            missed |= not is_whole
    return missed


if __name__ == "__main__":
    sys.exit(main())
