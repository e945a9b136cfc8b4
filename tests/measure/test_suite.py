import numpy as np
import pytest

from onnx_partition.cost.machine import Estimate
from onnx_partition.measure.suite_models import SUITE
from onnx_partition.measure.timing import Timing
from onnx_partition.measure.verdicts import judge
from onnx_partition.splitting.advice import Advice
from onnx_partition.verify.check import Check
from tests.rewrites.drawing import run

FAILS = Timing("", failure="fails to load")


def timed(seconds, status="matches"):
    return Timing("", seconds, rounds=(seconds,) * 20, check=Check(status, ""))


def advice(verdict):
    return Advice(verdict, "", "", Estimate(1, 0.5, 2), Estimate(1, 0.5, 2))


@pytest.mark.parametrize(
    ("verdict", "cpu", "default", "split", "holds"),
    [
        ("cpu", timed(1), timed(2), None, True),
        ("cpu", timed(1), timed(0.95), None, True),
        ("cpu", timed(1), timed(0.8), None, False),
        ("cpu", timed(1), timed(0.1, "differs"), None, True),
        ("keep", timed(2), timed(1), timed(0.5), False),
        ("keep", timed(2), FAILS, None, False),
        ("split", timed(2), FAILS, timed(1), True),
        ("split", timed(2), timed(1), None, None),
    ],
)
def test_a_verdict_holds_unless_something_right_is_clearly_faster(verdict, cpu, default, split, holds):
    assert judge(advice(verdict), cpu, default, split).holds is holds


def test_only_times_that_were_taken_are_held_against_their_range():
    assert judge(advice("cpu"), timed(1), timed(3), None).in_range == (True, False)
    assert judge(advice("cpu"), timed(0.1), FAILS, None).in_range == (False,)


@pytest.mark.parametrize("model", SUITE, ids=lambda model: model.name)
def test_the_models_are_small_and_seeded_and_their_results_moderate(model):
    proto, x = model.proto(2), np.random.default_rng(0).standard_normal((2, *model.shape), np.float32)
    assert proto == model.proto(2) and proto.ByteSize() < 2_000_000
    (y,) = run(proto, {"x": x})
    assert y.shape == x.shape and 0.01 < np.abs(y).max() < 100
