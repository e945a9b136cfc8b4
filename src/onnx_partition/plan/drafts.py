"""A draft is one stage's model with the simulator's view of it, from which its ports are read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from onnx import ModelProto, NodeProto

from onnx_partition.model.files import Model
from onnx_partition.model.types import ValueType
from onnx_partition.placement.analysis import CPU, Analysis, Copy
from onnx_partition.placement.simulate import simulate
from onnx_partition.plan.abilities import is_small
from onnx_partition.plan.extraction import Extractor, Member
from onnx_partition.plan.plan import PlannedStage
from onnx_partition.plan.steps import Pieces, pieces_of, running_nodes
from onnx_partition.providers.provider import Provider
from onnx_partition.providers.target import Target
from onnx_partition.runtime.manifest import Memory, Port

_RENAMING_ROUNDS = 3


@dataclass(frozen=True)
class Draft:
    provider: Provider
    proto: ModelProto
    analysis: Analysis | None = None
    """None for a CPU stage that needs no second look."""
    pieces: Pieces = field(default_factory=dict)
    second_names: Mapping[str, str] = field(default_factory=dict)
    """For an input fed under a second name, the first."""

    def planned(
        self, weights: Collection[str], nodes: Sequence[int], exposed: Collection[str] = ()
    ) -> PlannedStage:
        """`exposed` are outputs that exist only to stop a fusion, and so are no ports."""
        copies = self.analysis.copies if self.analysis else ()
        # A compiling provider moves its own inputs and outputs, which callers see on the host.
        on_device = {(copy.kind, copy.tensor) for copy in copies if not self.provider.compiles}

        def ports(kind: str, values: Mapping[str, ValueType]) -> tuple[Port, ...]:
            def memory(name: str) -> Memory:
                plain = values[name].is_tensor and values[name].name != "string"
                return "device" if plain and (kind, name) in on_device else "host"

            return tuple(Port(name, self.second_names.get(name, name), memory(name)) for name in values)

        graph = self.proto.graph
        inputs = {value.name: ValueType.from_proto(value.type) for value in graph.input}
        return PlannedStage(
            self.provider,
            self.proto,
            ports("feed", {name: kind for name, kind in inputs.items() if name not in weights}),
            ports(
                "fetch",
                {
                    value.name: ValueType.from_proto(value.type)
                    for value in graph.output
                    if value.name not in exposed
                },
            ),
            tuple(nodes),
            self.analysis.crossings if self.analysis else (),
            self.analysis.errors if self.analysis else (),
            works_on_cpu=self.analysis is None or _works_on_cpu(self.analysis),
        )


class Drafter:
    """Remembers its drafts: mending one stage leaves most others as they were."""

    def __init__(self, model: Model, extractor: Extractor) -> None:
        self._model, self._extractor = model, extractor
        self._drafts: dict[object, Draft] = {}

    def draft(
        self,
        target: Target,
        members: Sequence[Member],
        outputs: Sequence[str],
        steps: Collection[int],
        look: bool,
    ) -> Draft:
        """`target` has the stage's provider first. Without `look`, the stage is not simulated."""
        proto, nodes = self._extractor.extract(members, outputs, steps)
        key = target.preferred, tuple(members), tuple(outputs), tuple(nodes)
        if not look:
            return Draft(target.preferred, proto)
        if key not in self._drafts:
            self._drafts[key] = self._simulated(target, proto, nodes)
        return self._drafts[key]

    def _simulated(self, target: Target, proto: ModelProto, numbers: list[int]) -> Draft:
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
