"""The result as it is written: at the target's level, within the limits, and with the blame for a fault."""

from types import SimpleNamespace

import pytest

from onnx_partition.errors import CheckError
from onnx_partition.providers.target import make_target
from onnx_partition.report.check import check_lines
from onnx_partition.report.console import plain
from onnx_partition.rewrites.checking import DeploymentError, check_rewrites
from onnx_partition.rewrites.improve import Improved
from onnx_partition.rewrites.rule import Edit
from onnx_partition.verify import limits
from onnx_partition.verify.check import Check
from onnx_partition.verify.checker import Checker
from onnx_partition.verify.deployment import Deployment
from onnx_partition.verify.runner import Session
from tests.pipeline.chains import write_chain
from tests.verify.pairs import checks, model

# Before opset 22, shape inference counts a window that the kernel drops, and the optimiser folds the Shape.
POOL_HEAD = "(float[1, 2, 5, 5] x) => (float[?, ?, ?, ?] y)"
POOL = f"""{POOL_HEAD} {{
    b = MaxPool<kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>(x)
    s = Shape(b) f = Flatten(b) t = Tanh(f) y = Reshape(t, s) }}"""


def rewritten(original, level="all", **edits):
    steps = [
        SimpleNamespace(edits=[Edit(each.proto, notes={name.replace("_", "-"): ""})])
        for name, each in edits.items()
    ]
    return check_rewrites(Improved(original, None, steps, make_target("cpu", optimization=level)))


def told(check, **options):
    return " ".join(plain(check_lines(check, **options)).split())


def test_the_rewrite_that_makes_the_optimiser_fail_is_named():
    good, bad = model(POOL, 22), model(POOL, 21)
    with pytest.raises(DeploymentError, match="level all, the result fails to run") as raised:
        rewritten(good, first=bad, cure=good, opset=bad, last=bad)
    assert raised.value.rewrites == ("opset",)
    assert rewritten(good, "disable", opset=bad).optimization == "disable"


def test_a_fault_that_the_original_has_too_is_told_and_not_blamed():
    check = rewritten(model(POOL, 21), opset=model(POOL, 20))
    assert check.status == "matches"
    assert "the result fails to run" in told(check) and "the original fails there too" in told(check)


def test_fixing_sizes_is_checked_against_the_users_file():
    free = model(POOL.replace("5, 5] x", "h, w] x"), 21)
    with pytest.raises(DeploymentError, match="leave out --dim") as raised:
        rewritten(free, fix_dims=model(POOL, 21))
    assert raised.value.rewrites == ("fix-dims",)


def test_a_plain_mismatch_is_no_deployment_error():
    with pytest.raises(CheckError, match="the rewrite opset changed the results") as raised:
        rewritten(model(POOL, 22), opset=model(POOL.replace("Tanh", "Sin"), 22))
    assert not isinstance(raised.value, DeploymentError)


def test_stages_run_with_their_manifests_settings(tmp_path):
    with Checker(model(POOL, 22)) as checker:
        check = checker.check_pipeline(write_chain(tmp_path, POOL_HEAD, POOL))
    assert (check.status, check.fault, "stage0.onnx" in check.reason) == ("differs", "optimized", True)


def test_a_float16_result_must_also_match_where_the_cpu_computes_in_float32():
    head = "(float16[2, 8] x, float16[2, 8] mask) => (float16[2, 8] y) <float far = {-1000}>"
    # In float16 the mask swallows the scores, and with them the fault.
    doubled = """m = Cast<to = 1>(mask) c = Less(m, far) twice = Add(x, x) s = Where(c, twice, x)
        a = Add(s, mask) y = Softmax(a)"""
    (check,) = checks(head, "a = Add(x, mask) y = Softmax(a)", doubled)
    assert (check.status, "a fully masked row" in check.reason) == ("differs", True)


def test_a_provider_that_is_not_installed_is_left_out_with_the_reason():
    body = "y = Neg(x)"
    (check,) = checks("(float[2] x) => (float[2] y)", body, body, deployment=Deployment("basic", "cuda"))
    assert (check.status, check.device, check.device_status) == ("matches", None, None)
    assert "CPU only, with optimisation off and at the level basic. CUDA" in told(check)


def test_a_result_that_is_wrong_on_the_device_is_not_said_to_match_there():
    check = Check("matches", "1 output", optimization="all", device="DirectML", device_status="differs")
    assert told(check).startswith("Matches the original on the CPU:") and "matches too" not in told(check)


def test_a_check_that_runs_too_long_stops(monkeypatch):
    head = "(float[2] x) => (float[2] y) <int64 trips = {1000000000000}>"
    body = "b (int64 i, bool go, float[2] v) => (bool on, float[2] w) { on = Identity(go) w = Neg(v) }"
    monkeypatch.setattr(limits, "SECONDS", 1.5)
    (check,) = checks(head, f"y = Loop(trips, , x) <body = {body}>", "y = Identity(x)")
    assert (check.status, "stopped after 1.5 s; --no-check-limit" in check.reason) == ("not checked", True)


def test_no_long_input_is_generated_that_would_fill_the_memory(monkeypatch):
    """The model runs only on 3,000 elements or more, and makes their outer product."""
    text = """(float[1, n] x) => (float[?, ?] y) <int64 last = {2999}> {
        v = Gather<axis = 1>(x, last) t = Transpose(x) p = MatMul(t, x) m = ReduceMax(p) y = Add(m, v) }"""
    monkeypatch.setattr(limits, "BYTES", 4 * 3000 * 3000 * 4)
    sizes = []
    run = Session.run
    monkeypatch.setattr(Session, "run", lambda *a: sizes.append(a[1]["x"].size) or run(*a))
    with Checker(model(text)) as checker:
        checker.feeds()
    assert max(sizes) == 3000


def test_a_check_that_is_too_large_stops_unless_the_limit_is_lifted(monkeypatch):
    monkeypatch.setattr(limits, "BYTES", 1000)
    for limit, status in ((True, "not checked"), (False, "matches")):
        (check,) = checks("(float[300] x) => (float[300] y)", "y = Neg(x)", "y = Neg(x)", limit=limit)
        assert (check.status, "--no-check-limit" in check.reason) == (status, limit)


def test_stages_that_keep_to_the_cpu_are_not_said_to_run_on_the_device(tmp_path):
    text = "(float[2] x) => (float[2] y) { y = Neg(x) }"
    with Checker(model(text), deployment=Deployment(provider="cuda")) as checker:
        on_cpu, on_device = (
            checker.check_pipeline(write_chain(tmp_path, text, (key, text))) for key in ("cpu", "cuda")
        )
    assert (on_cpu.device, on_cpu.notes, len(on_device.notes)) == (None, (), 1)
