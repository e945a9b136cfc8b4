"""Prints to a terminal, a pipe or a file. Whatever a model's names hold, they come out as plain text.

A line is a string or a sequence of strings, some of them `styled`. There is no markup to inject, and every
piece is made printable on its way out. A line that was laid out here keeps its source, so that the HTML page
can set the same report at its own width.
"""

import json
import os
import re
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TextIO, TypeVar

from onnx_partition.support.wording import as_shown, columns, encodable, fitting, printable, shorten

WIDTH = 80
HEARTBEAT_SECONDS = 15.0
# A space, unless it parts a flag or command from what follows, or a number from its unit.
_BREAK = re.compile(
    r"(?<!--dim)(?<!--shape)(?<!\(rewrite:)(?<!`partition) (?!(?<=\d )(?:[kMGT]?B|m?s|has)\b)"
)
_STYLES = {"bold": "1", "dim": "2", "error": "1;31", "good": "1;32", "warning": "1;33", "note": "1;36"}


class Styled(str):
    """Text with one of the styles: bold, dim, error, good, warning or note."""

    style: str


Line = str | Sequence[str]
_Line = TypeVar("_Line", bound=Line)


@dataclass(frozen=True, eq=False)
class Paragraph:
    lead: Sequence[str]
    text: str
    style: str | None


@dataclass(frozen=True, eq=False)
class Table:
    rows: Sequence[Sequence[str]]
    align: str
    has_header: bool


@dataclass(frozen=True, eq=False)
class Diagnostic:
    severity: str
    code: str
    message: str
    details: Sequence[tuple[str, str]]


Block = Paragraph | Table | Diagnostic


class LaidOut(list[str]):
    """One of the lines that a block takes in a terminal."""

    def __init__(self, pieces: Line, source: Block) -> None:
        super().__init__(pieces)
        self.source = source


def styled(text: str, style: str) -> Styled:
    piece = Styled(text)
    piece.style = style
    return piece


def wrap(text: str, first: Line = "", rest: str | None = None, style: str | None = None) -> list[Line]:
    """A paragraph within 80 columns. `first` opens its first line; `rest`, by default as wide, the others."""
    lead = [first] if isinstance(first, str) else list(first)
    indent = sum(map(columns, lead))
    rest = " " * indent if rest is None else rest
    rows, room = [""], max(WIDTH - indent, 20)
    for word in _BREAK.split(as_shown(text)):
        if rows[-1] and columns(rows[-1]) + 1 + columns(word) <= room:
            rows[-1] += f" {word}"
            continue
        while word:
            if rows[-1]:
                rows.append("")
                room = max(WIDTH - columns(rest), 20)
            rows[-1] = fitting(word, room)
            word = word[len(rows[-1]) :]
    source = Paragraph(lead, text, style)
    return [
        LaidOut([*([rest] if number else lead), styled(row, style) if style else row], source)
        for number, row in enumerate(rows)
    ]


def table(
    rows: Sequence[Sequence[str]], align: str, *, header: bool = True, indent: int = 2, fold: bool = False
) -> list[Line]:
    """Aligned columns; `align` has a `<` or a `>` for each.

    The widest text columns shrink to fit. With `fold`, the last column runs on below and loses nothing.
    """
    widths = [max(columns(as_shown(row[i])) for row in rows) for i in range(len(align) - fold)]
    text_columns = [i for i in range(len(widths)) if align[i] == "<"]
    excess = indent + sum(widths) + 2 * (len(widths) - 1) - WIDTH
    for _ in range(excess if text_columns else 0):
        widest = max(text_columns, key=widths.__getitem__)
        widths[widest] = max(widths[widest] - 1, 5)
    lines: list[Line] = []
    for number, row in enumerate(rows):
        pieces, row_style = [" " * indent], "dim" if header and not number else None
        for cell, width, side in zip(row, widths, align, strict=False):
            text, style = shorten(cell, width), row_style or getattr(cell, "style", None)
            piece, padding = styled(text, style) if style else text, " " * (width - columns(text))
            pieces += [piece, padding, "  "] if side == "<" else [padding, piece, "  "]
        while not fold and pieces and not pieces[-1].strip():
            pieces.pop()
        lines += wrap(row[-1], pieces, style=row_style) if fold else [pieces]
    source = Table(rows, align, header)
    return [LaidOut(line, source) for line in lines]


def diagnostic(severity: str, code: str, message: str, *details: tuple[str, str]) -> list[Line]:
    """`warning[code]: message`, then a line for each (label, text), such as `at`, `cost` and `help`."""
    lines = wrap(message, [styled(f"{severity}[{code}]" if code else severity, severity), ": "], "    ")
    for label, text in details:
        if text:
            lines += wrap(text, [" " * max(6 - len(label), 2), styled(f"{label}:", "bold"), " "])
    source = Diagnostic(severity, code, message, details)
    return [LaidOut(line, source) for line in lines]


def note_lines(notes: Iterable[str]) -> list[Line]:
    return [line for text in notes for line in diagnostic("note", "", text)]


def plain(lines: Iterable[Line]) -> str:
    """The lines as uncoloured text."""
    return "".join(_render(line, colour=False) + "\n" for line in lines)


def show(lines: Iterable[Line]) -> None:
    """Prints results, on stdout."""
    _write(sys.stdout, lines)


def echo(*pieces: str) -> None:
    """Prints one line of results, as it is."""
    show([pieces])


def show_json(document: Any) -> None:
    """Prints JSON in ASCII, which every console and code page carries unharmed."""
    sys.stdout.write(json.dumps(document, indent=2, allow_nan=False) + "\n")


def note(text: str) -> None:
    _write(sys.stderr, wrap(text, [styled("note", "note"), ": "]))


def warn(text: str) -> None:
    _write(sys.stderr, wrap(text, [styled("warning", "warning"), ": "]))


def error(text: str) -> None:
    """One line, never wrapped, so that a log search finds it whole."""
    _write(sys.stderr, [[styled("error", "error"), ": ", " ".join(map(str.strip, text.splitlines()))]])


@contextmanager
def progress(message: str) -> Iterator[Callable[[str], None]]:
    """Shows on stderr what is being done, and yields a function that changes the message."""
    is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    with (_spinner if is_terminal else _heartbeat)(message) as update:
        yield update


@contextmanager
def _heartbeat(message: str) -> Iterator[Callable[[str], None]]:
    """For a log: a line now and then, and none if the work is quick."""
    latest, done, start = deque([message], maxlen=1), threading.Event(), time.monotonic()

    def beat() -> None:
        with suppress(OSError):  # Its reader may have gone.
            while not done.wait(HEARTBEAT_SECONDS):
                _write(sys.stderr, [f"[{time.monotonic() - start:.0f} s] {latest[0]}"])

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield latest.append
    finally:
        done.set()
        thread.join()


@contextmanager
def _spinner(message: str) -> Iterator[Callable[[str], None]]:
    from rich.console import Console
    from rich.text import Text

    def label(text: str) -> Text:
        return Text(encodable(shorten(text, WIDTH - 4), sys.stderr))

    with Console(stderr=True).status(label(message), spinner="line", spinner_style="none") as status:
        yield lambda text: status.update(label(text))


def paragraphs(*blocks: Sequence[_Line]) -> list[_Line | str]:
    """The blocks that are not empty, with an empty line between them."""
    lines: list[_Line | str] = []
    for block in filter(None, blocks):
        lines += ["", *block] if lines else block
    return lines


def _write(stream: TextIO, lines: Iterable[Line]) -> None:
    colour = _wants_colour(stream)
    stream.write(encodable("".join(_render(line, colour) + "\n" for line in lines), stream))
    stream.flush()


def _render(line: Line, colour: bool) -> str:
    return "".join(
        f"\x1b[{_STYLES[piece.style]}m{printable(piece)}\x1b[0m"
        if colour and isinstance(piece, Styled)
        else printable(piece)
        for piece in ([line] if isinstance(line, str) else line)
    )


def _wants_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR"):
        return True
    if not stream.isatty() or os.environ.get("TERM") == "dumb":
        return False
    # The old Windows console prints escape codes as they are; these terminals announce themselves.
    return os.name != "nt" or any(name in os.environ for name in ("WT_SESSION", "TERM_PROGRAM", "TERM"))
