"""Writes a model, streaming its deferred weights. A failure or a kill leaves the earlier output whole."""

import contextlib
import glob
import io
import mmap
import os
from collections.abc import Iterable, Mapping
from copy import deepcopy
from pathlib import Path

import onnx
from google.protobuf.message import EncodeError
from onnx import ModelProto, TensorProto

from onnx_partition.errors import CheckError, InputError
from onnx_partition.model.io import wire
from onnx_partition.model.io.files import Model
from onnx_partition.model.io.text import TEXT_SUFFIXES
from onnx_partition.model.weights import (
    SMALL_BYTES,
    Extent,
    all_tensors,
    embed,
    extent_of,
    is_deferred,
    point_at,
)
from onnx_partition.support.drafts import has_draft
from onnx_partition.support.output_paths import check_outputs
from onnx_partition.support.safe_writing import copy_access, link_or_copy, staged_file
from onnx_partition.support.text import StrPath, one_line

# Protobuf's limit, less room for the headers that grow with the weights.
INLINE_LIMIT = 2**31 - 2**20
# ONNX Runtime maps large weights into memory, and Windows maps at multiples of 64 KB.
_MAPPED_BYTES, _MAPPED_ALIGNMENT, _ALIGNMENT = 1 << 20, 64 << 10, 64
_Places = list[tuple[TensorProto, int, int]]


def data_path(path: StrPath) -> Path:
    """Where a model written to `path` keeps its external data."""
    return Path(f"{os.path.realpath(path)}.data")


def output_files(model: Model, path: StrPath) -> list[Path]:
    """The files that saving the model to `path` would write."""
    return [Path(path), data_path(path)] if _needs_data_file(model) else [Path(path)]


def source_files(model: Model) -> dict[Path, str]:
    """The files that the model was read from, each with what it is to the user."""
    weights = dict.fromkeys(model.data_files, "the input's weights")
    return weights | {model.path: "the input"} if model.path else weights


def check_output_path(
    model: Model, path: StrPath, force: bool = False, read: Mapping[Path, str] | None = None
) -> None:
    """Refuses an output that would replace the model's files or those `read`, or any without `force`."""
    path = Path(path)
    if os.access(path, os.F_OK) and path.is_dir():
        raise InputError(f"the output {path} is a folder; name a file, such as {path / 'model.onnx'}")
    if path.suffix.lower() in TEXT_SUFFIXES:
        raise InputError(f"the output {path} is named like a text file, but will be binary; use .onnx")
    check_outputs(output_files(model, path), {**(read or {}), **source_files(model)}, force)


def save_model(model: Model, path: StrPath) -> tuple[Path, ...]:
    """Writes the model, and returns the files written: `path`, then its data file if it has one.

    Weights are inline if the source's were and the result fits in protobuf's 2 GB.
    """
    check_output_path(model, path, force=True)
    real = Path(os.path.realpath(path))
    if _needs_data_file(model):
        _save_with_data(model.proto, real)
        files = [Path(path), data_path(path) if Path(path).is_symlink() else Path(f"{path}.data")]
    else:
        with staged_file(path) as draft:
            _write(draft, _inline_pieces(model.proto))
        files = [Path(path)]
    with contextlib.suppress(OSError):
        _clear_spare_data(real)
    return tuple(files)


class ScratchFolder:
    """Holds variants of a model for a while. External weights are copied there once, and then shared."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._copies: dict[tuple[Extent, int], Extent] = {}
        """By a weight's place and the time at which its file was written."""

    def save(self, model: Model, name: str) -> Path:
        """Replaces the last model of that name."""
        path = self._path / f"{name}.onnx"
        if not model.data_files:
            return save_model(model, path)[0]
        proto = deepcopy(model.proto)
        deferred = [tensor for tensor in all_tensors(proto) if is_deferred(tensor)]
        try:
            keys = [(extent, Path(extent.path).stat().st_mtime_ns) for extent in map(extent_of, deferred)]
        except OSError as error:
            raise InputError(f"cannot read weights from {error.filename}: {error.strerror}") from error
        new = {key: tensor for key, tensor in zip(keys, deferred, strict=True) if key not in self._copies}
        if new:
            data_name, (pieces, places) = f"weights{len(self._copies)}.data", _lay_out(new.values())
            with staged_file(self._path / data_name) as draft:
                _write(draft, pieces)
            for key, (_, offset, length) in zip(new, places, strict=True):
                self._copies[key] = Extent(data_name, offset, length)
        for key, tensor in zip(keys, deferred, strict=True):
            point_at(tensor, self._copies[key])
        with staged_file(path) as draft:
            draft.write_bytes(proto.SerializeToString())
        return path


def write_new_model(model: Model, path: Path) -> tuple[Path, ...]:
    """Like `save_model`, with no draft, for a new file in a folder that is itself a draft."""
    if not _needs_data_file(model):
        _write(path, _inline_pieces(model.proto))
        return (path,)
    proto, data = deepcopy(model.proto), Path(f"{path}.data")
    pieces, places = _lay_out(all_tensors(proto))
    _write(data, pieces)
    _write_graph(path, proto, places, data.name)
    return path, data


def check_model(proto: ModelProto) -> None:
    """Raises CheckError unless the model passes `onnx.checker`. Deferred weights are not read."""
    skeleton = deepcopy(proto)
    for tensor in all_tensors(skeleton):
        if is_deferred(tensor):
            embed(tensor, b"")
            tensor.dims[:] = [0]
    try:
        onnx.checker.check_model(skeleton)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        raise CheckError(f"the model fails onnx.checker: {one_line(error)}") from None


def checker_fault(proto: ModelProto) -> str | None:
    """What `check_model` would raise, if anything."""
    try:
        check_model(proto)
    except CheckError as error:
        return str(error)
    return None


def _needs_data_file(model: Model) -> bool:
    deferred = sum(extent_of(tensor).length for tensor in all_tensors(model.proto) if is_deferred(tensor))
    if deferred and model.data_files:
        return True
    try:
        return deferred + model.proto.ByteSize() > INLINE_LIMIT
    except EncodeError:
        return True


def _inline_pieces(proto: ModelProto) -> list[bytes | Extent]:
    proto, placeholders = deepcopy(proto), wire.Placeholders()
    for tensor in all_tensors(proto):
        if is_deferred(tensor):
            embed(tensor, placeholders.add(extent_of(tensor)))
    return placeholders.expand(io.BytesIO(proto.SerializeToString()))


def _write(path: Path, pieces: Iterable[bytes | Extent]) -> None:
    with path.open("wb") as file:
        for piece in pieces:
            file.writelines(piece.chunks() if isinstance(piece, Extent) else [piece])


def _lay_out(tensors: Iterable[TensorProto]) -> tuple[list[bytes | Extent], _Places]:
    """The data file's pieces, and each large tensor with its offset and length there."""
    pieces: list[bytes | Extent] = []
    places = []
    offsets: dict[bytes | Extent, int] = {}  # Tied weights are stored once.
    end = 0
    for tensor in tensors:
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


def _write_graph(path: Path, proto: ModelProto, places: _Places, data: str) -> None:
    """Writes the model, with its large tensors at their places in the data file of that name."""
    for tensor, offset, length in places:
        point_at(tensor, Extent(data, offset, length))
    path.write_bytes(proto.SerializeToString())


def _save_with_data(proto: ModelProto, path: Path) -> None:
    proto, data = deepcopy(proto), data_path(path)
    pieces, places = _lay_out(all_tensors(proto))
    if not (path.exists() and data.exists()):
        with staged_file(path) as graph_draft, staged_file(data) as data_draft:
            _write(data_draft, pieces)
            _write_graph(graph_draft, proto, places, data.name)
        return
    # Two files cannot be replaced in one step. So the new model first uses its data under a spare name,
    # and at every moment the model at `path` has its own weights.
    spare = path.with_name(f"{path.name}.spare-{os.urandom(4).hex()}.data")
    with staged_file(path) as final_draft:
        earlier = path.stat()
        try:
            with staged_file(path) as graph_draft, staged_file(spare) as data_draft:
                _write(data_draft, pieces)
                _write_graph(graph_draft, proto, places, spare.name)
                _write_graph(final_draft, proto, places, data.name)
        except BaseException:
            if os.path.samestat(earlier, path.stat()):
                spare.unlink(missing_ok=True)
            raise
        copy_access(data, spare)
        with staged_file(data) as data_draft:
            link_or_copy(spare, data_draft)
    with contextlib.suppress(OSError):
        spare.unlink()


def _clear_spare_data(path: Path) -> None:
    """Removes the spare data files that killed runs left for `path`, unless a model still uses them."""
    spares = list(path.parent.glob(f"{glob.escape(path.name)}.spare-{'[0-9a-f]' * 8}.data"))
    if not spares or has_draft(path):
        return
    # The model that such a run wrote may have been renamed or copied since.
    others = [file for file in path.parent.iterdir() if file.is_file() and file.suffix != ".data"]
    for spare in spares:
        if not any(_mentions(file, spare.name) for file in others):
            spare.unlink()


def _mentions(path: Path, name: str) -> bool:
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(name.encode()) >= 0
