"""Runs the sweep over a range of graphs, and tells what it found."""

import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx

from onnx_partition.rewrites.catalogue import REWRITES
from tools.lab.differential.graphs import Sample, sample
from tools.lab.differential.judging import Verdict, judge
from tools.lab.differential.patterns import CASES
from tools.lab.differential.shrinking import shrink
from tools.lab.sweep import readable

_PROGRESS_EVERY = 100


@dataclass
class Tally:
    """`fired` counts the graphs in which the search kept a rewrite; `forced`, those of `--everywhere`."""

    counts: Counter[str] = field(default_factory=Counter)
    fired: Counter[str] = field(default_factory=Counter)
    forced: Counter[str] = field(default_factory=Counter)
    wrong: list[str] = field(default_factory=list)

    def add(self, other: "Tally") -> None:
        self.counts.update(other.counts)
        self.fired.update(other.fired)
        self.forced.update(other.forced)
        self.wrong += other.wrong

    def summary(self) -> str:
        counts = self.counts
        return (
            f"{counts['graphs']} graphs, {counts['changed']} changed, {len(self.wrong)} wrong; compared on "
            f"{counts['compared']} sets of inputs, and {counts['in_half']} graphs in true float16"
        )

    def firings(self) -> Iterator[str]:
        for name in REWRITES:
            yield f"{name:22}{self.fired[name]:9}{self.forced[name]:12}"

    @property
    def silent(self) -> list[str]:
        return [name for name in CASES if not self.fired[name] and not self.forced[name]]


def sweep(
    target: str,
    seed: int,
    indices: Iterable[int],
    out: Path | None = None,
    most_shrunk: int = 0,
    on_device: bool = False,
) -> Tally:
    """Wrong models go to the folder `out`, the first of them shrunk."""
    tally, start = Tally(), time.monotonic()
    for index in indices:
        drawn = replace(sample(seed, index, target), on_device=on_device)
        verdict = judge(drawn, target)
        tally.counts.update(
            graphs=1, changed=bool(verdict.fired), compared=verdict.compared, in_half=verdict.in_half
        )
        (tally.forced if drawn.options.get("everywhere") else tally.fired).update(verdict.fired)
        if verdict.fault:
            if len(tally.wrong) < most_shrunk:
                drawn, verdict = shrink(drawn, verdict, target)
            name = f"{target}-{seed}-{index}"
            tally.wrong.append(f"{name} {_described(drawn, verdict)}")
            print(tally.wrong[-1], file=sys.stderr, flush=True)
            if out:
                _save(drawn, verdict, out / name)
        if tally.counts["graphs"] % _PROGRESS_EVERY == 0:
            seconds = time.monotonic() - start
            print(
                f"{target}: {tally.counts['graphs']} graphs in {seconds:.0f} s, {len(tally.wrong)} wrong",
                file=sys.stderr,
            )
    return tally


def _described(drawn: Sample, verdict: Verdict) -> str:
    assert verdict.fault
    operators = " ".join(dict.fromkeys(node.op_type for node in drawn.model.graph.node))
    fault = f"{verdict.fault.kind}: {readable(verdict.fault.detail, 240)}"
    return f"[{', '.join(verdict.fired)}] on {operators}: {fault}"


def _save(drawn: Sample, verdict: Verdict, stem: Path) -> None:
    """The original, the inputs that show the fault, and both models as text."""
    assert verdict.fault
    stem.parent.mkdir(parents=True, exist_ok=True)
    feeds = drawn.feed_sets[min(verdict.fault.feed_set, len(drawn.feed_sets) - 1)]
    onnx.save(drawn.model, stem.with_suffix(".onnx"))
    np.savez(stem.with_suffix(".npz"), **feeds)
    inputs = [f"{name} {list(array.shape)} {array.ravel()[:12].tolist()}" for name, array in feeds.items()]
    models = [onnx.printer.to_text(model) for model in (drawn.model, verdict.result) if model]
    stem.with_suffix(".txt").write_text(
        "\n".join([_described(drawn, verdict), str(drawn.options), *inputs, *models])
    )
