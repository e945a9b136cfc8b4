import json

import pytest

from onnx_partition.cli.main import main
from tests.report.models import CONV21, CONV22, case


@pytest.fixture
def gate(capsys):
    def run(model, *arguments):
        status = main(["analyze", str(model), "-p", "dml", *map(str, arguments)])
        return status, " ".join("".join(capsys.readouterr()).split())

    return run


@pytest.fixture
def baseline(gate, tmp_path):
    def write(model, *arguments):
        path = tmp_path / "baseline.json"
        path.write_text(gate(model, "--json", *arguments)[1], encoding="utf-16")  # As PowerShell saves it.
        return path

    return write


@pytest.mark.parametrize(
    ("name", "options", "status", "text"),
    [
        ("conv_opset22", "--max-copies 2", 0, "passed --max-copies: 2 copies"),
        ("conv_opset22", "--max-copies 1", 1, "FAILED --max-copies: 2 copies; the limit is 1"),
        ("conv_opset21", "--max-copies 0 --max-copy-bytes 0", 0, "passed --max-copy-bytes"),
        ("conv_opset22", "--max-copy-bytes 1KiB", 0, "passed"),
        ("conv_opset22", "--max-copy-bytes 1kB", 1, "1,024 B copied; the limit is 1,000 B"),
        ("conv_opset22", "--max-copy-bytes much", 2, "such as 4096"),
        ("detector_tail", "--max-copy-bytes 1GB", 1, "1 copy of unknown size"),
        ("conv_opset22", "--fail-on hazard", 0, "found none"),
        ("conv_opset22", "--fail-on warning", 1, "found version"),
        ("reshape_allowzero", "--fail-on hazard", 1, "FAILED --fail-on hazard"),
        ("reshape_allowzero", "", 0, "Fails to load"),
        ("conv_opset22", "--max-copies 0 --format markdown", 1, "**Failed** `--max-copies`"),
        ("conv_opset22", "--max-copies 0 --json", 1, '"flag": "--max-copies", "passed": false'),
    ],
)
def test_budgets(gate, name, options, status, text):
    found_status, output = gate(case(name), *options.split())
    assert found_status == status and text in output


def test_a_baseline_says_what_got_worse(gate, baseline):
    status, output = gate(CONV22, "--baseline", baseline(CONV21))
    assert status == 1
    assert output.endswith(
        "copies rose from 0 to 2; copied bytes rose from 0 B to 1.0 kB; "
        "nodes that fall back rose from 0 to 1; new or grown causes: Conv [version]"
    )
    assert "new failures: Reshape" in gate(case("reshape_allowzero"), "--baseline", baseline(CONV21))[1]


@pytest.mark.parametrize("model", [CONV21, CONV22])
def test_the_same_or_better_passes(gate, baseline, model):
    assert gate(model, "--baseline", baseline(CONV22))[0] == 0


def test_a_baseline_for_another_target_is_refused(gate, baseline):
    status, output = gate(CONV22, "--baseline", baseline(CONV22, "-p", "cuda"))
    assert status == 2 and "is for cuda,cpu, not dml,cpu" in output
    status, output = gate(case("shape_chain"), "--baseline", baseline(case("shape_chain"), "--dim", "N=1"))
    assert status == 2 and "another --dim" in output


@pytest.mark.parametrize(
    ("change", "text"),
    [({"format": 3}, "newer"), *(({key: 7}, "not a report") for key in ("summary", "target", "hazards"))],
)
def test_a_damaged_baseline_is_named(gate, baseline, change, text):
    path = baseline(CONV22)
    path.write_text(json.dumps(json.loads(path.read_text("utf-16")) | change))
    status, output = gate(CONV22, "--baseline", path)
    assert status == 2 and text in output and "baseline.json" in output


def test_the_project_can_set_the_gate(gate, tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text('[tool.partition]\nmax-copies = 1\nfail-on = "hazard"\n')
    monkeypatch.chdir(tmp_path)
    assert gate(CONV22)[0] == 1
    assert gate(CONV22, "--max-copies", 2)[0] == 0
    assert gate(case("reshape_allowzero"))[0] == 1
