import copy
import json

import numpy as np
import onnx
import pytest

from onnx_partition.errors import InputError, PartitionError
from onnx_partition.pipeline.pipeline import Pipeline
from tests.pipeline.chains import fork, parse, write_chain


@pytest.fixture
def folder(tmp_path):
    return fork(tmp_path / "é space")


def edit(folder, change):
    document = json.loads((folder / "pipeline.json").read_text())
    change(document)
    (folder / "pipeline.json").write_text(json.dumps(document), encoding="utf-8-sig")


@pytest.mark.parametrize("name", ["../stage0.onnx", "/stage0.onnx", "a/../../b", "..\\b", "C:b", "a\0"])
@pytest.mark.parametrize("key", ["file", "data"])
def test_a_file_outside_the_folder_is_refused(folder, name, key):
    edit(folder, lambda document: document["stages"][1].update({key: name if key == "file" else {name: ""}}))
    with pytest.raises(InputError, match=r"stages\[1\]\.(file|data): .*not inside"):
        Pipeline(folder)


def test_a_stages_own_data_cannot_escape(tmp_path):
    folder = write_chain(tmp_path / "p", "() => (float[2] y)", "() => (float[2] y) { y = Neg(w) }")
    (tmp_path / "outside").write_bytes(bytes(8))
    proto = parse("() => (float[2] y) { y = Neg(w) }")
    weight = proto.graph.initializer.add(name="w", dims=[2], data_type=1, data_location=1)
    weight.external_data.add(key="location", value="../outside")
    onnx.save(proto, folder / "stage0.onnx")
    with pytest.raises(InputError, match="stage 0"):
        Pipeline(folder, check_hashes=False)


def test_a_changed_or_missing_file_is_named(folder):
    (folder / "stage1.onnx").write_bytes((folder / "stage0.onnx").read_bytes())
    with pytest.raises(InputError, match=r"stage1\.onnx: has changed"):
        Pipeline(folder)
    (folder / "stage1.onnx").unlink()
    with pytest.raises(InputError, match=r"stage1\.onnx: is missing"):
        Pipeline(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda document: document.update(format=3), "format 3 is newer"),
        (lambda document: document["stages"].reverse(), "stage 0 reads 'a'"),
        (lambda document: document["stages"].pop(), "no stage makes the output 'y'"),
        (lambda document: document["stages"][0].update(provider="tpu"), "unknown provider 'tpu'"),
    ],
)
def test_a_wrong_manifest_says_what_is_wrong(folder, change, message):
    edit(folder, change)
    with pytest.raises(InputError, match=message):
        Pipeline(folder)


def test_the_core_keys_are_enough(folder):
    def strip(document):
        core = ("file", "provider", "inputs", "outputs")
        document["stages"] = [{key: stage[key] for key in core} for stage in document["stages"]]
        for key in ("types", "metadata", "overridable"):
            del document[key]

    edit(folder, strip)
    assert Pipeline(folder).run(["b"], {"x": np.float32([3])})[0] == 36


def test_no_damaged_value_gives_a_traceback(tmp_path):
    text = "(float[1] x) => (float[1] y) { y = Neg(x) }"
    folder = write_chain(tmp_path, text, text)
    whole = json.loads((folder / "pipeline.json").read_text())

    def damaged(node):
        yield from (None, -1, "", [[]], {"a": "b"})
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            for value in damaged(node[key]):
                variant = copy.copy(node)
                variant[key] = value
                yield variant

    refused = 0
    for variant in damaged(whole):
        (folder / "pipeline.json").write_text(json.dumps(variant))
        try:
            assert Pipeline(folder, threads=1).run(None, {"x": np.float32([1])})[0] == -1
        except PartitionError:
            refused += 1
    assert refused > 100
