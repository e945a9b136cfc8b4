"""Holds the prediction for each corpus model against the real provider, with sizes free and fixed.

python -m tools.benchmarks.score_corpus [--target qnn,openvino-plugin] [MODEL...]

The fixed sizes are `SIZES` of tools/lab/corpus.py; a model with no free size is scored once.
Exits with 1 on a miss.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

from tools.lab.comparison import Verdict, summary
from tools.lab.corpus import SIZES, fetch_models
from tools.lab.score import Judge
from tools.lab.sweep import readable
from tools.lab.targets import lab_target


def score(judge: Judge, model: Path, sizes: str) -> Verdict:
    result = judge.score(model)
    line = f"{judge.target.name:20} {model.stem:20} {sizes:12} {result.verdict.value}"
    print(line, *(readable(detail, 400) for detail in result.details), sep="\n    ", flush=True)
    return result.verdict


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="corpus names; default: all")
    parser.add_argument("--target", default="qnn,openvino-plugin", help="default: %(default)s")
    args, missed = parser.parse_args(), False
    for target in map(lab_target, args.target.split(",")):
        stored: Counter[Verdict] = Counter()
        fixed: Counter[Verdict] = Counter()
        for model in fetch_models(args.models):
            stored[score(Judge(target), model, "as stored")] += 1
            if model.stem in SIZES:
                fixed[score(Judge(target, **SIZES[model.stem]), model, "sizes fixed")] += 1
        print(summary(f"{target.name}, as stored", stored))
        print(summary(f"{target.name}, sizes fixed", fixed), flush=True)
        missed |= any(verdict.is_miss for verdict in stored + fixed)
    return missed


if __name__ == "__main__":
    sys.exit(main())
