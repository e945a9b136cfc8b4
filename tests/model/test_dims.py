import pytest

from onnx_partition.errors import InputError
from onnx_partition.model.dims import fix_dims, free_dims, open_inputs
from onnx_partition.model.types import ValueType
from tests.model.running import parse

MODEL = parse("g (int64[batch,seq] ids, int64[batch,seq] mask, float[?,3] x, float[] z) => (float[seq] y) {}")


def shapes(model):
    return [ValueType.from_proto(value.type).shape for value in (*model.graph.input, *model.graph.output)]


def test_lists_what_is_free():
    assert (free_dims(MODEL), open_inputs(MODEL)) == (("batch", "seq"), ("x", "z"))


def test_a_dim_changes_inputs_only_and_not_the_original():
    assert shapes(fix_dims(MODEL, {"seq": 0})) == [("batch", 0), ("batch", 0), (None, 3), None, ("seq",)]
    assert free_dims(MODEL) == ("batch", "seq")


def test_a_shape_fixes_its_names_elsewhere():
    fixed = fix_dims(MODEL, shapes={"ids": (1, 9), "x": (4, 3), "z": ()})
    assert shapes(fixed) == [(1, 9), (1, 9), (4, 3), (), ("seq",)]


@pytest.mark.parametrize(
    ("dims", "given", "message"),
    [
        ({"len": 1}, {}, "no dimension 'len'; it has 'batch', 'seq'; .*'x', 'z' have no name"),
        ({"seq": -1}, {}, "whole number"),
        ({"seq": 2**63}, {}, "whole number"),
        ({"seq": "4"}, {}, "whole number"),
        ({}, {"w": (1,)}, "no tensor input 'w'; it has 'ids', 'mask', 'x', 'z'"),
        ({}, {"x": (1, 4)}, r"has the shape \[\?,3\], not \[1,4\]"),
        ({}, {"x": (1,)}, "has the shape"),
        ({}, {"x": 3}, "list of sizes"),
        ({"seq": 4}, {"ids": (1, 5)}, r"\[batch,4\], not \[1,5\]"),
    ],
)
def test_wrong_sizes_are_named(dims, given, message):
    with pytest.raises(InputError, match=message):
        fix_dims(MODEL, dims, given)
