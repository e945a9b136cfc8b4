"""Checks that a stage is pure, and turns each difference from the plan into a constraint on the next.

A cut makes new inputs, which changes what folds, what fuses and what ONNX Runtime prefers on the CPU. Each
remedy here is used once for a node, and the last one takes the node off the provider, so planning ends.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from onnx_partition.analysis.analysis import CPU, Analysis, Copy, Hazard
from onnx_partition.splitting.stages.abilities import Abilities, Ability
from onnx_partition.splitting.stages.stage import Draft, copy_nodes
from onnx_partition.splitting.stages.steps import Pieces, Step


@dataclass
class Constraints:
    """What the stages' analyses showed, and the whole model's did not. Keys are a provider and a node."""

    fatal: tuple[str, ...] = ("load", "run")
    """The failures that take a node off a provider."""
    unfused: set[tuple[int, int]] = field(default_factory=set)
    """Steps whose fused inputs become outputs of their stage, which stops the fusion."""
    refusals: dict[tuple[int, int], str] = field(default_factory=dict)
    hazards: dict[tuple[int, int], Hazard] = field(default_factory=dict)
    not_cpu_preferred: set[tuple[int, int]] = field(default_factory=set)
    """Shape arithmetic that the provider did not leave to the CPU in its stage."""
    apart: set[tuple[str, int]] = field(default_factory=set)
    """A tensor, and a reader that must be in a later stage than its producer."""
    forced_steps: set[int] = field(default_factory=set)
    """Absorbed nodes that must be placed as steps of their own."""

    def __len__(self) -> int:
        kinds = self.unfused, self.refusals, self.not_cpu_preferred, self.apart, self.forced_steps
        return sum(map(len, kinds))

    def is_fatal(self, hazard: Hazard) -> bool:
        """Whether it takes its node off the provider. A wrong result always does: nobody would notice it."""
        return hazard.wrong_result or hazard.when in self.fatal

    def applied_to(self, ability: Ability, provider: int, node: int) -> Ability:
        key = provider, node
        if key in self.refusals:
            ability = replace(ability, refusal=self.refusals[key], taken=False)
        return replace(ability, cpu_preferred=False) if key in self.not_cpu_preferred else ability


@dataclass(frozen=True)
class Assignment:
    """What the plan gave one stage."""

    provider: int
    steps: Mapping[int, Step]
    cpu_preferred: Collection[int]
    """Its steps that are meant to run on the CPU."""
    small: Collection[int]
    """The steps, of any stage, that are harmless on the CPU."""
    exposed: Collection[str]
    """The outputs that are there to stop a fusion."""


def inspect_stage(draft: Draft, assignment: Assignment, constraints: Constraints) -> bool:
    """Adds to `constraints` what would make the stage pure and loadable. Returns whether it already is."""
    return draft.analysis is None or _Inspection(draft, draft.analysis, assignment, constraints).run()


def blamed_for(hazard: Hazard, analysis: Analysis, pieces: Pieces) -> list[int]:
    """The nodes that a hazard is due to: its tensor's producer, or else its readers."""
    producers, readers = [], []
    for owner, positions in pieces.items():
        for node in map(analysis.nodes.__getitem__, positions):
            if hazard.tensor in node.outputs or (hazard.tensor is None and hazard.node == node.name):
                producers.append(owner)
            elif hazard.tensor in node.inputs:
                readers.append(owner)
    return producers or readers


class _Inspection:
    def __init__(self, draft: Draft, analysis: Analysis, given: Assignment, constraints: Constraints) -> None:
        self.draft, self.analysis, self.assignment, self.constraints = draft, analysis, given, constraints
        self.abilities = Abilities(analysis, draft.pieces)
        self.owners = self.abilities.owners
        self.made = {name for step in given.steps.values() for name in step.outputs}
        self.blamed: set[int] = set()

    def run(self) -> bool:
        provider = self.draft.provider
        for hazard in self.analysis.errors:
            for node in blamed_for(hazard, self.analysis, self.draft.pieces):
                ours = hazard.provider == provider.name or provider.is_cpu
                if ours and self.constraints.is_fatal(hazard):
                    self._refuse(node, hazard.reason)
                    self.constraints.hazards[self.assignment.provider, node] = hazard
        if provider.claims_subgraphs:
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
        """Refuses the nodes that are to blame for any on the CPU: a cluster must hold the whole stage."""
        left = [position for position, node in enumerate(self.analysis.nodes) if node.provider == CPU]
        causes = [position for position in left if not self.abilities.declined(self.analysis.nodes[position])]
        if not causes and not self.blamed:
            inputs = self.draft.proto.graph.input
            rankless = {value.name for value in inputs if not value.type.tensor_type.HasField("shape")}
            causes = [position for position in left if rankless & {*self.analysis.nodes[position].inputs}]
            causes = causes or left[:1]
        for position in causes:
            if position in self.owners:
                self._refuse(self.owners[position], self.abilities.reason(self.analysis.nodes[position]))

    def _separate_clusters(self) -> None:
        """Starts a stage wherever a cluster starts, as one does at a function that is expanded late."""
        steps, nodes = self.assignment.steps, self.analysis.nodes
        clusters = {
            node: {nodes[position].group for position in self.draft.pieces.get(node, ())} for node in steps
        }
        homes = {name: clusters[node] for node, step in steps.items() for name in step.outputs}
        for node, step in steps.items():
            if foreign := [name for name in step.inputs if homes.get(name) and homes[name] != clusters[node]]:
                self._separate(node, foreign, "it would be a cluster of its own in any stage")

    def _inspect_node(self, node: int) -> None:
        placed = [self.analysis.nodes[position] for position in self.draft.pieces[node]]
        on_cpu = [piece for piece in placed if piece.provider == CPU and not piece.graph]
        step = self.assignment.steps.get(node)
        if node in self.assignment.cpu_preferred:
            if not on_cpu:
                self._keep_out(node)
        elif on_cpu and step is None:
            self._refuse(node, "")
        elif on_cpu and step:
            seen = self.abilities.of(step, arithmetic=False)
            if seen.refusal or seen.unfused:
                self._refuse(node, seen.refusal or self.abilities.reason(on_cpu[0]))
            elif not seen.taken and node not in self.assignment.small:
                self._separate(node, self.made, self.abilities.reason(on_cpu[0]))

    def _inspect_copy(self, copy: Copy) -> None:
        producer = None if copy.producer is None else self.owners.get(copy.producer)
        readers = {self.owners[position] for position in copy.readers if position in self.owners}
        ends = readers if producer is None else {producer, *readers}
        if ends & self.blamed:
            return
        reason = f"it would need a copy node for {copy.tensor!r} in any stage"
        if absorbed := ends - self.assignment.steps.keys():
            for node in absorbed:
                self._refuse(node, reason)
            return
        tensors = () if producer is None else self.assignment.steps[producer].outputs
        for node in readers or ends:
            self._separate(node, tensors, reason)

    def _separate(self, node: int, tensors: Collection[str], reason: str) -> None:
        """Starts a new stage between these tensors and the node; if that was tried, refuses the node."""
        pairs = {(name, node) for name in self.assignment.steps[node].inputs if name in tensors}
        if not pairs and tensors:  # The optimiser has rewired it.
            pairs = {(name, node) for name in self.assignment.steps[node].inputs if name in self.made}
        if pairs <= self.constraints.apart:
            self._refuse(node, reason)
        self.constraints.apart |= pairs
        self.blamed.add(node)

    def _keep_out(self, node: int) -> None:
        self.constraints.not_cpu_preferred.add((self.assignment.provider, node))
        self.blamed.add(node)

    def _refuse(self, node: int, reason: str) -> None:
        """Takes a node off the provider. An absorbed one first becomes a step, and a fused one is unfused."""
        step = self.assignment.steps.get(node)
        if node in self.assignment.cpu_preferred:
            self._keep_out(node)
        elif step and any(name not in self.assignment.exposed for name in step.fused_inputs):
            self.constraints.unfused.add((self.assignment.provider, node))
        elif step:
            self.constraints.refusals.setdefault((self.assignment.provider, node), reason)
        else:
            self.constraints.forced_steps.add(node)
        self.blamed.add(node)
