"""Converts one standard node from one opset to another.

Most revisions of an operator only add a type or an attribute, and `_fit` handles those from the schemas.
The others have an adapter, in `raising` or `lowering`.
"""

from functools import cache

from onnx import AttributeProto, NodeProto, helper
from onnx.defs import OpSchema

from onnx_partition.model.schemas import find_schema
from onnx_partition.model.walk import attribute
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.nodes import OpsetTooOldError, set_attribute
from onnx_partition.rewrites.opsets import lowering, pooling, raising
from onnx_partition.rewrites.opsets.revisions import Adapter

OLDEST = 11
"""Earlier opsets have no negative axes or indices, so only nodes that need none are lowered to them."""
_POOLS = ("AveragePool", "LpPool", "MaxPool")


def adapt(g: Builder, node: NodeProto, source: int) -> list[str] | None:
    """Makes a node of opset `source` mean the same at `g.opset`."""
    before = find_schema("", node.op_type, source)
    if before is None or source == g.opset:
        return None
    if node.op_type in _POOLS and (results := pooling.adapted(g, node, source)):
        return results
    for adapter in _adapters(node.op_type, source, g.opset):
        if results := adapter(g, node):
            return results
    after = find_schema("", node.op_type, g.opset)
    if after is None or after.deprecated:
        raise OpsetTooOldError
    if g.opset < source and after.since_version != before.since_version:
        _fit(g, node, before, after)
    return None


@cache
def _adapters(op_type: str, source: int, target: int) -> list[Adapter]:
    """Those of the revisions between two opsets, in the order in which they are passed."""
    low, high = sorted((source, target))
    passed = {
        version: adapter
        for operators, version, adapter in (raising.ADAPTERS if source < target else lowering.ADAPTERS)
        if op_type in operators.split() and low < version <= high
    }
    return [passed[version] for version in sorted(passed, reverse=target < source)]


def _fit(g: Builder, node: NodeProto, before: OpSchema, after: OpSchema) -> None:
    for entry in list(node.attribute):
        if entry.name not in after.attributes:
            if not _is_default(entry, before):
                raise OpsetTooOldError
            set_attribute(node, entry.name, None)
    for names, most in ((node.input, after.max_input), (node.output, after.max_output)):
        if any(names[most:]):
            raise OpsetTooOldError
        del names[most:]
    axes = [attribute(node, "axis", 0), *attribute(node, "axes", [])]
    if g.opset < OLDEST and (min(axes) < 0 or node.op_type in ("Gather", "Slice", "Resize")):
        raise OpsetTooOldError


def _is_default(entry: AttributeProto, schema: OpSchema) -> bool:
    value = helper.get_attribute_value(entry)
    if entry.name == "dilations":
        return set(value) <= {1}
    # These bear only on 8-bit floats, which the older version refuses by type.
    if entry.name in ("saturate", "round_mode"):
        return True
    declared = schema.attributes.get(entry.name)
    default = declared.default_value if declared else None
    return bool(default and default.type and helper.get_attribute_value(default) == value)
