import numpy as np
import pytest

from onnx_partition.measure.agreement import ExpectedOutputs
from onnx_partition.measure.timing import Timing, fastest

X = np.linspace(1, 2, 8, dtype=np.float32)


def timing(name, *rounds, **fields):
    return Timing(name, float(np.median(rounds)), rounds=rounds, **fields)


def test_a_steady_small_gain_counts_although_the_machine_drifts():
    drift = np.linspace(1, 3, 12)
    slow, fast = timing("slow", *drift), timing("fast", *drift * 0.97)
    assert fastest([slow, fast], slow) is fast
    assert fastest([slow, fast], fast) is fast


def test_a_lower_median_by_luck_does_not_unseat_the_incumbent():
    incumbent, lucky = timing("default", *[1.0] * 9), timing("lucky", *[0.8] * 5, *[1.2] * 4)
    assert lucky.seconds < incumbent.seconds and fastest([incumbent, lucky], incumbent) is incumbent


def test_one_that_fails_or_is_wrong_never_wins():
    wrong = timing("wrong", 0.1, check=ExpectedOutputs({"y": X}, {"y": X}).judge({"y": -X}))
    failed, slow = Timing("failed", failure="fails to load"), timing("slow", 9.0)
    assert fastest([failed, wrong, slow], failed) is slow


@pytest.mark.parametrize(
    ("again", "actual", "status"),
    [
        (X, {"y": X.astype(np.float16).astype(np.float32)}, "matches"),
        (X, {"y": X * 1.2}, "differs"),
        (X, {"y": X[:4]}, "differs"),
        (X, {"y": X * np.nan}, "differs"),
        (X, {"z": X}, "differs"),
        (X[::-1], {"y": X * 1.2}, "not checked"),
    ],
)
def test_outputs_may_differ_by_a_device_s_rounding_or_the_model_s_own_randomness(again, actual, status):
    assert ExpectedOutputs({"y": X}, {"y": again}).judge(actual).status == status
