"""One stage of a plan: its model, what the simulator says of it, and its ports."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from onnx import ModelProto, NodeProto, ValueInfoProto

from onnx_partition.analysis.analysis import CPU, Analysis, Copy, Hazard
from onnx_partition.analysis.simulate import simulate
from onnx_partition.cost.work import running_nodes
from onnx_partition.model.io.files import Model
from onnx_partition.model.types import ValueType
from onnx_partition.pipeline.manifest import Memory, Port
from onnx_partition.providers.provider import Provider
from onnx_partition.providers.target import Target
from onnx_partition.splitting.stages.abilities import is_small
from onnx_partition.splitting.stages.extraction import Extractor, Member
from onnx_partition.splitting.stages.steps import Pieces, pieces_of

_RENAMING_ROUNDS = 3


@dataclass(frozen=True)
class PlannedStage:
    provider: Provider
    proto: ModelProto = field(repr=False)
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    nodes: tuple[int, ...] = ()
    """Indices into the nodes of the whole model's analysis."""
    inner_copies: tuple[Copy, ...] = ()
    """The copies within it. A pure stage has them only in and around nested graphs."""
    hazards: tuple[Hazard, ...] = ()
    """The failures that are still predicted for it."""
    config: Mapping[str, str] = field(default_factory=dict)
    """Session configuration entries that it needs."""
    works_on_cpu: bool = True
    """False if the CPU has only shape arithmetic to do in it."""
    made_on_cpu: frozenset[str] = frozenset()
    """The results of the nodes that its provider leaves to the CPU."""


@dataclass(frozen=True)
class Draft:
    """A stage's model with the simulator's analysis of it, from which its ports are read."""

    provider: Provider
    proto: ModelProto
    analysis: Analysis | None = None
    """None for a CPU stage that need not be simulated."""
    pieces: Pieces = field(default_factory=dict)
    second_names: Mapping[str, str] = field(default_factory=dict)
    """For an input fed under a second name, the first."""

    def planned(
        self, weights: Collection[str], nodes: Sequence[int], exposed: Collection[str] = ()
    ) -> PlannedStage:
        """The finished stage. `exposed` are outputs that exist only to stop a fusion, and are no ports."""
        copies = self.analysis.copies if self.analysis else ()
        # A compiling provider copies its own inputs and outputs, which callers see on the host.
        on_device = {(copy.kind, copy.tensor) for copy in copies if self.provider.has_device_tensors}

        def ports(kind: str, values: Iterable[ValueInfoProto], left_out: Collection[str]) -> tuple[Port, ...]:
            found = []
            for name, value in {v.name: ValueType.from_proto(v.type) for v in values}.items():
                bindable = value.is_tensor and value.name != "string"
                memory: Memory = "device" if bindable and (kind, name) in on_device else "host"
                if name not in left_out:
                    found.append(Port(name, self.second_names.get(name, name), memory))
            return tuple(found)

        placed = self.analysis.nodes if self.analysis else ()
        return PlannedStage(
            self.provider,
            self.proto,
            ports("feed", self.proto.graph.input, weights),
            ports("fetch", self.proto.graph.output, exposed),
            tuple(nodes),
            self.analysis.crossings if self.analysis else (),
            self.analysis.errors if self.analysis else (),
            works_on_cpu=self.analysis is None or _works_on_cpu(self.analysis),
            made_on_cpu=frozenset(name for node in placed if node.provider == CPU for name in node.outputs),
        )


class Drafter:
    """Extracts and simulates stages. It caches them, since a new round of planning changes only a few."""

    def __init__(self, model: Model, extractor: Extractor) -> None:
        self._model, self._extractor = model, extractor
        self._drafts: dict[object, Draft] = {}

    def draft(
        self,
        target: Target,
        members: Sequence[Member],
        outputs: Sequence[str],
        steps: Collection[int],
        simulated: bool,
    ) -> Draft:
        """`target` has the stage's provider first. Unless `simulated`, the draft has no analysis."""
        proto, nodes = self._extractor.extract(members, outputs, steps)
        if not simulated:
            return Draft(target.preferred, proto)
        key = target.preferred, tuple(members), tuple(outputs), tuple(nodes)
        if key not in self._drafts:
            self._drafts[key] = self._simulated(target, proto, nodes)
        return self._drafts[key]

    def _simulated(self, target: Target, proto: ModelProto, numbers: list[int]) -> Draft:
        """An input that is read on both sides would need a copy node, so it is fed under two names."""
        nodes = dict(zip(numbers, proto.graph.node, strict=True))
        second_names: dict[str, str] = {}
        for rounds_left in reversed(range(_RENAMING_ROUNDS)):
            analysis = simulate(self._model.with_proto(proto), target)
            pieces = pieces_of(list(zip(numbers, proto.graph.node, strict=True)), analysis)
            inputs = {value.name for value in proto.graph.input}
            shared = [copy for copy in copy_nodes(analysis) if copy.tensor in inputs and rounds_left]
            slots = {copy.tensor: _host_slots(copy.tensor, analysis, pieces, nodes) for copy in shared}
            if not any(slots.values()):
                break
            for name in filter(slots.get, slots):
                second = self._extractor.feed_twice(proto, name, slots[name])
                second_names[second] = second_names.get(name, name)
        return Draft(target.preferred, proto, analysis, pieces, second_names)


def copy_nodes(analysis: Analysis) -> list[Copy]:
    """The copy nodes of the main graph, of which a pure stage has none."""
    return [copy for copy in analysis.copies if copy.kind == "memcpy" and not copy.graph]


def _works_on_cpu(analysis: Analysis) -> bool:
    return any(node.provider == CPU and not is_small(node, analysis) for _, node in running_nodes(analysis))


def _host_slots(
    name: str, analysis: Analysis, pieces: Pieces, nodes: Mapping[int, NodeProto]
) -> list[tuple[NodeProto, int]]:
    """The slots of the stage's own nodes that read this tensor on the host."""
    found = []
    for owner, positions in pieces.items():
        node = nodes[owner]
        for placed in (analysis.nodes[position] for position in positions if name in node.input):
            on_host = range(len(placed.inputs)) if placed.provider == CPU else placed.pinned_inputs
            slots = {slot for slot, read in enumerate(placed.inputs) if read == name and slot in on_host}
            if slots and not placed.graph:
                alike = placed.op_type == node.op_type
                reading = (slot for slot, read in enumerate(node.input) if read == name)
                found += [(node, slot) for slot in reading if slot in slots or not alike]
    return found
