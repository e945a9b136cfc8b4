"""A seeded part of each sweep of placement, against each real provider. docs/accuracy.md has the whole."""

import pytest

from tools.lab import sweep
from tools.lab.comparison import Verdict
from tools.lab.score import Judge
from tools.lab.targets import lab_target

pytestmark = pytest.mark.lab
SEED = 7
KNOWN_MISSES = {
    ("dml", "operators"): {"pack_uint32_axis_expanded-21"},  # Its output is made on the CPU.
    ("openvino", "random"): {
        "random-7-53",  # The load fails on a nested cluster, and another node is blamed.
        "random-7-63",  # The load fails on a shape error in OpenVINO's frontend.
    },
    ("qnn", "quantized"): {
        "quantized-7-4",  # The compiler fails on an If among quantised units.
        "quantized-7-9",  # QNN takes a quantised Asin that is predicted to fall back.
    },
}


def check(target, kind, count):
    outcome = sweep.sweep(Judge(lab_target(target)), sweep.SAMPLES[kind](seed=SEED, count=count))
    missed = {miss.name for miss in outcome.misses}
    assert missed == KNOWN_MISSES.get((target, kind), set()), "\n".join(sweep.describe_misses(outcome.misses))
    assert outcome.verdicts[Verdict.EXACT] > count / 2


@pytest.mark.parametrize(("kind", "count"), [("operators", 150), ("random", 80)])
def test_predictions_match_the_real_provider(target, kind, count):
    check(target, kind, count)


@pytest.mark.parametrize(("kind", "count"), [("operators", 100), ("fixed", 30), ("quantized", 20)])
def test_predictions_match_qnn(kind, count):
    check("qnn", kind, count)


def test_transposes_end_where_webgpu_leaves_them():
    check("webgpu", "images", 80)
