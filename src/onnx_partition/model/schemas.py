"""Which version of an operator an opset selects, and how its inputs and outputs are typed."""

from dataclasses import dataclass
from functools import cache

import onnx
from onnx.defs import OpSchema

GENERATORS = frozenset(
    ["Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"]
)
"""The operators that always draw random numbers."""
RANDOM = GENERATORS | {"Dropout"}
"""The operators that may."""


@dataclass(frozen=True, slots=True)
class Signature:
    """One version of an operator. `inputs` and `outputs` hold type constraints such as `T`."""

    since: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    input_names: tuple[str, ...] = ()


@cache
def find_schema(domain: str, op_type: str, opset: int) -> OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):  # TypeError: a damaged name, or an opset beyond 32 bits.
        return None


def since_version(domain: str, op_type: str, opset: int) -> int | None:
    """The version of a standard operator under this opset; None if ONNX does not define it."""
    schema = find_schema(domain, op_type, opset)
    return schema.since_version if schema else None


@cache
def standard_signature(domain: str, op_type: str, opset: int) -> Signature | None:
    schema = find_schema(domain, op_type, opset)
    if schema is None:
        return None
    return Signature(
        schema.since_version,
        tuple(formal.type_str for formal in schema.inputs),
        tuple(formal.type_str for formal in schema.outputs),
        tuple(formal.name for formal in schema.inputs),
    )
