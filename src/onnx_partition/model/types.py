"""The type and shape of a value, in a form that is cheap to compare and to size."""

import math
from dataclasses import dataclass
from functools import lru_cache

from onnx import TensorProto, TypeProto

Dim = int | str | None

ELEMENT_NAMES = {number: name.lower() for name, number in TensorProto.DataType.items() if number}
_BITS = {
    "bool": 8, "float": 32, "double": 64, "float16": 16, "bfloat16": 16, "complex64": 64, "complex128": 128,
    **{f"{sign}int{bits}": bits for sign in ("", "u") for bits in (2, 4, 8, 16, 32, 64)},
    **{
        name: bits
        for name in ELEMENT_NAMES.values()
        for bits in (4, 6, 8)
        if name.startswith(f"float{bits}e")
    },
}  # fmt: skip


@dataclass(frozen=True, slots=True)
class ValueType:
    """`name` is `float`, `seq(float)`, `optional(seq(float))` or `map(int64,float)`; empty if unknown.

    `shape` is None when the rank is unknown or the value is no plain tensor.
    """

    name: str = ""
    shape: tuple[Dim, ...] | None = None

    @classmethod
    def from_proto(cls, proto: TypeProto) -> "ValueType":
        return _parsed(proto.SerializeToString())

    @classmethod
    def from_tensor(cls, tensor: TensorProto) -> "ValueType":
        return cls(ELEMENT_NAMES.get(tensor.data_type, ""), tuple(tensor.dims))

    @property
    def is_tensor(self) -> bool:
        return "(" not in self.name

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def elements(self) -> int | None:
        """How many elements it has; None unless every dimension is a number."""
        if self.shape is None:
            return None
        sizes = [dim for dim in self.shape if isinstance(dim, int)]
        return math.prod(sizes) if len(sizes) == len(self.shape) else None

    @property
    def bytes(self) -> int | None:
        elements, bits = self.elements, _BITS.get(self.name)
        return None if elements is None or bits is None else (elements * bits + 7) // 8


UNKNOWN = ValueType()


@lru_cache(maxsize=4096)  # A model has many tensors, but few types.
def _parsed(serialized: bytes) -> ValueType:
    proto = TypeProto.FromString(serialized)
    if proto.WhichOneof("value") != "tensor_type":
        return ValueType(_type_name(proto))
    tensor = proto.tensor_type
    name = ELEMENT_NAMES.get(tensor.elem_type, "")
    if not tensor.HasField("shape"):
        return ValueType(name)
    dims = [
        dim.dim_param or (dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None)
        for dim in tensor.shape.dim
    ]
    return ValueType(name, tuple(None if dim == "?" else dim for dim in dims))


def _type_name(proto: TypeProto) -> str:
    match proto.WhichOneof("value"):
        case "tensor_type":
            return ELEMENT_NAMES.get(proto.tensor_type.elem_type, "")
        case "sequence_type":
            return f"seq({_type_name(proto.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_name(proto.optional_type.elem_type)})"
        case "map_type":
            key = ELEMENT_NAMES.get(proto.map_type.key_type, "")
            return f"map({key},{_type_name(proto.map_type.value_type)})"
        case "sparse_tensor_type":
            return f"sparse({ELEMENT_NAMES.get(proto.sparse_tensor_type.elem_type, '')})"
    return ""
