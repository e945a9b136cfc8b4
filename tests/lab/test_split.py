"""Splits held against the real providers."""

import json

import pytest

from onnx_partition import split
from tests.splitting.splitting import MODELS, parse
from tools.lab.interpreters import optimizer_python
from tools.lab.purity import heavy_nodes_lost, stage_faults
from tools.lab.targets import lab_target

pytestmark = pytest.mark.lab
CASES = (
    "branch", "computed_clip", "conv_opset22", "detector_tail", "dragged_to_cpu", "gelu20", "loop",
    "matmul_integer_no_rank", "read_on_both_sides", "reshape_allowzero", "shape_scale", "shared_copy",
)  # fmt: skip


@pytest.mark.parametrize("options", [{"placement": "ort"}, {"objective": "copies"}], ids=["ort", "copies"])
def test_stages_load_and_are_pure(tmp_path, target, options):
    python = optimizer_python(lab_target(target).release)
    for name in CASES:
        model, folder = MODELS / f"{name}.onnxtxt", tmp_path / name
        notes = split(model, folder, target, python=python, check=False, **options).plan.notes
        faults = stage_faults(folder)
        if name == "matmul_integer_no_rank" and faults:  # The checker wants a rank, and the data decide it.
            assert any("fail onnx.checker" in note for note in notes)
            faults = [fault for fault in faults if "Field 'shape'" not in fault]
        assert not faults, name
        assert not heavy_nodes_lost(model, folder, target), name


COUNT_COPIES = """
import os, sys
import numpy as np
from onnx_partition import Pipeline
pipeline, feeds = Pipeline(sys.argv[1]), {"x": np.ones((2,) * 6, np.float32)}
pipeline.run(None, feeds)
start = os.path.getsize(os.environ["MOCKCUDA_LOG"])
pipeline.run(None, feeds)
print(open(os.environ["MOCKCUDA_LOG"]).read()[start:])
"""


def test_a_single_file_keeps_its_labelled_nodes_on_the_cpu(tmp_path, run_python):
    model = parse("(float[2,2,2,2,2,2] x) => (float[2,2] y) { a = Det(x) b = Neg(a) c = Det(b) y = Exp(c) }")
    plan = split(model, tmp_path / "p", "cuda", single_file=True, pins={"Exp": "cuda"}, check=False).plan
    done = run_python("cuda", "-c", COUNT_COPIES, tmp_path / "p", env={"MOCKCUDA_LOG": str(tmp_path / "log")})
    assert done.stdout.split() == ["H2D", "16", "D2H", "16"], done.stderr
    assert (len(plan.analysis.copies), len(plan.copies)) == (4, 2)


def test_measuring_finds_the_cpu_faster_than_a_software_gpu(tmp_path, run_product):
    model = MODELS / "cpu_island.onnxtxt"
    done = run_product("webgpu", "split", model, "-o", tmp_path / "p", "-p", "webgpu", "--measure", "--json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert [(trial["name"], trial["failure"]) for trial in report["measured"][:2]] == [
        ("CPU only", None), ("default", None),
    ]  # fmt: skip
    assert report["verdict"] == "cpu"


SPLIT_TWICE_AND_RUN = """
import sys
from onnx_partition.cli.main import main
command = ["split", sys.argv[1], "-o", sys.argv[2], "--placement", "ort"]
sys.exit(main([*command, "--no-check"]) or main([*command, "--force"]) or main(["run", sys.argv[2]]))
"""


def test_split_and_run_in_windows_python(tmp_path, run_python):
    (tmp_path / "script.py").write_text(SPLIT_TWICE_AND_RUN)
    done = run_python("dml", tmp_path / "script.py", MODELS / "cpu_island.onnxtxt", tmp_path / "é p")
    assert done.returncode == 0, done.stderr
    assert "Stages match" in done.stdout
    assert "2 on DirectML GPU.0 (nullgpu), 1 on CPU" in " ".join(done.stdout.split())
