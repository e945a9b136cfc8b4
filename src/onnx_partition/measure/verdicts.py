"""Holds the advice of `analyze` against measured times."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_partition.cost.machine import Estimate
from onnx_partition.measure.timing import Timing
from onnx_partition.splitting.advice import WORTHWHILE, Advice


@dataclass(frozen=True)
class Judgement:
    advice: Advice
    holds: bool | None
    """Whether nothing was clearly faster than what it advises; None if that was not timed."""
    in_range: tuple[bool, ...]
    """For each estimate whose run was timed, whether the time lies in its range."""


def judge(advice: Advice, cpu: Timing, default: Timing, split: Timing | None) -> Judgement:
    advised = {"cpu": cpu, "keep": default, "split": split}[advice.verdict]
    holds = None if advised is None else holds_against(advised, [cpu, default, *([split] if split else [])])
    pairs: list[tuple[Estimate | None, Timing]] = [(advice.cpu, cpu), (advice.default, default)]
    in_range = (
        estimate.low <= timing.seconds <= estimate.high
        for estimate, timing in pairs
        if estimate and timing.usable
    )
    return Judgement(advice, holds, tuple(in_range))


def holds_against(advised: Timing, others: Sequence[Timing]) -> bool:
    """It runs rightly, and no other beats it by the margin for which a change would have been advised."""
    return advised.usable and not any(
        other.beats(advised) and other.seconds < WORTHWHILE * advised.seconds for other in others
    )
