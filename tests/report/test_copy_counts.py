"""A report gives one count of copies, and every command gives the same."""

import json
import re

import pytest

from onnx_partition.cli.main import main
from tests.report.models import case, many_causes

# When it captures a graph, WebGPU takes the Unsqueeze, and that session has more copies than this one.
CAPTURED = """<ir_version: 10, opset_import: ["" : 18]>
    g (float[n,3,3] x) => (float[n] y, float[?] z) <int64 first = {0}, int64[1] axes = {0}, int64[1] k = {9}>
    { a = Neg(x) d = Det(a) y = Neg(d)
      s = Shape(x) g = Gather(s, first) u = Unsqueeze(g, axes) m = Mul(u, k) z = Reshape(a, m) }"""


@pytest.fixture
def told(capsys):
    def run(*arguments):
        assert main(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    return run


def captured(folder):
    (path := folder / "captured.onnxtxt").write_text(CAPTURED)
    return path


def looped(folder):
    """Some of its copies are made once, and some in each iteration."""
    return case("loop")


@pytest.mark.parametrize(("make", "provider"), [(captured, "webgpu"), (looped, "dml"), (many_causes, "dml")])
def test_analyze_gives_one_count(told, tmp_path, make, provider):
    command = "analyze", make(tmp_path), "-p", provider
    count, text = json.loads(told(*command, "--json"))["summary"]["crossings"], told(*command)
    totals = re.findall(r"(\d+) cop(?:ies|y nodes? rule)", " ".join(re.sub(r"cost: .*", "", text).split()))
    assert "graph-capture" in text and totals == [str(count)]
    assert re.search(r"^Copies: (\d+)", text, re.M)[1] == str(count)
    assert ("which adds some" in " ".join(text.split())) == (make is captured)
    rows = re.findall(r"to [CG]PU.* (?:copy node|nested graph) ", text)
    assert len(rows) + sum(map(int, re.findall(r"^  and (\d+) more$", text, re.M))) == count


def test_the_other_commands_give_that_count(told, tmp_path):
    model = case("loop")
    count = json.loads(told("analyze", model, "--json"))["summary"]["crossings"]
    rewritten = told("rewrite", model, "-o", tmp_path / "out.onnx", "--no-check")
    assert re.search(rf"^  copies +{count} ", rewritten, re.M) and f" {count} copies before" in rewritten
    staged = told("split", model, "-o", tmp_path / "out", "--no-check", "--objective", "copies")
    assert re.search(rf"default +1 +{count} ", staged)
    assert "on the device, no plan copies less." in " ".join(staged.split())
    assert re.search(rf"DirectML 1.24 +\S+ +{count} ", told("compare", model, "-p", "dml", "--quick"))
