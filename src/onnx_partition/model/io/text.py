"""Parses ONNX's text syntax."""

import re
from itertools import accumulate
from pathlib import Path

import onnx.parser
from google.protobuf.message import DecodeError
from onnx import ModelProto

from onnx_partition.errors import InputError
from onnx_partition.model.limits import MAX_DEPTH, TOO_DEEP
from onnx_partition.support.text import one_line, read_text

TEXT_SUFFIXES = (".onnxtxt", ".onnxtext")
_COMMENT_OR_STRING = re.compile(r'#[^\n]*|"(?:[^"\\]|\\.)*+"', re.DOTALL)
_START = re.compile(
    r"\s*<\s*(ir_version|opset_import|producer_\w+|domain|model_version|doc_string|metadata_props)\s*:"
)


def parse_text(path: Path) -> ModelProto:
    text = read_text(path)
    code = _COMMENT_OR_STRING.sub("", text)
    if not _START.match(code) and path.suffix.lower() not in TEXT_SUFFIXES:
        raise InputError(f"{path} is not an ONNX model: it holds the text {one_line(text[:200], 60)!r}")
    # ONNX's parser recurses without a limit, and would crash the process. A nested graph opens two brackets.
    steps = (1 if bracket in "({<" else -1 for bracket in re.findall(r"[(){}<>]", code.replace("=>", "")))
    if max(accumulate(steps), default=0) > 2 * MAX_DEPTH + 8:
        raise InputError(f"{path} cannot be read: {TOO_DEEP}")
    try:
        return onnx.parser.parse_model(text)
    except (
        onnx.parser.ParseError,
        DecodeError,
        ValueError,
        IndexError,
        RuntimeError,
        OverflowError,
    ) as error:
        raise InputError(f"{path} is not valid ONNX text: {_describe(error)}") from None


def _describe(error: Exception) -> str:
    message = error.args[0] if error.args else ""
    message = message.decode(errors="replace") if isinstance(message, bytes) else str(message)
    position = re.search(r"line: (\d+) column: (\d+)", message)
    if not position:
        return one_line(message, 200)
    return f"line {position[1]}, column {position[2]}: {one_line(message.strip().splitlines()[-1], 200)}"
