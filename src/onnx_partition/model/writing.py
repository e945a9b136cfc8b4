"""Writes a model, streaming its deferred weights. A failure or a kill leaves the earlier output whole."""

import contextlib
import io
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

import onnx
from google.protobuf.message import EncodeError
from onnx import ModelProto, TensorProto

from onnx_partition.errors import CheckError, InputError
from onnx_partition.model import wire
from onnx_partition.model.files import Model
from onnx_partition.model.text import TEXT_SUFFIXES
from onnx_partition.model.weights import (
    SMALL_BYTES,
    Extent,
    all_tensors,
    embed,
    extent_of,
    is_deferred,
    point_at,
)
from onnx_partition.runtime.staging import staged_file, write_error
from onnx_partition.runtime.text import StrPath, one_line

# Protobuf's limit, less room for the headers that grow with the weights.
INLINE_LIMIT = 2**31 - 2**20
# ONNX Runtime maps large weights into memory, and Windows maps at multiples of 64 KB.
_MAPPED_BYTES, _MAPPED_ALIGNMENT, _ALIGNMENT = 1 << 20, 64 << 10, 64


def data_path(path: StrPath) -> Path:
    """Where a model written to `path` keeps its external data."""
    return Path(f"{os.path.realpath(path)}.data")


def check_output_path(model: Model, path: StrPath, force: bool = False) -> None:
    """Refuses an output that would destroy the model or its weights, or any file without `force`."""
    path = Path(path)
    try:
        if path.is_dir():
            raise InputError(f"the output {path} is a folder; name a file, such as {path / 'model.onnx'}")
        if path.suffix.lower() in TEXT_SUFFIXES:
            raise InputError(f"the output {path} is named like a text file, but will be binary; use .onnx")
        target = path if path.exists() else Path(os.path.realpath(path))  # As in `missing/../model.onnx`.
        written = [target, data_path(path)] if _needs_data_file(model) else [target]
        existing = [file for file in written if file.exists()]
        for file in existing:
            if model.path and _same_file(file, model.path):
                raise InputError(f"writing {file} would overwrite the input; choose another output")
            if any(_same_file(file, data) for data in model.data_files):
                raise InputError(f"writing {file} would overwrite the input's weights; choose another output")
    except OSError as error:
        raise write_error(path, error) from None
    if existing and not force:
        raise InputError(f"{existing[0]} already exists; use --force to replace it")


def save_model(model: Model, path: StrPath) -> tuple[Path, ...]:
    """Writes the model, and returns the files written: `path`, then its data file if it has one.

    Weights are inline if the source's were and the result fits in protobuf's 2 GB.
    """
    check_output_path(model, path, force=True)
    if _needs_data_file(model):
        _save_with_data(model.proto, Path(os.path.realpath(path)))
        return Path(path), data_path(path) if Path(path).is_symlink() else Path(f"{path}.data")
    with staged_file(path) as draft:
        _write(draft, _inline_pieces(model.proto))
    return (Path(path),)


def check_model(proto: ModelProto) -> None:
    """Raises CheckError unless the model passes `onnx.checker`. Deferred weights are not read."""
    skeleton = _copy(proto)
    for tensor in all_tensors(skeleton):
        if is_deferred(tensor):
            embed(tensor, b"")
            tensor.dims[:] = [0]
    try:
        onnx.checker.check_model(skeleton)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        raise CheckError(f"the model fails onnx.checker: {one_line(error)}") from None


def _same_file(first: Path, second: Path) -> bool:
    return second.exists() and first.samefile(second)


def _copy(proto: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(proto)
    return copy


def _needs_data_file(model: Model) -> bool:
    deferred = sum(extent_of(tensor).length for tensor in all_tensors(model.proto) if is_deferred(tensor))
    if deferred and model.data_files:
        return True
    try:
        return deferred + model.proto.ByteSize() > INLINE_LIMIT
    except EncodeError:
        return True


def _inline_pieces(proto: ModelProto) -> list[bytes | Extent]:
    proto, placeholders = _copy(proto), wire.Placeholders()
    for tensor in all_tensors(proto):
        if is_deferred(tensor):
            embed(tensor, placeholders.add(extent_of(tensor)))
    return placeholders.expand(io.BytesIO(proto.SerializeToString()))


def _write(path: Path, pieces: Iterable[bytes | Extent]) -> None:
    with path.open("wb") as file:
        for piece in pieces:
            file.writelines(piece.chunks() if isinstance(piece, Extent) else [piece])


def _lay_out(proto: ModelProto) -> tuple[list[bytes | Extent], list[tuple[TensorProto, int, int]]]:
    """The data file's pieces, and each large tensor with its offset and length there."""
    pieces: list[bytes | Extent] = []
    places = []
    offsets: dict[bytes | Extent, int] = {}  # Tied weights are stored once.
    end = 0
    for tensor in all_tensors(proto):
        piece = extent_of(tensor) if is_deferred(tensor) else tensor.raw_data
        length = wire.total_bytes([piece])
        if length <= SMALL_BYTES and not is_deferred(tensor):
            continue
        if piece not in offsets:
            padding = -end % (_MAPPED_ALIGNMENT if length >= _MAPPED_BYTES else _ALIGNMENT)
            pieces += (bytes(padding), piece)
            offsets[piece] = end + padding
            end += padding + length
        places.append((tensor, offsets[piece], length))
    return pieces, places


def _save_with_data(proto: ModelProto, path: Path) -> None:
    proto, data = _copy(proto), data_path(path)
    pieces, places = _lay_out(proto)

    def write_graph(draft: Path, data_name: str) -> None:
        for tensor, offset, length in places:
            point_at(tensor, Extent(data_name, offset, length))
        draft.write_bytes(proto.SerializeToString())

    if not (path.exists() and data.exists()):
        with staged_file(path) as graph_draft, staged_file(data) as data_draft:
            _write(data_draft, pieces)
            write_graph(graph_draft, data.name)
        return
    # Two files cannot be replaced in one step. So the new model first uses its data under a spare name,
    # and at every moment the model at `path` has its own weights.
    spare = path.with_name(f"{path.name}.{os.urandom(4).hex()}.data")
    with staged_file(path) as final_draft:
        earlier = path.stat()
        try:
            with staged_file(path) as graph_draft, staged_file(spare) as data_draft:
                _write(data_draft, pieces)
                write_graph(graph_draft, spare.name)
                write_graph(final_draft, data.name)
        except BaseException:
            if os.path.samestat(earlier, path.stat()):
                spare.unlink(missing_ok=True)
            raise
        with staged_file(data) as data_draft:
            _link_or_copy(spare, data_draft)
    with contextlib.suppress(OSError):
        spare.unlink()


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, target)
