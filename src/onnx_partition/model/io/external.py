"""Finds a model's external data, and refuses any that lies outside the model's folder."""

import stat
from pathlib import Path, PureWindowsPath

from onnx import ModelProto, TensorProto

from onnx_partition.errors import InputError
from onnx_partition.model.io.formats import LFS_ADVICE, is_lfs_pointer
from onnx_partition.model.limits import MAX_RANK
from onnx_partition.model.types import ValueType
from onnx_partition.model.weights import (
    DATA_FIELDS,
    SMALL_BYTES,
    Extent,
    all_tensors,
    embed,
    is_deferred,
    point_at,
)


def resolve_weights(
    proto: ModelProto, path: Path | None, own_location: str = "", folder: Path | None = None
) -> tuple[Path, ...]:
    """Makes every external reference absolute, loads the small ones, and returns the data files.

    References to `own_location` lie in the model's own file. A model with no file has its data in
    `folder`, or else in the current one, as in ONNX Runtime.
    """
    found: dict[str, tuple[Path, int]] = {}
    if path and own_location:
        found[own_location] = (path.resolve(), path.stat().st_size)
    for tensor in all_tensors(proto):
        if not is_deferred(tensor):
            _check_inline(tensor)
            continue
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        if location not in found:
            found[location] = _find(location, path.parent if path else folder or Path(), path, tensor.name)
        extent = _extent(tensor, entries, *found[location])
        if extent.length <= SMALL_BYTES:
            embed(tensor, extent.read())
        else:
            point_at(tensor, extent)
    found.pop(own_location, None)
    return tuple(dict.fromkeys(file for file, _ in found.values()))


def _find(location: str, folder: Path, model: Path | None, weight: str) -> tuple[Path, int]:
    if not location or "\0" in location:
        raise InputError(f"weight {weight!r} is marked as external but names no data file")
    # Windows' rules know both separators, so a location is judged alike on every system.
    written = PureWindowsPath(location)
    if written.anchor or ".." in written.parts:
        raise InputError(
            f"weight {weight!r} points outside the model's folder, at {location!r}; "
            "external data must lie in that folder or below it"
        )
    file = folder.joinpath(*written.parts)
    try:
        resolved = file.resolve(strict=True)
        status = resolved.stat()
    except FileNotFoundError:
        advice = "copy it beside the model" if model else "pass the model's path instead of a ModelProto"
        raise InputError(
            f"external data {location!r} is missing from {folder.absolute()}; {advice}"
        ) from None
    except (OSError, RuntimeError) as error:
        raise InputError(f"cannot read external data {location!r}: {error}") from error
    # In a Hugging Face cache, the model and its data are both links into one folder of blobs.
    homes = (folder.resolve(), model.resolve().parent) if model else (folder.resolve(),)
    if not any(resolved.is_relative_to(home) for home in homes):
        raise InputError(
            f"external data {location!r} is a link that leads outside the model's folder, to {resolved}; "
            "put the file itself beside the model"
        )
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"external data {location!r} is not a file")
    if status.st_size <= SMALL_BYTES and is_lfs_pointer(Extent(str(resolved), 0, status.st_size).read()):
        raise InputError(f"external data {location!r} is a Git LFS pointer, not the weights; {LFS_ADVICE}")
    return resolved, status.st_size


def _declared_bytes(tensor: TensorProto, stored: int) -> int:
    """The bytes that the type and shape call for, which `stored` must equal unless it is 0."""
    dims = tensor.dims[:]
    declared = ValueType.from_tensor(tensor).bytes if len(dims) <= MAX_RANK else None
    if declared is None or min(dims, default=0) < 0:
        raise InputError(f"weight {tensor.name!r} has an invalid type or shape")
    if stored and stored != declared:
        raise InputError(f"weight {tensor.name!r} has {stored:,} bytes, but its shape needs {declared:,}")
    return declared


def _check_inline(tensor: TensorProto) -> None:
    if tensor.data_type == TensorProto.STRING:
        return
    stored = len(tensor.raw_data)
    if _declared_bytes(tensor, stored) and not stored and not any(getattr(tensor, f) for f in DATA_FIELDS):
        raise InputError(f"weight {tensor.name!r} holds no data; export the model again with its weights")


def _extent(tensor: TensorProto, entries: dict[str, str], file: Path, file_size: int) -> Extent:
    try:
        offset, length = int(entries.get("offset") or 0), int(entries.get("length") or 0)
    except ValueError:
        offset = length = -1
    if offset < 0 or length < 0:
        raise InputError(f"weight {tensor.name!r} has an invalid offset or length in its external data")
    declared = _declared_bytes(tensor, length)
    if offset + declared > file_size:
        raise InputError(
            f"external data {file.name!r} is cut off: it has {file_size:,} bytes, and weight "
            f"{tensor.name!r} ends at byte {offset + declared:,}; download or export it again"
        )
    try:
        str(file).encode()
    except UnicodeEncodeError:
        raise InputError(f"the path {str(file)!a} is not valid Unicode; rename it") from None
    return Extent(str(file), offset, declared)
