"""Steps, the units that a plan moves, and which of an analysis's nodes belong to each."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx import NodeProto

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.cost.work import running_nodes
from onnx_partition.model.walk import all_nodes, subgraphs


@dataclass(frozen=True, slots=True)
class Step:
    """A node of the main graph, together with whatever the optimiser fuses into it."""

    node: int
    name: str
    op_type: str
    inputs: tuple[str, ...]
    """The tensors that it reads in a run, each once; weights are not among them."""
    outputs: tuple[str, ...]
    slots: tuple[str, ...]
    """The node's own inputs, by position."""
    fused_inputs: tuple[str, ...] = ()
    """Those of them that come from nodes fused into it."""
    operators: frozenset[str] = frozenset()
    """If there are such nodes: their operators, and its own."""


Pieces = dict[int, list[int]]
"""For a node of a graph, the indices of the analysis's nodes that it became, nested ones included."""


def pieces_of(nodes: Sequence[tuple[int, NodeProto]], analysis: Analysis) -> Pieces:
    """Shares out an analysis's nodes among the numbered nodes of the main graph that was analyzed.

    A node goes to the origin whose result it gives, and one with no origin there to its first reader.
    """
    numbers, position = {}, 0
    for number, node in nodes:
        numbers[position] = number
        position += 1 + sum(1 for _, nested in subgraphs(node) for _ in all_nodes(nested))
    first_readers = {
        edge.producer: edge.reader
        for edge in reversed(analysis.edges)
        if not analysis.nodes[edge.reader].graph
    }
    owners: dict[int | None, int] = {}
    for index, placed in reversed(list(enumerate(analysis.nodes))):
        origins = [origin for origin in placed.origins if origin.position in numbers]
        if origins:
            giving = (origin for name in placed.outputs for origin in origins if name in origin.outputs)
            owners[index] = numbers[next(giving, origins[-1]).position]
        elif (reader := first_readers.get(index)) in owners:
            owners[index] = owners[reader]
    pieces: Pieces = {}
    owner = None
    for index, placed in enumerate(analysis.nodes):
        if not placed.graph:  # A nested graph's nodes follow the node that holds it.
            owner = owners.get(index)
        if owner is not None:
            pieces.setdefault(owner, []).append(index)
    return pieces


def optimised_steps(analysis: Analysis) -> tuple[list[Step], Pieces, list[str]]:
    """A step for each node of the optimised graph, and its outputs, for estimates that write no stage."""
    nodes = list(running_nodes(analysis))
    weights = {"", *analysis.constants, *(name for node in analysis.nodes for name in node.outputs)}
    weights.difference_update(name for _, node in nodes for name in node.outputs if name)
    steps: list[Step] = []
    pieces: Pieces = {}
    for position, node in nodes:
        if not node.graph:
            inputs = tuple(
                {name: None for name in (*node.inputs, *node.implicit_inputs) if name not in weights}
            )
            steps.append(
                Step(
                    position, node.name, node.op_type, inputs, tuple(filter(None, node.outputs)), node.inputs
                )
            )
        if steps:
            pieces.setdefault(steps[-1].node, []).append(position)
    read = {name for step in steps for name in step.inputs}
    ends = [step.outputs[0] for step in steps if step.outputs and read.isdisjoint(step.outputs)]
    return steps, pieces, [*ends, *(copy.tensor for copy in analysis.copies if copy.kind == "fetch")]
