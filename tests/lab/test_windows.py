"""The commands in Windows Python, beside the real DirectML."""

import json
from pathlib import Path

import pytest

from tests.report.models import hostile

pytestmark = pytest.mark.lab
MODELS = Path(__file__).parents[2] / "testmodels"
MODEL = MODELS / "conv_opset22.onnxtxt"


@pytest.fixture
def partition(run_product):
    def run(*arguments):
        done = run_product("dml", *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_analyze_gives_the_real_copies(partition, observe):
    report = json.loads(partition("analyze", MODEL, "--providers", "dml", "--json"))
    copied = {copy["tensor"] for copy in report["copies"] if copy["kind"] == "memcpy"}
    assert copied == {copy["tensor"] for copy in observe(MODEL, "dml").copies} != set()


def test_rewrite_cures_them(partition, observe, tmp_path):
    cured = tmp_path / "cured model.onnx"
    assert "Matches the original" in partition("rewrite", MODEL, "-o", cured)
    seen = observe(cured, "dml")
    assert (seen.error, seen.copies, seen.cpu_nodes) == (None, [], [])


def test_split_writes_stages_that_run(partition, tmp_path):
    partition("split", MODEL, "-o", tmp_path / "stages", "--placement", "ort")
    stages = json.loads((tmp_path / "stages/pipeline.json").read_text())["stages"]
    assert [stage["provider"][:3] for stage in stages] == ["Dml", "CPU", "Dml"]
    assert "y" in partition("run", tmp_path / "stages")


def test_compare_and_rules_print_tables(partition):
    assert "DirectML" in partition("compare", MODEL)
    assert "not 22" in partition("rules", "Conv")


def test_a_cp1252_pipe_gets_any_name_as_text(run_product, tmp_path):
    model = hostile(tmp_path).rename(tmp_path / "модель.onnx")
    page = tmp_path / "страница.html"
    done = run_product("dml", "analyze", model, "--all", "--html", page, env={"PYTHONIOENCODING": "cp1252"})
    assert done.returncode == 0, done.stderr
    assert "\\u6a21" in done.stdout and "\x1b" not in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 80
    assert "модель.onnx" in page.read_text(encoding="utf-8")
