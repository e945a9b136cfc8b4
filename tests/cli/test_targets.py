"""The gate on several targets, models and folders, its settings, and `--ignore`."""

import json
import shutil
from pathlib import Path

import pytest

from onnx_partition import InputError, analyze
from onnx_partition.cli.main import main
from tests.report.models import CONV21, CONV22, case

TWO_ISLANDS = """<ir_version: 10, opset_import: ["" : 17]>
islands (float[2,3,3] x) => (float[2] y, float[2] z) {
  a = Relu(x)  [first] b = Det(a)  y = Neg(b)
  c = Exp(x)  [second] d = Det(c)  z = Abs(d)
}"""


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs `analyze` beside a folder with a model that suits DirectML and one that doesn't."""
    monkeypatch.chdir(tmp_path)
    Path("models").mkdir()
    shutil.copy(CONV21, "models/good.onnxtxt")
    shutil.copy(CONV22, "models/bad.onnxtxt")
    Path("models/notes.txt").write_text("no model")
    Path("islands.onnxtxt").write_text(TWO_ISLANDS)

    def command(line, status=0):
        found = main(["analyze", *line.split()])
        printed = "".join(capsys.readouterr())
        assert found == status, printed
        return json.loads(printed) if "--json" in line and status < 2 else " ".join(printed.split())

    return command


def outcomes(document):
    return {
        (r["path"], r["spec"]): all(check["passed"] for check in r["checks"]) for r in document["reports"]
    }


def test_the_gate_fails_if_any_model_fails_on_any_target(run):
    document = run("models -t cuda@1.24 -t cuda@1.23 --max-copies 0 --json", 1)
    assert (document["format"], document["passed"]) == (2, False)
    assert outcomes(document) == {
        ("models/bad.onnxtxt", "cuda@1.24"): True,
        ("models/bad.onnxtxt", "cuda@1.23"): False,
        ("models/good.onnxtxt", "cuda@1.24"): True,
        ("models/good.onnxtxt", "cuda@1.23"): True,
    }


@pytest.mark.parametrize("more", ["", "--all", "--format markdown"])
def test_the_report_says_which_failed_and_why(run, more):
    text = run(f"models -t cuda -t dml@1.24 --ort 1.24 --max-copies 0 {more}", 1)
    assert "FAILED: 1 of 4" in text and "2 copies; the limit is 0" in text and "lower the opset to 21" in text


def test_one_target_gives_the_report_of_its_providers(run):
    assert run("models/bad.onnxtxt -t cuda@1.23 --json") == run(
        "models/bad.onnxtxt -p cuda --ort 1.23 --json"
    )


def test_a_bare_command_takes_all_from_the_project(run, monkeypatch):
    settings = 'models = ["models/*.onnxtxt"]\ntargets = ["cuda@1.24", "dml,cpu"]\n'
    settings += 'max-copies = 0\nproviders = "webgpu"'
    Path("pyproject.toml").write_text(f"[tool.partition]\n{settings}\n")
    monkeypatch.chdir("models")
    failed = [key for key, passed in outcomes(run("--json", 1)).items() if not passed]
    assert failed == [("models/bad.onnxtxt", "dml,cpu")]
    assert run("bad.onnxtxt -p openvino --json")["target"]["providers"][0]["label"] == "openvino:cpu"
    Path("../pyproject.toml").write_text(f'[tool.partition]\n{settings}\nignore = ["version:Conv"]\n')
    assert "passed: all 4" in run("")


def test_a_target_overrides_the_projects_providers(run):
    Path("pyproject.toml").write_text('[tool.partition]\nproviders = "webgpu"\n')
    assert run("models/good.onnxtxt -t cuda --json")["target"]["providers"][0]["label"] == "cuda"


def test_a_baseline_holds_each_model_on_each_target(run):
    targets = "-t cuda@1.24 -t cuda@1.23"
    Path("base.json").write_text(json.dumps(run(f"models {targets} --json")))
    assert run(f"models {targets} --baseline base.json --json")["passed"]
    assert "nothing got worse" in run("models/bad.onnxtxt -t cuda@1.23 --baseline base.json")
    shutil.copy(CONV22, "models/good.onnxtxt")
    shutil.copy(CONV21, "models/new.onnxtxt")
    found = outcomes(run(f"models {targets} --baseline base.json --json", 1))
    assert [key for key, passed in found.items() if not passed] == [
        ("models/good.onnxtxt", "cuda@1.23"),
        ("models/new.onnxtxt", "cuda@1.24"),
        ("models/new.onnxtxt", "cuda@1.23"),
    ]


def test_a_size_goes_to_the_models_that_have_its_name(run):
    shutil.copy(case("shape_scale"), "models/free.onnxtxt")
    reports = run("models --dim N=2 --json")["reports"]
    assert [report["target"]["dims"] for report in reports] == [{}, {"N": 2}, {}]
    assert "none of these models has the dimension 'n'" in run("models --dim n=2", 2)


def test_a_waived_finding_takes_its_copies_along_and_is_listed(run):
    gate = "islands.onnxtxt -p dml --max-copies 0 --max-copy-bytes 0 --fail-on warning"
    text = run(f"{gate} --ignore no-kernel:Det --ignore no-kernl")
    assert (
        "waived --ignore no-kernel:Det: 1 finding at" in text and "0 copies, besides 4 copies waived" in text
    )
    assert "--ignore no-kernl matches no finding" in text
    document = run(f"{gate} --ignore no-kernel:fir* --json", 1)
    assert document["waived"] == [
        {"ignore": "no-kernel:fir*", "findings": 1, "nodes": ["first"], "copies": 2}
    ]
    assert not any(check["passed"] for check in document["checks"])
    run(f"{gate} --ignore no-kernel:first --ignore no-kernel:second")
    assert "Waived" in run(f"{gate} --ignore no-kernel --format markdown")


def test_a_waived_hazard_passes_only_at_the_nodes_named(run):
    shutil.copy(case("reshape_allowzero"), "hazard.onnxtxt")
    run("hazard.onnxtxt -p dml --fail-on hazard --ignore reshape-allowzero:Conv*", 1)
    assert "only what is waived" in run("hazard.onnxtxt -p dml --fail-on hazard --ignore reshape-allowzero")


def test_waived_copies_in_the_baseline_hide_no_new_ones(run):
    Path("one.onnxtxt").write_text(
        TWO_ISLANDS.replace("Det(c)", "ReduceSum<keepdims = 0>(c, k)").replace(
            "c = ", "k = Constant<value_ints = [1, 2]>() c = "
        )
    )
    Path("base.json").write_text(json.dumps(run("one.onnxtxt --json")))
    gate = "islands.onnxtxt --baseline base.json --ignore"
    assert "copies rose from 0 to 2" in run(f"{gate} no-kernel:first", 1)
    run(f"{gate} no-kernel")


def test_a_gate_with_no_provider_says_which_it_judged(run):
    told = "the checks judge DirectML 1.24 alone"
    assert told in run("models/good.onnxtxt --max-copies 0") and told in run("models --max-copies 2")
    assert told not in run("models/good.onnxtxt -p dml --max-copies 0") + run("models")


def test_a_provider_that_gets_no_node_points_to_target(run):
    assert (
        "CUDA gets no node" in (text := run("models/good.onnxtxt -p dml,cuda")) and "-t dml -t cuda" in text
    )
    assert "gets no node" not in run("models/bad.onnxtxt -p dml,cuda")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "name a model or a folder"),
        ("models -t dml -p cuda", "give one of them"),
        ("models -t dml@", "ends with one release"),
        ("models -t dml@1.24,cuda@1.23", "ends with one release"),
        ("models -t dml -t cuda --without wings", "'wings'"),
        ("models --graphml g.graphml", "one model on one target"),
        ("models --ignore :Conv", "--ignore wants a code"),
        ("models/*.pb", "no .onnx or .onnxtxt file matches"),
        ("models/**.onnx", "must stand alone"),
        ("empty", "folder with no .onnx"),
    ],
)
def test_bad_input_names_its_cause(run, line, cause):
    Path("empty").mkdir()
    assert cause in run(line, 2)


def test_targets_in_python():
    found = analyze(case("double_math"), targets=["dml", "cuda@1.23", "dml"], without="float64", ort="1.24")
    assert {spec: (each.target.release, len(each.crossings)) for spec, each in found.items()} == {
        "dml": ("1.24", 2),
        "cuda@1.23": ("1.23", 0),
    }
    for wrong in ({"targets": []}, {"targets": [3]}, {"targets": "dml", "providers": "cuda"}):
        with pytest.raises(InputError):
            analyze(CONV21, **wrong)
