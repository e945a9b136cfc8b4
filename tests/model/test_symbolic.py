import numpy as np

from onnx_partition.model.symbolic import infer_facts
from tests.model.running import parse


def test_the_head_size_is_constant_in_a_dynamic_model():
    facts = infer_facts(
        parse("""
        g (float[b,n,768] x) => (y) <int64[2] tail = {12, -1}> {
            lead = Shape<end=2>(x)  target = Concat<axis=0>(lead, tail)  heads = Reshape(x, target)
            size = Shape<start=-1>(heads)  real = Cast<to=1>(size)  y = Sqrt(real)
        }""")
    )
    assert facts.values("target") == ("b", "n", 12, -1)
    assert facts.constant("target") is None
    np.testing.assert_array_equal(facts.constant("y"), np.float32([8]), strict=True)


def test_a_default_that_can_be_overridden_is_no_constant():
    model = parse("g (int64[1] k = {3}) => (y) { y = ConstantOfShape(k) }")
    assert infer_facts(model).constant("k") is None
    model.ir_version = 3
    assert infer_facts(model).type("y").shape == (3,)


def test_declared_shapes_are_not_trusted():
    facts = infer_facts(
        parse("g (float[n] x) => (float[n] y) <float[n] c> { c = local.Custom(x) y = Relu(c) }")
    )
    assert facts.type("y").name == "float"
    assert not facts.same_shape("x", "y")


def test_unnamed_dimensions_are_distinct_but_followed():
    facts = infer_facts(
        parse("g (float[?] a, float[?] b, float[None] c, float[None] d) => (y) { y = Relu(a) }")
    )
    assert facts.same_shape("a", "y")
    assert not facts.same_shape("a", "b")
    assert not facts.same_shape("c", "d")


def test_an_empty_cache_is_allowed_for():
    facts = infer_facts(
        parse("""g (float[past] x) => (y) <int64[2] k = {0, -1}> { s = Shape(x) y = Equal(s, k) }""")
    )
    is_empty, is_negative = facts.values("y")
    assert isinstance(is_empty, str)
    assert is_negative is False


def test_a_name_in_both_branches_keeps_only_what_both_share():
    facts = infer_facts(
        parse("""
        g (bool c) => (y) { y = If(c) <
            then_branch = a () => (int64[] t) { t = Constant<value_ints=[1]>() },
            else_branch = b () => (int64[] t) { t = Constant<value_ints=[2]>() }> }""")
    )
    assert facts.type("t").shape == (1,)
    assert facts.constant("t") is None
    assert facts.constant("y") is None
