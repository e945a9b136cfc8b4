"""onnxruntime-web in Chromium: its tables, and a rewrite that is run there."""

import json
from pathlib import Path

import onnx
import pytest

import onnx_partition
from tools.lab.comparison import Verdict
from tools.lab.compute import compare_with_cpu
from tools.lab.models import load
from tools.lab.rules import measure
from tools.lab.score import Judge
from tools.lab.targets import BROWSER_TARGETS, lab_target

pytestmark = [pytest.mark.lab, pytest.mark.parametrize("key", BROWSER_TARGETS)]
ROOT = Path(__file__).parents[2]


def test_the_shipped_tables_are_the_browser_s(key):
    measured = measure(lab_target(key))
    assert measured == json.loads((ROOT / "rules" / key / f"{measured['release']}.json").read_text())


def test_a_fusion_that_only_the_newest_optimizer_makes_is_held_back(key):
    score = Judge(lab_target(key)).score(ROOT / "testmodels/web-jsep/chained_focus.onnxtxt")
    assert score.verdict is Verdict.EXACT, score.details


def test_a_rewrite_removes_the_browser_s_copies_and_keeps_the_numbers(key, observe):
    original = load(ROOT / "testmodels/isnan_guard.onnxtxt")
    rewritten = onnx_partition.rewrite(original, providers=key).to_proto()
    before, after = observe(original, key), observe(rewritten, key)
    assert before.copies
    assert (after.error, after.copies, after.cpu_nodes) == (None, [], [])
    (error,) = compare_with_cpu(rewritten, key, against=original)["errors"]
    assert error < 1e-5


IMAGE, ROWS = "float[1,2,5,5] x", "float[1,2,32] x"
POOL = "y = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = {}> (x)"
CONV = f"{IMAGE}, float[2,2,3,3] w"
ATTENTION = f"{ROWS}, float[32,96] w, float[96] b, int32[1,2] m"
# The opset, the inputs and the nodes. Each is faulty on one provider at least, or is the sound twin of such.
CASES = [
    (17, CONV, "y = Conv(x, w)"),
    (17, CONV, "y = Conv <dilations = [1, 1], strides = [1, 1]> (x, w)"),
    (17, "float[1,6,5,5] x, float[4,6,3,3] w", "y = Conv <kernel_shape = [3, 3]> (x, w)"),
    (17, "float[1,1,2,2,2] x", "y = ConvTranspose(x, x)"),
    (17, IMAGE, POOL.format(1)),
    (17, IMAGE, POOL.format(0)),
    (17, "float[1,2,4,4,4] x", "y = MaxPool <kernel_shape = [2, 2, 2]> (x)"),
    (11, "float[2,4,3] x", "y = Softmax(x)"),
    (11, "float[2,4,3] x", "y = Softmax <axis = 2> (x)"),
    (17, "float16[8] x", "y = Neg(x)"),
    (17, "float[2,0] x", "y = ReduceMax(x)"),
    (17, ATTENTION, "y = com.microsoft.Attention <num_heads = 2> (x, w, b, m)"),
]


def test_a_run_is_faulty_just_where_a_hazard_says_so(key):
    for opset, inputs, nodes in CASES:
        head = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
        model = onnx.parser.parse_model(f"{head} case ({inputs}) => (y) {{ {nodes} }}")
        errors = onnx_partition.analyze(model, providers=key, without=lab_target(key).lacks).errors
        found = compare_with_cpu(model, key)
        if "failed" in found:
            assert [(e.when, e.message in found["message"]) for e in errors] == [(found["failed"], True)], (
                nodes
            )
        else:
            assert [e.wrong_result for e in errors] == ([True] if found["errors"][0] > 1e-3 else []), nodes


def test_a_conv_without_kernel_shape_and_a_pool_that_rounds_up_are_right_after_rewrite(key):
    head = '<ir_version: 10, opset_import: ["" : 17]>'
    nodes = "c = Conv(x, w) y = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (c)"
    model = onnx.parser.parse_model(f"{head} case ({CONV}) => (float[1,2,2,2] y) {{ {nodes} }}")
    rewritten = onnx_partition.rewrite(model, providers=key).to_proto()
    (error,) = compare_with_cpu(rewritten, key, against=model)["errors"]
    assert error < 1e-5
