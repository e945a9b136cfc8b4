"""The shipped rules are what the real providers say, and `partition rules probe` finds the same."""

import json
from pathlib import Path

import pytest

from onnx_partition.providers.folders import RuleFolders
from onnx_partition.providers.tables import load_table

pytestmark = pytest.mark.lab
RULES = Path(__file__).parents[2] / "rules"


@pytest.mark.parametrize("target", ["dml", "cuda", "webgpu", "cpu"])
def test_the_shipped_table_is_the_measured_one(target):
    from tools.lab.rules import measure
    from tools.lab.targets import lab_target

    measured = measure(lab_target(target))
    assert measured == json.loads((RULES / target / f"{measured['release']}.json").read_text())


@pytest.mark.parametrize(("key", "release"), [("dml", "1.24"), ("cuda", "1.32")])
def test_probe_finds_the_shipped_rules(run_product, tmp_path, key, release):
    done = run_product(key, "rules", "probe", "-o", tmp_path, "--json")
    assert done.returncode == 0, done.stderr
    assert f"{key}/{release}.json" in json.loads(done.stdout)["files"]
    assert load_table(RuleFolders(tmp_path), key, release) == load_table(RuleFolders(), key, release)


def test_openvino_accepts_the_shipped_names_among_a_sample(launcher):
    from onnx_partition.probe.trials import Trials, openvino_names

    sample = {"Conv", "Hardmax", "Mish", "MatMulNBits", "Reshape", "STFT", "Trilu", "IsNaN", "HardSwish"}
    listing = {"runtime": "1.24", "schemas": [{"op_type": name} for name in sample]}
    with Trials(launcher("openvino")) as trials:
        accepted = set(openvino_names(trials, listing))
    assert accepted == sample & load_table(RuleFolders(), "openvino", "1.24").operators != sample


def test_probe_notices_what_the_adapter_lacks(run_product, tmp_path):
    done = run_product(
        "dml", "rules", "probe", "-o", tmp_path, env={"NULLGPU_FP64": "0", "NULLGPU_FP16": "0"}
    )
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "dml/1.24.json").read_text())["without"] == ["float64", "float16"]
