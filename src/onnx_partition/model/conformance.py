"""Refuses a standard node that lacks what its operator requires, as every runtime does.

Everything that comes later may then read a node's inputs and attributes without checking them.
"""

from dataclasses import dataclass
from functools import cache
from typing import cast

import onnx
from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, TensorProto
from onnx.defs import OpSchema

from onnx_partition.errors import InputError
from onnx_partition.model.schemas import find_schema
from onnx_partition.model.walk import all_nodes, identity, opsets, top_bodies


@dataclass(frozen=True, slots=True)
class _Slots:
    least: int
    most: int
    needed: tuple[int, ...]

    def fault(self, names: list[str], noun: str) -> str | None:
        if len(names) < self.least:
            return f"has too few {noun}s: {len(names)} of {self.least}"
        if len(names) > self.most:
            return f"has too many {noun}s: {len(names)}, where the most is {self.most}"
        if "" in names and (empty := [slot for slot in self.needed if names[slot : slot + 1] == [""]]):
            return f"lacks {noun} {empty[0]}, which is not optional"
        return None


@dataclass(frozen=True, slots=True)
class _Form:
    inputs: _Slots
    outputs: _Slots
    attribute_types: dict[str, int]
    needed_attributes: frozenset[str]

    def fault(self, node: NodeProto) -> str | None:
        attributes = node.attribute[:]
        for attribute in attributes:
            wanted = self.attribute_types.get(attribute.name, attribute.type)
            if attribute.type != wanted:
                kind = AttributeProto.AttributeType.Name(wanted)
                return f"has an attribute {attribute.name!r} that is not of the type {kind}"
        if self.needed_attributes and (missing := self.needed_attributes - {a.name for a in attributes}):
            return f"lacks the attribute {min(missing)!r}"
        return self.inputs.fault(node.input[:], "input") or self.outputs.fault(node.output[:], "output")


def check_conformance(proto: ModelProto) -> None:
    for value in (*proto.graph.input, *proto.graph.output):
        if (element := value.type.tensor_type.elem_type) not in TensorProto.DataType.values():
            raise InputError(
                f"{value.name!r} has the element type {element}, which onnx {onnx.__version__} does not know"
            )
    for body in top_bodies(proto):
        opset = opsets(body if isinstance(body, FunctionProto) else proto).get("", 0)
        for node in all_nodes(body):
            form = None if node.domain else _form(node.op_type, opset)
            if form and (fault := form.fault(node)):
                label = f"node {node.name!r}" if node.name else f"node that makes {identity(node)!r}"
                raise InputError(f"the {node.op_type} {label} {fault} (opset {opset}); export it again")


@cache
def _form(op_type: str, opset: int) -> _Form | None:
    """None where we cannot know it: a later opset may have changed any operator."""
    schema = find_schema("", op_type, opset) if opset <= onnx.defs.onnx_opset_version() else None
    if schema is None or schema.deprecated:
        return None

    def needed(formals: list[OpSchema.FormalParameter]) -> tuple[int, ...]:
        return tuple(
            n for n, each in enumerate(formals) if each.option == OpSchema.FormalParameterOption.Single
        )

    return _Form(
        _Slots(schema.min_input, schema.max_input, needed(list(schema.inputs))),
        _Slots(schema.min_output, schema.max_output, needed(list(schema.outputs))),
        {name: int(cast(int, attribute.type)) for name, attribute in schema.attributes.items()},
        frozenset(name for name, attribute in schema.attributes.items() if attribute.required),
    )
