"""The check on real providers: whom it blames, and which devices it leaves out."""

import pytest

from onnx_partition.verify.deployment import Deployment
from tests.verify.pairs import checks

pytestmark = pytest.mark.lab

OPENVINO = Deployment(provider="openvino", provider_options={"device_type": "CPU"})
# OpenVINO gives this pooling a last window that the CPU provider drops.
HEAD = "(float[1, 2, 5, 5] x) => (float[1, 2, ?, ?] y)"
CEILED = "y = AveragePool<kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>(x)"
FLOORED = "y = AveragePool<kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 0, 0]>(x)"


def test_a_result_that_only_the_device_gets_wrong_is_refused(launcher):
    right, wrong = checks(HEAD, FLOORED, FLOORED, CEILED, deployment=OPENVINO, python=launcher("openvino"))
    assert (right.status, right.device, right.device_status) == ("matches", "OpenVINO CPU", "matches")
    assert (wrong.status, wrong.fault) == ("differs", "device"), wrong


def test_a_fault_that_the_original_has_on_the_device_too_is_told(launcher):
    same, cured = checks(HEAD, CEILED, CEILED, FLOORED, deployment=OPENVINO, python=launcher("openvino"))
    assert (same.status, same.device_status in ("differs", "fails")) == ("matches", True), same
    assert "there too" in same.notes[0]
    assert (cured.status, cured.device_status, cured.notes) == ("matches", "matches", ())


@pytest.mark.parametrize(("target", "computes"), [("cuda", False), ("dml", False), ("dml-compute", True)])
def test_a_device_that_computes_nothing_is_recognised(run_python, target, computes):
    code = f"""
from onnx_partition.verify.device import Deployment, try_device
print(try_device(Deployment(provider="{target.partition("-")[0]}")).refusal or "computes")"""
    done = run_python(target, "-c", code)
    assert ("computes" if computes else "gets a small product of matrices wrong") in done.stdout, done


def test_float16_on_a_real_device_is_within_rounding(launcher):
    head = "(float16[3, 64] x) => (float16[3, 64] y)"
    spelled = "m = ReduceMax(x, last) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last) y = Div(e, s)"
    options = {"deployment": Deployment(provider="webgpu"), "python": launcher("webgpu-f16")}
    (check,) = checks(f"{head} <int64[1] last = {{1}}>", "y = Softmax(x)", spelled, **options)
    assert (check.status, check.device_status) == ("matches", "matches"), check
