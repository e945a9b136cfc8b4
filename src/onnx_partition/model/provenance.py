"""Records in a model's metadata what made it. No time or path goes in, so equal inputs give equal files."""

import json
from collections.abc import Iterable
from copy import deepcopy
from importlib import metadata
from pathlib import Path

from onnx_partition.errors import InputError
from onnx_partition.model.io.files import Model
from onnx_partition.pipeline.manifest_file import file_hash

KEY, FORMAT = "onnx_partition.provenance", 1


def provenance(
    command: str, source: Model, targets: Iterable[str], rewrites: Iterable[str], lossy: bool
) -> str:
    """One line of JSON. A model that came from memory has no hash."""
    record = {
        "format": FORMAT,
        "version": _version(),
        "command": command,
        "targets": list(targets),
        "rewrites": list(dict.fromkeys(rewrites)),
        "lossy": lossy,
        "source_sha256": source.path and _hash(source.path),
        "source_data_sha256": sorted(map(_hash, source.data_files)),
    }
    return json.dumps(record)


def stamped(model: Model, line: str) -> Model:
    """A copy with this line after those of earlier runs, unless it repeats the last to no effect."""
    proto = deepcopy(model.proto)
    entry = next((entry for entry in proto.metadata_props if entry.key == KEY), None)
    if entry is None:
        proto.metadata_props.add(key=KEY, value=line)
    elif not _repeats(json.loads(line), entry.value.rpartition("\n")[2]):
        entry.value += f"\n{line}"
    return model.with_proto(proto)


def _repeats(record: dict[str, object], last_line: str) -> bool:
    try:
        last = json.loads(last_line)
        return not record["rewrites"] and all(record[key] == last[key] for key in ("command", "targets"))
    except (ValueError, LookupError, TypeError, RecursionError):  # Someone else has edited it.
        return False


def _hash(path: Path) -> str:
    try:
        return file_hash(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def _version() -> str | None:
    try:
        return metadata.version("onnx-partition")
    except metadata.PackageNotFoundError:  # It runs from a copy of the source.
        return None
