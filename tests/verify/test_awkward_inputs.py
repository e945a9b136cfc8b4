"""Each kind of wrong result that ordinary inputs let through, as a pair of small models."""

import pytest

from onnx_partition.verify.checker import Checker
from tests.pipeline.chains import write_chain
from tests.verify.pairs import checks, model

MASKED = (
    "(float[b, 4, s] x, float[b, 1, s] {0}) => (float[b, 4, s] y) <float low = {{-9e3}}, float zero = {{0}}>"
)
PADDED = (
    "(float[b, s] x, int64[b, s] attention_mask) => (float[b, ?] y) <int64[1] one = {1}, int64[1] z = {0}>"
)
WEIGHED = "m = Cast<to = 1>(attention_mask) p = Mul(x, m)"
BRANCHES = """y = If(c) <then_branch = t () => (float[4] u) {{ u = {}(x) }},
    else_branch = e () => (float[4] v) {{ v = Abs(x) }}>"""

PAIRS = {
    "an empty batch": (
        "(float[n, 2, 3] x) => (float[n, 6] y) <int64[2] s = {0, -1}>",
        "y = Flatten(x)",
        "y = Reshape(x, s)",
        "x [0, 2, 3]",
    ),
    "a size of 1": (
        "(float[3, n, 1] x) => (float[3, n] y) <int64[1] last = {2}, int64[2] turn = {1, 0}>",
        "y = Squeeze(x, last)",
        "a = Squeeze(x) t = Transpose(a) b = Transpose(t) y = Identity(b)",
        "x [3, 1, 1]",
    ),
    "an odd size": (
        "(float[1, 2, h, w] x) => (float[1, 2, ?, ?] y)",
        "y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(x)",
        "y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)",
        "x [1, 2, 7, 9]",
    ),
    "unnamed dimensions": (
        "(float[2, ?] q, float[2, ?] k) => (float[2, ?] y)",
        "s = Shape(k) c = ConstantOfShape(s) y = Concat<axis = 1>(q, c)",
        "s = Shape(q) c = ConstantOfShape(s) y = Concat<axis = 1>(q, c)",
        "the sizes q",
    ),
    "dimensions that share a name": (
        "(float[2, n] a, float[2, n] b) => (float[2, n] y)",
        "s = Size(b) f = Cast<to = 1>(s) y = Div(a, f)",
        "s = Size(a) f = Cast<to = 1>(s) y = Div(a, f)",
        "the sizes a",
    ),
    "padding on the left": (
        PADDED,
        f"{WEIGHED} y = Slice(p, z, one, one)",
        "y = Slice(x, z, one, one)",
        "padding on the left",
    ),
    "a fully masked row": (
        PADDED.replace("b, s", "2, 6"),
        "m = Cast<to = 1>(attention_mask) any = ReduceMax(m, one) y = Mul(x, any)",
        "y = Identity(x)",
        "a fully masked row",
    ),
    "an additive mask, known by its use": (
        MASKED.format("bias"),
        "a = Add(x, bias) y = Softmax(a)",
        "b = Max(bias, low) a = Add(x, b) y = Softmax(a)",
        "a fully masked row, as the lowest float",
    ),
    "an integer's limit": (
        "(int64[n] x) => (int64[n] y)",
        "y = Abs(x)",
        "a = Cast<to = 6>(x) b = Abs(a) y = Cast<to = 7>(b)",
        "integers near their limits",
    ),
    "a constant that is compared with": (
        "(int64[n] x) => (int64[n] y) <int64 pad = {50256}, int64 big = {9223372036854775807}>",
        "e = Equal(x, pad) y = Where(e, big, x)",
        "e = Equal(x, pad) n = Neg(big) y = Where(e, n, x)",
        "the constants that the model compares with",
    ),
    "nothing detected": (
        "(float[1, 9, 4] boxes, float[1, 1, 9] scores) => (int64[?, 3] y)"
        " <int64 most = {5}, float t = {0.1}>",
        "y = NonMaxSuppression(boxes, scores, most, t, t)",
        "k = NonMaxSuppression(boxes, scores, most, t, t) f = Flatten<axis = 0>(k)"
        " s = Shape(k) y = Reshape(f, s)",
        "fails where the original runs",
    ),
    "an overflow": (
        "(float[32] x) => (float[32] y) <float one = {1}>",
        "y = Softplus(x)",
        "e = Exp(x) a = Add(e, one) y = Log(a)",
        "values up to 300",
    ),
    "a NaN that the model looks for": (
        "(float[8] x) => (float[8] y) <float zero = {0}>",
        "c = IsNaN(x) y = Where(c, zero, x)",
        "y = Identity(x)",
        "NaN and infinities",
    ),
    "a tie": (
        "(float[32] x) => (float[32] y) <float half = {0.5}>",
        "y = Round(x)",
        "a = Add(x, half) y = Floor(a)",
        "halves and ties",
    ),
    "a float16 overflow, which the CPU provider hides": (
        "(float16[32] x) => (float16[32] y)",
        "y = Abs(x)",
        "a = Mul(x, x) y = Sqrt(a)",
        "values up to 300",
    ),
    "two switches that differ": (
        "(float[4] x, bool p, bool q) => (float[4] y)",
        "c = Xor(p, q) " + BRANCHES.format("Neg"),
        "c = Xor(p, q) " + BRANCHES.format("Relu"),
        "with p=True",
    ),
    "an input with a default": (
        "(float[4] x, float[1] gain) => (float[4] y) <float[1] gain = {2}>",
        "y = Mul(x, gain)",
        "y = Add(x, x)",
        "inputs that have a default",
    ),
}


@pytest.mark.parametrize(("head", "original", "wrong", "told"), PAIRS.values(), ids=PAIRS)
def test_generated_inputs_find(head, original, wrong, told):
    same, check = checks(head, original, original, wrong)
    assert (same.status, same.notes, check.status) == ("matches", (), "differs"), check.reason
    assert told in check.reason


def test_a_default_that_is_baked_into_a_stage_is_found(tmp_path):
    head = "(float[n, 4] x, int64[3] to) => (float[?] y) <int64[3] to = {-1, 2, 2}>"
    first = (
        "(float[n, 4] x, int64[3] to) => (float[?, ?, ?] r) <int64[3] to = {-1, 2, 2}> { r = Reshape(x, to) }"
    )
    with Checker(model(f"{head} {{ r = Reshape(x, to) y = Det(r) }}")) as checker:
        for shape, status in (("?, ?, ?", "matches"), ("?, 2, 2", "differs")):
            last = f"(float[{shape}] r) => (float[?] y) {{ y = Det(r) }}"
            assert checker.check_pipeline(write_chain(tmp_path, f"{head} {{}}", first, last)).status == status


@pytest.mark.parametrize(
    ("head", "original", "right"),
    [
        (  # Far on the negative side, nothing is left of the result but rounding.
            "(float[8] x) => (float[8] y) <float one = {1}>",
            "n = Neg(x) e = Exp(n) d = Add(e, one) y = Reciprocal(d)",
            "y = Sigmoid(x)",
        ),
        (  # The sine of a large number amplifies its last bit.
            "(float[64] x) => (float[64] y) <float k = {0.03}, float r = {33.333332}>",
            "a = Div(x, k) y = Sin(a)",
            "b = Mul(x, r) y = Sin(b)",
        ),
        (  # The original overflows float16, and the result does not.
            "(float16[32] x) => (float16[32] y)",
            "a = Mul(x, x) b = Sqrt(a) y = Div(x, b)",
            "y = Sign(x)",
        ),
    ],
    ids=["vanishing", "amplified", "finer"],
)
def test_rounding_on_awkward_inputs_is_no_fault(head, original, right):
    (check,) = checks(head, original, right)
    assert check.status == "matches", check.reason


def test_an_input_that_sets_a_size_gets_no_extreme_value():
    head = "(int64[1] count, int64[8] x) => (int64[?] y)"
    with Checker(tiled := model(f"{head} {{ y = Tile(x, count) }}")) as checker:
        assert checker.check_model(tiled).status == "matches"
        fed = [sample.feeds for sample in checker._reference.samples]
    assert max(feeds["count"].max() for feeds in fed) < 10 < 2**62 < max(feeds["x"].max() for feeds in fed)


def test_what_the_original_leaves_uninitialised_is_no_fault():
    # Concat does not hold an empty input to the others' sizes, and then fills only a part of its result.
    head = "(float[n, 7] a, float[m, 7] b) => (float[?, 14] y)"
    (check,) = checks(head, "y = Concat<axis = 1>(a, b)", "c = Neg(b) d = Neg(c) y = Concat<axis = 1>(a, d)")
    assert check.status == "matches", check.reason


def test_a_mask_that_does_not_fit_the_queries_is_not_fed():
    head = "(float[1, 2, s, 4] q, float[1, 2, t, 4] k, float[1, 1, s, t] mask) => (float[1, 2, s, 4] y)"
    with Checker(attention := model(f"{head} {{ y = Attention(q, k, k, mask) }}", 23)) as checker:
        assert checker.check_model(attention).status == "matches"
        assert all(feeds["mask"].shape[2] in (1, feeds["q"].shape[2]) for feeds in checker._reference.feeds)
