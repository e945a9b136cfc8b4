"""Whatever a file holds, it is read or refused in one line; and what is read can be worked on."""

from pathlib import Path

import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnx_partition.errors import InputError
from onnx_partition.model.arithmetic import node_flops
from onnx_partition.model.io.files import read_model
from onnx_partition.model.io.writing import save_model
from onnx_partition.model.repair import repair
from onnx_partition.model.shapes import infer_types
from onnx_partition.model.sizes import measure
from onnx_partition.model.walk import all_nodes
from tests.model.running import save_external, weighted
from tests.model.test_sizes import CHAINS, CONTRIB

MODELS = [weighted(260), *CHAINS.values(), *CONTRIB.values()]
SEEDED = settings(derandomize=True, max_examples=100, deadline=None)
EDITS = st.lists(
    st.tuples(st.integers(0, 9999), st.integers(0, 1), st.binary(max_size=2)), min_size=1, max_size=3
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_external(tmp_path_factory.mktemp("fuzz") / "external.onnx").parent


def exercise(folder: Path, data: bytes) -> bool:
    """Whether the bytes were read as a model."""
    (folder / "m.onnx").write_bytes(data)
    try:
        model = read_model(folder / "m.onnx")
    except InputError as error:
        assert "\n" not in str(error)
        return False
    sizes = measure(model.proto)
    assert sizes.exact.keys() == sizes.nominal.keys()
    assert all(node_flops(node, sizes.nominal) >= 0 for node in all_nodes(model.proto.graph))
    infer_types(model.proto)
    repair(model.proto)
    save_model(model, folder / "out.onnx")
    assert len(read_model(folder / "out.onnx").proto.graph.node) == len(model.proto.graph.node)
    return True


def edited(data, edits):
    data = bytearray(data)
    for position, keeps_length, new in edits:
        position %= len(data)
        data[position : position + (len(new) if keeps_length else 1)] = new
    return bytes(data)


def test_the_seeds_are_read(folder):
    assert all(exercise(folder, model.SerializeToString()) for model in MODELS)


@SEEDED
@given(st.sampled_from(range(len(MODELS))), EDITS)
def test_damaged_binary(folder, index, edits):
    exercise(folder, edited(MODELS[index].SerializeToString(), edits))


@SEEDED
@given(EDITS)
def test_damaged_references(folder, edits):
    exercise(folder, edited((folder / "external.onnx").read_bytes(), edits))


@SEEDED
@given(st.sampled_from(range(1, len(MODELS))), EDITS)
def test_damaged_text(folder, index, edits):
    exercise(folder, edited(onnx.printer.to_text(MODELS[index]).encode(), edits))
