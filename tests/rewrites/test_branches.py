"""Fixing sizes leaves no branch that ONNX Runtime would refuse at those sizes."""

import numpy as np
import onnxruntime
import pytest

from onnx_partition import CheckError, rewrite
from onnx_partition.model.dims import fix_dims
from tests.rewrites.drawing import parse

SQUEEZED = """
    s = Shape(f) n = Gather(s, last) single = Equal(n, one)
    v = If(single) <
        then_branch = t () => (p) { p = Squeeze(f, axes) }, else_branch = e () => (p) { p = Identity(f) }>
    step = Unsqueeze(v, first) {name} = RNN <hidden_size = 1> (step, w, r)
"""
"""As PyTorch exports `squeeze(-1)` before a recurrent layer, which then runs only on a last size of 1."""


def by_rate():
    """Each rate has a stride of its own, so that a length of 4 suits the fast one and 2 the slow."""

    def branch(name, stride):
        pooled = f"f = MaxPool <kernel_shape = [1], strides = [{stride}]> (x)"
        return f"{name}_branch () => ({name}) {{ {pooled} {SQUEEZED.replace('{name}', name)} }}"

    signature = """(float[1, 2, length] x, int64 rate) => (float[1, 1, 1, 1] y)
        <int64 last = {-1}, int64 one = {1}, int64[1] axes = {-1}, int64[1] first = {0}, int64 high = {16000},
        float[1, 1, 2] w = {0.5, -0.25}, float[1, 1, 1] r = {1}>"""
    choice = f"If(is_high) <then_branch = {branch('fast', 4)}, else_branch = {branch('slow', 2)}>"
    return parse(f"{signature} {{ is_high = Equal(rate, high) y = {choice} }}", 16)


def deployed(model, **feeds):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0]


@pytest.mark.parametrize(("length", "rates", "ifs_left"), [(4, [16000], 0), (2, [16000, 8000], 1)])
def test_the_result_loads_at_the_default_level_and_keeps_every_branch_that_can_run(length, rates, ifs_left):
    result = rewrite(by_rate(), None, "cuda", dims={"length": length}, only="inline-if")
    written, x = result.to_proto(), np.arange(2 * length, dtype=np.float32).reshape(1, 2, -1) / 4 + 1
    assert sum(node.op_type == "If" for node in written.graph.node) == ifs_left
    assert ("always takes its then_branch" in "".join(change.detail for change in result.changes)) != ifs_left
    for rate in map(np.array, rates):
        np.testing.assert_allclose(deployed(written, x=x, rate=rate), deployed(by_rate(), x=x, rate=rate))


def test_the_sizes_alone_would_keep_it_from_loading():
    with pytest.raises(Exception, match="ShapeInferenceError"):
        deployed(fix_dims(by_rate(), {"length": 4}))
    with pytest.raises(CheckError, match=r"does not load.*inline-if"):
        rewrite(by_rate(), None, "cuda", dims={"length": 4}, skip="inline-if", check=False)


def test_sizes_at_which_no_branch_runs_are_refused(tmp_path):
    with pytest.raises(CheckError, match=r"length=9 the model does not load.*check the sizes"):
        rewrite(by_rate(), tmp_path / "out.onnx", "cuda", dims={"length": 9}, check=False)
    assert not list(tmp_path.iterdir())


def squeezed_then(text):
    return parse(
        f"""(float[1, 2, length] f) => (y)
        <int64 last = {{-1}}, int64 one = {{1}}, int64[1] axes = {{-1}}, int64[1] first = {{0}},
        float[1, 1, 2] w = {{0.5, -0.25}}, float[1, 1, 1] r = {{1}}> {{ {text} }}""",
        16,
    )


def test_a_branch_is_dropped_where_its_rank_could_not_run():
    model, f = squeezed_then(SQUEEZED.replace("{name}", "y")), np.ones((1, 2, 1), np.float32)
    written = rewrite(model, None, "openvino", only="viable-branch", everywhere=True).to_proto()
    assert "If" not in [node.op_type for node in written.graph.node]
    np.testing.assert_allclose(deployed(written, f=f), np.tanh([[[[0.25]]]]), rtol=1e-6)
    with pytest.raises(Exception, match="3 dimensions"):
        deployed(model, f=np.ones((1, 2, 2), np.float32))


def test_both_branches_stay_where_both_can_run():
    model = squeezed_then(SQUEEZED.partition("step =")[0] + "y = Neg(v)")
    assert not rewrite(model, None, "openvino", only="viable-branch", everywhere=True).changes


def test_an_if_that_fixed_sizes_decide_is_no_case_for_the_viable_branch():
    model = parse(
        """(float[1, 2, 1] f) => (float[?, ?] v) <int64 last = {-1}, int64 one = {1}, int64[1] axes = {-1}> {
        s = Shape(f) n = Gather(s, last) single = Equal(n, one) v = If(single) <
        then_branch = t () => (p) { p = Squeeze(f, axes) }, else_branch = e () => (q) { q = Neg(f) }> }""",
        16,
    )
    result = rewrite(model, None, "cuda", only="viable-branch", everywhere=True)
    assert not result.changes and not any("bug" in note for note in result.after.notes)
