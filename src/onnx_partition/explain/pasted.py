"""Undoes what happens to a log on its way into a bug report: escapes, prefixes and wrapped lines."""

import contextlib
import json
import re
from collections.abc import Iterator
from functools import cached_property

from onnx_partition.support.log_text import without_colours

_ESCAPE = re.compile(r"""\\(?:[\\'"/nrt]|x[0-9a-f]{2}|u[0-9a-fA-F]{4})""")
_WINDOWS_PATH = re.compile(r"(?<![A-Za-z])[A-Za-z]:\\(?!\\)")
_CONTROLS = {"n": "\n", "r": "", "t": " "}
_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d\xa0", "''\"\" ")
# UTF-16 that was shown as bytes, with a space for each zero.
_SPACED = re.compile(r"(?<!\S)(?:\S (?:  ){0,8}){12,}(?:\S(?!\S))?")
_CARRIER = re.compile(
    r"""^(?:
        [ ]{0,8}[\w.-]{1,80}[ ]{1,60}\|(?:[ ]|$)                          # docker compose
      | [ ]{0,60}[\u2502\u2503>](?:[ ]|$)                                 # a box, or a quotation
      | \d{4}-\d\d-\d\dT[\d:.,]{8,20}(?:Z|[+-]\d\d:?\d\d)?[ ](?:std(?:out|err)[ ][FP][ ])?  # CI, Kubernetes
      | (?:[A-Z][a-z]{2}[ ]{1,2}\d\d?[ ][\d:.]{8,15}[ ])?                 # journald
        (?:[\w.-]{1,64}[ ])?[\w.@/-]{1,64}\[\d{1,9}\]:[ ]
      | \#\d{1,3}[ ]\d{1,5}\.\d{1,3}[ ]                                   # docker build
      | \[pod/\S{1,200}\][ ] | \(\w{1,60}[ ]pid=\d{1,9}\)[ ] | \[rank\d{1,4}\]:[ ]
    ){1,4}""",
    re.MULTILINE | re.VERBOSE,
)
_STAMP = r"(?:\d{2,4}[-/.]\d\d(?:[-/.]\d{2,4})?[ T])?\d\d:\d\d:\d\d(?:[.,]\d{1,9})?Z?"
_LEVEL = r"(?:TRACE|DEBUG|INFO|WARN(?:ING)?|ERROR|CRITICAL|FATAL|ERR|WRN|INF)"
_LOGGER = re.compile(
    rf"^(?:(?:\[?{_STAMP}(?: {_LEVEL})?\]?|\[?{_LEVEL}(?:\]|\b)|\[(?:stderr|stdout)\]|E(?=  ))"
    rf"(?: [-|] [\w.]{{1,60}}(?= [-|] )| \[[a-z][\w.-]{{0,60}}\])?[ :|-]{{0,12}}){{1,4}}",
    re.MULTILINE,
)
_BOX_EDGE = re.compile(r" [\u2502\u2503]$", re.MULTILINE)
_CHATTER = re.compile(r"\[[VI]:onnxruntime(?!.*Choosing Device)")
_SIGN = re.compile(r"onnx|cud|cublas|dml|directml|vino|gpu|\.dll|\.so|fault|violation|exception|traceback")
_LINES_AFTER_A_SIGN = 40
_LONG = 1 << 18
_MOST_SPELLED = 1000


def as_printed(text: str) -> str:
    """The lines as the program printed them, out of JSON or a repr, and without what carried them."""
    for _ in range(2):  # A repr may be within JSON.
        text = "\n".join(map(_unescaped, text.split("\n")))
    text = _SPACED.sub(lambda run: run[0][::2], text.replace("\0", "").translate(_QUOTES))
    return _BOX_EDGE.sub("", _CARRIER.sub("", without_colours(text)))


def loose_pattern(pattern: str) -> re.Pattern[str]:
    """For `Pasted.find`: each space also matches a line break, or nothing."""
    return re.compile(pattern.replace(" ", r"\s?"), re.DOTALL)


class Pasted:
    """A text whose lines may be broken anywhere, even within a word."""

    def __init__(self, text: str) -> None:
        lines = _LOGGER.sub("", _telling_parts(text) if len(text) > _LONG else text).split("\n")
        self._text = "\n".join(filter(None, (" ".join(line.split()) for line in lines)))

    def find(self, pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
        """Its matches in the text; if there are none, in the text's end with all white space taken out."""
        return pattern.finditer(self._text if pattern.search(self._text) else self._squeezed)

    def spelled(self, match: re.Match[str], group: str | int = 0) -> str:
        """The words of a match, with the white space that they have in the text."""
        if match.string is self._text:
            return match[group]
        start, end = match.span(group)
        return self._tail[self._places[start] : self._places[min(end, start + _MOST_SPELLED) - 1] + 1]

    def until(self, match: re.Match[str], length: int) -> str:
        """The last characters up to the end of a match, with no white space."""
        return "".join(match.string[max(match.start() - length, 0) : match.end()].split())

    @cached_property
    def _tail(self) -> str:
        return self._text[-_LONG:]

    @cached_property
    def _squeezed(self) -> str:
        return "".join(self._tail.split())

    @cached_property
    def _places(self) -> list[int]:
        return [index for index, character in enumerate(self._tail) if not character.isspace()]


def _telling_parts(text: str) -> str:
    """The lines of a long log that may belong to an error. Each pattern would take a second over the rest."""
    kept, left = [], 0
    for line in text.split("\n"):
        if not _CHATTER.search(line):
            left = _LINES_AFTER_A_SIGN if _SIGN.search(line.lower()) else left - 1
            if left > 0:
                kept.append(line)
    return "\n".join(kept)


def _unescaped(line: str) -> str:
    """A line is escaped if each of its backslashes starts an escape, and none follows a drive's letter."""
    if line.startswith('{"'):
        with contextlib.suppress(ValueError, RecursionError):
            return "\n".join(_sentences(json.loads(line))).replace("\r", "")
    if "\\" not in line or "\\" in _ESCAPE.sub("", line) or _WINDOWS_PATH.search(line):
        return line
    return _ESCAPE.sub(_character, line)


def _character(escape: re.Match[str]) -> str:
    letter, digits = escape[0][1], escape[0][2:]
    return chr(int(digits, 16)) if digits else _CONTROLS.get(letter, letter)


def _sentences(value: object) -> Iterator[str]:
    """The strings of a structured log's record, but for single words such as its level and its time."""
    if isinstance(value, str) and re.search(r"\s", value):
        yield value.removesuffix("\n")
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _sentences(item)
