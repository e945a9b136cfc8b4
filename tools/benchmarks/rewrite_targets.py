"""Rewrites each corpus model into one file for three providers, and sets a file for each beside it.

python -m tools.benchmarks.rewrite_targets [--predicted] [--no-run] [--no-check] [MODEL...]

A cell has the copies, or OpenVINO's clusters, of the one file and of the provider's own, then the one file's
error on that provider.
"""

import argparse
import tempfile
from pathlib import Path

from onnx_partition import RewriteResult, rewrite
from tools.benchmarks.rewrite_runs import COMPUTING, real_error
from tools.lab.corpus import CORPUS, fetch_models
from tools.lab.oracle import observe


def count(result: RewriteResult, target: str, predicted: bool) -> int | None:
    """None if the file fails there."""
    if predicted:
        after = result.after
        return None if after.errors else len(after.groups if target == "openvino" else after.crossings)
    seen = observe(result.files[0], target)
    return None if seen.error else seen.groups if target == "openvino" else len(seen.copies)


def spelled(*counts: int | None) -> str:
    return "fails" if None in counts else str(sum(filter(None, counts)))


def row(model: Path, folder: Path, args: argparse.Namespace) -> list[str]:
    shared = rewrite(model, folder / "shared.onnx", targets=COMPUTING, check=not args.no_check)
    cells, ones, owns = [], [], []
    for target, result in shared.targets.items():
        output = None if args.predicted else folder / f"{target}.onnx"
        own = rewrite(model, output, target, check=False)
        ones.append(count(result, target, args.predicted))
        owns.append(count(own, target, args.predicted))
        error = "" if args.no_run else f", {real_error(model, shared.files[0], target)}"
        cells.append(f"{spelled(ones[-1])} / {spelled(owns[-1])}{error}")
    conflicts = "; ".join(
        f"{name}: {each.conflict}" for name, each in shared.targets.items() if each.conflict
    )
    return [model.stem, *cells, f"{spelled(*ones)} / {spelled(*owns)}", conflicts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="corpus names; default: all")
    parser.add_argument("--predicted", action="store_true", help="take the counts from the simulator")
    parser.add_argument("--no-run", action="store_true", help="leave out the errors")
    parser.add_argument("--no-check", action="store_true", help="leave out rewrite's own check on the CPU")
    args = parser.parse_args()
    print(f"| model | {' | '.join(COMPUTING)} | sum | conflicts |")
    print("|---|--:|--:|--:|--:|---|")
    for model in fetch_models(args.models or list(CORPUS)):
        with tempfile.TemporaryDirectory() as folder:
            print("|", " | ".join(row(model, Path(folder), args)), "|", flush=True)


if __name__ == "__main__":
    main()
