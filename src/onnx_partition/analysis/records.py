"""The parts of an `Analysis`: plain frozen data."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from onnx_partition.model.types import ValueType

CPU = "CPUExecutionProvider"
GraphPath = tuple[str, ...]
"""Where a graph is: () for the main one, then `node name:attribute` for each level of nesting."""


class Origin(NamedTuple):
    """A node of the file."""

    position: int
    """In the file's order, where a nested graph's nodes follow the node that holds it."""
    name: str
    op_type: str
    outputs: tuple[str, ...]
    """Without the omitted ones."""


class Edge(NamedTuple):
    """A tensor that a node reads. The holder of a nested graph also reads that graph's results."""

    producer: int | None
    """Index into `Analysis.nodes`; None for a graph's input or a constant."""
    reader: int
    tensor: str


@dataclass(frozen=True, slots=True)
class PlacedNode:
    """A node of the graph that the providers see. The optimiser may have made it from several."""

    name: str
    op_type: str
    domain: str
    version: int
    graph: GraphPath
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    implicit_inputs: tuple[str, ...]
    provider: str
    pinned_inputs: tuple[int, ...] = ()
    """Slots that the preferred provider's kernel keeps on the host, whether or not it got the node."""
    pinned_outputs: tuple[int, ...] = ()
    fallback: int | None = None
    """Index into `Analysis.fallbacks`: why the preferred provider does not run it."""
    group: int | None = None
    partition: int = 0
    added: bool = False
    """ONNX Runtime made it, so the file has no node of this name."""
    flops: float = 0.0
    """Estimated, at nominal sizes where a dimension is free."""
    former_outputs: tuple[str, ...] = ()
    """Its outputs in the file that the optimiser did away with, as when a Conv absorbs the node after it."""
    origins: tuple[Origin, ...] = ()
    """The file's node that it is, then those whose results it gives; or the node that it is a piece of.

    Empty if it only serves its reader, like a Transpose into another layout.
    """


@dataclass(frozen=True, slots=True)
class Copy:
    """One tensor moved between memories in a run."""

    tensor: str
    direction: Literal["to_device", "to_host"]
    kind: Literal["memcpy", "feed", "fetch", "implicit", "cluster"]
    graph: GraphPath
    type: ValueType
    bytes: int | None
    """None when a dimension is free; `Analysis.free_dims` would settle it, unless data decides."""
    nominal_bytes: int
    """An estimate for ranking, at nominal sizes where a dimension is free."""
    per_iteration: bool
    producer: int | None
    """Index into `Analysis.nodes`; None for a graph input or an outer value."""
    readers: tuple[int, ...]
    """The nodes on the far side that read it."""
    fallback: int | None = None
    """Index into `Analysis.fallbacks`: the one cause that this copy is charged to."""


def crossings_among(copies: Iterable[Copy]) -> tuple[Copy, ...]:
    """The copies that budgets and before-and-after counts use: all but feeds and fetches."""
    return tuple(copy for copy in copies if copy.kind not in ("feed", "fetch"))


def total_bytes(copies: Sequence[Copy]) -> int | None:
    """None as soon as one size is unknown."""
    sizes = [copy.bytes for copy in copies if copy.bytes is not None]
    return sum(sizes) if len(sizes) == len(copies) else None


@dataclass(frozen=True, slots=True)
class Fallback:
    """One cause of CPU nodes or copies, with its cure.

    Codes: `no-kernel`, `version`, `type`, `adapter`, `attribute`, `unknown-operator`, `cpu-preferred`,
    `pinned` (a device node reads or writes on the host), `control-flow`, `priority` (the CPU is listed
    first), and with clusters `dimension`, `high-rank`, `cluster-dropped` and `expanded`.
    """

    code: str
    provider: str
    op_type: str
    """Empty when the nodes are of several operators."""
    reason: str
    help: str
    nodes: tuple[int, ...]
    copies: tuple[int, ...] = ()
    harmless: bool = False
    """Shape arithmetic that costs no copy."""
    safe_opset: int | None = None
    """For `version`: the highest opset at which the provider has this operator."""
    rewrite: str | None = None
    cures: frozenset[str] = frozenset()
    """The rewrites that the provider's rule names."""


@dataclass(frozen=True, slots=True)
class Hazard:
    """A predicted failure or wrong result (an error), a risk of one (a warning), or a loss of speed."""

    code: str
    severity: Literal["error", "warning", "note"]
    when: Literal["load", "run", "speed"]
    provider: str
    reason: str
    help: str
    node: str | None = None
    op_type: str | None = None
    tensor: str | None = None
    """The node's first output, which identifies it even when it has no name."""
    message: str = ""
    """What ONNX Runtime would say."""
    rewrite: str | None = None
    wrong_result: bool = False
    """The run ends with no error, and gives wrong numbers or a wrong shape."""
    needs: str = ""
    """What a run must meet for it to strike: such as `large-integer` or `empty-tensor`."""
    unconfirmed: bool = False
    """Only a software device showed it, and the provider's source does not explain it."""
    cures: frozenset[str] = frozenset()
    """The rewrites that the provider's rule names."""
    tensors: tuple[str, ...] = ()
    """For a hazard of many nodes together, the first output of each."""


@dataclass(frozen=True, slots=True)
class Group:
    """Nodes that one provider runs together: a DirectML fused graph, an OpenVINO cluster, a partition."""

    provider: str
    graph: GraphPath
    nodes: tuple[int, ...]
