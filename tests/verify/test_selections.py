"""Detections and rankings: what rounding can change is no mismatch, and anything else is."""

import math

import numpy as np
import pytest

from onnx_partition.verify.checker import Checker
from tests.verify.pairs import checks, model

DETECTOR = """(float[1, 6, 4] boxes, float[1, 1, 6] scores) => (float[1, ?, 4] found, float[1, 1, ?] sure)
    <int64 most = {9}, int64 two = {2}, float iou = {0.5}, float t = {0.5}, float above = {0.500001},
     float high = {0.65}, float top = {2}, float[4] shift = {0, 0, 0, 1}>"""
SCENE = {
    "boxes": np.array([[[i, i, i + 1, i + 1] for i in range(0, 12, 2)]], np.float32),
    "scores": np.array([[[0.9, 0.5000005, 0.6, 0.1, 0.8, 0.7]]], np.float32),
}


def detector(threshold="t", boxes="b = Identity(boxes)"):
    return f"""k = NonMaxSuppression(boxes, scores, most, iou, {threshold})
        i = Gather<axis = 1>(k, two) {boxes}
        found = Gather<axis = 1>(b, i) sure = Gather<axis = 2>(scores, i)"""


@pytest.mark.parametrize("opset", [18, 22])
def test_a_box_at_the_threshold_may_go_and_no_other(opset):
    results = detector("above"), detector("high"), detector("top"), detector("above", "b = Add(boxes, shift)")
    marginal, one_lost, all_lost, moved = checks(DETECTOR, detector(), *results, opset=opset, inputs=SCENE)
    assert (marginal.status, "only where rounding decides" in marginal.reason) == ("matches", True)
    assert [one_lost.status, all_lost.status, moved.status] == ["differs"] * 3


@pytest.mark.parametrize(
    ("output", "original", "reordered"),
    [
        (
            "int64[1, ?]",
            "c = Greater(x, t) y = NonZero(c)",
            "c = Greater(x, t) n = NonZero(c) y = Slice(n, back, end, back, back)",
        ),
        ("int64[5]", "v, y = TopK(x, k)", "v, n = TopK(x, k) y = Slice(n, back, end, back, back)"),
    ],
    ids=["NonZero", "TopK"],
)
def test_the_order_counts(output, original, reordered):
    head = f"(float[40] x) => ({output} y) <float t = {{0}}, int64[1] k = {{5}},"
    head += " int64[1] back = {-1}, int64[1] end = {-99}>"
    assert [check.status for check in checks(head, original, original, reordered)] == ["matches", "differs"]


def test_scores_that_are_all_but_equal_may_swap():
    head = "(float[4] x) => (int64[3] y) <int64[1] k = {3}, float[4] hair = {0, 2e-6, 0, 0}>"
    given = {"x": np.array([0.700001, 0.7, 0.9, 0.1], np.float32)}
    (check,) = checks(head, "v, y = TopK(x, k)", "a = Add(x, hair) v, y = TopK(a, k)", inputs=given)
    assert check.status == "matches"


def test_a_lossy_detector_reports_the_share_that_it_finds():
    with Checker(model(f"{DETECTOR} {{ {detector()} }}"), inputs=SCENE, tolerance=math.inf) as checker:
        fewer, none = (
            checker.check_model(model(f"{DETECTOR} {{ {detector(name)} }}"), lossy=True)
            for name in ("high", "top")
        )
    assert (fewer.status, fewer.detections, fewer.cosine) == ("matches", 3 / 5, None)
    assert (none.status, "detects nothing" in none.reason) == ("differs", True)


def test_a_lossy_classifier_reports_the_cosine_and_the_top_class():
    head = "(float[2, 2] x) => (float[2, 2] y)"
    given = {"x": np.array([[3, 4], [1.1, 1.4]], np.float32)}
    with Checker(model(f"{head} {{ y = Identity(x) }}"), inputs=given, tolerance=math.inf) as checker:
        check = checker.check_model(model(f"{head} {{ y = Round(x) }}"), lossy=True)
    assert (check.top_class, check.detections) == (0.5, None)
    assert check.cosine == pytest.approx(27.5 / math.sqrt(28.17 * 27))
