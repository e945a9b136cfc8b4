"""The files that a split writes: complete, typed, equal to the original, and safe to replace."""

import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper

from onnx_partition import CheckError, InputError, Pipeline, split
from onnx_partition.splitting.stages import extraction
from tests.splitting.splitting import ISLAND, assert_same_results, layout, parse, quick_split, random_floats

X = random_floats(4, 3, 3)
AROUND_DET = "a = Relu(x) d = Det(a) n = Neg(d)"


def weighted():
    proto = parse("(float[n,32,32] x) => (float[n] y) { a = MatMul(x, v) d = Det(a) y = Mul(d, w) }")
    arrays = {"v": random_floats(32, 32) / 4, "w": np.float32([3])}
    proto.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    return proto


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_each_stage_holds_only_its_own_weights_and_declares_its_borders(tmp_path):
    quick_split(weighted(), tmp_path, placement="ort")
    graphs = [onnx.load(path).graph for path in sorted(tmp_path.glob("*.onnx"))]
    assert [[tensor.name for tensor in graph.initializer] for graph in graphs] == [["v"], [], ["w"]]
    assert [helper.printable_value_info(graph.input[0]) for graph in graphs] == [
        "%x[FLOAT, nx32x32]", "%a[FLOAT, nx32x32]", "%d[FLOAT, n]",
    ]  # fmt: skip
    assert_same_results(weighted(), tmp_path, {"x": random_floats(5, 32, 32)})


def test_metadata_survives(tmp_path):
    proto = parse(ISLAND)
    proto.doc_string, proto.producer_name, proto.model_version = "what it is", "maker", 7
    helper.set_model_props(proto, {"alphabet": "aé字"})
    proto.graph.node[1].metadata_props.add(key="source", value="line 3")
    quick_split(proto, tmp_path, placement="ort")
    ours = Pipeline(tmp_path, allow_cpu=True).get_modelmeta()
    theirs = ort.InferenceSession(proto.SerializeToString()).get_modelmeta()
    for key in ("description", "producer_name", "version", "custom_metadata_map"):
        assert getattr(ours, key) == getattr(theirs, key)
    stage = onnx.load(tmp_path / "stage1_cpu.onnx")
    assert stage.metadata_props[:-1] == proto.metadata_props[:]  # The last is the provenance.
    assert stage.graph.node[0].metadata_props == proto.graph.node[1].metadata_props


@pytest.mark.parametrize(
    ("text", "feeds"),
    [
        (
            f"(float[4,3,3] x, float[1] k = {{2}}) => (float[4] y) {{ {AROUND_DET} y = Mul(n, k) }}",
            [{}, {"k": np.float32([5])}],
        ),
        (
            f"""(float[4,3,3] x, optional(float[4]) o) => (float[4] n, bool h)
                {{ {AROUND_DET} h = OptionalHasElement(o) }}""",
            [{}, {"o": np.ones(4, np.float32)}],
        ),
        (
            f"""(float[4,3,3] x, seq(float[4]) s) => (seq(float[4]) t)
                {{ {AROUND_DET} t = SequenceInsert(s, n) }}""",
            [{"s": [np.ones(4, np.float32)]}],
        ),
        (
            f"""(float[4,3,3] x) => (seq(map(int64, float)) m)
                {{ {AROUND_DET} m = ai.onnx.ml.ZipMap<classlabels_int64s = [1, 2, 3, 4]>(n) }}""",
            [{}],
        ),
        (f"(float[4,3,3] x) => (string[4] t) {{ {AROUND_DET} t = Cast<to = 8>(n) }}", [{}]),
        (
            f"""(float[4,3,3] x, float[1] unused) => (float[4] n, float[4,3,3] x, float[2] w, float[4,3,3] a)
                <float[2] w = {{1, 2}}> {{ {AROUND_DET} dead = Abs(n) }}""",
            [{"unused": np.float32([0])}],
        ),
        (
            f"""(float[4,3,3] x, bool c) => (float[4] y) {{ {AROUND_DET} y = If(c) <
                then_branch = t () => (float[4] p) {{ p = Add(n, d) }},
                else_branch = e () => (float[4] q) {{ q = Det(a) }}> }}""",
            [{"c": np.array(True)}, {"c": np.array(False)}],
        ),
        (
            f"""(float[4,3,3] x) => (float[4] y) {{ y = local.F(x) }}
                <domain: "local", opset_import: ["" : 18]> F (x) => (n) {{ {AROUND_DET} }}""",
            [{}],
        ),
    ],
    ids=["default", "optional", "sequence", "map", "string", "odd outputs", "branch", "function"],
)
def test_every_kind_of_input_and_output_survives(tmp_path, text, feeds):
    proto = parse(text)
    assert len(quick_split(proto, tmp_path, placement="ort").plan.stages) >= 3
    for extra in feeds:
        assert_same_results(proto, tmp_path, {"x": X, **extra})
    session, pipeline = ort.InferenceSession(proto.SerializeToString()), Pipeline(tmp_path, allow_cpu=True)
    for side in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        ours, theirs = (
            [(arg.name, arg.type) for arg in getattr(each, side)()] for each in (pipeline, session)
        )
        assert ours == theirs


def spell_the_domain(proto):
    for entry in (*proto.graph.node, proto.opset_import[0]):
        entry.domain = "ai.onnx"


def use_constant_nodes(proto):
    nodes = [helper.make_node("Constant", [], [t.name], value=t) for t in proto.graph.initializer]
    for node in nodes:
        proto.graph.node.insert(0, node)
    del proto.graph.initializer[:]


def list_weights_as_inputs(proto):
    proto.ir_version = 3
    weights = proto.graph.initializer
    proto.graph.input.extend(helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in weights)


def write_minus_one(proto):
    for value in (*proto.graph.input, *proto.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = -1


def name_all_alike(proto):
    for node in proto.graph.node:
        node.name = "same"


def misdeclare(proto):
    proto.graph.value_info.append(helper.make_tensor_value_info("a", onnx.TensorProto.INT64, None))


def reverse(proto):
    proto.graph.node.reverse()


@pytest.mark.parametrize(
    "change",
    [
        spell_the_domain,
        use_constant_nodes,
        list_weights_as_inputs,
        write_minus_one,
        name_all_alike,
        misdeclare,
        reverse,
    ],
)
def test_an_untidy_model_splits_like_its_clean_twin(tmp_path, change):
    change(proto := weighted())
    stages = [
        stage.replace("Constant ", "") for stage in layout(quick_split(proto, tmp_path, placement="ort"))
    ]
    assert stages == ["dml: MatMul", "cpu: Det", "dml: Mul"]
    assert_same_results(weighted(), tmp_path, {"x": random_floats(5, 32, 32)})


def test_external_weights_go_with_their_stage(tmp_path):
    source, folder = tmp_path / "é 字/model.ONNX", tmp_path / "out é"
    (source.parent / "sub").mkdir(parents=True)
    onnx.save(weighted(), source, "protobuf", save_as_external_data=True, location="sub/weights")
    quick_split(source, folder, placement="ort")
    (source.parent / "sub/weights").unlink()
    assert_same_results(weighted(), folder, {"x": random_floats(5, 32, 32)})
    (folder / "stage0_dml.onnx.data").write_bytes(bytes(4096))
    with pytest.raises(InputError, match=r"stage0_dml\.onnx\.data: has changed"):
        Pipeline(folder, allow_cpu=True)


def test_only_a_stage_with_work_for_the_cpu_gets_threads(tmp_path):
    quick_split(ISLAND, tmp_path, placement="ort")
    stages = json.loads((tmp_path / "pipeline.json").read_text())["stages"]
    assert [stage["session_options"]["threads"] for stage in stages] == [1, 0, 1]


def test_the_same_model_gives_the_same_bytes(tmp_path):
    onnx.save(weighted(), tmp_path / "m.onnx")
    quick_split(tmp_path / "m.onnx", tmp_path / "a", placement="ort")
    code = "from onnx_partition import split; split('m.onnx', 'b', placement='ort', check=False)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_a_wrong_stage_is_caught_and_nothing_is_written(tmp_path, monkeypatch):
    def corrupt(node, _names):
        return helper.make_node("Abs", node.input, node.output, node.name) if node.op_type == "Relu" else node

    monkeypatch.setattr(extraction, "rewired", corrupt)
    with pytest.raises(CheckError, match=r"nothing was written: 'a' is off"):
        split(parse(ISLAND), tmp_path / "out", placement="ort")
    assert not list(tmp_path.iterdir())
