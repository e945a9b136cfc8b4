"""Small changes to what a model declares or a node lists, where a provider misreads the original."""

from collections.abc import Iterator
from copy import deepcopy
from typing import TYPE_CHECKING

from onnx import NodeProto

from onnx_partition.model.walk import all_graphs, attribute
from onnx_partition.rewrites import pooling
from onnx_partition.rewrites.builder import Builder, target_of
from onnx_partition.rewrites.elements import FLOATS
from onnx_partition.rewrites.graph import Graph
from onnx_partition.rewrites.nodes import input_at, require
from onnx_partition.rewrites.rule import Edit, model_rewrite, rewrite

if TYPE_CHECKING:
    from onnx_partition.placement.analysis import Analysis


@model_rewrite("free-sizes", ("stale-size",))
def free_sizes(graph: Graph, analysis: "Analysis") -> Iterator[Edit]:
    """Frees the dimensions of outputs and inner tensors that are declared fixed, but need not be."""
    proto, count = deepcopy(graph.proto), 0
    for inner in all_graphs(proto.graph):
        for value in (*inner.output, *inner.value_info):
            declared, real = value.type.tensor_type.shape.dim, graph.facts.type(value.name).shape
            if value.name not in graph.producers or real is None or len(real) != len(declared):
                continue
            for dim, size in zip(declared, real, strict=True):
                if dim.HasField("dim_value") and size not in (None, dim.dim_value):
                    dim.ClearField("dim_value")
                    count += 1
    if count:
        yield Edit(proto, notes={"free-sizes": f"{count} freed"})


@rewrite("ceil-mode", "AveragePool LpPool MaxPool", ("pool-last-window",))
def ceil_mode(g: Builder, node: NodeProto) -> list[str]:
    """A pool that rounds its size up, as one that rounds down and has more padding."""
    require(attribute(node, "ceil_mode"))
    return pooling.without_ceil_mode(g, node)


@rewrite("cast-as-comparison", "Cast", ("cast-to-bool",))
def cast_as_comparison(g: Builder, node: NodeProto) -> str:
    """A Cast of floats to booleans, as a comparison with zero."""
    require(target_of(node) == "bool" and g.element(node.input[0]) in FLOATS)
    return g.op("Not", g.op("Equal", node.input[0], 0))


@rewrite("omitted-inputs", codes=("omitted-input",))
def omitted_inputs(g: Builder, node: NodeProto) -> list[str]:
    """Drops the empty names at the end of a node's inputs, and writes out a zero point that is skipped."""
    inputs = list(node.input)
    if node.op_type in ("ConvInteger", "MatMulInteger") and input_at(node, 3) and not inputs[2]:
        inputs[2] = g.constant(0, g.element(inputs[0]))
    require(inputs and (inputs != list(node.input) or not inputs[-1]))
    return g.again(node, inputs)
