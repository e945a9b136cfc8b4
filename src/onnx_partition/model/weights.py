"""Weights that stay on disk until someone needs their values.

A deferred tensor holds no data. It is an ONNX external reference whose location is an absolute,
resolved path, so it can be copied into any graph and still be found.
"""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto, SparseTensorProto, TensorProto, numpy_helper

from onnx_partition.errors import InputError

# Shapes, axes and scalars are far below this, and shape inference needs their values.
SMALL_BYTES = 1024
_CHUNK_BYTES = 8 << 20
DATA_FIELDS = ("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data")


@dataclass(frozen=True, slots=True)
class Extent:
    """A run of bytes in a file."""

    path: str
    offset: int
    length: int
    halved: bool = False
    """The file holds float32, in twice `length` bytes, which is read as float16."""

    def chunks(self, size: int = _CHUNK_BYTES) -> Iterator[bytes]:
        if self.halved:
            for chunk in Extent(self.path, self.offset, 2 * self.length).chunks(2 * size):
                yield np.frombuffer(chunk, "<f4", len(chunk) // 4).astype("<f2").tobytes()
            return
        left = self.length
        try:
            with Path(self.path).open("rb") as file:
                file.seek(self.offset)
                while left and (chunk := file.read(min(left, size))):
                    left -= len(chunk)
                    yield chunk
        except OSError as error:
            raise InputError(f"cannot read weights from {self.path}: {error.strerror}") from error
        if left:
            raise InputError(f"{self.path} has become shorter since the model was read")

    def read(self) -> bytes:
        return b"".join(self.chunks(self.length))


def is_deferred(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def extent_of(tensor: TensorProto) -> Extent:
    """Where a deferred tensor's bytes lie."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    return Extent(entries["location"], int(entries["offset"]), int(entries["length"]), "halved" in entries)


def point_at(tensor: TensorProto, extent: Extent) -> None:
    """Makes the tensor a reference to the extent, in place of any data that it held."""
    for field in DATA_FIELDS:
        tensor.ClearField(field)
    del tensor.external_data[:]
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=extent.path)
    tensor.external_data.add(key="offset", value=str(extent.offset))
    tensor.external_data.add(key="length", value=str(extent.length))
    if extent.halved:
        tensor.external_data.add(key="halved")


def embed(tensor: TensorProto, data: bytes) -> None:
    """Makes the tensor hold these bytes itself."""
    del tensor.external_data[:]
    tensor.ClearField("data_location")
    tensor.raw_data = data


def loaded(tensor: TensorProto) -> TensorProto:
    """The tensor with its data in memory: itself, or a copy if it was deferred."""
    if not is_deferred(tensor):
        return tensor
    copy = deepcopy(tensor)
    embed(copy, extent_of(tensor).read())
    return copy


def tensor_array(tensor: TensorProto) -> np.ndarray[Any, Any]:
    """The tensor's values, read from disk if need be."""
    try:
        return numpy_helper.to_array(loaded(tensor))
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"weight {tensor.name!r} does not hold what its type and shape declare") from error


def in_float16(tensor: TensorProto, name: str) -> TensorProto:
    """A float32 tensor rounded to float16. A large one stays on disk, and is rounded as it is read."""
    half = TensorProto(name=name, data_type=TensorProto.FLOAT16, dims=tensor.dims)
    if is_deferred(tensor) and (extent := extent_of(tensor)).length > 2 * SMALL_BYTES:
        point_at(half, Extent(extent.path, extent.offset, extent.length // 2, halved=True))
    else:
        half.raw_data = tensor_array(tensor).astype("<f2").tobytes()
    return half


def largest_magnitude(tensor: TensorProto) -> float:
    """Of a float32 tensor, which is read piece by piece. NaN does not count."""
    pieces: Iterable[np.ndarray[Any, Any]]
    if is_deferred(tensor):
        pieces = (np.frombuffer(chunk, "<f4", len(chunk) // 4) for chunk in extent_of(tensor).chunks())
    else:
        pieces = [tensor_array(tensor)]
    return max((float(np.fmax.reduce(np.abs(piece), None, initial=0)) for piece in pieces), default=0.0)


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every stored tensor: initializers and attributes, in nested graphs and functions too."""
    graphs = [model.graph]
    graphs += [graph for info in model.training_info for graph in (info.initialization, info.algorithm)]
    for function in model.functions:
        yield from _attribute_tensors(function.attribute_proto, graphs)
        yield from _attribute_tensors(_attributes(function.node), graphs)
    for graph in graphs:  # The list grows as nested graphs are found.
        yield from graph.initializer
        yield from _sparse_parts(graph.sparse_initializer)
        yield from _attribute_tensors(_attributes(graph.node), graphs)


def stored_bytes(model: ModelProto) -> int:
    """The size of the model's files, to within a few bytes for each deferred weight."""
    deferred = [tensor for tensor in all_tensors(model) if is_deferred(tensor)]
    references = sum(entry.ByteSize() for tensor in deferred for entry in tensor.external_data)
    return model.ByteSize() - references + sum(extent.length for extent in set(map(extent_of, deferred)))


def _attributes(nodes: Iterable[NodeProto]) -> Iterator[AttributeProto]:
    return (attribute for node in nodes for attribute in node.attribute)


_PLAIN_KINDS = {AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT, AttributeProto.STRING}


def _attribute_tensors(attributes: Iterable[AttributeProto], graphs: list[Any]) -> Iterator[TensorProto]:
    for attribute in attributes:
        if attribute.type in _PLAIN_KINDS:
            continue
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("g"):
            graphs.append(attribute.g)
        if attribute.HasField("sparse_tensor"):
            yield from _sparse_parts([attribute.sparse_tensor])
        yield from attribute.tensors
        yield from _sparse_parts(attribute.sparse_tensors)
        graphs.extend(attribute.graphs)


def _sparse_parts(tensors: Iterable[SparseTensorProto]) -> Iterator[TensorProto]:
    return (part for tensor in tensors for part in (tensor.values, tensor.indices))


def elements_at_hand(tensor: TensorProto | None) -> list[Any] | None:
    """A tensor's elements, flattened; None if they were left in the file, or cannot be read."""
    if tensor is None or is_deferred(tensor):
        return None
    try:
        return list(tensor_array(tensor).ravel().tolist())
    except InputError:
        return None
