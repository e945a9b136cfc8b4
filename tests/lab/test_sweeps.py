"""A seeded part of both sweeps, against each real provider. docs/accuracy.md has the whole."""

import pytest

from tools.lab import sweep
from tools.lab.comparison import Verdict
from tools.lab.score import Judge
from tools.lab.targets import lab_target

pytestmark = pytest.mark.lab
SEED = 7
# A sample this small may meet a known miss; more than this many is a regression.
MOST_MISSES = {"dml": 2, "cuda": 2, "openvino": 5, "webgpu": 5}


@pytest.mark.parametrize(("sample", "count"), [(sweep.operator_sample, 150), (sweep.random_sample, 80)])
def test_predictions_match_the_real_provider(target, sample, count):
    outcome = sweep.sweep(Judge(lab_target(target)), sample(seed=SEED, count=count))
    assert len(outcome.misses) <= MOST_MISSES[target], "\n".join(sweep.describe_misses(outcome.misses))
    assert outcome.verdicts[Verdict.EXACT] > count / 2


def test_transposes_end_where_webgpu_leaves_them():
    outcome = sweep.sweep(Judge(lab_target("webgpu")), sweep.SAMPLES["images"](seed=SEED, count=80))
    assert outcome.verdicts[Verdict.EXACT] >= 77, "\n".join(sweep.describe_misses(outcome.misses))
