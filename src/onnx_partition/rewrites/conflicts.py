"""Finds out whether a target would do better with a file of its own, and what keeps that from it."""

from collections.abc import Callable, Sequence

from onnx_partition.providers.target import Target
from onnx_partition.rewrites.improve import Improved, improve
from onnx_partition.rewrites.rule import Rewrite
from onnx_partition.rewrites.score import Score
from onnx_partition.rewrites.user_edits import EditFunction
from onnx_partition.support.wording import plural

_MOST_TOLD = 3


def conflict(
    shared: Improved,
    target: Target,
    rewrites: Sequence[Rewrite],
    functions: Sequence[EditFunction],
    progress: Callable[[str], None],
) -> str:
    """`shared` is the one file on this target. Empty unless a search for the target alone does better."""
    if not shared.disputes:
        return ""
    alone = improve(
        shared.original, target, rewrites, lambda text: progress(f"For {target.spec} alone: {text}"),
        functions=functions,
    )  # fmt: skip
    own, now = Score.of(alone.after), Score.of(shared.after)
    if not own.gains_on(now):
        return ""
    # The last word on each rewrite counts, and one that the target does without is no cause.
    used = {change.rewrite for change in alone.changes}
    disputes = list({each.rewrites[0]: each for each in shared.disputes}.values())
    causes = [each for each in disputes if used.issuperset(each.rewrites)] or disputes
    simplest = [a for a in causes if not any(set(b.rewrites) < set(a.rewrites) for b in causes)]
    told = "; ".join(each.text for each in simplest[-_MOST_TOLD:])
    text = f"{told}. A file of its own would have {_advantage(own, now)}"
    if now.errors and not own.errors:
        text += f". To pay that price, rewrite for {target.spec} first, and the result for all"
    return text


def _advantage(own: Score, now: Score) -> str:
    figures = (
        ("error", own.errors.total(), now.errors.total()),
        ("copy", own.copies, now.copies),
        ("warning", own.warnings.total(), now.warnings.total()),
        ("cluster", own.clusters, now.clusters),
        ("fallback", own.fallback_nodes, now.fallback_nodes),
    )
    fewer = (f"{plural(mine, noun)}, not {theirs:,}" for noun, mine, theirs in figures if mine < theirs)
    return next(fewer, "less arithmetic on the CPU")
