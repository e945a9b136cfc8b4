import json
import sys

import numpy as np
import onnxruntime as ort
import pytest

from onnx_partition.cli.main import main
from tests.pipeline.chains import fork, fork_result, write_chain


def test_given_inputs_give_saved_outputs(tmp_path, capsys):
    x, saved = np.array([1.0, 2.0]), tmp_path / "out.npz"
    np.savez(tmp_path / "in.npz", x=x)
    command = ["run", str(fork(tmp_path)), "--inputs", str(tmp_path / "in.npz"), "-o", str(saved)]
    assert main([*command, "--python", f"cpu={sys.executable}"]) == 0
    assert "Ran 3 stages (3 on CPU) on the given inputs" in capsys.readouterr().out
    with np.load(saved) as arrays:
        np.testing.assert_array_equal(arrays["y"], fork_result(x))
    assert main(command) == 2
    assert "--force" in capsys.readouterr().err


def test_inputs_are_generated_from_the_stages(tmp_path, capsys):
    folder = write_chain(
        tmp_path,
        "(int64[n] ids, float[2] echo) => (seq(float[1]) file, float[2] echo)",
        "(int64[n] ids) => (int32[n] i) { i = Cast<to = 6>(ids) }",
        "(int32[n] i) => (seq(float[1]) file) <float[1] w = {5}>"
        "{ g = Gather(w, i) file = SplitToSequence(g) }",
    )
    assert main(["run", str(folder), "--dim", "n=9", "--json", "-o", str(tmp_path / "out.npz")]) == 0
    outputs = json.loads(capsys.readouterr().out)["outputs"]
    assert [(entry["name"], entry["max"]) for entry in outputs[:-1]] == [(f"file.{i}", 5) for i in range(9)]


@pytest.mark.skipif("DmlExecutionProvider" in ort.get_available_providers(), reason="needs it missing")
def test_a_missing_provider_is_status_3_unless_the_cpu_is_allowed(tmp_path, capsys):
    command = ["run", str(fork(tmp_path, "dml"))]
    assert main(command) == 3
    assert "onnxruntime-directml" in capsys.readouterr().err
    assert main([*command, "--allow-cpu"]) == 0
    assert "2 stages ran on the CPU" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--python", "python3"], "openvino=PATH"),
        (["--python", "cpu=absent/python"], "cannot start"),
        (["--inputs", "absent.npz"], "no such file"),
        (["--inputs", "pipeline.json"], "not a readable .npz"),
        (["--dim", "m=1"], "it has 'n'"),
        (["--timeout", "0"], "above 0"),
        (["-o", "stage0.onnx", "--force"], "FILE.npz"),
    ],
)
def test_bad_usage_is_one_line(tmp_path, capsys, monkeypatch, arguments, message):
    monkeypatch.chdir(fork(tmp_path))
    assert main(["run", ".", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
