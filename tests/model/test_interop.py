"""GraphSurgeon's Graph and onnx-ir's Model as models."""

import subprocess
import sys

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import onnx_ir
import pytest
from onnx import numpy_helper

from onnx_partition import InputError, analyze, rewrite, split
from tests.rewrites.drawing import parse, run

WEIGHT = np.random.default_rng(0).uniform(-0.1, 0.1, (32, 32)).astype(np.float32)
FEEDS = {"x": np.ones((2, 32), np.float32)}


def model():
    proto = parse("(float[2, 32] x) => (float[2, 32] y) { a = MatMul(x, w) b = Tan(a) y = Neg(b) }")
    proto.graph.initializer.append(numpy_helper.from_array(WEIGHT, "w"))
    return proto


@pytest.mark.parametrize(
    ("load", "save"), [(gs.import_onnx, gs.export_onnx), (onnx_ir.from_proto, onnx_ir.to_proto)]
)
def test_each_function_takes_it_like_the_proto_and_leaves_it_as_it_was(load, save, tmp_path):
    given = load(model())
    before = save(given)
    assert analyze(given, "cuda").to_dict() == analyze(model(), "cuda").to_dict()
    assert [change.rewrite for change in rewrite(given, None, "cuda", check=False).changes] == ["tan"]
    assert len(split(given, tmp_path, "cuda", placement="ort", check=False).plan.stages) == 3
    assert save(given) == before


def test_a_graph_built_by_hand_is_not_given_domains():
    x, y = (gs.Variable(name, np.float32, [4]) for name in "xy")
    graph = gs.Graph(
        [gs.Node("Gelu", inputs=[x], outputs=[y], domain="com.microsoft")], [x], [y], ir_version=10
    )
    assert [node.op_type for node in analyze(graph, "cuda").nodes] == ["Gelu"]
    assert graph.import_domains is None


def test_a_graph_that_cannot_be_saved_is_an_input_error():
    graph = gs.import_onnx(model())
    graph.outputs[0].dtype = None
    with pytest.raises(InputError, match=r"the Graph cannot be saved as ONNX.*dtype"):
        analyze(graph)


def test_external_weights_are_found_and_reach_graphsurgeon(tmp_path):
    onnx.save(model(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    graph = rewrite(onnx_ir.load(tmp_path / "m.onnx"), None, "cuda", check=False).to_graphsurgeon()
    (tmp_path / "m.data").unlink()
    assert "Tan" not in [node.op for node in graph.nodes]
    np.testing.assert_allclose(run(gs.export_onnx(graph), FEEDS), run(model(), FEEDS), atol=1e-6)


def test_weights_in_two_folders_are_refused(tmp_path):
    onnx.save(model(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    given = onnx_ir.load(tmp_path / "m.onnx")
    other = onnx_ir.ExternalTensor("m.data", 0, 4, onnx_ir.DataType.FLOAT, shape=onnx_ir.Shape([1]), name="v")
    given.graph.register_initializer(onnx_ir.Value(name="v", const_value=other))
    with pytest.raises(InputError, match="several folders"):
        analyze(given)


def test_neither_library_is_imported_unasked():
    code = "import sys; from onnx_partition import analyze, rewrite, split; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"onnx_graphsurgeon", "onnx_ir"} & set(loaded.split())
