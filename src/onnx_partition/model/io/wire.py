"""Takes weights out of a serialized model, and puts them back, without holding them in memory.

Protobuf parses and serializes only whole messages. Both directions here walk its wire format and enter
only the messages that hold a large tensor; the rest is copied as it stands.
"""

import os
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

from onnx import TensorProto

from onnx_partition.model.limits import MAX_NODES, TOO_DEEP, TOO_MANY_NODES
from onnx_partition.model.weights import SMALL_BYTES, Extent

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_LONGEST_HEADER = 20
_WINDOW_BYTES = 16 << 10
_MOST_FIELDS = 4 * MAX_NODES
_DEEPEST = 100  # Protobuf's own parser stops here too.

# The paths from a model to its tensors: for each message, its fields' numbers and their messages.
_CHILDREN = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {6: "graph", 11: "graph"},
    "value attribute": {5: "tensor", 6: "graph"},
}
# Of the tensors in attributes only a Constant's `value` is a weight: runtimes read the others inline.
_NAMED_VALUE = b"\x0a\x05value"
_ATTRIBUTE_LISTS = (7, 8, 9)
_DATA_TYPE, _RAW_DATA = 2, 9
_OTHER_STORAGE = {3, 5, 6, 7, 11, 13, 14}
# Packed float_data and double_data have the same bytes as raw_data.
_PACKED_TYPES = {
    4: {TensorProto.FLOAT, TensorProto.COMPLEX64},
    10: {TensorProto.DOUBLE, TensorProto.COMPLEX128},
}


class WireError(Exception):
    """The bytes are no protobuf message."""


class CutOffError(WireError):
    """The message claims more bytes than the file has."""

    def __init__(self, needed: int) -> None:
        self.needed = needed


class LimitError(WireError):
    """The model is too large to parse safely. The message names the limit."""


class _Field(NamedTuple):
    number: int
    start: int
    body: int
    end: int
    sized: bool


class _Window:
    """Reads a file's small parts through a buffer. Mapping it would count weights as our memory."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._start = 0
        self._data = b""

    def read(self, start: int, end: int) -> bytes:
        if start < self._start or end > self._start + len(self._data):
            self._file.seek(start)
            self._start, self._data = start, self._file.read(max(end - start, _WINDOW_BYTES))
        return self._data[start - self._start : end - self._start]

    def fields(self, start: int, end: int) -> Iterator[_Field]:
        while start < end:
            header = self.read(start, min(start + _LONGEST_HEADER, end))
            try:
                tag, used = _read_varint(header, 0)
                kind = tag & 7
                if kind == _SIZED:
                    length, used = _read_varint(header, used)
                elif kind == _VARINT:
                    length = _read_varint(header, used)[1] - used
                elif kind in (_FIXED32, _FIXED64):
                    length = 4 if kind == _FIXED32 else 8
                else:
                    raise WireError
            except IndexError:
                raise CutOffError(end + 1) from None
            if tag < 8:
                raise WireError
            stop = start + used + length
            if stop > end:
                raise CutOffError(stop)
            yield _Field(tag >> 3, start, start + used, stop, kind == _SIZED)
            start = stop


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise WireError


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _header(number: int, length: int) -> bytes:
    return _varint(number << 3 | _SIZED) + _varint(length)


def without_weights(file: BinaryIO, location: str) -> bytes:
    """The serialized model, with each large tensor's data replaced by a reference to `location`."""
    size = file.seek(0, os.SEEK_END)
    return _Stripper(_Window(file), location).strip("model", 0, size, 0)


class _Stripper:
    def __init__(self, window: _Window, location: str) -> None:
        self._window, self._location = window, location
        self._nodes = self._fields = 0

    def strip(self, message: str, start: int, end: int, depth: int) -> bytes:
        window = self._window
        if depth > _DEEPEST:
            raise LimitError(TOO_DEEP)
        if message == "tensor":
            return _strip_tensor(window, start, end, self._location)
        if message == "attribute" and window.read(start, start + len(_NAMED_VALUE)) == _NAMED_VALUE:
            message = "value attribute"
        children, parts, copied = _CHILDREN[message], [], start
        for field in window.fields(start, end):
            child = children.get(field.number)
            if message.endswith("attribute") and field.number in _ATTRIBUTE_LISTS:
                break  # A forest's lists run to millions of fields, and no tensor follows them.
            self._count(child)
            if child and field.end - field.body > SMALL_BYTES:
                parts.append(window.read(copied, field.start))
                try:
                    body = self.strip(child, field.body, field.end, depth + 1)
                except CutOffError:
                    raise WireError from None  # It overruns its parent, not the file.
                parts += (_header(field.number, len(body)), body)
                copied = field.end
        parts.append(window.read(copied, end))
        return b"".join(parts)

    def _count(self, child: str | None) -> None:
        """Parsed, a part takes up to a hundred times its bytes, so they are counted first."""
        self._nodes += child == "node"
        self._fields += 1
        if self._nodes > MAX_NODES:
            raise LimitError(TOO_MANY_NODES)
        if self._fields > _MOST_FIELDS:
            raise LimitError(f"it has more than {_MOST_FIELDS:,} nodes, weights and declarations together")


def _strip_tensor(window: _Window, start: int, end: int, location: str) -> bytes:
    data_type, data = 0, None
    for field in window.fields(start, end):
        if field.number == _DATA_TYPE and not field.sized:
            data_type = _read_varint(window.read(field.body, field.end), 0)[0]
        elif field.number == _RAW_DATA or field.number in _PACKED_TYPES:
            if data or not field.sized:
                return window.read(start, end)
            data = field
        elif field.number in _OTHER_STORAGE and window.read(field.start, field.start + 2) != b"\x70\x00":
            # Those two bytes say `data_location: DEFAULT`, which onnx.load leaves behind.
            return window.read(start, end)
    if not data or data.end - data.body <= SMALL_BYTES:
        return window.read(start, end)
    if data.number != _RAW_DATA and data_type not in _PACKED_TYPES[data.number]:
        return window.read(start, end)
    reference = TensorProto(data_location=TensorProto.EXTERNAL)
    for key, value in (("location", location), ("offset", data.body), ("length", data.end - data.body)):
        reference.external_data.add(key=key, value=str(value))
    return window.read(start, data.start) + window.read(data.end, end) + reference.SerializeToString()


class Placeholders:
    """Stand-ins for tensors' raw data while a model is serialized."""

    def __init__(self) -> None:
        self._mark = os.urandom(16)
        self._extents: list[Extent] = []

    def add(self, extent: Extent) -> bytes:
        self._extents.append(extent)
        return self._mark + (len(self._extents) - 1).to_bytes(8)

    def expand(self, file: BinaryIO) -> list[bytes | Extent]:
        """The serialized model as pieces to write in order, each stand-in replaced by its extent."""
        data, positions = file.read(), [-1]
        for _ in self._extents:
            positions.append(data.index(self._mark, positions[-1] + 1))
        return self._expand(_Window(file), 0, len(data), positions[1:])

    def _expand(self, window: _Window, start: int, end: int, positions: list[int]) -> list[bytes | Extent]:
        upcoming = bisect_left(positions, start)
        if positions[upcoming : upcoming + 1] == [start]:
            return [self._extents[int.from_bytes(window.read(start + len(self._mark), end))]]
        pieces: list[bytes | Extent] = []
        copied = start
        for field in window.fields(start, end):
            if upcoming < len(positions) and positions[upcoming] < field.end:
                inner = self._expand(window, field.body, field.end, positions)
                pieces += (
                    window.read(copied, field.start),
                    _header(field.number, total_bytes(inner)),
                    *inner,
                )
                copied = field.end
                upcoming = bisect_left(positions, copied)
        pieces.append(window.read(copied, end))
        return pieces


def total_bytes(pieces: Sequence[bytes | Extent]) -> int:
    return sum(piece.length if isinstance(piece, Extent) else len(piece) for piece in pieces)
