import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from onnx_partition.model.inference import expressions
from onnx_partition.model.inference.expressions import at_least, broadcast, dimension, maximum, minimum
from tests.model.running import evaluate

A, B = dimension("a"), dimension("b")
OPERATIONS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "//": (operator.floordiv, operator.floordiv),
    "min": (minimum, min),
    "max": (maximum, max),
}
TREES = st.recursive(
    st.sampled_from(["a", "b"]) | st.integers(-4, 9),
    lambda inner: (
        st.tuples(st.sampled_from(["+", "-", "*", "min", "max"]), inner, inner)
        | st.tuples(st.just("//"), inner, st.integers(1, 6))
    ),
    max_leaves=6,
)


def compute(tree, leaves, side):
    if not isinstance(tree, tuple):
        return leaves.get(tree, tree)
    return OPERATIONS[tree[0]][side](compute(tree[1], leaves, side), compute(tree[2], leaves, side))


@settings(derandomize=True, max_examples=400, deadline=None)
@given(TREES)
def test_the_normal_form_keeps_the_value_and_bounds_it(tree):
    symbolic = compute(tree, {"a": A, "b": B}, 0)
    low = expressions.lower_bound(symbolic)
    for a, b in ((0, 0), (0, 5), (1, 2), (7, 3), (13, 40)):
        value = compute(tree, {"a": a, "b": b}, 1)
        assert low is None or low <= value
        assert "#" in str(symbolic) or evaluate(str(symbolic), {"a": a, "b": b}) == value


def test_equal_sizes_are_seen_to_be_equal():
    assert (A + B) * 2 - B == B + 2 * A
    assert (A * B * 12) // (B * 4) == 3 * A
    assert ((A + 1) // 2 + 1) // 2 == (A + 3) // 4
    assert (2 * A + 1) // 2 == A
    assert broadcast(A, broadcast(B, A)) == broadcast(A, B)
    assert broadcast(minimum(A, 512), A) == A


def test_a_dimension_may_be_zero():
    assert at_least(A, 0)
    assert not at_least(A, 1)


def test_a_name_cannot_pass_for_an_expression():
    assert dimension("a + b") != A + B


def test_repeated_squaring_stays_small():
    size = A + B
    for _ in range(300):
        size = maximum(size * size, size + 3)
    assert len(str(size)) < 500
