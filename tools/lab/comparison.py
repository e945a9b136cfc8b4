"""What counts as an exact prediction. It needs no provider, so the plain tests use it too."""

import enum
from collections import Counter
from dataclasses import dataclass

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.observe.differences import find_differences
from onnx_partition.observe.observation import Observation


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
    found = find_differences(analysis, real)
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
