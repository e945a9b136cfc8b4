import json
from pathlib import Path

import onnx
import pytest

from onnx_partition.cli.main import main
from tests.pipeline.chains import fork, parse

MODEL = str(Path(__file__).parents[2] / "testmodels/cpu_island.onnxtxt")


def test_models_and_a_pipeline_are_timed_and_checked_against_the_first(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fork(tmp_path / "stages")
    bodies = {
        "model": "a = Add(x, x) b = Mul(a, a) c = Sub(a, b) y = Add(c, x)",
        "wrong": "a = Add(x, x) b = Mul(a, a) y = Add(b, x)",
        "broken": "b = Neg(x) y = Det(x)",
    }
    for name, body in bodies.items():
        onnx.save(parse(f"(float[n] x) => (float[n] y, float[n] b) {{ {body} }}"), f"{name}.onnx")
    paths = ["model.onnx", "stages", "wrong.onnx", "broken.onnx"]
    assert main(["bench", *paths, "-p", "cpu", "--dim", "n=7", "--seconds", "0.02", "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    first, stages, wrong, broken = report["timings"]
    assert report["input_shapes"] == {"x": [7]} and report["fastest"] in ("CPU only", "stages")
    assert 0 < first["low"] <= first["seconds"] <= first["high"] and first["runs"] >= 20
    assert (stages["check"]["status"], wrong["check"]["status"]) == ("matches", "differs")
    assert broken["seconds"] is None and broken["failure"].startswith("fails to load")


def test_without_a_device_it_says_that_the_default_is_the_cpu(capsys):
    assert main(["bench", MODEL, "--seconds", "0.02"]) == 0
    text = capsys.readouterr().out
    assert "\n  default" not in text and "the default is the CPU" in text


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["bench"], 2, "name a model"),
        (["bench", MODEL, "--seconds", "nan"], 2, "--seconds"),
        (["bench", MODEL, "--tolerance", "-1"], 2, "tolerance"),
        (["bench", MODEL, "--calibrate", "a.toml"], 2, "takes no model"),
        (["bench", "--calibrate", "model.onnx"], 2, "ends in .toml"),
        (["bench", "--calibrate", "a.toml"], 3, "no provider but the CPU"),
        (["bench", "--suite"], 2, "needs --calibrate"),
        (["bench", "--suite", "--calibrate", "a.toml", "--dim", "n=1"], 2, "takes no --dim"),
        (["bench", "--suite", "--calibrate", "a.toml"], 3, "no provider but the CPU"),
        (["bench", MODEL, "-p", "cuda"], 3, "pip install onnxruntime-gpu"),
        (["analyze", MODEL, "--live"], 3, "no working provider"),
        (["analyze", MODEL, "--reproducer", "a.onnx"], 2, "needs --live"),
    ],
)
def test_what_cannot_be_measured_is_one_line_and_leaves_nothing(
    tmp_path, capsys, monkeypatch, arguments, status, message
):
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not list(tmp_path.iterdir())
