"""The stages give the original's results on every input on which the original runs."""

import random

import numpy as np
import pytest
from onnx import helper

from onnx_partition import Pipeline
from tests.splitting.splitting import parse, quick_split
from tests.splitting.varying_models import draw_feeds, draw_model, runner


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape) - 2


def assert_same_where_it_runs(proto, folder, feeds, provider="dml", optimization="all"):
    """Returns on how many of the feeds the original has one result, whether it is optimised or not."""
    options = {"placement": "ort", "pins": {"Neg": "cpu"}, "optimization": optimization}
    assert len(quick_split(proto, folder, provider, **options).plan.stages) > 1
    plain, deployed, compared = runner(proto, "disable"), runner(proto, optimization), 0
    with Pipeline(folder, allow_cpu=True) as pipeline:
        for feed in feeds:
            expected, optimised = plain(feed), deployed(feed)
            if expected and optimised and all(map(np.array_equal, expected, optimised)):
                for actual, wanted in zip(pipeline.run(None, feed), expected, strict=True):
                    np.testing.assert_array_equal(actual, wanted, strict=True)
                compared += 1
    return compared


CUT = "b = Neg(a) y = Abs(b)"
EIGHT_WIDE = """(float[N,4] x) => (y) <int64[1] rest = {-1}> {
    w = Shape<start = 1>(x) f = Add(w, w) s = Concat<axis = 0>(rest, f) a = Reshape(x, s) b = Neg(a)"""
SQUEEZE_IF_ONE = """one = Constant<value_ints = [1]>() k = Shape<start = 1>(b) c = Equal(k, one) y = If(c) <
    then_branch = t () => (p) { last = Constant<value_ints = [-1]>() p = Squeeze(b, last) },
    else_branch = e () => (q) { q = Abs(b) }>"""
CASES = {
    "another value for a default": (
        f"(float[N,4] x, int64[3] s = {{-1, 2, 2}}) => (y) {{ a = Reshape(x, s) {CUT} }}",
        [{"x": ramp(4, 4)}, {"x": ramp(4, 4), "s": np.array([-1, 4, 4])}],
    ),
    "another rank for a default": (
        f"(float[N,4] x, int64[?] s) => (y) <int64[1] s = {{-1}}> {{ a = Reshape(x, s) {CUT} }}",
        [{"x": ramp(4, 4)}, {"x": ramp(4, 4), "s": np.array([2, 2, 4])}],
    ),
    "a traced size": (
        f"(float[?] x) => (y) <float[3] a, float[3] b> {{ a = Abs(x) {CUT} }}",
        [{"x": ramp(3)}, {"x": ramp(5)}, {"x": ramp(0)}],
    ),
    "a traced count of hits": (
        f"(float[4] x) => (y) <float[1,3] a> {{ i = NonZero(x) a = Cast<to = 1>(i) {CUT} }}",
        [{"x": ramp(4)}, {"x": ramp(4) * 0}],
    ),
    "a traced rank": (
        f"""(float[2] x, bool c) => (y) <float[2] a, int64[1] axes = {{0}}> {{ a = If(c) <
            then_branch = t () => (p) {{ p = Abs(x) }},
            else_branch = e () => (q) {{ q = Unsqueeze(x, axes) }}> {CUT} }}""",
        [{"x": ramp(2), "c": np.array(True)}, {"x": ramp(2), "c": np.array(False)}],
    ),
    "one name for two sizes": (
        f"(float[N] x, float[N] z) => (y) {{ n = Shape(z) m = Shape(x) a = Slice(x, n, m) {CUT} }}",
        [{"x": ramp(2), "z": ramp(2)}, {"x": ramp(5), "z": ramp(2)}],
    ),
    "a size of 0 that copies": (
        f"""(float[2,N] x) => (y) <int64[1] rest = {{-1}}>
            {{ n = Shape<start = 1>(x) s = Concat<axis = 0>(n, rest) a = Reshape(x, s) {CUT} }}""",
        [{"x": ramp(2, 3)}, {"x": ramp(2, 0)}],
    ),
    "a branch that is invalid at the true size": (f"{EIGHT_WIDE} {SQUEEZE_IF_ONE} }}", [{"x": ramp(2, 4)}]),
    "such a branch in a function": (
        f"""{EIGHT_WIDE} y = local.F(b) }}
            <domain: "local", opset_import: ["" : 18]> F (b) => (y) {{ {SQUEEZE_IF_ONE} }}""",
        [{"x": ramp(2, 4)}],
    ),
    "a branch that is invalid at the true rank": (
        """(float[N,4] x, bool c) => (y) <int64[1] third = {2}, int64 turns = {2}> {
            a = Loop(turns, "", x)
                <body = l (int64 i, bool g, v) => (bool h, w) { h = Identity(g) w = Abs(v) }>
            b = Neg(a)
            y = If(c) <then_branch = t () => (p) { p = ReduceSum(b, third) },
                       else_branch = e () => (q) { q = Abs(b) }> }""",
        [{"x": ramp(2, 4), "c": np.array(False)}],
    ),
}


@pytest.mark.parametrize("optimization", ["disable", "all"])
@pytest.mark.parametrize("case", CASES)
def test_a_stage_declares_nothing_that_a_run_can_break(tmp_path, case, optimization):
    text, feeds = CASES[case]
    assert assert_same_where_it_runs(parse(text), tmp_path, feeds, optimization=optimization) == len(feeds)


def test_a_stage_keeps_the_names_and_sizes_that_hold(tmp_path):
    text = f"(float[N,4] x, float[N,4] z) => (y, v) {{ a = Concat<axis = 0>(x, x) {CUT} v = Abs(z) }}"
    stages = quick_split(text, tmp_path, placement="ort", pins={"Neg": "cpu"}).plan.stages
    declared = {helper.printable_value_info(value) for stage in stages for value in stage.proto.graph.input}
    assert declared == {"%x[FLOAT, Nx4]", "%z[FLOAT, N_2x4]", "%a[FLOAT, 2*Nx4]", "%b[FLOAT, 2*Nx4]"}


def test_the_rank_behind_an_unknown_operator_is_the_declared_one(tmp_path):
    proto = parse("(float[N] x) => (float[N] y) <float[3] a> { a = local.Op(x) b = Neg(a) y = Abs(b) }")
    stages = quick_split(proto, tmp_path, placement="ort").plan.stages
    assert helper.printable_value_info(stages[-1].proto.graph.input[0]) == "%a[FLOAT, ?]"


def test_random_models(tmp_path):
    compared = 0
    for seed in range(24):
        rng = random.Random(seed)
        proto, feeds = draw_model(rng), [draw_feeds(rng, usual=not number) for number in range(15)]
        provider, optimization = ("dml", "openvino", "webgpu")[seed % 3], "all" if seed % 4 else "disable"
        if runner(proto, optimization)(feeds[0]):
            compared += assert_same_where_it_runs(proto, tmp_path / str(seed), feeds, provider, optimization)
    assert compared > 150
