"""Holds each stage's analysis against the plan, and learns from every difference.

A cut makes new inputs, which changes what folds, what fuses and what ONNX Runtime prefers on the CPU. Each
remedy here is used once for a node, and the last one takes the node off the provider, so mending ends.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from onnx_partition.placement.analysis import CPU, Analysis, Copy, Hazard
from onnx_partition.plan.abilities import Abilities, Ability
from onnx_partition.plan.drafts import Draft, copy_nodes
from onnx_partition.plan.steps import Pieces, Step


@dataclass
class Lessons:
    """What the stages' analyses have shown and the whole model's did not. Keys are a provider and a node."""

    fatal: tuple[str, ...] = ("load", "run")
    """The failures that take a node off a provider."""
    unfused: set[tuple[int, int]] = field(default_factory=set)
    """Steps whose fused inputs become outputs of their stage, which stops the fusion."""
    refusals: dict[tuple[int, int], str] = field(default_factory=dict)
    hazards: dict[tuple[int, int], Hazard] = field(default_factory=dict)
    no_guests: set[tuple[int, int]] = field(default_factory=set)
    apart: set[tuple[str, int]] = field(default_factory=set)
    """A tensor, and a reader that must be in a later stage than its maker."""
    grounded: set[int] = field(default_factory=set)

    def __len__(self) -> int:
        return sum(map(len, (self.unfused, self.refusals, self.no_guests, self.apart, self.grounded)))

    def is_fatal(self, hazard: Hazard) -> bool:
        """A wrong result always is: unlike a failed run, nobody would notice it."""
        return hazard.wrong_result or hazard.when in self.fatal

    def amend(self, ability: Ability, provider: int, node: int) -> Ability:
        key = provider, node
        if key in self.refusals:
            ability = replace(ability, refusal=self.refusals[key], taken=False)
        return replace(ability, guest=False) if key in self.no_guests else ability


@dataclass(frozen=True)
class Intent:
    """What the plan gave one stage."""

    provider: int
    steps: Mapping[int, Step]
    guests: Collection[int]
    small: Collection[int]
    """The steps, of any stage, that are harmless on the CPU."""
    exposed: Collection[str]
    """The outputs that are there to stop a fusion."""


def mend(draft: Draft, intent: Intent, lessons: Lessons) -> bool:
    """Adds to `lessons` what would make the stage pure and loadable. Returns whether it already is."""
    return draft.analysis is None or _Inspection(draft, draft.analysis, intent, lessons).run()


def blamed_for(hazard: Hazard, analysis: Analysis, pieces: Pieces) -> list[int]:
    """The nodes that a hazard lies with: its tensor's maker, or else its readers."""
    makers, readers = [], []
    for owner, positions in pieces.items():
        for node in map(analysis.nodes.__getitem__, positions):
            if hazard.tensor in node.outputs or (hazard.tensor is None and hazard.node == node.name):
                makers.append(owner)
            elif hazard.tensor in node.inputs:
                readers.append(owner)
    return makers or readers


class _Inspection:
    def __init__(self, draft: Draft, analysis: Analysis, intent: Intent, lessons: Lessons) -> None:
        self.draft, self.analysis, self.intent, self.lessons = draft, analysis, intent, lessons
        self.reading = Abilities(analysis, draft.pieces)
        self.owners = {position: owner for owner, positions in draft.pieces.items() for position in positions}
        self.made = {name for step in intent.steps.values() for name in step.outputs}
        self.blamed: set[int] = set()

    def run(self) -> bool:
        provider = self.draft.provider
        for hazard in self.analysis.errors:
            for node in blamed_for(hazard, self.analysis, self.draft.pieces):
                ours = hazard.provider == provider.name or provider.is_cpu
                if ours and self.lessons.is_fatal(hazard):
                    self._refuse(node, hazard.reason)
                    self.lessons.hazards[self.intent.provider, node] = hazard
        if provider.compiles:
            self._inspect_cluster()
            if not self.blamed and len(self.analysis.groups) > 1:
                self._separate_clusters()
                return False
        elif not provider.is_cpu:
            for node in self.draft.pieces:
                self._inspect_node(node)
            for copy in copy_nodes(self.analysis):
                self._inspect_copy(copy)
        return not self.blamed

    def _inspect_cluster(self) -> None:
        """A compiling provider's stage is one cluster. Once one node is left out, others may follow it."""
        left = [position for position, node in enumerate(self.analysis.nodes) if node.provider == CPU]
        causes = [position for position in left if not self.reading.declined(self.analysis.nodes[position])]
        if not causes and not self.blamed:
            inputs = self.draft.proto.graph.input
            rankless = {value.name for value in inputs if not value.type.tensor_type.HasField("shape")}
            causes = [position for position in left if rankless & {*self.analysis.nodes[position].inputs}]
            causes = causes or left[:1]
        for position in causes:
            if position in self.owners:
                self._refuse(self.owners[position], self.reading.reason(self.analysis.nodes[position]))

    def _separate_clusters(self) -> None:
        """The pieces of a function that is expanded late form a cluster of their own."""
        steps, nodes = self.intent.steps, self.analysis.nodes
        clusters = {
            node: {nodes[position].group for position in self.draft.pieces.get(node, ())} for node in steps
        }
        homes = {name: clusters[node] for node, step in steps.items() for name in step.outputs}
        for node, step in steps.items():
            if foreign := [name for name in step.inputs if homes.get(name) and homes[name] != clusters[node]]:
                self._separate(node, foreign, "it would be a cluster of its own in any stage")

    def _inspect_node(self, node: int) -> None:
        placed = [self.analysis.nodes[position] for position in self.draft.pieces[node]]
        on_host = [piece for piece in placed if piece.provider == CPU and not piece.graph]
        step = self.intent.steps.get(node)
        if node in self.intent.guests:
            if not on_host:
                self._expel(node)
        elif on_host and step is None:
            self._refuse(node, "")
        elif on_host and step:
            seen = self.reading.of(step, arithmetic=False)
            if seen.refusal or seen.unfused:
                self._refuse(node, seen.refusal or self.reading.reason(on_host[0]))
            elif not seen.taken and node not in self.intent.small:
                self._separate(node, self.made, self.reading.reason(on_host[0]))

    def _inspect_copy(self, copy: Copy) -> None:
        maker = None if copy.producer is None else self.owners.get(copy.producer)
        readers = {self.owners[position] for position in copy.readers if position in self.owners}
        ends = readers if maker is None else {maker, *readers}
        if ends & self.blamed:
            return
        reason = f"it would need a copy node for {copy.tensor!r} in any stage"
        if floating := ends - self.intent.steps.keys():
            for node in floating:
                self._refuse(node, reason)
            return
        tensors = () if maker is None else self.intent.steps[maker].outputs
        for node in readers or ends:
            self._separate(node, tensors, reason)

    def _separate(self, node: int, tensors: Collection[str], reason: str) -> None:
        """Starts a new stage between these tensors and the node; if that was tried, refuses the node."""
        pairs = {(name, node) for name in self.intent.steps[node].inputs if name in tensors}
        if not pairs and tensors:  # The optimiser has rewired it.
            pairs = {(name, node) for name in self.intent.steps[node].inputs if name in self.made}
        if pairs <= self.lessons.apart:
            self._refuse(node, reason)
        self.lessons.apart |= pairs
        self.blamed.add(node)

    def _expel(self, node: int) -> None:
        self.lessons.no_guests.add((self.intent.provider, node))
        self.blamed.add(node)

    def _refuse(self, node: int, reason: str) -> None:
        """A floating node first becomes a step, and a fused one is first tried unfused."""
        step = self.intent.steps.get(node)
        if node in self.intent.guests:
            self._expel(node)
        elif step and any(name not in self.intent.exposed for name in step.fused_inputs):
            self.lessons.unfused.add((self.intent.provider, node))
        elif step:
            self.lessons.refusals.setdefault((self.intent.provider, node), reason)
        else:
            self.lessons.grounded.add(node)
        self.blamed.add(node)
