import numpy as np
import onnx
import pytest

from onnx_partition.errors import InputError
from onnx_partition.model.io.files import read_model
from onnx_partition.model.weights import is_deferred, tensor_array
from tests.model.running import save_external, weighted


def set_entry(path, key, value):
    model = onnx.load(path, load_external_data=False)
    next(entry for entry in model.graph.initializer[0].external_data if entry.key == key).value = value
    path.write_bytes(model.SerializeToString())
    return model


def assert_whole(model):
    for ours, theirs in zip(model.proto.graph.initializer, weighted().graph.initializer, strict=True):
        np.testing.assert_array_equal(tensor_array(ours), tensor_array(theirs))


def link(path, target):
    try:
        path.symlink_to(target)
    except OSError:
        pytest.skip("this account cannot make symbolic links")


@pytest.mark.parametrize("one_file", [True, False])
def test_one_file_or_many(tmp_path, monkeypatch, one_file):
    save_external(tmp_path / "m.onnx", all_tensors_to_one_file=one_file)
    monkeypatch.chdir(tmp_path)
    model = read_model("m.onnx")
    monkeypatch.chdir(tmp_path.parent)
    assert_whole(model)
    assert set(model.data_files) == set(tmp_path.iterdir()) - {tmp_path / "m.onnx"}
    assert [is_deferred(tensor) for tensor in model.proto.graph.initializer] == [True, True, False]


@pytest.mark.parametrize("separator", ["/", "\\"])
def test_a_subfolder(tmp_path, separator):
    (tmp_path / "веса").mkdir()
    path = save_external(tmp_path / "m.onnx", location="веса/w.bin")
    set_entry(path, "location", f"веса{separator}w.bin")
    assert_whole(read_model(path))


def test_a_hugging_face_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "0a1b" / "onnx"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    save_external(blobs / "m.onnx")
    for name, blob in (("m.onnx", "11aa"), ("w.bin", "22bb")):
        (blobs / name).rename(blobs / blob)
        link(snapshot / name, f"../../../blobs/{blob}")
    assert_whole(read_model(snapshot / "m.onnx"))


@pytest.mark.parametrize("location", ["../w.bin", "a/../../w.bin", "..\\w.bin", "C:w.bin", "{}/w.bin"])
def test_a_location_outside_the_folder_is_refused(tmp_path, location):
    save_external(tmp_path / "m.onnx")
    (tmp_path / "inner").mkdir()
    path = save_external(tmp_path / "inner" / "m.onnx")
    proto = set_entry(path, "location", location.format(tmp_path))
    for source in (path, proto):
        with pytest.raises(InputError, match="points outside the model's folder"):
            read_model(source)


def test_a_link_out_of_the_folder_is_refused(tmp_path):
    (tmp_path / "inner").mkdir()
    path = save_external(tmp_path / "inner" / "m.onnx")
    link(path.parent / "w.bin", (path.parent / "w.bin").rename(tmp_path / "w.bin"))
    with pytest.raises(InputError, match="a link that leads outside"):
        read_model(path)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "'w.bin' is missing from"),
        (bytes(2000), "'w.bin' is cut off: it has 2,000 bytes"),
        (b"version https://git-lfs.github.com/spec/v1\n", "'w.bin' is a Git LFS pointer"),
    ],
    ids=["missing", "short", "pointer"],
)
def test_missing_or_short_data_is_named(tmp_path, contents, message):
    path = save_external(tmp_path / "m.onnx")
    (tmp_path / "w.bin").unlink()
    if contents:
        (tmp_path / "w.bin").write_bytes(contents)
    with pytest.raises(InputError, match=message):
        read_model(path)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("offset", "-4", "invalid offset"),
        ("length", "many", "invalid offset or length"),
        ("length", "8", "has 8 bytes, but its shape needs"),
        ("location", "", "names no data file"),
        ("location", ".", "is not a file"),
    ],
)
def test_a_wrong_reference_is_named(tmp_path, key, value, message):
    set_entry(save_external(tmp_path / "m.onnx"), key, value)
    with pytest.raises(InputError, match=message):
        read_model(tmp_path / "m.onnx")
