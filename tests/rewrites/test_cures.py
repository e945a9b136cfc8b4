"""The cure that `analyze` names for a hazard."""

import onnx
import pytest

from onnx_partition import analyze


@pytest.mark.parametrize(
    ("graph", "cure"),
    [
        (
            """(float[1,4,16] q) => (y)
            { y = com.microsoft.MultiHeadAttention <num_heads = 2, unidirectional = 1> (q, q, q) }""",
            "fused-attention",
        ),
        ("(float[2,1,2,1,3] x) => (y, s, z) { y, s, z = DynamicQuantizeLinear(x) }", "function-body"),
    ],
    ids=["another domain", "an exact cure before a lossy one"],
)
def test_a_hazard_names_its_cure(graph, cure):
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 19, "com.microsoft" : 1]> g {graph}'
    )
    assert [hazard.rewrite for hazard in analyze(model, "dml").errors] == [cure]
