"""The commands on Qualcomm's compiler and emulator."""

import json
from pathlib import Path

import pytest

from onnx_partition import rewrite
from onnx_partition.cli.main import main

pytestmark = pytest.mark.lab
MODELS = Path(__file__).parents[2] / "testmodels/qnn"


@pytest.mark.parametrize("name", ["layout", "scale_first"])
def test_the_compiler_confirms_a_rewrite(launcher, name):
    result = rewrite(MODELS / f"{name}.onnxtxt", None, "qnn", python=launcher("qnn"))
    assert result.check.status == "matches"
    assert result.after.notes[0].endswith("compiles the result as 1 cluster, with 0 nodes on the CPU")


@pytest.mark.parametrize("target", ["qnn", "qnn:sm7325"])
def test_live_agrees_and_says_that_it_ran_on_the_emulator(launcher, capsys, target):
    arguments = [MODELS / "apart.onnxtxt", "-p", target, "--live", "--python", launcher("qnn"), "--json"]
    assert main(["analyze", *map(str, arguments)]) == 0
    live = json.loads(capsys.readouterr().out)["live"]
    assert live["agrees"] and "emulator" in live["adapter"]


def test_doctor_finds_the_plugin(launcher, capsys):
    assert main(["doctor", "-p", "qnn", "--python", str(launcher("qnn")), "--json"]) == 0
    assert {each["severity"] for each in json.loads(capsys.readouterr().out)["diagnoses"]} <= {"note"}
