import json

import numpy as np
import pytest

from onnx_partition.errors import InputError
from onnx_partition.model.io.files import Model
from onnx_partition.verify.checker import Checker
from onnx_partition.verify.deployment import UNOPTIMIZED
from tests.pipeline.chains import parse, write_chain
from tests.verify.pairs import checks

IO = "(float[n, 64] x) => (float[n, 64] y)"
NUMBERS = {"two": 2, "third": 1 / 3, "three": 3, "huge": 1e7, "near": 1.001}
CONSTANTS = "<" + ", ".join(f"float {name} = {{{number}}}" for name, number in NUMBERS.items()) + ">"


def model(body, signature=IO):
    return Model(parse(f"{signature} {CONSTANTS} {{ {body} }}"))


def stage(source, result, body):
    return f"(float[n, 64] {source}) => (float[n, 64] {result}) {CONSTANTS} {{ {body} }}"


def test_a_rewrite_matches_or_names_the_first_wrong_tensor():
    with Checker(model("a = Add(x, x) y = Abs(a)")) as checker:
        good = checker.check_model(model("a = Mul(x, two) y = Abs(a)"), ["a", "absent"])
        assert (good.status, good.error, good.compared) == ("matches", 0, 2)
        hidden = model("b = Neg(x) a = Mul(b, two) y = Abs(a)")
        assert checker.check_model(hidden).status == "matches"
        assert checker.check_model(hidden, ["a"]).tensor == "a"
        off = checker.check_model(model("a = Mul(x, two) b = Abs(a) y = Mul(b, near)"))
        assert (off.status, off.error, off.piecewise) == ("differs", pytest.approx(1e-3, rel=0.01), False)
        assert checker.check_model(model("y = Add(x, x)")).status == "differs"  # Right for positive inputs.
        one_size = model("a = Add(x, x) y = Abs(a)", "(float[1, 64] x) => (float[1, 64] y)")
        assert "fails where the original runs" in checker.check_model(one_size).reason
        retyped = model(
            "a = Add(x, x) b = Abs(a) y = Cast<to = 11>(b)", "(float[n, 64] x) => (double[n, 64] y)"
        )
        wrong_type = checker.check_model(retyped)
        assert "type float64" in wrong_type.reason
        assert json.dumps(wrong_type.to_dict(), allow_nan=False)


def test_the_tolerance_is_the_callers():
    with Checker(model("y = Identity(x)"), tolerance=0.01, dims={"n": 5}) as checker:
        assert checker.check_model(model("y = Mul(x, near)")).status == "matches"
        assert checker.feeds()["x"].shape == (5, 64)
    with pytest.raises(InputError, match="tolerance"):
        Checker(model("y = Identity(x)"), tolerance=-1)


@pytest.mark.parametrize("inputs", [None, {"x": np.ones((2, 64))}], ids=["generated", "given"])
def test_constant_outputs_are_not_checked_but_can_differ(inputs):
    with Checker(model("y = Sub(x, x)"), inputs=inputs) as checker:
        check = checker.check_model(model("y = Sub(x, x)"))
        assert (check.status, "do not vary" in check.reason) == ("not checked", True)
        assert checker.check_model(model("y = Neg(x)")).status == "differs"


def test_an_original_that_cannot_run_is_not_checked():
    unknown = model("y = custom.Mystery(x)")
    unknown.proto.opset_import.add(domain="custom", version=1)
    with Checker(unknown) as checker:
        check = checker.check_model(unknown)
    assert (check.status, "Mystery" in check.reason) == ("not checked", True)


def test_a_check_recovers_from_a_dead_child():
    same = model("y = Neg(x)")
    with Checker(same) as checker:
        checker._runner.engine(UNOPTIMIZED)._child.close()
        assert checker.check_model(same).status == "matches"


def test_random_operators_can_fail():
    noisy = "a = RandomNormalLike(x) b = RandomNormalLike(x) c = Sub(a, b) y = Add(c, x)"
    with Checker(model(noisy)) as checker:
        for body, status in (
            (noisy, "matches"),
            (noisy.replace("a = RandomNormalLike", "r = RandomNormalLike").replace("(a,", "(r,"), "matches"),
            (noisy.replace("a = RandomNormalLike", "a = RandomNormalLike<scale = 1.1>"), "differs"),
            (noisy.replace("b = RandomNormalLike(x)", "b = Identity(a)"), "differs"),
        ):
            assert checker.check_model(model(body)).status == status, body


AMPLIFIER = "b = Mul(a, huge) y = Sin(b)"


def test_an_unstable_model_is_checked_in_pieces_at_the_same_tolerance(tmp_path):
    with Checker(model(f"a = Div(x, three) {AMPLIFIER}")) as checker:
        for first, last, status in (
            ("a = Mul(x, third)", AMPLIFIER, "matches"),
            ("t = Mul(x, third) a = Mul(t, near)", AMPLIFIER, "differs"),
            ("a = Mul(x, third)", AMPLIFIER.replace("Sin", "Cos"), "differs"),
        ):
            folder = write_chain(tmp_path, IO, stage("x", "a", first), stage("a", "y", last))
            for check in (checker.check_model(model(f"{first} {last}")), checker.check_pipeline(folder)):
                assert (check.status, check.piecewise, check.tolerance) == (status, True, 1e-4)
                assert check.output_error > 0.1
                assert "amplifies rounding" in check.reason


def test_a_pipeline_is_compared_at_its_cuts(tmp_path):
    noise, last = "r = RandomUniformLike(x)", stage("a", "y", "y = Abs(a)")
    with Checker(model(f"{noise} a = Sub(x, r) y = Abs(a)")) as checker:
        good = write_chain(tmp_path, IO, ("dml", stage("x", "a", f"{noise} a = Sub(x, r)")), last)
        check = checker.check_pipeline(good)
        assert (check.status, check.compared, check.error) == ("matches", 2, 0)
        check = checker.check_pipeline(
            write_chain(tmp_path, IO, stage("x", "a", f"{noise} a = Sub(r, x)"), last)
        )
        assert (check.status, check.tensor, check.output_error) == ("differs", "a", 0)
        check = checker.check_pipeline(write_chain(tmp_path, IO, stage("x", "a", "a = MatMul(x, x)"), last))
        assert (check.status, "stage0.onnx" in check.reason) == ("differs", True)


def test_inputs_of_every_kind_are_generated():
    every = Model(
        parse(
            "(string[n] s, seq(float[2]) q, optional(float[2]) o, map(string, float) m, bool b)"
            " => (string[n] s1, seq(float[2]) q1, float[2] o1, float[1,2] m1, bool b1)"
            " { s1 = Identity(s) q1 = SequenceErase(q) o1 = OptionalGetElement(o) b1 = Not(b)"
            ' m1 = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(m) }'
        )
    )
    with Checker(every) as checker:
        check = checker.check_model(every)
    assert (check.status, check.compared) == ("matches", 5), check.reason


def test_types_that_numpy_lacks_are_compared():
    signature = "(bfloat16[8] x) => (bfloat16[8] y)"
    with Checker(model("y = Identity(x)", signature)) as checker:
        for operator, status in (("Identity", "matches"), ("Neg", "differs")):
            other = model(f"a = Cast<to = 1>(x) b = {operator}(a) y = Cast<to = 16>(b)", signature)
            assert checker.check_model(other).status == status


def test_weights_that_are_all_alike_are_seeded_so_that_a_fault_shows():
    def classifier(product):
        body = f"w = ConstantOfShape <value = float[1] {{0.02}}> (size) {product} y = Softmax(a)"
        return Model(parse(f"{IO} <int64[2] size = {{64, 64}}> {{ {body} }}"))

    with Checker(classifier("a = MatMul(x, w)")) as checker:
        same = checker.check_model(classifier("a = Gemm(x, w)"))
        assert (same.status, "seeded random" in same.reason) == ("matches", True)
        assert checker.check_model(classifier("a = Gemm <transB = 1> (x, w)")).status == "differs"


def test_a_check_counts_its_steps():
    told = []
    checks("(float[2] x) => (float[2] y)", "y = Relu(x)", "y = Relu(x)", progress=told.append)
    assert [line.partition(":")[0] for line in told] == [f"Checking, step {n} of 3" for n in (1, 2, 3)]
