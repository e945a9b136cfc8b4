"""Splits small models, and runs the result against the original with no help from the product's check."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from onnx_partition import Pipeline, split

MODELS = Path(__file__).parents[2] / "testmodels"
# Det has no kernel on any device.
ISLAND = "(float[4,3,3] x) => (float[4] y) { a = Relu(x) d = Det(a) y = Neg(d) }"
HEAVY_ENDS = """(float[512,512] x) => (float[512,512] y) <int64[3] s = {65536, 2, 2}, int64[2] t = {128, 512},
    int64[2] r = {4, 1}> {
    [first] a = MatMul(x, x) b = Reshape(a, s) d = Det(b) e = Reshape(d, t) f = Tile(e, r)
    [second] y = MatMul(f, x) }"""


def parse(text, opset=18):
    imports = f'["" : {opset}, "ai.onnx.ml" : 3, "local" : 1]'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> g {text}")


def quick_split(model, folder, providers="dml", **options):
    return split(parse(model) if isinstance(model, str) else model, folder, providers, check=False, **options)


def layout(result):
    """Each stage's provider and operators, as in `dml: Relu Neg`."""
    return [
        f"{stage.provider.key}: {' '.join(node.op_type for node in stage.proto.graph.node)}"
        for stage in result.plan.stages
    ]


def random_floats(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def assert_same_results(proto, folder, feeds):
    for path in folder.glob("*.onnx"):
        onnx.checker.check_model(path)
    expected = ort.InferenceSession(proto.SerializeToString()).run(None, feeds)
    with Pipeline(folder, allow_cpu=True) as pipeline:
        np.testing.assert_equal(pipeline.run(None, feeds), expected)
