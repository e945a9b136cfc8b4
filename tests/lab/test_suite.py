"""`bench --suite` on the software GPU. Its times say nothing of a real one."""

import pytest

from onnx_partition.api.suite import Suite, time_case
from onnx_partition.cost.profiles import load_profile
from onnx_partition.measure.suite_models import SUITE
from onnx_partition.report.console import plain
from onnx_partition.report.suite import suite_document, suite_lines

pytestmark = pytest.mark.lab


def test_a_model_with_a_fallback_is_timed_in_every_form(launcher, tmp_path):
    model = next(model for model in SUITE if model.name == "Celu")
    options = {"providers": "webgpu", "python": launcher("webgpu-f16")}
    case = time_case(model, 1, "integrated-gpu", 0.01, None, lambda _: None, options)
    suite = Suite(load_profile("integrated-gpu"), (case,))
    (document,) = suite_document(suite, tmp_path)["cases"]
    checks = {timing["name"].split()[0]: timing["check"]["status"] for timing in document["timings"][1:]}
    assert checks == dict.fromkeys(["default", "rewritten", "split", "float16"], "matches")
    assert document["crossings"] > 0 and len(document["calibrated"]["in_range"]) == 2
    assert "of 1 verdicts hold" in " ".join(plain(suite_lines(suite, tmp_path)).split())
