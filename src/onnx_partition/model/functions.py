"""Replaces a node by its function body: a model's own function, or one that ONNX defines."""

from collections.abc import Callable, Iterable, Mapping, MutableSequence, Sequence

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TypeProto

from onnx_partition.model.schemas import find_schema, since_version
from onnx_partition.model.walk import plain_domain, subgraphs

LocalFunctions = Mapping[tuple[str, str, str], FunctionProto]


def local_functions(model: ModelProto) -> dict[tuple[str, str, str], FunctionProto]:
    """A model's functions by domain, name and overload."""
    return {(plain_domain(f.domain), f.name, f.overload): f for f in model.functions}


def expand_node(
    node: NodeProto,
    opsets: Mapping[str, int],
    input_types: Sequence[TypeProto | None],
    local_functions: LocalFunctions,
    fresh_name: Callable[[str], str],
) -> list[NodeProto] | None:
    """The nodes that compute the same, one level deep; None if the operator has no body.

    `fresh_name` turns a name in the body into one that the graph does not use yet.
    """
    function = local_functions.get((node.domain, node.op_type, node.overload))
    defaults = list(function.attribute_proto) if function else []
    if function is None:
        opset = opsets.get(node.domain, 1)
        schema = find_schema(node.domain, node.op_type, opset)
        if schema is None or (function := _standard_body(node, opset, input_types)) is None:
            return None
        defaults = [formal.default_value for formal in schema.attributes.values()]
    attributes = {attribute.name: attribute for attribute in (*defaults, *node.attribute) if attribute.type}
    names = dict.fromkeys(function.input, "") | dict(zip(function.input, node.input, strict=False))
    names |= {formal: actual for formal, actual in zip(function.output, node.output, strict=False) if actual}
    body = GraphProto(node=function.node)
    _bind(body.node, names, attributes, fresh_name)
    return list(body.node)


def body_is_outdated(node: NodeProto, opset: int) -> bool:
    """Whether ONNX wrote the operator's body for an older opset, and has since revised an operator in it."""
    schema = find_schema(node.domain, node.op_type, opset)
    if schema is None or schema.has_context_dependent_function or not schema.has_function:  # type: ignore[attr-defined]
        return False
    written = max((v for v in schema.function_opset_versions if v <= opset), default=opset)  # type: ignore[attr-defined]
    body = _standard_body(node, opset, ())
    used = {piece.op_type for piece in body.node} if body else ()
    return any(since_version("", op_type, written) != since_version("", op_type, opset) for op_type in used)


def _standard_body(node: NodeProto, opset: int, types: Sequence[TypeProto | None]) -> FunctionProto | None:
    schema = find_schema(node.domain, node.op_type, opset)
    assert schema
    try:
        if schema.has_context_dependent_function:  # type: ignore[attr-defined]
            data = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                opset, node.SerializeToString(), [(kind or TypeProto()).SerializeToString() for kind in types]
            )
        elif schema.has_function:  # type: ignore[attr-defined]
            data = schema.get_function_with_opset_version(opset)  # type: ignore[attr-defined]
        else:
            return None
    except (ValueError, RuntimeError, IndexError):  # No body is written for this opset or these types.
        return None
    function = FunctionProto.FromString(data)
    return function if function.node else None


def _bind(
    nodes: Iterable[NodeProto],
    names: dict[str, str],
    attributes: Mapping[str, AttributeProto],
    fresh_name: Callable[[str], str],
) -> None:
    def actual(name: str) -> str:
        if name and name not in names:
            names[name] = fresh_name(name)
        return names.get(name, "")

    def rename(slots: MutableSequence[str]) -> None:
        slots[:] = [actual(name) for name in slots]

    for node in nodes:
        rename(node.input)
        rename(node.output)
        while node.input and not node.input[-1]:
            node.input.pop()
        node.domain = plain_domain(node.domain)
        node.name = node.name and fresh_name(node.name)
        for _, graph in subgraphs(node):
            for value in (*graph.input, *graph.output, *graph.value_info):
                value.name = actual(value.name)
            for tensor in graph.initializer:
                tensor.name = actual(tensor.name)
            _bind(graph.node, names, attributes, fresh_name)
        _bind_attributes(node, attributes)


def _bind_attributes(node: NodeProto, attributes: Mapping[str, AttributeProto]) -> None:
    for index in reversed(range(len(node.attribute))):
        slot = node.attribute[index]
        if not slot.ref_attr_name:
            continue
        if slot.ref_attr_name not in attributes:
            del node.attribute[index]
            continue
        name = slot.name
        slot.CopyFrom(attributes[slot.ref_attr_name])
        slot.name = name
