"""Cutting nodes out of a model, to see whether it loads without them."""

import onnx

from onnx_partition.model.dims import fix_dims, free_dims
from onnx_partition.observe.cutting import known_types, without_nodes


def test_a_cut_brings_back_no_size_that_was_fixed():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 18]>
        g (float[n] x) => (float[n] y) <float[n] flat>
        { s = Shape(x) t = Abs(s) flat = Reshape(x, t) y = Neg(flat) }
    """)
    fixed = fix_dims(model, {"n": 3})
    assert free_dims(without_nodes(fixed, ["flat"], known_types(fixed))) == ()
