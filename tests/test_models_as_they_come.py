"""One model, saved in each of the ways that people's models are: analyze, rewrite and split agree on all."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnx_partition import Pipeline, analyze, rewrite, split
from onnx_partition.cli.main import main
from tests.model.running import parse, session

FEEDS = {"x": np.linspace(-1, 1, 2 * 8 * 5 * 5, dtype=np.float32).reshape(2, 8, 5, 5)}


def clean():
    """DirectML has no Gelu, so there is a copy to report, to cure and to cut at."""
    model = parse(
        """g (float[n,8,5,5] x) => (float[n,8,3,3] y)
        <float[n,8,3,3] a, float[n,8,3,3] b, float[n,8,3,3] c>
        { [conv] a = Conv(x, w, bias) [gelu] b = Gelu(a)
          [mix] c = Conv<pads=[1,1,1,1]>(b, v) [tanh] y = Tanh(c) }""",
        opset=20,
    )
    del model.opset_import[1:]
    random = np.random.default_rng(0)
    for name, shape in (("w", (8, 8, 3, 3)), ("v", (8, 8, 3, 3)), ("bias", (8,))):
        model.graph.initializer.append(numpy_helper.from_array(random.random(shape, np.float32) / 8, name))
    return model


def saved(model, path, **options):
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, format="protobuf", **options)
    return path


def edited(edit):
    def twin(model, folder):
        edit(model)
        return saved(model, folder / "m.onnx")

    return twin


def external(**options):
    def twin(model, folder):
        (folder / "data").mkdir()
        return saved(model, folder / "m.onnx", save_as_external_data=True, size_threshold=0, **options)

    return twin


def unname_nodes(model):
    for node in model.graph.node:
        node.ClearField("name")


def spell_the_domain(model):
    for holder in (*model.opset_import, *model.graph.node):
        holder.domain = "ai.onnx"


def use_constant_nodes(model):
    for tensor in model.graph.initializer:
        model.graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
    del model.graph.initializer[:]


def list_weights_as_inputs(model):
    model.ir_version = 3
    for tensor in model.graph.initializer:
        model.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))


def write_the_batch(**spelling):
    def edit(model):
        for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
            value.type.tensor_type.shape.dim[0].CopyFrom(onnx.TensorShapeProto.Dimension(**spelling))

    return edit


def reverse_nodes(model):
    model.graph.node.reverse()


def hugging_face_cache(model, folder):
    blobs, snapshot = folder / "blobs", folder / "snapshots/main"
    saved(model, blobs / "m.onnx", save_as_external_data=True, location="m.onnx_data")
    snapshot.mkdir(parents=True)
    for name, digest in (("m.onnx", "0a1b"), ("m.onnx_data", "2c3d")):
        (blobs / name).rename(blobs / digest)
        try:
            (snapshot / name).symlink_to(f"../../blobs/{digest}")
        except OSError:
            pytest.skip("this account may not make symbolic links")
    return snapshot / "m.onnx"


def text(model, folder):
    (folder / "m.onnxtxt").write_text(onnx.printer.to_text(model))
    return folder / "m.onnxtxt"


TWINS = {
    "unnamed nodes": edited(unname_nodes),
    "ai.onnx": edited(spell_the_domain),
    "Constant nodes": edited(use_constant_nodes),
    "IR 3": edited(list_weights_as_inputs),
    "a dimension of -1": edited(write_the_batch(dim_value=-1)),
    "a dimension of ?": edited(write_the_batch(dim_param="?")),
    "a dimension of nothing": edited(write_the_batch()),
    "no value_info": edited(lambda model: model.graph.ClearField("value_info")),
    "nodes out of order": edited(reverse_nodes),
    "one data file": external(location="m.bin"),
    "many data files": external(all_tensors_to_one_file=False),
    "data in a subfolder": external(location="data/m.bin"),
    "a Hugging Face cache": hugging_face_cache,
    "an odd path": lambda model, folder: saved(
        model, folder / "мои модели" / "模型 v2.ONNX", save_as_external_data=True, location="вес 1.bin"
    ),
    "text": text,
}
CHECKED = ("IR 3", "a dimension of -1", "a Hugging Face cache", "an odd path")
"""Where making inputs, or handing the original to ONNX Runtime, could go wrong. The check takes seconds."""


def placement(analysis):
    return {
        "nodes": [(node.op_type, node.outputs, node.provider, node.group) for node in analysis.nodes],
        "copies": sorted((copy.tensor, copy.direction, copy.kind, copy.bytes) for copy in analysis.copies),
        "causes": [(cause.code, cause.op_type) for cause in analysis.fallbacks],
        "hazards": [hazard.code for hazard in analysis.hazards],
    }


def outcome(path, out, check):
    """What the three commands make of a model, and the outputs of what they wrote."""
    rewritten = rewrite(path, out / "r.onnx", check=check)
    stages = split(path, out / "s", placement="ort", check=check)
    assert not check or rewritten.check.status == stages.check.status == "matches"
    pipeline = Pipeline(out / "s", allow_cpu=True)
    facts = {
        "free": placement(analyze(path)),
        "fixed": placement(analyze(path, shapes={"x": FEEDS["x"].shape})),
        "rewritten": [(node.op_type, node.provider) for node in rewritten.after.nodes],
        "stages": [
            stage["provider"] for stage in json.loads((out / "s/pipeline.json").read_bytes())["stages"]
        ],
        "inputs": [value.name for value in pipeline.get_inputs()],
    }
    return facts, [*session(str(out / "r.onnx")).run(None, FEEDS), *pipeline.run(None, FEEDS)]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    facts, _ = outcome(saved(clean(), folder / "m.onnx"), folder, check=False)
    assert len(facts["stages"]) == 3
    return facts


@pytest.mark.filterwarnings("ignore:.*CPU")
@pytest.mark.parametrize("name", TWINS)
def test_a_twin_gives_the_clean_models_result(name, expected, tmp_path):
    (tmp_path / "out ü").mkdir()
    facts, results = outcome(TWINS[name](clean(), tmp_path), tmp_path / "out ü", name in CHECKED)
    assert facts == expected
    for result in results:
        np.testing.assert_allclose(result, session(clean()).run(None, FEEDS)[0], atol=1e-4)


UNUSUAL = {
    "a local function": """g (float[4] x) => (float[4] y) { a = Neg(x) b = local.f(a) y = Exp(b) }
        <domain: "local", opset_import: ["" : 20]> f (p) => (q) { r = Gelu(p) q = Abs(r) }""",
    "float16": "g (float16[4] x) => (float16[4] y) { a = Neg(x) b = Gelu(a) y = Exp(b) }",
    "bfloat16": "g (float[4] x) => (float[4] y)"
    " { n = Neg(x) a = Cast<to=16>(n) b = Identity(a) y = Cast<to=1>(b) }",
    "a sequence": "g (seq(float[4]) s, int64 i) => (float[4] y, seq(float[4]) t)"
    " { a = SequenceAt(s, i) b = Gelu(a) y = Neg(b) t = SequenceInsert(s, y) }",
    "an optional": "g (optional(float[4]) o) => (float[4] y)"
    " { a = OptionalGetElement(o) b = Gelu(a) y = Neg(b) }",
    "strings": "g (float[4] x) => (string[4] y) { a = Neg(x) b = Gelu(a) c = Exp(b) y = Cast<to=8>(c) }",
    "ai.onnx.ml": "g (float[1,4] x) => (float[1,4] y)"
    ' { a = Neg(x) b = ai.onnx.ml.Normalizer<norm="L1">(a) c = Gelu(b) y = Exp(c) }',
    "an unused input": "g (float[4] x, int64[2] idle) => (float[4] y) { a = Neg(x) b = Gelu(a) y = Exp(b) }",
    "outputs that no node makes": "g (float[4] x) => (float[4] y, float[4] x, float[2] w)"
    " <float[2] w = {1, 2}> { a = Neg(x) b = Gelu(a) y = Exp(b) }",
    "duplicate names": "g (float[4] x) => (float[4] y) { [n] a = Neg(x) [n] b = Gelu(a) [n] y = Exp(b) }",
    "a wrong value_info": "g (float[4] x) => (float[4] y) <int64[4] a> { a = Neg(x) b = Gelu(a) y = Exp(b) }",
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_an_unusual_model_keeps_its_face_and_loads(name, tmp_path):
    model = parse(UNUSUAL[name], opset=20)
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    path = saved(model, tmp_path / "m.onnx")
    rewritten, stages = rewrite(path, tmp_path / "r.onnx"), split(path, tmp_path / "s", placement="ort")
    assert not rewritten.after.errors and "differs" not in (rewritten.check.status, stages.check.status)
    assert not any(node.op_type == "Gelu" for node in rewritten.after.nodes)
    for made in (session(str(tmp_path / "r.onnx")), Pipeline(tmp_path / "s", allow_cpu=True)):
        assert [value.name for value in made.get_inputs()] == [value.name for value in model.graph.input]
        assert [value.name for value in made.get_outputs()] == [value.name for value in model.graph.output]


def test_a_custom_operator_is_unknown_and_the_rest_is_placed():
    model = parse("g (float[4] x) => (float[4] y) <float[4] b> { a = Neg(x) b = local.Mine(a) y = Exp(b) }")
    analysis = analyze(model)
    assert [node.provider[:3] for node in analysis.nodes] == ["Dml", "CPU", "Dml"]
    assert [cause.code for cause in analysis.fallbacks] == ["unknown-operator"] and not analysis.errors


def _sealed():
    return parse("g (float[4] x) => (float[4] y) { y = com.microsoft.EPContext(x) }").SerializeToString()


def _cyclic():
    return parse("g (float[4] x) => (float[4] y) { a = Add(x, y) y = Neg(a) }").SerializeToString()


REFUSED = {
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "HTML page": b"<!DOCTYPE html>\n<html>",
    "cut off": clean().SerializeToString()[:900],
    "EPContext": _sealed(),
    "cycle": _cyclic(),
    "empty": b"",
}


@pytest.mark.parametrize("command", ["analyze", "compare", "rewrite -o r.onnx", "split -o s"])
@pytest.mark.parametrize("words", REFUSED)
def test_every_command_refuses_in_one_line_and_writes_nothing(command, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnx").write_bytes(REFUSED[words])
    assert main([*command.split(), "m.onnx"]) == 2
    out, err = capsys.readouterr()
    assert not out and words in err and err.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]
