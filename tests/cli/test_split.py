import json

import onnx
import pytest

from onnx_partition.cli.main import main
from onnx_partition.cli.split import parse_pins
from tests.splitting.splitting import MODELS, parse

ISLAND = str(MODELS / "cpu_island.onnxtxt")


def test_the_report_sets_the_plan_beside_the_cpu_and_the_default(tmp_path, capsys):
    page = tmp_path / "page.html"
    assert main(["split", ISLAND, "-o", str(tmp_path / "p"), "--placement", "ORT", "--html", str(page)]) == 0
    text = capsys.readouterr().out
    rows = {line[:11].strip(): line[11:].split()[:2] for line in text.splitlines()}
    assert text.startswith("Stay on the CPU")
    assert [rows[name] for name in ("CPU only", "default", "this plan")] == [
        ["1", "0"],
        ["1", "2"],
        ["3", "2"],
    ]
    assert "Stages match: 1 output and 2 inner tensors" in text
    assert "One session" in page.read_text()


def test_json_describes_the_files(tmp_path, capsys):
    assert main(["split", ISLAND, "-o", str(tmp_path), "--pin", "Neg=dml", "--no-check", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    manifest = json.loads((tmp_path / "pipeline.json").read_text())
    assert [stage["file"] for stage in report["stages"]] == ["stage0_cpu.onnx", "stage1_dml.onnx"]
    assert [stage["inputs"] for stage in report["stages"]] == [
        stage["inputs"] for stage in manifest["stages"]
    ]
    assert [(copy["tensor"], copy["bytes"]) for copy in report["copies"]] == [("b", 16), ("y", 16)]
    assert (report["format"], report["check"]["status"]) == (1, "not checked")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--pin", "Det"], 2, "--pin wants a pattern and a provider"),
        (["--pin", "Det=dml"], 1, "cannot be met"),
        (["--dim", "batch=1"], 2, "batch"),
        (["--device", "tpu"], 2, "unknown device"),
        (["--measure"], 3, "pip install onnxruntime-directml"),
    ],
)
def test_a_refusal_is_one_line_and_writes_nothing(tmp_path, capsys, arguments, status, message):
    assert main(["split", ISLAND, "-o", str(tmp_path / "p"), *arguments]) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_a_repeated_pin_moves_to_the_end():
    assert list(parse_pins(["a=b=cpu", "*=dml", "a=b=dml"]).items()) == [("*", "dml"), ("a=b", "dml")]


@pytest.mark.parametrize("rewrite", [[], ["--rewrite"]])
def test_the_report_says_which_sizes_were_fixed(tmp_path, capsys, rewrite):
    model = tmp_path / "m.onnx"
    text = """(float[N,1,4,4] x, float[1,1,1,1] w, float[?] b) => (float[N,1,4,4] y)
        { c = Conv(x, w) y = Add(c, b) }"""
    onnx.save(parse(text, 22), model)
    command = ["split", str(model), "-o", str(tmp_path / "p"), "--no-check", "--force", *rewrite]
    assert main([*command, "--dim", "N=2", "--shape", "b=4", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert bool(report["rewritten"]) == bool(rewrite)
    assert report["notes"][0].startswith(
        "--dim and --shape fixed 'x' from [N,1,4,4] to [2,1,4,4], 'b' from [?] to [4]"
    )
    assert main([*command, "--dim", "N=2"]) == 0
    assert "note: --dim fixed 'x' from" in capsys.readouterr().out
    assert main([*command, "--shape", "w=1,1,1,1"]) == 0
    assert "--shape fixed" not in capsys.readouterr().out
