"""Rewrites exports of SmolLM2-135M for OpenVINO, and generates tokens with each there.

python -m tools.benchmarks.generation [--keep DIR] [EXPORT...]
"""

import argparse
import json
import tempfile
from pathlib import Path

from onnx_partition import rewrite
from tools.benchmarks.rewrite_runs import last_line
from tools.lab.corpus import fetch_models, grouped_decoder
from tools.lab.interpreters import optimizer_python
from tools.lab.targets import lab_target

TARGET = "openvino"
EXPORTS = {
    "plain": lambda: fetch_models(["smollm2_cached"])[0],
    "grouped": lambda: grouped_decoder("f32"),
    "grouped-q4f16": lambda: grouped_decoder("q4f16"),
}
PROMPT = (504, 3575, 282, 4649, 314)
"""The capital of France is"""
HEAD_SIZE, TOKENS = 64, 20


def generate(model: Path, provider: str) -> dict:
    line = last_line(TARGET, "generate.py", model, provider, *map(str, (HEAD_SIZE, TOKENS, *PROMPT)))
    if not line.startswith("{"):
        raise SystemExit(f"{model.name} on {provider}: {line}")
    return json.loads(line)


def row(export: str, folder: Path) -> list[str]:
    model, output = EXPORTS[export](), folder / f"{export}.onnx"
    python = optimizer_python(lab_target(TARGET).release)
    result = rewrite(
        model, output, TARGET, python=python, check=False, force=True
    )  # The tokens are the check.
    expected, actual = generate(model, "cpu")["tokens"], generate(output, TARGET)
    same = next((place for place in range(TOKENS) if expected[place] != actual["tokens"][place]), TOKENS)
    kept = ", ".join(dict.fromkeys(change.rewrite for change in result.changes)) or "none"
    predicted = f"{len(result.before.groups)} to {len(result.after.groups)}"
    return [export, kept, predicted, str(actual["clusters"]), f"{same} of {TOKENS}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", nargs="*", help=f"{', '.join(EXPORTS)}; default: all")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the rewritten models here")
    args = parser.parse_args()
    if unknown := set(args.exports) - set(EXPORTS):
        parser.error(f"no export {min(unknown)!r}")
    print("| export | rewrites kept | clusters, predicted | real, after | the original's tokens |")
    print("|---|---|--:|--:|--:|")
    for export in args.exports or EXPORTS:
        with tempfile.TemporaryDirectory() as folder:
            print("|", " | ".join(row(export, args.keep or Path(folder))), "|", flush=True)


if __name__ == "__main__":
    main()
