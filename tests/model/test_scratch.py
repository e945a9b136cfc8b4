"""The check's variants of a model share one copy of its external weights."""

import os

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from onnx_partition import InputError
from onnx_partition.model.io.files import read_model
from onnx_partition.model.io.writing import ScratchFolder
from tests.rewrites.drawing import parse


def saved(folder, value):
    model = parse("(float[1024] x) => (float[1024] y) { y = Add(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.full(1024, value, np.float32), "w"))
    (folder / "m.data").unlink(missing_ok=True)
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.data")
    os.utime(folder / "m.data", (value, value))
    return read_model(folder / "m.onnx")


def weight(path):
    return set(numpy_helper.to_array(onnx.load(path).graph.initializer[0]).tolist())


def test_weights_are_copied_once_until_their_file_changes(tmp_path):
    scratch, model = ScratchFolder(tmp_path / "scratch"), saved(tmp_path, 1000)
    first, second = scratch.save(model, "first"), scratch.save(model, "second")
    assert len(list(first.parent.glob("*.data"))) == 1
    third = scratch.save(saved(tmp_path, 2000), "third")
    assert [weight(path) for path in (first, second, third)] == [{1000}, {1000}, {2000}]


def test_weights_that_have_gone_are_named(tmp_path):
    model = saved(tmp_path, 1000)
    (tmp_path / "m.data").unlink()
    with pytest.raises(InputError, match=r"cannot read weights from .*m\.data"):
        ScratchFolder(tmp_path / "scratch").save(model, "first")
