"""What a log or a profile shows of one session."""

from dataclasses import dataclass

from onnx_partition.analysis.analysis import CPU


@dataclass(frozen=True)
class SeenNode:
    name: str
    op_type: str
    provider: str
    seconds: float | None = None
    """In one run."""
    is_shape_arithmetic: bool = False


@dataclass(frozen=True)
class SeenCopy:
    name: str
    """The tensor's in a log, and the copy node's in a profile."""
    direction: str
    bytes: int | None = None
    seconds: float | None = None
    """Both are for one run, so a copy in a loop counts every time."""


@dataclass(frozen=True)
class Record:
    counts: dict[str, int]
    """The nodes of each provider, copy nodes apart."""
    nodes: tuple[SeenNode, ...] = ()
    """A log names none if one provider has them all."""
    copies: tuple[SeenCopy, ...] = ()
    copy_count: int | None = None
    """None if the log does not tell."""
    runs: int = 0
    """How many runs the times are the median of."""
    seconds: float | None = None
    is_cut_off: bool = False
    """The list of nodes is not whole."""
    notes: tuple[str, ...] = ()

    @property
    def is_cpu_only(self) -> bool:
        return set(self.counts) == {CPU} and not self.is_cut_off

    @property
    def cpu_nodes(self) -> list[SeenNode]:
        return [node for node in self.nodes if node.provider == CPU]
