"""Rewrites corpus models with fixed sizes for QNN, compiles them, and runs them in its emulator.

python -m tools.benchmarks.qnn_corpus [MODEL...]

A cell has the real clusters and CPU nodes. The error is the result's in the emulator against the CPU's.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from onnx_partition import rewrite
from tools.benchmarks.rewrite_runs import real_error
from tools.lab.corpus import SIZES, fetch_models
from tools.lab.interpreters import optimizer_python
from tools.lab.oracle import observe
from tools.lab.targets import lab_target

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


def row(model: Path, output: Path) -> list[str]:
    options = SIZES.get(model.stem, {}) | OPTIONS.get(model.stem, {})
    python = optimizer_python(lab_target("qnn").release)
    result = rewrite(model, output, "qnn", python=python, check=False, **options)
    kept = ", ".join(dict.fromkeys(change.rewrite for change in result.changes))
    if (seen := observe(output, "qnn")).error:
        return [model.stem, kept, "fails", seen.error]
    return [model.stem, kept, f"{seen.groups}, {len(seen.cpu_nodes)}", real_error(output, output, "qnn")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"corpus names; default: {' '.join(OPTIONS)}")
    print("| model | rewrites | clusters, CPU nodes | error |\n|---|---|--:|--:|")
    for model in fetch_models(parser.parse_args().models or list(OPTIONS)):
        with tempfile.TemporaryDirectory() as folder:
            print("|", " | ".join(row(model, Path(folder, model.name))), "|", flush=True)


if __name__ == "__main__":
    main()
