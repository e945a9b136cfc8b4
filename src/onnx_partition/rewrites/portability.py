"""What the CPU provider does with a node. Its results are the ones that a rewrite must keep."""

from collections.abc import Iterator
from functools import cache

from onnx import NodeProto
from onnx.defs import OpSchema

from onnx_partition.model.schemas import find_schema
from onnx_partition.model.walk import all_graphs, identity, operator_key
from onnx_partition.providers.provider import Provider
from onnx_partition.providers.tables import Kernel
from onnx_partition.providers.target import make_target
from onnx_partition.rewrites.graph import SourceGraph


@cache
def runs_on_cpu(schema: OpSchema, opset: int, elements: tuple[str, ...], release: str) -> bool:
    """`elements` are the types of the node's inputs, empty where one is absent or unknown."""
    if opset > _cpu(release).max_opsets[""]:
        return False
    formals = [schema.inputs[min(slot, len(schema.inputs) - 1)] for slot in range(len(elements))]
    bound = {formal.type_str: kind for formal, kind in zip(formals, elements, strict=True) if kind}
    for kernel in _kernels(schema.name, schema.since_version, release):
        if all(
            bound[name] in kinds or (bound[name] == "float16" and "float" in kinds)
            for name, kinds in kernel.types.items()
            if name in bound
        ):
            return True
    has_body: bool = schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
    return has_body or schema.name == "Constant"


def stays_in_half(graph: SourceGraph, node: NodeProto) -> bool:
    """Whether a node that has a float16 kernel uses it. Among nodes with none, it uses float32."""
    body = next(each for each in all_graphs(graph.proto.graph) if identity(node) in map(identity, each.node))
    inputs = {name for name in node.input if name and name not in graph.weights}
    feeders = [other for other in body.node if not inputs.isdisjoint(other.output)]
    if not feeders or not graph.outputs.isdisjoint(node.output):
        return True
    halves = {name for name in (*inputs, *node.output) if graph.facts.type(name).name == "float16"}
    neighbours = [other for other in feeders if not halves.isdisjoint(other.output)]
    neighbours += [other for other in body.node if halves.intersection(node.output, other.input)]
    return any(_has_half_kernel(graph, other) for other in neighbours)


def _has_half_kernel(graph: SourceGraph, node: NodeProto) -> bool:
    schema = find_schema(node.domain, node.op_type, graph.opsets.get(node.domain, 1))
    version = schema.since_version if schema else 1
    kernels = _kernels(operator_key(node.domain, node.op_type), version, graph.release)
    return any("float16" in kinds for kernel in kernels for kinds in kernel.types.values())


def _kernels(operator: str, version: int, release: str) -> Iterator[Kernel]:
    kernels = _cpu(release).table.kernels.get(operator, ())
    return (each for each in kernels if each.first <= version <= each.last)


@cache
def _cpu(release: str) -> Provider:
    return make_target("cpu", ort=release).cpu
