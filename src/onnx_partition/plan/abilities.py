"""What one provider can do with each step. All of it is read from the simulator's answer."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from onnx_partition.placement.analysis import CPU, Analysis, Copy, GraphPath, PlacedNode
from onnx_partition.plan.steps import Pieces, Step

SIZE_READERS = ("Shape", "Size")
SMALL_BYTES = 1024
_LOOP_ITERATIONS = 16
_DECLINED = ("cpu-preferred", "priority", "cluster-dropped")
"""Why a provider may leave to the CPU a node that it could run."""
_VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
_PICKERS = ("Gather", "GatherElements", "GatherND", "Slice")


@dataclass(frozen=True, slots=True)
class Work:
    flops: float
    moved_bytes: int
    runs: float
    """In one run of the model, by assumption where it is nested."""
    on_host: bool
    """Whether it stays the CPU's work when the step goes to this provider."""


@dataclass(frozen=True, slots=True)
class Ability:
    refusal: str = ""
    """Why the provider cannot run the step; empty if it can."""
    taken: bool = True
    """Whether it does when left to itself."""
    guest: bool = False
    """Shape arithmetic, which the provider leaves to the CPU inside its own stages."""
    heavy: bool = False
    host_reads: frozenset[str] = frozenset()
    both_reads: frozenset[str] = frozenset()
    """Among `host_reads`, those that are read on the device too."""
    loose_reads: frozenset[str] = frozenset()
    host_writes: frozenset[str] = frozenset()
    work: tuple[Work, ...] = ()
    inner_copies: tuple[tuple[Copy, float], ...] = ()
    """Copies in its nested graphs, each with its runs."""


@cache
def is_heavy(op_type: str) -> bool:
    """Convolutions, matrix products, attention and recurrent layers: what a device is there for."""
    return bool(re.search("Conv(?!ert)|MatMul|Gemm|Einsum|Attention|LSTM|GRU|RNN", op_type))


def shape_arithmetic(steps: Iterable[Step], analysis: Analysis) -> set[int]:
    """The steps that compute something small from shapes and weights alone."""
    derived: set[str] = set()
    found = set()
    for step in steps:
        from_shapes = step.inputs and derived.issuperset(step.inputs) and is_small(step, analysis)
        if from_shapes or step.op_type in SIZE_READERS:
            derived.update(step.outputs)
            found.add(step.node)
    return found


def is_small(step: Step, analysis: Analysis) -> bool:
    sizes = (analysis.nominal_bytes.get(name, 0) for name in step.outputs)
    return not is_heavy(step.op_type) and all(size <= SMALL_BYTES for size in sizes)


class Abilities:
    """Reads an analysis of one provider followed by the CPU."""

    def __init__(self, analysis: Analysis, pieces: Pieces) -> None:
        self.analysis, self.pieces, self.provider = analysis, pieces, analysis.target.preferred
        owners = {position: owner for owner, positions in pieces.items() for position in positions}
        self._copies: dict[int, list[Copy]] = {}
        for copy in analysis.crossings:
            ends = (*copy.readers, copy.producer)
            inside = next((end for end in ends if end is not None and analysis.nodes[end].graph), None)
            owned = {owners.get(end) for end in ends if end is not None}
            if inside is not None and inside in owners:
                self._copies.setdefault(owners[inside], []).append(copy)
            elif copy.producer in owners and len(owned) == 1:
                self._copies.setdefault(owners[copy.producer], []).append(copy)

    def of(self, step: Step, arithmetic: bool) -> Ability:
        """`arithmetic` says whether the step is shape arithmetic."""
        nodes = [self.analysis.nodes[position] for position in self.pieces.get(step.node, ())]
        if not nodes:
            return self._unseen(step, arithmetic)
        main = [node for node in nodes if not node.graph]
        nested = [node for node in nodes if node.graph]
        refused = [node for node in main if node.provider == CPU and not self.declined(node)]
        # A loop that the provider lacks runs on the CPU, yet its body can still use the device.
        hosted = refused and not self.provider.compiles and any(node.provider != CPU for node in nested)
        copies = [copy for copy in self._copies.get(step.node, ()) if copy.tensor not in step.outputs]
        refusal = "" if hosted or not refused else self.reason(refused[0])
        if not nested and not refusal and any(copy.kind == "memcpy" for copy in copies):
            refusal = "its parts copy tensors between them"
        on_host, on_device = self._reads(step, main, nested, bool(hosted))
        left = all(node.provider == CPU for node in main) and not nested and not self.provider.compiles
        return Ability(
            refusal=refusal,
            taken=not refusal and (bool(hosted) or any(node.provider != CPU for node in main)),
            guest=left and (arithmetic or (not refused and is_small(step, self.analysis))),
            heavy=any(is_heavy(node.op_type) and node.provider != CPU for node in nodes),
            host_reads=frozenset(on_host),
            both_reads=frozenset(on_host & on_device),
            loose_reads=frozenset(step.inputs).difference(*(node.inputs for node in main))
            & {name for node in main for name in node.implicit_inputs},
            host_writes=frozenset(step.outputs) if hosted else _host_writes(step, main),
            work=tuple(self._work(node, bool(hosted)) for node in nodes),
            inner_copies=tuple(
                (copy, runs(copy.graph))
                for copy in copies
                if nested and (copy.per_iteration or copy.tensor not in step.inputs)
            ),
        )

    def declined(self, node: PlacedNode) -> bool:
        """Whether the provider could have run this CPU node."""
        return node.fallback is not None and self.analysis.fallbacks[node.fallback].code in _DECLINED

    def reason(self, node: PlacedNode) -> str:
        return (
            "it stays on the CPU" if node.fallback is None else self.analysis.fallbacks[node.fallback].reason
        )

    def _unseen(self, step: Step, arithmetic: bool) -> Ability:
        """The optimiser removed it from the whole graph. This guess holds until a stage's analysis objects."""
        if step.op_type in SIZE_READERS:
            return Ability(host_writes=frozenset(step.outputs), work=(Work(0, 0, 1, True),))
        guest = arithmetic and not self.provider.compiles
        return Ability(taken=not guest, guest=guest, work=(Work(0, 0, 1, False),))

    def _reads(
        self, step: Step, main: Sequence[PlacedNode], nested: Sequence[PlacedNode], hosted: bool
    ) -> tuple[set[str], set[str]]:
        """The step's inputs that it wants on the host, and those that it wants on the device."""
        on_host: set[str] = set()
        on_device: set[str] = set()
        for node in (*main, *nested):
            all_host = node.provider == CPU if node.graph else hosted
            names = node.inputs
            if not node.graph and node.op_type == step.op_type and len(names) == len(step.slots):
                # The optimiser may have given a slot another tensor of the same value.
                names = tuple(
                    now if now in step.inputs else was for now, was in zip(names, step.slots, strict=True)
                )
            for slot, name in enumerate(names):
                (on_host if all_host or slot in node.pinned_inputs else on_device).add(name)
        return on_host.intersection(step.inputs), on_device

    def _work(self, node: PlacedNode, hosted: bool) -> Work:
        sizes = self.analysis.nominal_bytes
        written = sum([sizes.get(name, 0) for name in node.outputs])
        if node.op_type in (*_VIEWS, *SIZE_READERS):
            moved = 0
        elif node.op_type in _PICKERS:
            moved = 2 * written
        else:
            moved = written + sum([sizes.get(name, 0) for name in node.inputs])
        on_host = node.provider == CPU if node.graph else hosted or node.op_type in SIZE_READERS
        return Work(node.flops, moved, runs(node.graph), on_host)


def runs(graph: GraphPath) -> float:
    """How often a nested graph is assumed to run: a branch half the time, a loop's body 16 times."""
    count = 1.0
    for level in graph:
        count *= 0.5 if level.endswith("_branch") else _LOOP_ITERATIONS
    return count


def _host_writes(step: Step, main: Sequence[PlacedNode]) -> frozenset[str]:
    pinned = (node.outputs[slot] for node in main for slot in node.pinned_outputs if slot < len(node.outputs))
    return frozenset(step.outputs).intersection(pinned)
