import json
from pathlib import Path

import onnxruntime
import pytest

from onnx_partition.cli.main import main

RULES = Path(__file__).parents[2] / "rules"
RELEASE = ".".join(onnxruntime.__version__.split(".")[:2])


def document(capsys, *arguments):
    assert main(["rules", *arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_lists_every_shipped_release(capsys):
    listed = {f"{row['provider']}/{row['release']}" for row in document(capsys)["targets"]}
    assert listed == {f"{path.parent.name}/{path.stem}" for path in RULES.glob("*/*.json")}


def test_marks_the_devices_that_were_not_checked(capsys):
    assert main(["rules", "--providers", "openvino-plugin"]) == 0
    text = capsys.readouterr().out
    assert "cpu, gpu*, npu\n" in text and "Not checked" in text


def test_an_operator_shows_the_opsets_that_lack_a_kernel(capsys):
    assert main(["rules", "conv", "--providers", "dml,cuda"]) == 0
    text = capsys.readouterr().out
    assert "1-21; not 22 and later" in text
    assert max(map(len, text.splitlines())) <= 80


def test_an_operator_shows_host_slots_and_refusals(capsys):
    (support,) = document(capsys, "Resize", "--providers", "dml", "--ort", "1.24")["targets"]
    assert support["kernels"][-1]["host_inputs"] == [1, 2, 3]
    assert any("cubic" in rule["reason"] for rule in support["refusals"])


@pytest.mark.parametrize(
    ("spelling", "operator"),
    [
        ("attention", "Attention"),
        ("com.microsoft.Attention", "com.microsoft:Attention"),
        ("com.microsoft::Attention", "com.microsoft:Attention"),
        ("MatMulNBits", "com.microsoft:MatMulNBits"),
    ],
)
def test_spellings_of_an_operator(capsys, spelling, operator):
    assert document(capsys, spelling, "--providers", "dml", "--ort", "1.24")["operator"] == operator


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["Covn"], "did you mean Conv?"),
        (["--providers", "metal"], "the known ones are"),
        (["probe"], "name a folder"),
        (["Conv", "-o", "somewhere"], "--output is for"),
        (["probe", "-o", "somewhere", "--python", "no-such-python"], "no-such-python"),
    ],
)
def test_bad_usage_is_one_line(capsys, arguments, words):
    assert main(["rules", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line


def test_probe_writes_rules_that_load_and_overwrites_only_by_force(capsys, tmp_path):
    folder = str(tmp_path / "own")
    assert f"cpu/{RELEASE}.json" in document(capsys, "probe", "-o", folder)["files"]
    target = ["--providers", "cpu", "--ort", RELEASE, "--rules", folder]
    assert 13 in document(capsys, "Relu", *target)["targets"][0]["opsets"]

    written = tmp_path / f"own/cpu/{RELEASE}.json"
    written.write_text("mine")
    assert main(["rules", "probe", "-o", folder]) == 2
    assert "--force" in capsys.readouterr().err and written.read_text() == "mine"
    assert main(["rules", "probe", "-o", folder, "--force"]) == 0
    assert json.loads(written.read_text())["runtime"] == onnxruntime.__version__
