"""The free dimensions of a model's inputs, and fixing them."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from numbers import Integral

from onnx import ModelProto, ValueInfoProto

from onnx_partition.errors import InputError
from onnx_partition.model.types import ValueType
from onnx_partition.support.wording import listed

_LARGEST = 2**63 - 1


def fed_inputs(proto: ModelProto) -> list[ValueInfoProto]:
    """The inputs that a caller must feed: those with no default value."""
    defaults = {tensor.name for tensor in proto.graph.initializer}
    defaults.update(tensor.values.name for tensor in proto.graph.sparse_initializer)
    return [value for value in proto.graph.input if value.name not in defaults]


def free_dims(proto: ModelProto) -> tuple[str, ...]:
    """The names that `--dim` can fix, in order of first use."""
    shapes = (ValueType.from_proto(value.type).shape or () for value in proto.graph.input)
    return tuple(dict.fromkeys(dim for shape in shapes for dim in shape if isinstance(dim, str)))


def open_inputs(proto: ModelProto) -> tuple[str, ...]:
    """The inputs that only `--shape` can fix: they have a free dimension with no name, or no rank."""
    tensors = (value for value in fed_inputs(proto) if value.type.HasField("tensor_type"))
    shapes = {value.name: ValueType.from_proto(value.type).shape for value in tensors}
    return tuple(name for name, shape in shapes.items() if shape is None or None in shape)


def fix_dims(
    proto: ModelProto,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> ModelProto:
    """A copy whose inputs have these sizes; the same proto if there is nothing to fix.

    A shape also fixes its named dimensions in the other inputs. Only inputs change, as with ONNX Runtime's
    own overrides: exporters reuse an input's names for outputs of other sizes.
    """
    if not dims and not shapes:
        return proto
    dims, shapes = dims or {}, shapes or {}
    known = free_dims(proto)
    for name, size in dims.items():
        if name not in known:
            raise InputError(f"the model has no dimension {name!r}; {_describe_free_dims(proto)}")
        _check_sizes(f"dimension {name!r}", [size])
    sizes = _sizes_from_shapes(proto, dims, shapes) | dict(dims)
    fixed = deepcopy(proto)
    for value in fixed.graph.input:
        if value.name in shapes:
            shape = value.type.tensor_type.shape
            shape.SetInParent()
            for axis, size in enumerate(shapes[value.name]):
                (shape.dim[axis] if axis < len(shape.dim) else shape.dim.add()).dim_value = int(size)
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in sizes:
                dim.dim_value = int(sizes[dim.dim_param])
    return fixed


def describe_fixed(proto: ModelProto, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]) -> str:
    """What `fix_dims` changes, as in `--dim fixed 'x' from [N,3] to [2,3]`; empty if it changes nothing."""
    changes = []
    for free, fixed in zip(proto.graph.input, fix_dims(proto, dims, shapes).graph.input, strict=True):
        before, after = (ValueType.from_proto(value.type).shape for value in (free, fixed))
        if after is not None and before != after:
            was = "any shape" if before is None else _written(before)
            changes.append(f"{free.name!r} from {was} to {_written(after)}")
    flags = [flag for flag, sizes in (("--dim", dims), ("--shape", shapes)) if sizes]
    return f"{listed(flags)} fixed {', '.join(changes)}" if changes else ""


def _sizes_from_shapes(
    proto: ModelProto, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]
) -> dict[str, int]:
    inputs = {value.name: value.type for value in proto.graph.input if value.type.HasField("tensor_type")}
    seen: dict[str, set[int]] = {}
    for name, shape in shapes.items():
        if name not in inputs:
            fed = _listed(value.name for value in fed_inputs(proto) if value.name in inputs)
            raise InputError(f"the model has no tensor input {name!r}; it has {fed or 'none'}")
        _check_sizes(f"the shape of {name!r}", shape)
        declared = ValueType.from_proto(inputs[name]).shape
        if declared is None:
            continue
        wanted = [dims.get(dim, dim) if isinstance(dim, str) else dim for dim in declared]
        if len(wanted) != len(shape) or any(
            isinstance(dim, int) and dim != size for dim, size in zip(wanted, shape, strict=True)
        ):
            raise InputError(f"input {name!r} has the shape {_written(wanted)}, not {_written(shape)}")
        for dim, size in zip(declared, shape, strict=True):
            if isinstance(dim, str):
                seen.setdefault(dim, set()).add(size)
    # Some exporters give unrelated dimensions one name, which then says nothing about the other inputs.
    return {name: sizes.pop() for name, sizes in seen.items() if len(sizes) == 1}


def _check_sizes(what: str, sizes: object) -> None:
    if not isinstance(sizes, Iterable):
        raise InputError(f"{what} must be a list of sizes, not {sizes!r}")
    for size in sizes:
        if isinstance(size, bool) or not isinstance(size, Integral) or not 0 <= int(size) <= _LARGEST:
            raise InputError(f"{what} needs a whole number from 0 to 2**63 - 1, not {size!r}")


def _describe_free_dims(proto: ModelProto) -> str:
    names, unnamed = free_dims(proto), open_inputs(proto)
    parts = [f"it has {_listed(names)}"] if names else []
    if unnamed:
        parts.append(f"the free dimensions of {_listed(unnamed)} have no name, so use --shape")
    return "; ".join(parts) or "all its input dimensions are fixed"


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))


def _written(shape: Iterable[int | str | None]) -> str:
    return "[" + ",".join("?" if dim is None else str(dim) for dim in shape) + "]"
