"""Control flow that can be written out straight."""

from collections.abc import Iterator, Sequence
from copy import deepcopy

import onnx.inliner
from onnx import GraphProto, NodeProto, ValueInfoProto

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.model.arithmetic import node_flops
from onnx_partition.model.editing import rename
from onnx_partition.model.schemas import RANDOM
from onnx_partition.model.types import ValueType
from onnx_partition.model.walk import all_graphs, all_nodes, attribute, defined_names
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.editing import prepared
from onnx_partition.rewrites.elements import FLOATS
from onnx_partition.rewrites.graph import SourceGraph
from onnx_partition.rewrites.nodes import padded_inputs, require
from onnx_partition.rewrites.rule import ANY, Edit, model_rewrite, rewrite

_MOST_UNROLLED_NODES = 2000
_MOST_SPARE_FLOPS = 10**7
"""About what a small GPU does in the time of one download."""
_CANNOT_FAIL = """
    Abs Add Cast Clip Concat Constant Conv Div Erf Exp Flatten Gemm Identity LayerNormalization LeakyRelu Log
    MatMul Max Min Mul Neg Pow ReduceMax ReduceMean ReduceSum Relu Sigmoid Softmax Sqrt Sub Tanh Transpose
"""


def inlined(g: Builder, graph: GraphProto, inputs: Sequence[str] = ()) -> list[str]:
    """Adds a copy of a nested graph's nodes under new names, and returns its results."""
    require(not graph.sparse_initializer)
    copy = deepcopy(graph)
    names = {name: g.fresh(name) for inner in all_graphs(copy) for name in sorted(defined_names(inner))}
    for old, new in names.items():
        g.declare(new, g.type(old))
    rename(copy, names | dict(zip((value.name for value in graph.input), inputs, strict=True)))
    for tensor in copy.initializer:
        g.add_initializer(tensor)
    for node in copy.node:
        node.name = g.fresh(node.name or node.op_type)
        g.keep(node)
    return [value.name for value in copy.output]


@rewrite("inline-if", "If", ANY, everywhere=True, suggested=False)
def inline_if(g: Builder, node: NodeProto) -> list[str]:
    """Replaces an If whose condition is known by the branch that it takes."""
    return inlined(g, attribute(node, "then_branch" if g.known(node.input[0]).item() else "else_branch"))


@rewrite("if-as-select", "If", ANY, suggested=False)
def if_as_select(g: Builder, node: NodeProto) -> list[str]:
    """Runs both branches of an If, where they are small and cannot fail, and selects with Where."""
    branches = [attribute(node, name) for name in ("then_branch", "else_branch")]
    inner = [inner for branch in branches for inner in branch.node]
    require(all(step.op_type in _CANNOT_FAIL.split() and not step.domain for step in inner))
    types = {name: g.type(name) for step in inner for name in (*step.input, *step.output) if name}
    require(all(found.elements is not None and found.name != "string" for found in types.values()))
    require(all(step.op_type != "Div" or types[step.output[0]].name in FLOATS for step in inner))
    require(sum(node_flops(step, types) for step in inner) <= _MOST_SPARE_FLOPS)
    pairs = list(zip(*(inlined(g, branch) for branch in branches), strict=True))
    require(all(g.sizes(a) == g.sizes(b) for a, b in pairs))
    # A condition has one element, so it broadcasts as it is. OpenVINO refuses to reshape it to a scalar.
    condition = node.input[0]
    while reshaping := g.producer(condition, "Reshape") or g.producer(condition, "Squeeze"):
        condition = reshaping.input[0]
    rank = g.type(condition).rank
    if rank is None or any(rank > g.rank(a) for a, _ in pairs):
        condition = node.input[0] if g.type(node.input[0]).rank == 0 else g.reshape(node.input[0])
    return [g.op("Where", condition, a, b) for a, b in pairs]


def _require_unrollable(body: GraphProto, count: int) -> None:
    nodes = list(all_nodes(body))
    require(0 < count * max(len(nodes), 1) <= _MOST_UNROLLED_NODES)
    # Copies of a random node would share its seed, and so draw the same numbers in every step.
    require(not any(node.op_type in RANDOM and attribute(node, "seed") is not None for node in nodes))


def _require_true_sizes(g: Builder, formals: Sequence[ValueInfoProto], actuals: Sequence[str]) -> None:
    """A body may declare a size that its input need not have. Unrolled, the runtime would trust it."""
    for formal, actual in zip(formals, actuals, strict=True):
        sizes = zip(ValueType.from_proto(formal.type).shape or (), g.type(actual).shape or (), strict=False)
        require(all(declared == size for declared, size in sizes if isinstance(declared, int)))


@rewrite("unroll-loop", "Loop", ANY)
def unroll_loop(g: Builder, node: NodeProto) -> list[str]:
    """Writes out a short Loop whose number of iterations is known."""
    trips, condition = padded_inputs(node, 2)
    body, count = attribute(node, "body"), int(g.known(trips).item())
    _require_unrollable(body, count)
    next_condition = body.output[0].name
    while forwarding := g.producer(next_condition, "Identity"):
        next_condition = forwarding.input[0]
    require(not condition or g.known(condition).item())
    require(next_condition == body.input[1].name or g.known(next_condition).item())
    carried, scanned = list(node.input[2:]), []
    _require_true_sizes(g, body.input[2:], carried)
    for index in range(count):
        given = zip(body.input, (index, True), ("int64", "bool"), strict=False)
        counters = [
            g.constant([value] if g.type(formal.name).rank == 1 else value, element)
            for formal, value, element in given
        ]
        results = inlined(g, body, [*counters, *carried])[1:]
        carried = results[: len(carried)]
        scanned.append(results[len(carried) :])
    return carried + [g.stack(parts, 0) for parts in zip(*scanned, strict=True)]


@rewrite("unroll-scan", "Scan", ANY)
def unroll_scan(g: Builder, node: NodeProto) -> list[str]:
    """Writes out a short Scan whose number of steps is known."""
    require(g.graph.opset >= 9)
    body, states = attribute(node, "body"), len(node.input) - attribute(node, "num_scan_inputs")
    carried, sources, targets = list(node.input[:states]), node.input[states:], node.output[states:]

    def ways(side: str, names: Sequence[str]) -> list[tuple[int, int]]:
        axes, directions = (
            attribute(node, f"scan_{side}_{key}", [0] * len(names)) for key in ("axes", "directions")
        )
        return list(zip(axes, directions, strict=True))

    reads, writes = ways("input", sources), ways("output", targets)
    count = g.size(sources[0], reads[0][0])
    _require_unrollable(body, count)
    _require_true_sizes(g, body.input[:states], carried)
    steps = []
    for index in range(count):
        items = [
            g.op("Gather", name, count - 1 - index if backwards else index, axis=axis)
            for name, (axis, backwards) in zip(sources, reads, strict=True)
        ]
        results = inlined(g, body, [*carried, *items])
        carried = results[:states]
        steps.append(results[states:])
    columns = zip(zip(*steps, strict=True), writes, strict=True)
    return carried + [g.stack(parts[:: -1 if back else 1], axis) for parts, (axis, back) in columns]


@model_rewrite("inline-functions", ANY)
def inline_functions(graph: SourceGraph, analysis: Analysis) -> Iterator[Edit]:
    """Inlines the model's own functions, so that other rewrites reach the nodes in them."""
    if graph.proto.functions:
        note = f"{len(graph.proto.functions)} inlined"
        yield Edit(without_functions(graph).proto, notes={"inline-functions": note})


def without_functions(graph: SourceGraph) -> SourceGraph:
    if not graph.proto.functions:
        return graph
    return graph.with_proto(prepared(onnx.inliner.inline_local_functions(graph.proto)))
