"""How much work a node is, whoever runs it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from onnx_partition.analysis.analysis import Analysis, GraphPath, PlacedNode

SIZE_READERS = ("Shape", "Size")
_VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", *SIZE_READERS)
_GATHERS = ("Gather", "GatherElements", "GatherND", "Slice")
_LOOP_ITERATIONS = 16


@dataclass(frozen=True, slots=True)
class Work:
    flops: float = 0.0
    accessed_bytes: int = 0
    """Read and written."""
    runs: float = 1.0
    """How often it runs in one run of the model; an assumption, for a nested node."""
    on_host: bool = False
    """Whether it stays the CPU's work when its step goes to another provider."""


def running_nodes(analysis: Analysis) -> Iterator[tuple[int, PlacedNode]]:
    """The nodes with their positions, less those of the main graph that compute from weights alone."""
    constants = {"", *analysis.constants}
    for position, node in enumerate(analysis.nodes):
        if node.inputs and not node.graph and constants.issuperset((*node.inputs, *node.implicit_inputs)):
            constants.update(node.outputs)
        else:
            yield position, node


def work_of(node: PlacedNode, analysis: Analysis, on_host: bool = False) -> Work:
    sizes, accessed = analysis.nominal_bytes, 0
    if node.op_type not in _VIEWS:
        written = sum([sizes.get(name, 0) for name in node.outputs])
        read = written if node.op_type in _GATHERS else sum([sizes.get(name, 0) for name in node.inputs])
        accessed = read + written
    return Work(
        node.flops, accessed, runs(node.graph, analysis.branches), on_host or node.op_type in SIZE_READERS
    )


def runs(graph: GraphPath, branches: Mapping[str, bool] | None = None) -> float:
    """How often a nested graph is assumed to run: a branch half the time, a loop's body 16 times.

    `branches` are known to run, or not to.
    """
    count = 1.0
    for level in graph:
        if branches and level in branches:
            count *= branches[level]
        else:
            count *= 0.5 if level.endswith("_branch") else _LOOP_ITERATIONS
    return count


@cache
def is_heavy(op_type: str) -> bool:
    """Convolutions, matrix products, attention and recurrent layers: what a device is there for."""
    return bool(re.search("Conv(?!ert)|MatMul|Gemm|Einsum|Attention|LSTM|GRU|RNN", op_type))
