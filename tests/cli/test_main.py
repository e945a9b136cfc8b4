import errno
import inspect
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from onnx_partition.cli.main import COMMANDS, main
from onnx_partition.errors import CheckError, InputError, MachineError
from tests.report.models import CONV22

HEAVY = {"numpy", "onnx", "onnxruntime", "rich", "jinja2"}


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from onnx_partition.cli.main import COMMANDS, main\n"
        "main(['--help']); assert 'typer' not in sys.modules\n"
        "assert not any(main([name, '--help']) for name in COMMANDS)\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not HEAVY & set(result.stderr.split())
    assert all(f"Usage: partition {name}" in result.stdout for name in COMMANDS)
    assert max(map(len, result.stdout.splitlines())) <= 80


def test_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out.startswith("partition 0.")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["analyse"], "did you mean 'analyze'?"),
        (["model.onnx"], "`partition analyze model.onnx`"),
        (["analyze"], "name a model"),
        (["analyze", "m.onnx", "--jsn"], "--json"),
        (["analyze", "m.onnx", "--max-copies", "-1"], "--max-copies"),
    ],
)
def test_wrong_usage_is_one_line(capsys, arguments, words):
    assert main(arguments) == 2
    out, err = capsys.readouterr()
    assert not out and words in err and err.count("\n") == 1


@pytest.mark.parametrize(
    ("error", "status", "line"),
    [
        (CheckError("differs"), 1, "error: differs\n"),
        (InputError("two\nlines \x1b[0m"), 2, "error: two lines \\x1b[0m\n"),
        (MachineError("no provider"), 3, "error: no provider\n"),
        (OSError(errno.ENOSPC, "No space left", "out.onnx"), 3, "error: out.onnx: No space left\n"),
        (MemoryError(), 3, "error: out of memory\n"),
        (KeyboardInterrupt(), 130, "error: interrupted\n"),
    ],
)
def test_a_failure_is_one_line_and_its_status(monkeypatch, capsys, error, status, line):
    def analyze() -> None:
        raise error

    monkeypatch.setattr("onnx_partition.cli.analyze.analyze", analyze)
    assert main(["analyze"]) == status
    assert capsys.readouterr().err == line


def test_a_fault_of_our_own_is_placed_and_is_no_failed_check(monkeypatch, capsys):
    def analyze() -> None:
        raise KeyError("x")

    monkeypatch.setattr("onnx_partition.cli.analyze.analyze", analyze)
    assert main(["analyze"]) == 3
    assert re.fullmatch(
        r"error: partition itself failed at \S+ \(KeyError: 'x'\); .*\n", capsys.readouterr().err
    )


@pytest.fixture
def foreground():
    """A shell's background job inherits Ctrl-C as ignored, and the tests may be one."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no signal that a process may clean up after")
@pytest.mark.usefixtures("foreground")
@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM"])
def test_an_interruption_while_writing_leaves_nothing(monkeypatch, capsys, tmp_path, ending):
    monkeypatch.setattr(
        "onnx_partition.api.split.write_plan", lambda *_: signal.raise_signal(signal.Signals[ending])
    )
    assert main(["split", str(CONV22), "-o", str(tmp_path / "stages"), "--no-check"]) == 130
    assert capsys.readouterr().err == "error: interrupted\n"
    assert not list(tmp_path.iterdir())


def run_help(stdout):
    command = [sys.executable, "-m", "onnx_partition", "--help"]
    result = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True)
    return result.returncode, result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_under_stdout():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        assert run_help(full) == (3, "error: No space left on device\n")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows reports a closed pipe as another error")
def test_a_closed_pipe_is_silent():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        assert run_help(pipe) == (141, "")


def test_commands_reach_the_tools_only_through_the_api():
    """They may also write files and print; what decides a result lies behind api/."""
    allowed = {"api", "cli", "errors", "model", "pipeline", "report", "support"}
    for path in Path(inspect.getfile(main)).parent.glob("*.py"):
        parts = re.findall(r"from onnx_partition\.(\w+)", path.read_text("utf-8"))
        assert set(parts) <= allowed, path.name
