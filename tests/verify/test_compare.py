import math

import numpy as np
import pytest

from onnx_partition.verify.compare import relative_error, results_vary

NAN, INF = math.nan, math.inf


@pytest.mark.parametrize(
    ("expected", "actual", "error"),
    [
        ([1.0, -4.0], [1.0, -3.0], 0.25),
        ([1e-9], [2e-9], 1),
        ([0.0], [1e-7], 1e-7),
        ([NAN, INF, 2.0], [NAN, INF, 1.0], 0.5),
        ([1.0], [NAN], INF),
        ([INF], [-INF], INF),
        ([NAN], [INF], INF),
        ([1.0], [[1.0]], INF),
        ([], [], 0),
        ([-3e38, 2.0], [-3e38, 1.0], 0.5),
        ([2**62], [2**62 + 1], math.ulp(1)),
        ([True], [False], 1),
        (["a"], ["b"], INF),
    ],
)
def test_arrays(expected, actual, error):
    assert relative_error(np.array(expected), np.array(actual)) == pytest.approx(error, rel=1e-6, abs=0)


def test_sequences_maps_and_empty_optionals():
    one = np.ones(1)
    assert relative_error([one, 2 * one], [one, one]) == 0.5
    assert relative_error([{1: 2.0, 2: 1.0}], [{2: 1.0, 1: 1.0}]) == 0.5
    assert relative_error(None, None) == 0
    for expected, actual in (([one], []), ({1: 1.0}, {2: 1.0}), (None, one), ([one], one)):
        assert relative_error(expected, actual) == INF


def test_a_constant_of_another_size_is_no_variation():
    assert not results_vary([{"y": np.ones(2)}, {"y": np.ones(3)}], ["y"])
    assert results_vary([{"y": np.ones(2)}, {"y": np.zeros(3)}], ["y"])
