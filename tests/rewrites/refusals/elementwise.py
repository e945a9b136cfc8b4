"""Models that the elementwise and activation rewrites refuse."""

from tests.rewrites.refusals import Refusal

REFUSALS = [
    Refusal("isinf", "nothing is detected",
        "(float[2] x) => (y) { y = IsInf<detect_positive=0, detect_negative=0>(x) }"),
]  # fmt: skip
