"""Changed parts that no generated input reaches."""

from onnx_partition.verify.limits import Limits
from tests.verify.pairs import checks

HEAD = "(float[4] x) => (float[4] y) <float far = {1e9}, float zero = {0}, int64 none = {0}>"


def branch(result, condition, then, otherwise):
    return (
        f"{result} = If({condition}) <then_branch = t () => (float[4] {result}1) {{ {then} }},"
        f" else_branch = e () => (float[4] {result}2) {{ {otherwise} }}>"
    )


def nested(operator):
    inner = branch("y1", "rare", f"y11 = {operator}", "y12 = Abs(x)")
    return "s = ReduceSum<keepdims = 0>(x) rare = Greater(s, far) " + branch(
        "y", "rare", inner, "y2 = Neg(x)"
    )


def test_a_changed_branch_that_is_never_taken_is_forced():
    same, right, wrong = checks(
        HEAD, nested("Add(x, x)"), *map(nested, ["Add(x, x)", "Sum(x, x)", "Mul(x, x)"])
    )
    assert (same.status, "forced" in same.reason) == ("matches", False)
    assert (right.status, "forced" in right.reason) == ("matches", True)
    assert (wrong.status, "made to reach the then_branch" in wrong.reason) == ("differs", True)


def test_a_branch_that_the_inputs_take_is_not_forced():
    def model(operator):
        return "s = ReduceSum<keepdims = 0>(x) c = Less(s, zero) " + branch("y", "c", operator, "y2 = Neg(x)")

    (check,) = checks(HEAD, model("y1 = Add(x, x)"), model("y1 = Sum(x, x)"))
    assert (check.status, "reach" in check.reason) == ("matches", False)


def test_what_follows_an_empty_selection_is_checked_on_a_full_one():
    head = "(float[8] x) => (float[1, ?] y) <float far = {1e9}>"
    picked = "c = Greater(x, far) i = NonZero(c) p = Gather(x, i) y = "
    right, wrong = checks(head, f"{picked}Add(p, p)", f"{picked}Sum(p, p)", f"{picked}Mul(p, p)")
    assert (right.status, "forced" in right.reason, wrong.status) == ("matches", True, "differs")


def test_a_part_that_cannot_be_reached_is_named():
    def loop(operator):
        body = f"b (int64 i, bool c, float[4] v) => (bool d, float[4] w) {{ d = Not(c) w = {operator}(v) }}"
        return f"y = Loop(none, , x) <body = {body}>"

    (check,) = checks(HEAD, loop("Neg"), loop("Abs"))
    assert "not checked, since no input reaches it: the body of Loop 'y'" in check.reason


def test_a_branch_that_became_a_where_is_forced_by_its_condition():
    rare = "s = ReduceSum<keepdims = 0>(x) c = Greater(s, far) "
    selects = [f"{rare} a = {operator}(x, x) b = Neg(x) y = Where(c, a, b)" for operator in ("Add", "Mul")]
    right, wrong = checks(HEAD, rare + branch("y", "c", "y1 = Add(x, x)", "y2 = Neg(x)"), *selects)
    assert (right.status, "forced" in right.reason, wrong.status) == ("matches", True, "differs")


def test_a_part_that_there_is_no_time_for_is_named(monkeypatch):
    monkeypatch.setattr(Limits, "allow_more", lambda *_: False)
    (check,) = checks(HEAD, nested("Add(x, x)"), nested("Mul(x, x)"))
    assert "no time to force it; --no-check-limit" in check.reason
    assert "awkward input were left out" in check.notes[0]
