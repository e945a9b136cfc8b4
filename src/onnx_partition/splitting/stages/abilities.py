"""What one provider can do with each step, read from the simulator's analysis."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from onnx_partition.analysis.analysis import CPU, Analysis, Copy, PlacedNode
from onnx_partition.cost.work import SIZE_READERS, Work, is_heavy, work_of
from onnx_partition.splitting.stages.steps import Pieces, Step

_SMALL_BYTES = 1024
_NONE: frozenset[str] = frozenset()
_DECLINED = ("cpu-preferred", "priority", "cluster-dropped")
"""Why a provider may leave to the CPU a node that it could run."""


@dataclass(frozen=True, slots=True)
class Ability:
    refusal: str = ""
    """Why the provider cannot run the step; empty if it can."""
    taken: bool = True
    """Whether it takes the step in ONNX Runtime's own placement."""
    cpu_preferred: bool = False
    """Whether it is shape arithmetic, which runs on the CPU even inside the provider's stages."""
    heavy: bool = False
    host_reads: frozenset[str] = frozenset()
    both_reads: frozenset[str] = frozenset()
    """Among `host_reads`, those that are read on the device too."""
    implicit_reads: frozenset[str] = frozenset()
    """The inputs that only its nested graphs read."""
    host_writes: frozenset[str] = frozenset()
    work: tuple[Work, ...] = ()
    inner_copies: tuple[Copy, ...] = ()
    """The copies in its nested graphs."""
    unfused: bool = False
    """Whether it runs only if the optimiser is kept from fusing it into something that the provider lacks."""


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


def is_small(step: Step | PlacedNode, analysis: Analysis) -> bool:
    sizes = (analysis.nominal_bytes.get(name, 0) for name in step.outputs)
    return not is_heavy(step.op_type) and all(size <= _SMALL_BYTES for size in sizes)


class Abilities:
    """Reads an analysis of one provider followed by the CPU."""

    def __init__(self, analysis: Analysis, pieces: Pieces) -> None:
        self.analysis, self.pieces, self.provider = analysis, pieces, analysis.target.preferred
        self.owners = owners = {position: owner for owner, found in pieces.items() for position in found}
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
        """The provider's ability for a step. `arithmetic` says whether that is shape arithmetic."""
        nodes = [self.analysis.nodes[position] for position in self.pieces.get(step.node, ())]
        if not nodes:
            return self._removed(step, arithmetic)
        if len(nodes) == 1:
            return self._single(step, nodes[0], arithmetic)
        main = [node for node in nodes if not node.graph]
        nested = [node for node in nodes if node.graph]
        on_cpu = [node for node in main if node.provider == CPU]
        copies = [copy for copy in self._copies.get(step.node, ()) if copy.tensor not in step.outputs]
        divided = any(copy.kind == "memcpy" and not copy.graph for copy in copies)
        # The optimiser may add shape arithmetic of its own, as when it moves a Transpose past a Shape.
        harmless = on_cpu if len(on_cpu) < len(main) and not divided and self._are_harmless(on_cpu) else []
        refused = [node for node in on_cpu if not self.declined(node) and not harmless]
        # A loop that the provider lacks runs on the CPU, yet its body can still use the device.
        body_on_device = not self.provider.claims_subgraphs and any(node.provider != CPU for node in nested)
        cpu_loop = bool(refused) and body_on_device
        refusal = ""
        if refused:
            refusal = self.reason(refused[0])
        elif divided:
            refusal = "its parts copy tensors between them"
        unfused = bool(refusal and _is_fusion(step, refused))
        on_host, on_device = self._reads(step, nodes, main if cpu_loop else harmless)
        pinned = (name for node in main for name in _host_outputs(node, cpu_loop or node in harmless))
        implicit = {name for node in main for name in node.implicit_inputs}
        inner = (c for c in copies if c.graph and (c.per_iteration or c.tensor not in step.inputs))
        return Ability(
            refusal="" if cpu_loop or unfused else refusal,
            taken=cpu_loop or len(on_cpu) < len(main),
            cpu_preferred=arithmetic and len(on_cpu) == len(nodes) and not self.provider.claims_subgraphs,
            heavy=any(is_heavy(node.op_type) and node.provider != CPU for node in nodes),
            host_reads=frozenset(on_host),
            both_reads=frozenset(on_host & on_device),
            implicit_reads=frozenset(implicit.difference(*(node.inputs for node in main))),
            host_writes=frozenset(step.outputs).intersection(pinned),
            work=tuple(work_of(n, self.analysis, n.provider == CPU if n.graph else cpu_loop) for n in nodes),
            inner_copies=tuple(inner),
            unfused=unfused,
        )

    def _single(self, step: Step, node: PlacedNode, arithmetic: bool) -> Ability:
        on_cpu = node.provider == CPU
        refused = on_cpu and not self.declined(node)
        unfused = refused and _is_fusion(step, [node])
        on_host = on_device = _NONE
        if node.pinned_inputs:
            on_host, on_device = map(frozenset, self._reads(step, [node]))
        light = on_cpu and (arithmetic or (not refused and is_small(step, self.analysis)))
        return Ability(
            refusal=self.reason(node) if refused and not unfused else "",
            taken=not on_cpu,
            cpu_preferred=light and not self.provider.claims_subgraphs,
            heavy=not on_cpu and is_heavy(node.op_type),
            host_reads=on_host,
            both_reads=on_host & on_device,
            host_writes=frozenset(_host_outputs(node, False)) if node.pinned_outputs else _NONE,
            work=(work_of(node, self.analysis),),
            unfused=unfused,
        )

    def _are_harmless(self, nodes: Sequence[PlacedNode]) -> bool:
        sizes = (self.analysis.nominal_bytes.get(name, 0) for node in nodes for name in node.outputs)
        return not self.provider.claims_subgraphs and max(sizes, default=0) <= _SMALL_BYTES

    def declined(self, node: PlacedNode) -> bool:
        """Whether the provider could have run this CPU node."""
        return node.fallback is not None and self.analysis.fallbacks[node.fallback].code in _DECLINED

    def reason(self, node: PlacedNode) -> str:
        fallbacks = self.analysis.fallbacks
        return "it stays on the CPU" if node.fallback is None else fallbacks[node.fallback].reason

    def _removed(self, step: Step, arithmetic: bool) -> Ability:
        """Guesses for a step that the optimiser removed. The analysis of its stage may correct the guess."""
        if step.op_type in SIZE_READERS:
            return Ability(host_writes=frozenset(step.outputs), work=(Work(on_host=True),))
        cpu_preferred = arithmetic and not self.provider.claims_subgraphs
        return Ability(taken=not cpu_preferred, cpu_preferred=cpu_preferred, work=(Work(),))

    def _reads(
        self, step: Step, nodes: Sequence[PlacedNode], on_cpu: Sequence[PlacedNode] = ()
    ) -> tuple[set[str], set[str]]:
        """The step's inputs that it wants on the host, and those that it wants on the device."""
        on_host: set[str] = set()
        on_device: set[str] = set()
        inputs = set(step.inputs)
        for node in nodes:
            all_host = node.provider == CPU if node.graph else node in on_cpu
            names = node.inputs
            if not node.graph and node.op_type == step.op_type and len(names) == len(step.slots):
                # The optimiser may have given a slot another tensor of the same value.
                pairs = zip(names, step.slots, strict=True)
                names = tuple(now if now in inputs else was for now, was in pairs)
            for slot, name in enumerate(names):
                (on_host if all_host or slot in node.pinned_inputs else on_device).add(name)
        return on_host & inputs, on_device


def _is_fusion(step: Step, nodes: Sequence[PlacedNode]) -> bool:
    """Whether the optimiser made these nodes by fusing the step's own, which are of other operators."""
    return bool(step.fused_inputs) and all(node.op_type not in step.operators for node in nodes)


def _host_outputs(node: PlacedNode, on_host: bool) -> list[str]:
    return [name for slot, name in enumerate(node.outputs) if on_host or slot in node.pinned_outputs]
