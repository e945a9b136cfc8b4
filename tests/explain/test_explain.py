"""The log and the profile in recorded/ are from real providers, on testmodels/cpu_island."""

import io
import json
import re
import sys
import textwrap
from pathlib import Path

import pytest

from onnx_partition.cli.main import main

RECORDED = Path(__file__).with_name("recorded")
MODELS = Path(__file__).parents[2] / "testmodels"
MODEL = MODELS / "cpu_island.onnxtxt"
LOG = (RECORDED / "cpu_island-dml.log").read_text()
PROFILE = (RECORDED / "cpu_island-webgpu.json").read_text()


@pytest.fixture
def explain(capsys, tmp_path):
    def run(data, *more):
        (tmp_path / "saved").write_bytes(data.encode() if isinstance(data, str) else data)
        arguments = ["explain", str(tmp_path / "saved"), *map(str, more)]
        assert main(arguments) == 0
        text = capsys.readouterr().out
        assert max(map(len, text.splitlines())) <= 80
        assert main([*arguments, "--json"]) == 0
        return " ".join(text.split()), json.loads(capsys.readouterr().out)

    return run


def through_powershell(log):
    """It reads the wide characters as bytes, wraps them, and reports the first line as an error."""
    first, *rest = ["\0".join(line) for line in log.splitlines()]
    lines = [
        f"python : {first}",
        "At line:1 char:1",
        "    + CategoryInfo : NotSpecified: (:String) []",
        *rest,
    ]
    pieces = [piece for line in lines for piece in textwrap.wrap(line, 119, drop_whitespace=False)]
    return "\r\n".join(pieces).encode("utf-16")


def coloured(log):
    return "".join(f"\x1b[0;93m{line}\x1b[m\n" for line in log.splitlines())


SAVED = {
    "plain": LOG,
    "crlf": LOG.replace("\n", "\r\n"),
    "colour": coloured(LOG),
    "colour-without-escapes": coloured(LOG).replace("\x1b", ""),
    "utf-16": LOG.encode("utf-16"),
    "utf-16-without-a-mark": LOG.encode("utf-16-le"),
    "utf-16-among-bytes": b"odd\n!" + LOG.encode("utf-16-le") + b"Traceback \xff",
    "powershell": through_powershell(LOG),
    "rust-logger": re.sub(r"(?m)^.*?\[.:onnxruntime[^\]]*\]", "2024-09-12T16:14:08Z DEBUG ort::env:", LOG),
    "other-output-in-between": LOG.replace("\n", "\nloading (step 1)\n"),
    "docker-compose": "".join(f"app-1  | {line}\n" for line in LOG.splitlines()),
    "docker-s-json": "".join(json.dumps({"log": f"{line}\n"}) + "\n" for line in LOG.splitlines()),
    "letters-spaced": "\n".join(" ".join(line) for line in LOG.splitlines()),
    "a-bytes-repr": repr(LOG.encode()),
    "the-same-session-twice": LOG * 2,
}


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_a_log_reads_the_same_however_it_was_saved(explain, data):
    text, document = explain(data)
    (session,) = document["sessions"]
    assert {each["provider"][:3]: each["nodes"] for each in session["providers"]} == {"CPU": 1, "Dml": 2}
    assert [(copy["name"], copy["direction"]) for copy in session["copies"]] == [
        ("b", "to_device"),
        ("a", "to_host"),
    ]
    assert [(each["code"], each["nodes"][0]["name"]) for each in session["fallbacks"]] == [
        ("no-kernel", "Det_1")
    ]
    assert "1 node fell back to the CPU, with 2 copy nodes" in text


def test_a_cut_off_log_says_so_and_is_not_taken_for_a_cpu_session(explain):
    text, _ = explain(LOG[: LOG.index("Det_1)") + 20].encode("utf-16")[:-1])
    assert "cut off" in text and "DirectML lacks this operator" in text and "All on the CPU" not in text


def test_a_warning_alone_asks_for_more_and_the_model_supplies_it(explain):
    warning = LOG[LOG.index("Some nodes were not") :]
    assert "log_severity_level to 0" in explain(warning)[0]
    assert "Det" in explain(warning, MODEL)[0]


def test_the_model_gives_the_exact_cause(explain):
    log = LOG.replace("Det (Det_1)", "Conv (Conv_1)")
    assert "give the model too" in explain(log)[0]
    assert "lower the opset to 21" in explain(log, MODELS / "conv_opset22.onnxtxt")[0]
    assert "is it the session's model?" in explain(log, MODEL)[0]


def test_a_profile_is_summed_up_without_its_first_run(explain):
    events = json.loads(PROFILE)
    _, *runs = [event for event in events if event["name"] == "model_run"]
    _, *downloads = [event for event in events if event["args"].get("op_name") == "MemcpyToHost"]
    text, document = explain(PROFILE.encode("utf-16"))
    (session,) = document["sessions"]
    assert session["seconds"] == pytest.approx(sum(run["dur"] for run in runs) / 2e6)
    download = next(copy for copy in session["copies"] if copy["direction"] == "to_host")
    assert (download["bytes"], download["seconds"]) == (
        144,
        pytest.approx(sum(e["dur"] for e in downloads) / 2e6),
    )
    assert "Det: WebGPU lacks this operator" in text


def test_a_cut_off_profile_keeps_its_whole_runs(explain):
    text, document = explain(PROFILE[:-300])
    assert "cut off" in text and document["sessions"][0]["runs"] == 1


@pytest.mark.parametrize("duration", ["NaN", '"x"', "-1", "null", "1e999"])
def test_a_profile_with_nonsense_is_one_line(tmp_path, capsys, duration):
    (tmp_path / "p.json").write_text(re.sub(r'"dur": \d+', f'"dur": {duration}', PROFILE))
    assert main(["explain", str(tmp_path / "p.json")]) == 2
    assert "times no node" in capsys.readouterr().err


def test_a_message_may_be_pasted_quoted_or_piped(capsys, monkeypatch):
    message = "Execution type OpenVINOExecutionProvider doesn't support memcpy"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(message.encode())))
    for arguments in ([message], message.split(), [], [f"{'x' * 5000} {message} in a.onnx"]):
        assert main(["explain", *arguments]) == 0
        assert "error[mixed-providers]" in capsys.readouterr().out


def test_unknown_text_is_status_1_and_a_missing_file_2(capsys):
    assert main(["explain", "the cat sat on the mat"]) == 1
    assert main(["explain", "missing.log"]) == 2
    assert "missing.log does not exist" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "words", "expected"),
    [
        ("cpu_island", "Det_1", "Det_1 (Det) runs on the CPU, not on DirectML"),
        ("cpu_island", "b", "uploaded, 16 B"),
        ("cpu_island", "relu", "DirectML has a kernel for Relu version 14"),
        ("cpu_island", "Non-zero status code returned while running Det node. Name:'Det_1' Status", "144 B"),
        ("shape_chain", "Concat", "does no harm"),
    ],
)
def test_a_node_is_found_by_name_tensor_operator_or_message(capsys, model, words, expected):
    assert main(["explain", str(MODELS / f"{model}.onnxtxt"), words]) == 0
    assert expected in " ".join(capsys.readouterr().out.split())


def test_a_folded_node_runs_nowhere_and_a_misspelt_one_gets_a_hint(capsys):
    model = str(MODELS / "shape_chain.onnxtxt")
    assert main(["explain", model, "Shape", "--dim", "N=2,M=3", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["nodes"][0]["node"] is None
    assert main(["explain", str(MODEL), "Det_2"]) == 2
    assert "did you mean 'Det_1'" in capsys.readouterr().err
