"""A bug in a rewrite is told as ours, and never passes for a rewrite that does not apply."""

from dataclasses import replace

import pytest

from onnx_partition import analyze, rewrite
from onnx_partition.rewrites.catalogue import REWRITES
from onnx_partition.rewrites.nodes import RewriteBugError, require
from tests.rewrites.drawing import parse

MODEL = parse("(float[4] x) => (float[4] y) { a = Exp(x) b = Tan(a) c = Neg(b) d = Sinh(c) y = Abs(d) }")
BUGS = {
    "IndexError": lambda g, node: node.input[1],
    "alpha": lambda g, node: g.op("Sin", node.input[0], alpha=1),
    "inconsistent type": lambda g, node: g.op("Add", node.input[0], g.constant(1, "double")),
    "its replacement": lambda g, node: g.cast(node.input[0], "double"),
    "cycle": lambda g, node: g.op("Sin", "c"),
}


def with_tan(monkeypatch, function):
    monkeypatch.setitem(REWRITES, "tan", replace(REWRITES["tan"], replace=function))


@pytest.mark.parametrize("cause", BUGS)
def test_the_rewrite_is_left_out_and_the_others_go_on(cause, monkeypatch, buggy_rewrites):
    with_tan(monkeypatch, BUGS[cause])
    result = rewrite(MODEL, None, "cuda", check=False)
    assert [change.rewrite for change in result.changes] == ["hyperbolic"]
    for notes in (result.after.notes, analyze(MODEL, "cuda").notes):
        (note,) = [note for note in notes if "the rewrite tan was left out because of a bug in" in note]
        assert cause in note


def test_a_rewrite_of_the_whole_model_is_blamed_too(monkeypatch, buggy_rewrites):
    monkeypatch.setitem(
        REWRITES, "remove-unused", replace(REWRITES["remove-unused"], propose=lambda *_: 1 / 0)
    )
    result = rewrite(MODEL, None, "cuda", check=False)
    assert not result.after.crossings
    assert "remove-unused was left out because of a bug" in result.after.notes[0]


def test_a_rewrite_that_declines_gives_no_note(monkeypatch, buggy_rewrites):
    with_tan(monkeypatch, lambda g, node: require(False))
    assert not [note for note in rewrite(MODEL, None, "cuda", check=False).after.notes if "tan" in note]


def test_any_other_test_fails_on_such_a_bug(monkeypatch):
    with_tan(monkeypatch, BUGS["IndexError"])
    with pytest.raises(RewriteBugError):
        rewrite(MODEL, None, "cuda", check=False)


def test_progress_counts_the_steps():
    told = []
    rewrite(MODEL, None, "cuda", only="tan,hyperbolic", check=False, progress=told.append)
    assert told[:2] == ["Trying tan, step 1 of 3 in round 1", "Trying hyperbolic, step 2 of 3 in round 1"]
