"""Reads a model from a binary or text file, leaving its weights on disk."""

import codecs
import os
import re
import stat
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf.message import DecodeError, EncodeError
from onnx import ModelProto

from onnx_partition.errors import InputError
from onnx_partition.model.conformance import check_conformance
from onnx_partition.model.io import formats, wire
from onnx_partition.model.io.encoding import parse_model
from onnx_partition.model.io.external import resolve_weights
from onnx_partition.model.io.interop import ForeignModel, exported
from onnx_partition.model.io.text import parse_text
from onnx_partition.model.limits import TOO_DEEP
from onnx_partition.model.structure import check_structure
from onnx_partition.model.symbolic import ModelFacts, infer_facts
from onnx_partition.model.walk import all_nodes, top_bodies
from onnx_partition.support.text import one_line
from onnx_partition.support.wording import some_names


@dataclass(frozen=True, eq=False)
class InterfaceEdits:
    """What `--constant` and `--outputs` did to a model since it was read."""

    constants: Mapping[str, Any] = field(default_factory=dict)
    outputs: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()
    """The inputs that went because those outputs do not need them."""

    @property
    def removed(self) -> dict[str, Any]:
        """Each input that is gone, with the value that it was fixed to, or None."""
        return dict.fromkeys(self.unread) | dict(self.constants)

    @property
    def spelled_constants(self) -> str:
        return " ".join(f"{name}={one_line(value.tolist(), 60)}" for name, value in self.constants.items())

    @property
    def notes(self) -> list[str]:
        notes = [f"--constant fixed and removed {self.spelled_constants}"] if self.constants else []
        if self.outputs:
            unread = f", so it no longer takes {some_names(self.unread, 200)}" if self.unread else ""
            notes.append(f"--outputs ended the model at {some_names(self.outputs, 200)}{unread}")
        return notes

    def __bool__(self) -> bool:
        return bool(self.constants or self.outputs)


@dataclass(frozen=True, eq=False)
class Model:
    """A model whose large weights are deferred (see `weights`). Nobody changes `proto` in place.

    `data_files` are the external data files that it was read with, apart from `path` itself.
    """

    proto: ModelProto
    path: Path | None = None
    data_files: tuple[Path, ...] = ()
    interface: InterfaceEdits = field(default_factory=InterfaceEdits)

    @property
    def name(self) -> str:
        return self.path.name if self.path else self.proto.graph.name or "model"

    @cached_property
    def facts(self) -> ModelFacts:
        return infer_facts(self.proto)

    def with_proto(self, proto: ModelProto) -> "Model":
        """Another graph from the same files."""
        return replace(self, proto=proto)

    def __repr__(self) -> str:
        return f"Model({self.name!r}, {len(self.proto.graph.node)} nodes)"


ModelSource: TypeAlias = str | os.PathLike[str] | ModelProto | Model | ForeignModel


def read_model(source: ModelSource) -> Model:
    """Reads and checks a user's model. One in memory is copied, and is trusted no more than a file."""
    if isinstance(source, Model):
        return source
    if isinstance(source, ModelProto):
        return _accept(_copy(source), None)
    if foreign := exported(source):
        return _accept(_copy(foreign[0]), None, folder=foreign[1])
    if not isinstance(source, str | os.PathLike):
        kinds = "a path, an onnx.ModelProto, a GraphSurgeon Graph or an onnx_ir.Model"
        raise InputError(f"a model is {kinds}, not {type(source).__name__}")
    path = Path(source)
    # No file can guess this name, so none can pass its own references off as ours.
    own_location = os.urandom(16).hex()
    try:
        return _accept(_parse_file(path, own_location), path, own_location)
    except FileNotFoundError:
        cause = "is a link to a file that is missing" if path.is_symlink() else "does not exist"
        raise InputError(f"{path} {cause}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def _copy(source: ModelProto) -> ModelProto:
    try:
        return parse_model(source.SerializeToString())
    except EncodeError:
        raise InputError("a ModelProto over 2 GB cannot be copied; pass the model's path instead") from None
    except DecodeError:
        raise InputError(f"the model: {TOO_DEEP}") from None


def _accept(
    proto: ModelProto, path: Path | None, own_location: str = "", folder: Path | None = None
) -> Model:
    try:
        check_structure(proto)
        _respell_standard_domain(proto)
        check_conformance(proto)
        data_files = resolve_weights(proto, path, own_location, folder)
    except InputError as error:
        raise InputError(f"{path or 'the model'}: {error}") from None
    return Model(proto, path, data_files)


def _parse_file(path: Path, own_location: str) -> ModelProto:
    if "\0" in str(path):
        raise InputError(f"{str(path)!r} is not a valid path")
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        raise InputError(f"{path} is {formats.describe_folder(path)}")
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path} is a pipe or a device, not a file; save the model to a file first")
    if not status.st_size:
        raise InputError(f"{path} is empty; download or export it again")
    with path.open("rb") as file:
        head = file.read(formats.HEAD_BYTES)
        if kind := formats.other_format(head):
            raise InputError(f"{path} is {kind}")
        if _is_text(head):
            return parse_text(path)
        # Every exporter writes the IR version first, which tells a damaged model from another file.
        began_as_onnx = re.match(rb"\x08[\x01-\x40]([\x12\x1a\x22\x28\x32\x3a\x42]|\Z)", head)
        try:
            proto = parse_model(wire.without_weights(file, own_location))
        except (wire.WireError, DecodeError, UnicodeDecodeError) as error:
            cause = _damage(error, status.st_size) if began_as_onnx else "is not an ONNX model"
            raise InputError(f"{path} {cause}") from None
    if not began_as_onnx and not proto.graph.output:
        raise InputError(f"{path} is not an ONNX model")
    return proto


def _damage(error: Exception, size: int) -> str:
    if isinstance(error, wire.CutOffError):
        return f"is cut off: it has {size:,} bytes of at least {error.needed:,}; download or export it again"
    if isinstance(error, wire.LimitError):
        return f"cannot be read: {error}"
    if re.search("memory|alloc", str(error), re.IGNORECASE):
        return "cannot be read: its graph does not fit in memory"
    if re.search("depth|recursion", str(error), re.IGNORECASE):
        return f"cannot be read: {TOO_DEEP}"
    return "is damaged: it starts as an ONNX model but cannot be parsed; download or export it again"


def _is_text(head: bytes) -> bool:
    has_wide_mark = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return has_wide_mark or not re.search(rb"[\x00-\x08\x0e-\x1f]", head)


def _respell_standard_domain(proto: ModelProto) -> None:
    for imports in (proto.opset_import, *(function.opset_import for function in proto.functions)):
        standard = [entry for entry in imports if entry.domain in ("", "ai.onnx")]
        if any(entry.domain for entry in standard):
            # Given both spellings, ONNX Runtime takes the later entry.
            for entry in standard:
                entry.domain, entry.version = "", standard[-1].version
    for body in top_bodies(proto):
        for node in all_nodes(body):
            if node.domain == "ai.onnx":
                node.domain = ""
