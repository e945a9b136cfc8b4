import io
import queue
import re
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnx_partition.report import console
from onnx_partition.support import wording

quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)
names = st.text(st.sampled_from("ab /\x1b[\n\u202e模é"), max_size=200)


class Terminal(io.TextIOWrapper):
    def __init__(self, encoding="utf-8"):
        super().__init__(io.BytesIO(), encoding=encoding, newline="\n")

    def isatty(self):
        return True


@quick
@given(names)
def test_wrapping_fits_and_loses_nothing(text):
    lines = console.plain(console.wrap(text, "help: ")).splitlines()
    assert all(wording.columns(line) <= 80 and line.isprintable() for line in lines)
    assert "".join(line[6:] for line in lines).replace(" ", "") == wording.printable(text).replace(" ", "")


@quick
@given(st.lists(st.tuples(names, names, st.just("1,024")), min_size=1, max_size=4))
def test_a_table_fits_and_never_cuts_a_number(rows):
    lines = console.plain(console.table(rows, "<<>")).splitlines()
    assert len(lines) == len(rows)
    assert {wording.columns(line) for line in lines} <= {min(wording.columns(lines[0]), 80)}
    assert all(line.endswith("1,024") for line in lines)


def test_a_shortened_name_keeps_both_ends():
    assert wording.shorten("/encoder/layer.11/attention/MatMul_1", 21) == "/encode...on/MatMul_1"


@pytest.mark.parametrize(
    ("no_color", "expected"), [("", b"\x1b[1ma\\x1b[2J\x1b[0m\n"), ("1", b"a\\x1b[2J\n")]
)
def test_only_our_own_escape_codes_reach_a_terminal(monkeypatch, no_color, expected):
    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stdout", terminal := Terminal())
    console.echo(console.styled("a\x1b[2J", "bold"))
    assert terminal.buffer.getvalue() == expected


def test_a_cp1252_console_gets_what_it_cannot_show_spelled_out(monkeypatch):
    monkeypatch.setattr(sys, "stdout", terminal := Terminal("cp1252"))
    console.echo("é模")
    assert terminal.buffer.getvalue() == b"\xe9\\u6a21\n"


def test_quick_work_is_silent_in_a_pipe(capsys):
    with console.progress("working") as update:
        update("still working")
    assert capsys.readouterr() == ("", "")


def test_long_work_tells_a_pipe_how_far_it_is(capsys, monkeypatch):
    written = queue.SimpleQueue()
    monkeypatch.setattr(console, "HEARTBEAT_SECONDS", 0.01)
    monkeypatch.setattr(sys.stderr, "write", written.put)
    with console.progress("working") as update:
        assert re.fullmatch(r"\[\d+ s\] working\n", written.get(timeout=30))
        update("step 2 of 3: \x1b[2J")
        while "working" in (line := written.get(timeout=30)):
            pass
    assert line.endswith("] step 2 of 3: \\x1b[2J\n") and not capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (wording.format_bytes(None), "unknown"),
        (wording.format_bytes(999), "999 B"),
        (wording.format_bytes(4096), "4.1 kB"),
        (wording.format_bytes(999_900), "1.0 MB"),
        (wording.format_bytes(48_200_000), "48 MB"),
        (wording.format_seconds(0.000045), "0.045 ms"),
        (wording.format_seconds(0.18), "180 ms"),
        (wording.format_range(0.0032, 0.011), "3.2 to 11 ms"),
        (wording.format_range(0.5, 1.4), "500 ms to 1.4 s"),
        (wording.format_share(1, 1e6), "<1%"),
        (wording.format_share(999_999, 1e6), ">99%"),
        (wording.format_share(0, 0), "-"),
        (wording.plural(1200, "copy"), "1,200 copies"),
    ],
)
def test_quantities(text, expected):
    assert text == expected
