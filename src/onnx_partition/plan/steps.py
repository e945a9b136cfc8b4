"""Steps, the units that a plan moves, and which of an analysis's nodes belong to each."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx import NodeProto

from onnx_partition.placement.analysis import Analysis
from onnx_partition.plan.work import running_nodes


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
    """Maps an optimised graph back to the numbered nodes that it was made from.

    A node belongs to the maker of its output. One with a new output belongs to the node whose name it
    kept, or else to its reader, as the parts of an expanded function do.
    """
    makers = {name: index for index, node in nodes for name in node.output if name}
    named = {(node.name, node.op_type): index for index, node in nodes}
    inherited: dict[str, int] = {}
    pieces: Pieces = {}
    members: list[int] = []
    for position in reversed(range(len(analysis.nodes))):
        placed = analysis.nodes[position]
        members.append(position)
        if placed.graph:
            continue
        claims = (
            *(makers.get(name) for name in placed.outputs),
            named.get((placed.name, placed.op_type)),
            *(inherited.get(name) for name in placed.outputs),
        )
        owner = next((claim for claim in claims if claim is not None), None)
        if owner is not None:
            pieces.setdefault(owner, []).extend(members)
            inherited.update((name, owner) for name in (*placed.inputs, *placed.implicit_inputs) if name)
        members = []
    return {owner: positions[::-1] for owner, positions in pieces.items()}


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
