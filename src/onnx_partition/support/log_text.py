"""Turns a log into plain text, however it was saved."""

import codecs
import re

_ESCAPES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|\x1b\][^\x07\x1b]{0,200}\x07")
# What is left of a colour code once a terminal or a web form has eaten its escape character.
_BARE_COLOURS = re.compile(r"[\ufffd\u2190\u241b]?\[(?:[01];\d\dm|0?m(?=\s*$|\d{4}-|\[[01];))", re.MULTILINE)
_MARK = "onnxruntime"


def log_text(data: bytes) -> str:
    """UTF-8 or UTF-16, cut off anywhere, with any line ends and colour codes."""
    return without_colours(_decode(data).replace("\0", "").replace("\r\n", "\n").replace("\r", "\n"))


def without_colours(text: str) -> str:
    return _BARE_COLOURS.sub("", _ESCAPES.sub("", text))


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    narrow = data.replace(b"\0", b"").decode("utf-8-sig", "replace")
    if data.count(0) * 3 < len(data):
        return narrow
    # On Windows, ONNX Runtime writes UTF-16 with no mark, and other code may write bytes in between.
    wide = data.decode("utf-16-le", "replace")
    whole = wide.count("\n") == narrow.count("\n") and wide.count(_MARK) == narrow.count(_MARK)
    return wide if whole and _MARK in wide else narrow
