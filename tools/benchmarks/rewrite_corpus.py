"""Rewrites corpus models, and asks the real provider about each: as it is, after onnxslim, and rewritten.

python -m tools.benchmarks.rewrite_corpus [--target dml] [--no-slim] [MODEL...]
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

from onnx_partition import rewrite
from tools.lab.corpus import fetch_models
from tools.lab.interpreters import optimizer_python
from tools.lab.oracle import observe
from tools.lab.slim import slim_command
from tools.lab.targets import DEVICE_TARGETS, lab_target

MODELS = {
    "dml": ("dinov2_op23", "whisper_enc", "captcha_lstm_q8", "kokoro", "piper"),
    "openvino": ("distilgpt2", "dinov2_op23", "kokoro", "wakeword"),
    "cuda": ("minilm_q8", "captcha_lstm_q8"),
    "webgpu": ("resnet50", "dinov2_op23", "distilgpt2"),
}
"""Those that a provider fails on, or makes many copies in."""
ALLOWED = {"cuda": "dequantize"}


def placement(model: Path, target: str) -> str:
    seen = observe(model, target)
    if seen.error:
        return "fails"
    count, unit = (seen.groups, "cluster") if target == "openvino" else (len(seen.copies), "")
    return f"{count} {unit}{'s' * (count != 1)}" if unit else str(count)


def slimmed(model: Path, target: str, folder: Path) -> str:
    done = subprocess.run(slim_command(model, folder / "slim.onnx"), capture_output=True)
    return "no result" if done.returncode else placement(folder / "slim.onnx", target)


def row(model: Path, target: str, folder: Path, slim: bool) -> list[str]:
    output, python = folder / "rewritten.onnx", optimizer_python(lab_target(target).release)
    lossy = ALLOWED.get(target, ())
    result = rewrite(model, output, target, allow=lossy, python=python, check=bool(lossy))
    return [
        target,
        model.stem,
        placement(model, target),
        slimmed(model, target, folder) if slim else "",
        placement(output, target),
        ", ".join(dict.fromkeys(change.rewrite for change in result.changes)),
        f"{result.check.error:.0e}" if lossy else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="corpus names or files; default: those that need a cure")
    parser.add_argument("--target", choices=DEVICE_TARGETS, help="default: all")
    parser.add_argument("--no-slim", action="store_true", help="leave out onnxslim")
    args = parser.parse_args()
    print("| target | model | original | onnxslim | rewrite | rewrites kept | loss |")
    print("|---|---|--:|--:|--:|---|--:|")
    for target in [args.target] if args.target else MODELS:
        for name in args.models or MODELS[target]:
            model = Path(name) if Path(name).is_file() else fetch_models([name])[0]
            with tempfile.TemporaryDirectory() as folder:
                cells = row(model, target, Path(folder), not args.no_slim)
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
