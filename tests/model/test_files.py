import io
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnx_partition.errors import InputError
from onnx_partition.model.io import wire
from onnx_partition.model.io.files import read_model
from onnx_partition.model.weights import all_tensors, is_deferred, tensor_array
from tests.model.running import parse, weighted

TEXT = (
    '# Größe {{{\n<ir_version: 10, opset_import: ["" : 18]>\ng (float[2] x) => (float[2] y) { y = Neg(x) }\n'
)


def refusal(source):
    with pytest.raises(InputError) as caught:
        read_model(source)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_large_weights_stay_in_the_file(tmp_path):
    original, path = weighted(), tmp_path / "模型 one.ONNX"
    path.write_bytes(original.SerializeToString())
    model = read_model(path)
    assert (model.name, model.data_files) == ("模型 one.ONNX", ())
    assert model.proto.ByteSize() < 2000
    assert {t.name for t in all_tensors(model.proto) if is_deferred(t)} == {"raw", "listed", "held", "nested"}
    for ours, theirs in zip(all_tensors(model.proto), all_tensors(original), strict=True):
        np.testing.assert_array_equal(tensor_array(ours), numpy_helper.to_array(theirs), strict=True)


def test_the_scan_skips_the_weights():
    class Counting(io.BytesIO):
        taken = 0

        def read(self, size=-1):
            data = super().read(size)
            self.taken += len(data)
            return data

    file = Counting(weighted(1 << 20).SerializeToString())
    wire.without_weights(file, "here")
    assert file.taken < len(file.getvalue()) / 50


def test_lists_that_are_not_raw_bytes_stay_inline(tmp_path):
    model = parse("g () => (int64[999] y) { y = Identity(w) }")
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.INT64, [999], range(999)))
    table = numpy_helper.from_array(np.ones(999))
    model.graph.node.append(
        helper.make_node("Forest", [], ["z"], domain="local", table=table, ids=range(999))
    )
    onnx.save(model, tmp_path / "m.onnx")
    assert read_model(tmp_path / "m.onnx").proto == model


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["m.onnxtxt", "m.ONNXTXT", "m.onnx"])
def test_text(tmp_path, encoding, name):
    (tmp_path / name).write_bytes(TEXT.replace("\n", "\r\n").encode(encoding))
    assert read_model(tmp_path / name).proto == onnx.parser.parse_model(TEXT)


def test_the_standard_domain_has_one_spelling_and_the_callers_proto_is_untouched():
    clean, spelled = onnx.parser.parse_model(TEXT), onnx.parser.parse_model(TEXT)
    spelled.opset_import[0].domain = spelled.graph.node[0].domain = "ai.onnx"
    assert read_model(spelled).proto == clean
    assert spelled.graph.node[0].domain == "ai.onnx"


def test_names_that_are_not_utf8_become_text(tmp_path):
    data = parse("g (float[2] x) => (float[2] y) { QQ = Neg(x) y = Abs(QQ) }").SerializeToString()
    data = data.replace(b"QQ", b"\xc4\xe3")
    (tmp_path / "m.onnx").write_bytes(data)
    for source in (tmp_path / "m.onnx", onnx.load_from_string(data)):
        first, second = read_model(source).proto.graph.node
        assert first.output == second.input == [r"\xc4\xe3"]


def test_a_producers_name_is_not_taken_for_another_format(tmp_path):
    model = weighted()
    model.producer_name = "ORTModule"
    onnx.save(model, tmp_path / "m.onnx")
    assert read_model(tmp_path / "m.onnx").proto.producer_name == "ORTModule"


def zipped(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, "x")
    return buffer.getvalue()


WRONG_FILES = {
    "is empty": b"",
    "Git LFS pointer.*git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:4d\nsize 12\n",
    "HTML page.*raw file": b"\n<!DOCTYPE html>\n<html lang=en>",
    r"\.ort model.*converted from": b"\x14\0\0\0ORTM\0\0\x0a\0",
    "PyTorch file.*torch.onnx.export": zipped("archive/data.pkl"),
    "pickle file.*never loaded": pickle.dumps({"weight": [1.0]}, 2),
    "safetensors file.*no graph": (640).to_bytes(8, "little") + b'{"w":{"dtype":"F32"}}',
    "an archive; unpack": zipped("model.onnx"),
    "a JSON file": b'{"error": "gated"}',
    "not an ONNX model: it holds the text 'Entry not found'": b"Entry not found",
    "not an ONNX model$": bytes(range(256)),
    "is not an ONNX model": bytes(5000),
    "cut off: it has 5,000 bytes of at least": weighted().SerializeToString()[:5000],
    "damaged": weighted().SerializeToString()[:300].ljust(20000, b"\0"),
    "not valid ONNX text: line 3": TEXT.replace("Neg(x)", "Neg(x").encode(),
    "nested more than": (TEXT[: TEXT.index("float")] + "seq(" * 100_000).encode(),
}


@pytest.mark.parametrize("message", WRONG_FILES)
def test_a_wrong_file_is_named_for_what_it_is(tmp_path, message):
    (tmp_path / "m.onnx").write_bytes(WRONG_FILES[message])
    with pytest.raises(InputError, match=f"m.onnx.* .*{message}|m.onnx {message}"):
        read_model(tmp_path / "m.onnx")


def test_a_file_cut_anywhere_is_said_to_be(tmp_path):
    data = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }").SerializeToString()
    for length in range(2, data.index(b"B\x04\n\x00") + 6):
        (tmp_path / "m.onnx").write_bytes(data[:length])
        assert "cut off" in refusal(tmp_path / "m.onnx")


def test_paths_that_are_no_file(tmp_path):
    (tmp_path / "inner.onnx").touch()
    assert "does not exist" in refusal(tmp_path / "none.onnx")
    assert "a folder, not a model" in refusal(tmp_path)
    assert "inner.onnx" in refusal(tmp_path)
    assert "not a valid path" in refusal("a\0b")
    assert "not bytes" in refusal(b"\x08\x07")


def test_too_many_nodes_are_refused_before_they_are_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(wire, "MAX_NODES", 500)
    model = weighted()
    model.graph.node.extend([onnx.NodeProto()] * 500)
    onnx.save(model, tmp_path / "m.onnx")
    assert "nodes, which is the limit" in refusal(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("dims", [7], "its shape needs 28"),
        ("dims", [-1], "invalid type or shape"),
        ("raw_data", b"", "no data"),
    ],
)
def test_a_weight_must_match_its_shape(field, value, message):
    model = weighted()
    model.graph.initializer[0].ClearField(field)
    model.graph.initializer[0].MergeFrom(TensorProto(**{field: value}))
    assert message in refusal(model)
