import json
from pathlib import Path

import pytest

from onnx_partition.api import compare as api
from onnx_partition.cli.main import main
from tests.report.models import CONV21, CONV22, case


@pytest.fixture
def compare(capsys):
    def run(*arguments, status=0):
        assert main(["compare", *map(str, arguments)]) == status
        return "".join(capsys.readouterr())

    return run


@pytest.fixture
def rows(compare):
    return lambda *arguments: json.loads(compare(*arguments, "--json"))["rows"]


def test_one_table_holds_every_model_and_provider(compare):
    lines = compare(CONV22, case("reshape_allowzero")).splitlines()
    directml = [line.split()[2:] for line in lines if line.startswith(" DirectML")]
    assert directml[0] == ["none", "2", "1.0", "kB", "3", "21", "-", "0/1"]
    assert (directml[1][0], directml[1][-1]) == ("fails", "0/1")
    assert sum(line.startswith(" CUDA") for line in lines) == 2
    assert max(map(len, lines)) <= 80


def test_releases_are_rows_and_each_stands_once(rows):
    found = rows(CONV22, "-p", "cuda,webgpu", "--ort", "1.23,1.24", "--quick")
    assert [(row["provider"], row["release"], row["summary"]["crossings"]) for row in found] == [
        ("cuda", "1.23", 2),
        ("cuda", "1.24", 0),
        ("webgpu", "1.32", 0),
    ]
    assert {row["rewritten"] for row in found} == {None}
    assert len(rows(CONV21, "-p", "dml", "--ort", "all", "--quick")) >= 5


@pytest.mark.parametrize(("name", "opset"), [("conv_opset21", 21), ("scatter18", 17), ("gridsample20", 19)])
def test_the_safe_opset_is_the_last_with_every_kernel(rows, name, opset):
    assert rows(case(name), "-p", "dml", "--quick")[0]["safe_opset"] == opset


def test_fixed_shapes_are_tried_only_where_some_are_free(rows):
    free, static = rows(case("shape_scale"), CONV21, "-p", "dml")
    assert (free["summary"]["crossings"], free["fixed"]["crossings"], static["fixed"]) == (1, 0, None)


def test_a_capability_applies_to_the_providers_that_have_it(rows, compare):
    found = rows(case("double_math"), "-p", "dml,cuda", "--without", "float64", "--quick")
    assert [row["summary"]["crossings"] for row in found] == [2, 0]
    assert "'wings'" in compare(CONV21, "--without", "wings", status=2)


def test_markdown_names_the_model_in_each_row(compare):
    assert "conv\\_opset22.onnxtxt | DirectML 1.24 | none | 2 |" in compare(CONV22, "--format", "markdown")


def test_progress_counts_models_and_targets():
    told, model = [], Path(__file__).parents[2] / "testmodels/cpu_island.onnxtxt"
    api.compare([model, model], api.each_target(["dml", "cuda"], [], {}), False, told.append)
    assert [line.partition(":")[0] for line in told] == [f"Comparing, step {n} of 4" for n in (1, 2, 3, 4)]
