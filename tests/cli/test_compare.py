import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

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


@pytest.fixture
def variants(tmp_path):
    """A product of matrices in float32, in float16 from end to end, and with coarsely rounded weights."""
    weights = np.random.default_rng(0).standard_normal((1024, 1024), np.float32)

    def save(name, element, nodes, **tensors):
        head = '<ir_version: 10, opset_import: ["" : 17]>'
        model = onnx.parser.parse_model(
            f"{head} m ({element}[2,1024] x) => ({element}[2,1024] y) {{ {nodes} }}"
        )
        model.graph.initializer.extend(numpy_helper.from_array(array, key) for key, array in tensors.items())
        onnx.save(model, tmp_path / name)

    product = "y = MatMul(x, w)"
    save("model.onnx", "float", product, w=weights)
    save("model_fp16.onnx", "float16", product, w=weights.astype(np.float16))
    rounded = np.round(weights).astype(np.int8)
    save("model_q.onnx", "float", f"w = DequantizeLinear(q, s) {product}", q=rounded, s=np.float32(1))
    return tmp_path


def test_a_folder_of_variants_has_sizes_errors_and_a_choice_for_each_target(compare, variants):
    document = json.loads(compare(variants, "-t", "dml", "-t", "cuda@1.23", "--quick", "--json"))
    exact, half, rounded = document["variants"]
    assert [each["file_bytes"] for each in (exact, half, rounded)] == pytest.approx(
        [Path(each["model"]).stat().st_size for each in (exact, half, rounded)], abs=50
    )
    assert exact["error"] == 0 < half["error"] < 0.01 < rounded["error"] < 1
    assert [(each["provider"], each["model"]) for each in document["recommended"]] == [
        ("dml", half["model"]),
        ("cuda", half["model"]),
    ]


def test_the_tolerance_decides_what_is_recommended(compare, variants):
    text = compare(*sorted(variants.iterdir()), "-p", "dml", "--quick", "--tolerance", "1e-6")
    assert " ".join(text.split()).count("the float32 reference") == 1
    assert re.search(r"DirectML1\.24\S*model\.onnxparts", "".join(text.partition("Recommended")[2].split()))
    assert "0 or more" in compare(variants, "--tolerance", "-1", status=2)


def test_a_cell_that_fails_says_why_and_is_recommended_only_once_cured(compare, tmp_path):
    for name in ("a.onnxtxt", "copy.onnxtxt"):
        shutil.copy(case("reshape_allowzero"), tmp_path / name)
    quick = json.loads(compare(tmp_path, "-p", "dml", "--quick", "--json"))
    assert quick["rows"][0]["failure"].startswith("Reshape: ") and quick["recommended"][0]["model"] is None
    text = compare(tmp_path, "-p", "dml", "--format", "markdown")
    assert "fails on DirectML 1.24: Reshape: " in text and "a.onnxtxt, after `partition rewrite`" in text


def test_a_variant_with_no_float32_model_gets_no_figure_and_no_recommendation(compare, variants):
    (variants / "model.onnx").unlink()
    text = " ".join(compare(variants, "-p", "dml", "--quick").split())
    assert "no float32 model has its inputs and outputs" in text and "Recommended" not in text
