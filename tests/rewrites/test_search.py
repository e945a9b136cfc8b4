"""What the search promises, whatever the model. Placements on real providers are in tests/lab."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx_partition import rewrite
from onnx_partition.analysis.analysis import CPU
from onnx_partition.rewrites.catalogue import REWRITES
from tests.report.models import case
from tests.rewrites.drawing import parse, run
from tools.lab.cases.random_graphs import random_case

PROVIDERS = ("dml", "openvino:gpu", "cuda", "webgpu")
MODELS = sorted(Path(case("stft")).parent.glob("*.onnxtxt"))


def kept(model, provider="dml", **options):
    return [change.rewrite for change in rewrite(model, None, provider, check=False, **options).changes]


def heavy_on_cpu(analysis):
    return sum(node.provider == CPU and node.op_type in ("Conv", "MatMul", "Gemm") for node in analysis.nodes)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_it_is_never_worse_and_a_second_run_changes_nothing(provider):
    changed = 0
    for model in (*MODELS, *(random_case(0, index).model for index in range(4))):
        result = rewrite(model, None, provider, check=False)
        before, after = result.before, result.after
        assert not Counter(each.code for each in after.errors) - Counter(each.code for each in before.errors)
        if not before.errors:
            assert len(after.crossings) <= len(before.crossings)
            assert heavy_on_cpu(after) <= heavy_on_cpu(before)
        if result.changes:
            changed += 1
            assert kept(result.to_proto(), provider) == []
    assert changed


def test_a_replacement_that_adds_copies_is_not_kept(monkeypatch):
    def longer_detour(g, node):
        return g.op("Sum", g.op("Neg", g.op("Neg", g.op("Sum", *node.input))), 0)

    model = parse("(float[4] x) => (float[4] y) { a = Exp(x) s = Sum(a, x) y = Abs(s) }")
    assert kept(model, "webgpu") == ["variadic"]
    monkeypatch.setitem(REWRITES, "variadic", replace(REWRITES["variadic"], replace=longer_detour))
    assert kept(model, "webgpu") == []


def test_the_opset_stays_where_one_node_can_be_spelled_out():
    assert kept(case("isnan_guard"), "openvino") == ["isnan"]


def test_the_models_own_functions_are_reached():
    function = '<domain: "local", opset_import: ["" : 20]> Block (p) => (q) { q = Gelu(p) }'
    model = parse("(float[4] x) => (float[4] y) { a = Neg(x) b = local.Block(a) y = Neg(b) }", 20, function)
    for skip in ((), "opset"):
        result = rewrite(model, skip=skip)
        assert (len(result.before.crossings), len(result.after.crossings)) == (2, 0)
        assert result.check.status == "matches"


def test_a_newer_opset_and_ir_version_than_the_runtime_reads_are_lowered():
    model = parse("(float[4] x) => (float[4] y) { a = Log1p(x) y = Transpose(a) }", opset=29)
    model.ir_version = onnx.IR_VERSION
    result = rewrite(model, check=False)
    assert result.before.errors and not result.after.errors
    x = np.array([0, 1e-9, 1, 9], np.float32)
    np.testing.assert_allclose(run(result.to_proto(), {"x": x})[0], np.log1p(x), rtol=1e-6)


def nameless(model):
    for node in model.graph.node:
        node.name = ""


def long_domain(model):
    for holder in (*model.graph.node, model.opset_import[0]):
        holder.domain = "ai.onnx"


def constant_nodes(model):
    for tensor in model.graph.initializer:
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [tensor.name], value=tensor))
    del model.graph.initializer[:]


def weights_as_inputs(model):
    model.ir_version = 3
    for tensor in model.graph.initializer:
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        )


def out_of_order(model):
    model.graph.node.reverse()


def minus_one(model):
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1


def question_mark(model):
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "?"


@pytest.mark.parametrize(
    "untidy",
    [nameless, long_domain, constant_nodes, weights_as_inputs, out_of_order, minus_one, question_mark],
)
def test_an_untidy_model_is_rewritten_like_its_clean_twin(untidy):
    model = parse(
        """(float[n, 8] x) => (float[?, 4] y) <int64[2] s = {-1, 4}>
        { [n1] a = Neg(x) [n2] b = Gelu(a) [n3] c = Reshape <allowzero = 1> (b, s) [n4] y = Exp(c) }""",
        opset=20,
    )
    clean = kept(model)
    untidy(model)
    result = rewrite(model)
    assert [change.rewrite for change in result.changes] == clean != []
    assert (result.after.crossings, result.after.errors, result.check.status) == ((), (), "matches")


def test_a_model_that_onnx_runtime_rejects_is_left_alone():
    model = parse("(float[4] x, int64[4] i) => (float[4] y) { a = Sum(x, i) y = Gelu(a) }", opset=20)
    result = rewrite(model)
    assert (result.changes, result.after.errors[0].code) == ((), "invalid-model")


def test_a_replacement_keeps_the_nodes_metadata_and_where_it_can_its_name():
    model = parse(
        """(float[2, 4] x) => (float[4, 2] y) <int64[2] s = {-1, 2}>
        { [view] a = Reshape <allowzero = 1> (x, s) [act] y = Gelu(a) }""",
        opset=20,
    )
    for node in model.graph.node:
        node.metadata_props.add(key="layer_ann", value=node.name)
    view, *spelled = rewrite(model, check=False).to_proto().graph.node
    assert (view.name, view.metadata_props[0].value, list(view.attribute)) == ("view", "view", [])
    assert {(node.name.partition("/")[0], node.metadata_props[0].value) for node in spelled} == {
        ("act", "act")
    }


def test_a_rewrite_for_numbers_passes_over_strings():
    model = parse("(string[3, 3] x) => (string[3, 3] y) { y = Trilu(x) }")
    assert kept(model, "webgpu") == []


@pytest.mark.parametrize("shape", ["2, 3", "2, 3, 4"])
def test_a_rewrite_is_not_applied_to_what_a_newer_opset_puts_in_its_nodes_place(shape):
    """From opset 13 the first Hardmax ends in a Reshape. The second needs that opset, for CumSum."""
    model = parse(
        f"""(float[{shape}] x, float[2, 3] u) => (float[{shape}] y, float[2, 3] v)
        {{ a = Neg(x) b = Hardmax <axis = 0> (a) y = Neg(b) c = Neg(u) d = Hardmax(c) v = Neg(d) }}""",
        opset=8,
    )
    result = rewrite(model, None, "cuda")
    assert (result.after.crossings, result.check.status) == ((), "matches")
