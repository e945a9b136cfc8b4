"""What the planner chooses, and how it meets or refuses demands. tests/lab holds stages against providers."""

from dataclasses import replace

import pytest

from onnx_partition import CheckError, InputError, MachineError, Pipeline, analyze
from onnx_partition.cost.profiles import Processor, load_profile, save_profile
from onnx_partition.splitting.advice import advise
from tests.splitting.splitting import (
    HEAVY_ENDS,
    ISLAND,
    MODELS,
    assert_same_results,
    layout,
    parse,
    quick_split,
    random_floats,
)

# Between two large products, ONNX Runtime goes back to the device for each Neg.
PING_PONG = """(float[1024,1024] x, float[2,2,2,2,2,2] z) => (float[1024,1024] y, float[2,2] d) {
    y = MatMul(x, x) a = Det(z) b = Neg(a) c = Det(b) d = Neg(c) }"""
MANY_ISLANDS = (
    "(float[512,512] x, float[2,2] z0) => (float[512,512] y, float[2,2] z9) { y = MatMul(x, x) "
    + " ".join(f"d{i} = Det(z{i}) z{i + 1} = Add(z{i}, d{i})" for i in range(9))
    + "}"
)
ONLY_PRODUCTS = "(float[1024,1024] x) => (float[1024,1024] y) { a = MatMul(x, x) y = Relu(a) }"


def test_ort_placement_is_cut_at_its_borders(tmp_path):
    result = quick_split(ISLAND, tmp_path, placement="ort")
    assert layout(result) == ["dml: Relu", "cpu: Det", "dml: Neg"]
    assert [(copy.tensor, copy.kind) for copy in result.plan.copies] == [
        ("x", "feed"), ("a", "memcpy"), ("d", "memcpy"), ("y", "fetch"),
    ]  # fmt: skip


def test_parallel_branches_share_their_stages(tmp_path):
    text = """(float[4,3,3] x) => (float[4] y) {
        a = Relu(x) d = Det(a) n = Neg(d) b = Abs(x) e = Det(b) y = Add(n, e) }"""
    assert layout(quick_split(text, tmp_path, placement="ort")) == [
        "dml: Relu Abs", "cpu: Det Det", "dml: Neg Add",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("text", "verdict", "providers"),
    [(ISLAND, "cpu", ["cpu"]), (ONLY_PRODUCTS, "keep", ["dml"]), (MANY_ISLANDS, "split", ["cpu", "dml"])],
    ids=["cpu", "keep", "split"],
)
def test_split_and_analyze_give_one_verdict(tmp_path, text, verdict, providers):
    plan = quick_split(text, tmp_path).plan
    assert plan.advice.verdict == advise(analyze(parse(text))).verdict == verdict
    assert sorted(stage.provider.key for stage in plan.stages) == providers
    assert plan.bound.seconds <= plan.estimate.seconds <= plan.advice.cpu.seconds


def test_a_hazard_in_a_branch_keeps_both_verdicts_on_the_cpu(tmp_path):
    text = """(float[1,6,512,512] x, float[64,6,3,3] w, bool c) => (float[1,64,510,510] y) { y = If <
        then_branch = t () => (float[1,64,510,510] p) { a = Conv(x, w) p = Exp(a) },
        else_branch = e () => (float[1,64,510,510] q) { b = Conv(x, w) q = Sin(b) }> (c) }"""
    result = quick_split(text, tmp_path, "webgpu")
    assert layout(result) == ["cpu: If"]
    assert result.plan.advice.verdict == advise(analyze(parse(text), "webgpu")).verdict == "cpu"


def test_options_that_spoil_a_gain_are_said_to(tmp_path):
    advice = quick_split(MANY_ISLANDS, tmp_path, placement="ort").plan.advice
    assert advice.verdict == "split"
    assert "default options" in advice.text


def test_light_nodes_leave_the_device_and_products_stay(tmp_path):
    for objective in ("time", "copies"):
        result = quick_split(PING_PONG, tmp_path / objective, objective=objective)
        assert sorted(layout(result)) == ["cpu: Det Neg Det Neg", "dml: MatMul"]
        assert len(result.plan.analysis.crossings) == 3
        assert not result.plan.crossings


def test_fewest_copies_keeps_even_a_tiny_product_on_the_device(tmp_path):
    text = "(float[2,2,2,2] x) => (float y) { a = Det(x) b = MatMul(a, a) y = Det(b) }"
    plan = quick_split(text, tmp_path / "copies", objective="copies").plan
    assert len(plan.crossings) == plan.bound.crossings == 2
    assert layout(quick_split(text, tmp_path / "time")) == ["cpu: Det MatMul Det"]


def test_the_profile_decides(tmp_path):
    slow = replace(load_profile("discrete-gpu"), name="slow", device=Processor(1, 1, 10))
    save_profile(slow, tmp_path / "slow.toml")
    plan = quick_split(ONLY_PRODUCTS, tmp_path / "p", device=tmp_path / "slow.toml").plan
    assert (plan.advice.verdict, plan.advice.profile) == ("cpu", "slow")
    assert plan.stages[0].provider.is_cpu


def test_a_tensor_with_many_readers_is_one_crossing(tmp_path):
    text = """(float[4,3,3] x) => (float[4] y) {
        d = Det(x) a = Neg(d) b = Exp(d) c = Abs(d) y = Sum(a, b, c) }"""
    assert [copy.tensor for copy in quick_split(text, tmp_path, placement="ort").plan.crossings] == ["d"]


def test_a_small_value_is_computed_on_both_sides_to_save_its_crossing(tmp_path):
    text = "(float[2,2] k) => (float d, float[2,2] y) { m = Neg(k) d = Det(m) y = MatMul(m, k) }"
    result = quick_split(text, tmp_path, objective="copies")
    assert sorted(layout(result)) == ["cpu: Neg Det", "dml: Neg MatMul"]
    assert not result.plan.crossings
    assert_same_results(parse(text), tmp_path, {"k": random_floats(2, 2)})


def test_a_tensor_read_in_both_memories_is_fed_under_two_names(tmp_path):
    text = "(float[8] x, float m) => (float[8] y) { a = Neg(x) c = Clip(a, m) y = Add(c, m) }"
    (stage,) = quick_split(text, tmp_path, placement="ort").plan.stages
    assert sorted(port.memory for port in stage.inputs if port.tensor == "m") == ["device", "host"]
    assert_same_results(parse(text), tmp_path, {"x": random_floats(8), "m": random_floats(1).reshape(())})


def test_a_fusion_into_an_operator_that_the_provider_lacks_is_stopped(tmp_path):
    text = """(float[8] x) => (float[8] y) <float r = {1.4142135}, float one = {1}, float half = {0.5}> {
        a = Div(x, r) e = Erf(a) p = Add(e, one) m = Mul(x, p) g = Mul(m, half) y = Neg(g) }"""
    result = quick_split(parse(text, opset=20), tmp_path, pins={"*": "dml"})
    assert [node.op_type for node in result.plan.analysis.nodes] == ["Gelu", "Neg"]
    assert layout(result) == ["dml: Div Erf Add Mul Mul Neg"]
    assert "Gelu" not in [node.op_type for node in analyze(tmp_path / "stage0_dml.onnx").nodes]


def test_pins_by_name_pattern_and_operator_and_the_last_wins(tmp_path):
    pins = {"MatMul": "dml", "sec*": "CPUExecutionProvider"}
    stages = layout(quick_split(HEAVY_ENDS, tmp_path, pins=pins))
    assert stages[0].startswith("dml: MatMul")
    assert stages[1].startswith("cpu:") and stages[1].endswith("MatMul")


def test_three_providers(tmp_path):
    pins = {"first": "openvino", "second": "dml"}
    result = quick_split(HEAVY_ENDS, tmp_path, "dml,openvino:gpu", pins=pins)
    assert [stage.provider.key for stage in result.plan.stages] == ["openvino", "cpu", "dml"]
    assert '"device_type": "GPU"' in (tmp_path / "pipeline.json").read_text()
    assert_same_results(parse(HEAVY_ENDS), tmp_path, {"x": random_floats(512, 512)})


@pytest.mark.parametrize("limit", [1, 2, 3])
def test_a_stage_limit_is_met(tmp_path, limit):
    assert len(quick_split(HEAVY_ENDS, tmp_path, max_stages=limit).plan.stages) == limit


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"pins": {"Det": "dml"}}, CheckError, "--pin Det=dml cannot be met for Det .*kernel"),
        ({"pins": {"*": "dml"}}, CheckError, "add --pin Det=cpu after it"),
        ({"pins": {"det": "cpu"}}, InputError, "no node that runs has this name"),
        ({"pins": {"Det": "cuda"}}, InputError, "not among --providers"),
        ({"pins": {"MatMul": "dml:gpu.1"}}, InputError, "not among --providers"),
        ({"pins": {"MatMul": "dml"}, "max_stages": 2}, CheckError, "pinned nodes in place.* 3 stages"),
        ({"objective": "copies", "max_stages": 2}, CheckError, "every heavy node on its device"),
        ({"placement": "ort", "max_stages": 2}, CheckError, "own placement needs 3 stages"),
        ({"placement": "ort", "objective": "copies"}, InputError, "takes no --objective"),
        ({"max_stages": 0}, InputError, "whole number from 1"),
        ({"objective": "speed"}, InputError, "time, copies"),
        ({"single_file": True}, CheckError, "1.24 has no switch"),
        ({"skip": "opset"}, InputError, "need --rewrite"),
        ({"workers": {"dml": "python"}}, InputError, "only --measure"),
    ],
)
def test_a_demand_that_cannot_be_met_says_why(tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        quick_split(HEAVY_ENDS, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("options", [{"placement": "ort"}, {"objective": "copies"}, {}])
def test_a_node_that_would_crash_the_provider_stays_off_it(tmp_path, options):
    text = """(float[1024,1024] x) => (float[1024,1024] y) <int64[2] s = {-1, 1024}> {
        a = MatMul(x, x) b = Reshape<allowzero = 1>(a, s) y = MatMul(b, x) }"""
    result = quick_split(text, tmp_path, **options)
    assert result.plan.analysis.errors
    assert layout(result) == ["dml: MatMul", "cpu: Reshape", "dml: MatMul"]
    assert any("1 Reshape kept off DirectML" in note for note in result.plan.notes)


@pytest.mark.parametrize(("size", "home"), [(4, "cpu"), (1024, "cuda")])
def test_a_loop_goes_whole_to_the_better_side(tmp_path, size, home):
    kind = f"float[{size},{size}]"
    text = f"""({kind} x, int64 n) => ({kind} y) {{
        y = Loop(n, "", x) <body = b (int64 i, bool c, {kind} s) => (bool k, {kind} t) {{
            k = Identity(c) m = MatMul(s, s) r = ReduceMax(m) d = Det(r) t = Div(m, d) }}> }}"""
    assert layout(quick_split(text, tmp_path, "cuda")) == [f"{home}: Loop"]


def test_a_single_file_labels_the_nodes_that_leave_the_device(tmp_path):
    (stage,) = quick_split(PING_PONG, tmp_path, "cuda", single_file=True).plan.stages
    labelled = [node.op_type for node in stage.proto.graph.node if node.metadata_props]
    assert labelled == ["Det", "Neg", "Det", "Neg"]
    assert "session.layer_assignment_settings" in (tmp_path / "pipeline.json").read_text()


def test_a_runtime_that_would_ignore_the_labels_is_refused(tmp_path, monkeypatch):
    quick_split(PING_PONG, tmp_path, "cuda", single_file=True)
    monkeypatch.setattr("onnxruntime.__version__", "1.24.4")
    with pytest.raises(MachineError, match=r"1\.24\.4 would ignore its placement"):
        Pipeline(tmp_path)


def test_rewriting_first_can_leave_nothing_to_cut(tmp_path):
    result = quick_split(MODELS / "conv_opset22.onnxtxt", tmp_path, placement="ort", rewrite=True)
    assert layout(result) == ["dml: Neg Conv Exp"]
    report = result.to_dict()
    assert [report[side]["crossings"] for side in ("default", "rewritten", "plan")] == [2, 0, 0]
    assert report["rewritten"]["rewrites"] == ["opset"]


def test_a_node_that_would_give_wrong_results_leaves_even_onnx_runtimes_placement(tmp_path):
    text = """(float[1,1,4] x) => (float[1,1,?] y)
        { a = Neg(x) y = AveragePool<kernel_shape = [2], strides = [2], pads = [0, 1], ceil_mode = 1>(a) }"""
    result = quick_split(text, tmp_path, placement="ort")
    assert layout(result) == ["dml: Neg", "cpu: AveragePool"]
    assert "AveragePool kept off DirectML" in result.plan.notes[0]
