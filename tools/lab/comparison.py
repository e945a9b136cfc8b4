"""What counts as an exact prediction. It needs no provider, so the plain tests use it too."""

import enum
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from onnx_partition.placement.analysis import Analysis
from tools.lab.observation import Observation


class Verdict(enum.Enum):
    EXACT = "exact"
    DIFFERS = "DIFFERS"
    FORESEEN = "foreseen"
    UNFORESEEN = "NOT FORESEEN"
    LEFT_OUT = "left out"
    """The CPU refuses it too."""

    @property
    def is_miss(self) -> bool:
        return self in (Verdict.DIFFERS, Verdict.UNFORESEEN)


@dataclass(frozen=True)
class Score:
    verdict: Verdict
    kind: str = ""
    """For a miss, the first of: no report, false alarm, wrong node, load, misplaced, copies, clusters."""
    details: tuple[str, ...] = ()


def compare(analysis: Analysis, real: Observation) -> Score:
    """Exact: every tensor of the file on the right provider, the same copies and clusters, no false alarm."""
    guessed = {name: node.provider for node in analysis.nodes for name in node.outputs + node.former_outputs}

    def tally(copies: Iterable[tuple[str, str]]) -> Counter[str]:
        """Tensors that the optimiser made up are compared by direction alone."""
        return Counter(f"{name if name in real.placed else '?'} {direction}" for name, direction in copies)

    ours = tally((copy.tensor, copy.direction) for copy in analysis.copies if copy.kind == "memcpy")
    theirs = tally((copy["tensor"], copy["direction"]) for copy in real.copies)
    faults = {
        "false alarm": [f"{h.node}: {h.code}" for h in analysis.errors if h.when == "load"],
        "misplaced": [
            f"{tensor} is on {_short(provider)}, not {_short(guessed.get(tensor, 'absent'))}"
            for tensor, provider in real.placed.items()
            if guessed.get(tensor) != provider
        ],
        "copies": [
            *(f"missed {copy}" for copy in (theirs - ours).elements()),
            *(f"invented {copy}" for copy in (ours - theirs).elements()),
        ],
        "clusters": [],
    }
    if real.groups not in (None, len(analysis.groups)):
        faults["clusters"].append(f"{real.groups}, not {len(analysis.groups)}")
    found = {kind: items for kind, items in faults.items() if items}
    if not found:
        return Score(Verdict.EXACT)
    details = tuple(f"{kind} ({len(items)}): {'; '.join(items[:6])}" for kind, items in found.items())
    return Score(Verdict.DIFFERS, next(iter(found)), details)


def summary(title: str, verdicts: Counter[Verdict]) -> str:
    def rate(hit: Verdict, miss: Verdict) -> str:
        total = verdicts[hit] + verdicts[miss]
        return f"{verdicts[hit]}/{total}" + (f" ({100 * verdicts[hit] / total:.2f}%)" if total else "")

    return (
        f"{title}: {rate(Verdict.EXACT, Verdict.DIFFERS)} exact, "
        f"{rate(Verdict.FORESEEN, Verdict.UNFORESEEN)} failed loads foreseen, "
        f"{verdicts[Verdict.LEFT_OUT]} left out because the CPU refuses them too"
    )


def _short(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider")
