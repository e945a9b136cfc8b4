"""`--allow float16`. Expected numbers are the CPU provider's for the original, or the real WebGPU's."""

import json

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnx_partition import CheckError, Pipeline, rewrite, split
from onnx_partition.cli.main import main
from onnx_partition.model.io.files import read_model
from onnx_partition.model.weights import extent_of, in_float16, largest_magnitude, tensor_array
from onnx_partition.rewrites.float16 import choice
from onnx_partition.rewrites.float16.casts import with_fewest_casts
from onnx_partition.rewrites.float16.conversion import convert
from onnx_partition.rewrites.float16.graph import FloatGraph
from onnx_partition.rewrites.float16.reasons import Reason, keep_by_range, kept_by_structure
from onnx_partition.rewrites.float16.rounding import worst_rounders
from onnx_partition.verify.accumulation import Product, round_as_device
from onnx_partition.verify.compare import relative_error
from onnx_partition.verify.half_trials import HalfTrials
from tools.lab.compute import run_model


def normal(*shape, scale=1.0, seed=0):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * scale).astype(np.float32)


def model_of(text, **weights):
    proto = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {text}')
    weights = {"w": normal(32, 32, scale=0.2), "v": normal(32, 32, scale=0.2, seed=1)} | weights
    read = {name for node in FloatGraph(proto).nodes.values() for name in node.input}
    proto.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items() if name in read
    )
    return proto


def on_cpu(proto, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


def half_operators(proto):
    return [node.op_type for node in proto.graph.node if node.op_type != "Cast" and "_f16" in node.output[0]]


def to_float16(proto, providers="dml", **options):
    return rewrite(proto, providers=providers, allow="float16", **options)


X = {"x": normal(4, 32)}
PLAIN = "(float[n, 32] x) => (float[n, 32] y)"
TWO_LAYERS = f"{PLAIN} {{ a = MatMul(x, w) b = Relu(a) y = MatMul(b, v) }}"
LARGE_INSIDE = f"""{PLAIN} {{
    a = MatMul(x, w)
    b = Mul(a, thousand) c = Mul(b, b) d = Div(c, thousand) e = Div(d, thousand)
    y = MatMul(e, v)
}}"""


def test_the_command_halves_the_weights_and_keeps_the_interface(tmp_path, capsys):
    source, out = tmp_path / "in.onnx", tmp_path / "out.onnx"
    original = model_of(TWO_LAYERS, w=normal(32, 128, scale=0.2), v=normal(128, 32, scale=0.1))
    onnx.save(original, source)
    assert main(["rewrite", str(source), "-o", str(out), "-t", "dml", "-t", "webgpu", "--allow=float16"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    for told in ("Converted to float16.", "3 of 3 float nodes", "with 2 Casts", "only from generated inputs"):
        assert told in text
    written = onnx.load(out)
    onnx.checker.check_model(written, full_check=True)
    assert (written.graph.input, written.graph.output) == (original.graph.input, original.graph.output)
    assert out.stat().st_size < 0.55 * source.stat().st_size
    assert 0 < relative_error(on_cpu(original, X), on_cpu(written, X)) < 0.01


def test_what_would_overflow_stays_in_float32_and_the_report_says_why():
    result = to_float16(model_of(LARGE_INSIDE, thousand=np.float32(1000)), inputs=X)
    assert half_operators(result.to_proto()) == ["MatMul", "Mul", "Div", "MatMul"]
    notes = " ".join(json.loads(json.dumps(result.to_dict()))["notes"])
    assert "float16's limit, or passes it: Mul, Div (c, d)" in notes
    assert "generated" not in notes
    assert result.changes[-1].lossy
    assert result.check.output_error < result.check.tolerance == 0.01


def cancelling():
    """The first product's result is a small difference of large terms."""
    w = normal(32, 32, scale=0.2)
    w[0], w[-1] = 64, -64
    x = normal(4, 32)
    x[:, -1] = x[:, 0]
    return model_of(TWO_LAYERS, w=w), {"x": x}


def test_only_the_node_that_loses_too_much_stays_in_float32():
    proto, feeds = cancelling()
    result = to_float16(proto, inputs=feeds, check=False)
    assert half_operators(result.to_proto()) == ["MatMul"]
    assert any(note.endswith("the tolerance or past it: MatMul (a)") for note in result.after.notes)
    assert {tensor.data_type for tensor in result.to_proto().graph.initializer} == {TensorProto.FLOAT16}
    # CUDA adds up in float32.
    assert len(half_operators(to_float16(proto, "cuda", inputs=feeds, check=False).to_proto())) == 3


def test_sums_are_emulated_in_an_opset_that_has_no_random_kernels():
    proto, feeds = cancelling()
    proto.opset_import[0].version, proto.ir_version = 22, 10
    result = to_float16(proto, "webgpu", only="float16", inputs=feeds, check=False)
    assert half_operators(result.to_proto()).count("MatMul") == 1


def test_a_tolerance_that_nothing_meets_converts_nothing():
    result = to_float16(model_of(TWO_LAYERS), tolerance=1e-6, inputs=X)
    assert not result.changes
    assert "nothing could be converted to float16" in result.after.notes


def test_a_result_that_misses_the_tolerance_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(HalfTrials, "errors", lambda _, __, ___, sets, **____: dict.fromkeys(sets, 0.0))
    with pytest.raises(CheckError, match=r"'y' is off by .* over the tolerance of 1e-05"):
        to_float16(model_of(TWO_LAYERS), output=tmp_path / "out.onnx", tolerance=1e-5, inputs=X)
    assert not list(tmp_path.iterdir())


def test_an_error_on_the_real_device_makes_it_keep_more(monkeypatch):
    monkeypatch.setattr(HalfTrials, "error_on", lambda _, __, proto: 0.011 * bool(half_operators(proto)))
    proto = model_of(TWO_LAYERS, w=normal(32, 512, scale=0.2), v=normal(512, 32, scale=0.1))
    result = to_float16(proto, inputs=X, check=False)
    assert not half_operators(result.to_proto())
    assert any("0 on DirectML" in note for note in result.after.notes)
    assert any("only weights are in float16" in note for note in result.after.notes)


def test_a_search_that_does_not_end_writes_nothing(monkeypatch):
    monkeypatch.setattr(choice, "_MOST_ROUNDS", 1)
    proto, feeds = cancelling()
    with pytest.raises(CheckError, match="no conversion to float16 was found"):
        to_float16(proto, inputs=feeds)


def test_a_model_that_does_not_run_is_not_converted_blindly():
    text = "(float[n, 32] x) => (float[5, 32] y) { a = MatMul(x, w) y = Reshape(a, five) }"
    with pytest.raises(CheckError, match="float16 needs runs of the model"):
        to_float16(model_of(text, five=np.array([5, 32])), inputs=X, check=False)


def test_an_output_that_generated_inputs_leave_at_zero_is_judged_by_its_logits():
    text = f"{PLAIN} {{ a = MatMul(x, w) b = Sub(a, far) y = Sigmoid(b) }}"
    proto = model_of(text, far=np.float32(100), w=normal(32, 32, scale=2))
    result = to_float16(proto, only="float16")
    assert any("leave y near 0" in note for note in result.after.notes)
    assert not half_operators(result.to_proto())


def test_outputs_that_never_vary_show_no_error_and_so_admit_no_conversion():
    proto = model_of(f"{PLAIN} {{ a = MatMul(x, w) b = Sub(a, far) y = Relu(b) }}", far=np.float32(100))
    with pytest.raises(CheckError, match="do not vary with generated inputs; give --inputs"):
        to_float16(proto, only="float16")


RISKY = f"{PLAIN} {{ a = MatMul(x, w) b = Asinh(a) y = MatMul(b, v) }}"


def test_a_node_that_one_target_gets_wrong_stays_in_float32_for_all():
    assert "Asinh" in half_operators(to_float16(model_of(RISKY), inputs=X, check=False).to_proto())
    result = to_float16(model_of(RISKY), targets=["dml", "webgpu"], only="float16", inputs=X, check=False)
    assert half_operators(result.to_proto()) == ["MatMul", "MatMul"]


def test_split_converts_before_it_cuts(tmp_path):
    proto = model_of(TWO_LAYERS)
    result = split(proto, tmp_path / "stages", rewrite=True, allow="float16", inputs=X, placement="ort")
    assert [change.rewrite for change in result.rewritten.changes] == ["float16"]
    with Pipeline(result.folder, allow_cpu=True) as pipeline:
        assert 0 < relative_error(on_cpu(proto, X), list(pipeline.run(None, X))) < 0.01


SPELLED_NORM = """(float[2, n, 32] x) => (float[2, n, 32] y) {
    a = MatMul(x, w) r = Relu(a) m = ReduceMean <axes = [-1]> (r) d = Sub(r, m) p = Pow(d, two)
    q = ReduceMean <axes = [-1]> (p) e = Add(q, tiny) s = Sqrt(e) u = Div(d, s) g = Mul(u, gain)
    b = Add(g, gain) y = MatMul(b, v) }"""
ONE = {"one": np.array([1]), "zero": np.array(0), "step": np.array(1)}
KEPT = {
    "a duration": (
        """(float[n, 32] x) => (int64[?] y) {
            a = MatMul(x, w) s = ReduceMax <keepdims = 0> (a) c = Ceil(s) k = Cast <to = 7> (c)
            y = Range(zero, k, step) }""",
        dict.fromkeys(["a", "s", "c", "k", "w"], Reason.SIZES),
    ),
    "positions": (
        """(float[n, 32] x, int64[n, 1] p) => (float[n, 32] y) {
            f = Cast <to = 1> (p) t = Mul(f, two) s = Sin(t) a = MatMul(x, w) y = Mul(a, s) }""",
        dict.fromkeys("fts", Reason.COUNTS),
    ),
    "a ranking": (
        "(float[n, 32] x) => (float[n, 1] y) { a = MatMul(x, w) t, i = TopK(a, one) y = Mul(t, two) }",
        dict.fromkeys("ty", Reason.SELECTION),
    ),
    "a mask": (
        """(float[n, 32] x, bool[n, 32] m) => (float[n, 32] y) {
            a = MatMul(x, w) b = Where(m, two, lowest) c = Add(a, b) s = Softmax(c) y = MatMul(s, v) }""",
        dict.fromkeys("bcs", Reason.MASK),
    ),
    "an epsilon": (
        f"{PLAIN} {{ a = MatMul(x, w) b = Add(a, tiny) c = Sqrt(b) d = Div(x, c) y = MatMul(d, v) }}",
        dict.fromkeys("bcd", Reason.UNDERFLOW),
    ),
    "a normalisation": (SPELLED_NORM, dict.fromkeys("rdpqesugb", Reason.NORMALIZATION) | {"m": Reason.SUMS}),
    "a sum": (
        "(float[n, 32] x) => (float y) { a = MatMul(x, w) y = ReduceSum <keepdims = 0> (a) }",
        {"y": Reason.SUMS},
    ),
    "a large weight": (f"{PLAIN} {{ y = MatMul(x, huge) }}", dict.fromkeys(["y", "huge"], Reason.OVERFLOW)),
    "noise": (
        f"{PLAIN} {{ r = RandomNormalLike(x) a = MatMul(x, w) y = Add(a, r) }}",
        {"r": Reason.NO_FORM},
    ),
    "quantisers": (
        f"{PLAIN} {{ q = QuantizeLinear(x, two) d = DequantizeLinear(q, two) a = Relu(d) y = MatMul(a, w) }}",
        {"q": Reason.NO_FORM, "d": Reason.NO_FORM, "a": Reason.QUANTIZED},
    ),
    "a branch": (
        """(float[n, 32] x, bool c) => (float[n, 32] y) { a = MatMul(x, w) y = If(c) <
            then_branch = t () => (float[n, 32] p) { p = MatMul(a, v) },
            else_branch = e () => (float[n, 32] q) { q = MatMul(a, w) }> }""",
        {"y": Reason.NESTED},
    ),
}
CONSTANTS = {
    "two": 2,
    "lowest": -3.4e38,
    "tiny": 1e-12,
    "huge": normal(32, 32, scale=1e5),
    "gain": normal(32),
}


@pytest.mark.parametrize(("text", "expected"), KEPT.values(), ids=KEPT)
def test_the_graph_alone_shows_what_must_stay(text, expected):
    graph = FloatGraph(model_of(text, **ONE, **{name: np.float32(x) for name, x in CONSTANTS.items()}))
    kept, _ = kept_by_structure(graph)
    keep_by_range(graph, kept, {})
    assert kept == expected
    proto = convert(graph, with_fewest_casts(graph, kept)).proto
    onnx.checker.check_model(proto, full_check=True)
    onnxruntime.InferenceSession(proto.SerializeToString())


def test_dimensions_that_share_a_name_may_still_differ():
    proto = model_of(KEPT["a mask"][0], two=np.float32(2), lowest=np.float32(-3.4e38))
    converted = to_float16(proto, only="float16").to_proto()
    feeds = {"x": normal(1, 32), "m": normal(2, 32) > 0}
    assert half_operators(converted) == ["MatMul", "MatMul"]
    assert relative_error(on_cpu(proto, feeds), on_cpu(converted, feeds)) < 0.01


def test_the_floats_behind_an_integer_output_are_judged_in_its_place():
    text = "(float[n, 32] x) => (int64[n, 1] y) { a = MatMul(x, w) y = ArgMax <axis = 1> (a) }"
    assert kept_by_structure(FloatGraph(model_of(text)))[1] == ["a"]


def test_nodes_between_two_that_stay_get_no_casts_of_their_own():
    text = f"""{PLAIN} {{
        a = MatMul(x, w) b = Exp(a) c = Neg(b) d = Abs(c) e = Log(d) s = Shape(a) r = Reshape(e, s)
        y = MatMul(r, v) }}"""
    proto = model_of(text)
    graph = FloatGraph(proto)
    converted = convert(graph, with_fewest_casts(graph, {"b", "e"}))
    assert (half_operators(converted.proto), len(converted.casts)) == (["MatMul", "Reshape", "MatMul"], 4)
    assert relative_error(on_cpu(proto, X), on_cpu(converted.proto, X)) < 0.01


def test_constants_defaults_and_declared_types_survive():
    text = """(float[n, 32] x, float[32] bias) => (float[n, 32] y, float[n, 32] a) {
        two = Constant <value = float {2}> () s = Shape(x) z = ConstantOfShape(s)
        a = MatMul(x, w) p = Greater(a, z) f = Cast <to = 1> (p) b = Mul(a, f) c = Add(b, bias)
        d = Mul(c, two) e = MatMul(d, v) y = Add(e, two) }"""
    proto = onnx.shape_inference.infer_shapes(model_of(text, bias=normal(32)))
    graph = FloatGraph(proto)
    converted = convert(graph, with_fewest_casts(graph, {"y"})).proto
    onnx.checker.check_model(converted, full_check=True)
    assert "ConstantOfShape" in half_operators(converted)
    for feeds in (X, X | {"bias": normal(32, seed=5)}):
        assert relative_error(on_cpu(proto, feeds), on_cpu(converted, feeds)) < 0.01


def test_a_weight_is_rounded_as_it_is_read_from_the_source(tmp_path):
    weight = normal(32, 64)
    onnx.save(model_of(f"{PLAIN} {{ y = MatMul(x, w) }}", w=weight), tmp_path / "in.onnx")
    (stored,) = read_model(tmp_path / "in.onnx").proto.graph.initializer
    half = in_float16(stored, "half")
    assert not half.raw_data
    assert b"".join(extent_of(half).chunks(100)) == weight.astype(np.float16).tobytes()
    np.testing.assert_array_equal(tensor_array(half), weight.astype(np.float16))
    assert largest_magnitude(stored) == np.abs(weight).max()


def test_a_product_counts_the_terms_of_its_sums():
    def terms(op_type, first, second, **attributes):
        node = helper.make_node(op_type, ["a", "b"], ["y"], **attributes)
        return Product.of(node, {"a": first, "b": second, "y": [1]}).terms

    assert terms("Gemm", [7, 2], [7, 3], transA=1) == 7
    assert terms("Conv", [1, 8, 9, 9], [4, 2, 3, 3], group=4) == 18
    assert terms("ConvTranspose", [1, 8, 9, 9], [8, 2, 4, 4], strides=[2, 2]) == 32


@pytest.mark.lab
@pytest.mark.parametrize(("terms", "opset"), [(256, 17), (2048, 17), (2048, 22)])
def test_the_emulated_rounding_is_near_a_real_device_s(terms, opset):
    proto = model_of(
        f"(float[64, {terms}] x) => (float[64, 64] y) {{ y = MatMul(x, w) }}", w=normal(terms, 64)
    )
    proto.opset_import[0].version, proto.ir_version = opset, 10
    graph, feeds = FloatGraph(proto), {"x": normal(64, terms)}
    converted, (expected,) = convert(graph, with_fewest_casts(graph, ())), on_cpu(proto, feeds)
    (real,) = run_model(converted.proto, "webgpu-f16", [feeds])
    round_as_device(converted.proto, converted.originals, {"y": Product(terms, 0)})
    (emulated,) = on_cpu(converted.proto, feeds)
    assert np.std(emulated - expected) == pytest.approx(np.std(real.outputs["y"] - expected), rel=0.25)


@pytest.mark.lab
def test_the_result_meets_the_tolerance_on_a_real_device_where_plain_float16_does_not():
    proto, feeds = cancelling()
    graph, (expected,) = FloatGraph(proto), on_cpu(proto, feeds)
    plain = convert(graph, with_fewest_casts(graph, ())).proto
    ours = to_float16(proto, "webgpu", inputs=feeds).to_proto()
    errors = [
        relative_error(expected, run_model(x, "webgpu-f16", [feeds])[0].outputs["y"]) for x in (ours, plain)
    ]
    assert errors[0] < 0.01 < errors[1]


@pytest.mark.lab
def test_a_spelled_out_normalisation_runs_on_a_real_device():
    proto = model_of(SPELLED_NORM, two=np.float32(2), tiny=np.float32(1e-12), gain=normal(32))
    proto.opset_import[0].version = 13
    feeds = {"x": normal(2, 4, 32)}
    converted = to_float16(proto, "webgpu", inputs=feeds).to_proto()
    (result,) = run_model(converted, "webgpu-f16", [feeds])
    assert half_operators(converted) == ["MatMul", "MatMul"]
    assert relative_error(on_cpu(proto, feeds)[0], result.outputs["y"]) < 0.01


def test_the_one_weight_that_rounds_badly_is_found_among_nodes_that_round_worse():
    count = 32
    chain = " ".join(f"t{n + 1} = MatMul(t{n}, w{n})" for n in range(count))
    weights = {f"w{n}": normal(32, 32, seed=n) for n in range(count)}
    graph = FloatGraph(model_of(f"(float[1, 32] t0) => (float[1, 32] t{count}) {{ {chain} }}", **weights))

    def error_of(precision):
        return len(precision.nodes) + 0.1 * ("w27" in precision.weights)

    assert set(worst_rounders(graph, (), {}, error_of, 0.01)).intersection(weights) == {"w27"}
