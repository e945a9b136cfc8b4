"""Picks the rewrites that help a target: propose, simulate, and keep only what is better.

Each rewrite is tried on all the nodes that it is offered for, at the cost of one simulation. If that does not
help, the rewrites that its result calls for are added. When no rewrite helps alone, all are tried together.
The search ends only after a whole round has kept nothing, which is why a second run changes nothing.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import cycle

from onnx import NodeProto

from onnx_partition.errors import InputError
from onnx_partition.model.files import Model
from onnx_partition.placement.analysis import Analysis
from onnx_partition.placement.simulate import simulate
from onnx_partition.providers.target import Target
from onnx_partition.rewrites.blame import Charge, charges, hazard_codes, offers
from onnx_partition.rewrites.editing import Editor, prepared
from onnx_partition.rewrites.families.opset import moved_to, opset
from onnx_partition.rewrites.graph import Graph
from onnx_partition.rewrites.nodes import identity
from onnx_partition.rewrites.rule import REFUSED, TYPE_REFUSED, Edit, ModelRewrite, NodeRewrite, Rewrite
from onnx_partition.rewrites.score import Score

_MOST_FOLLOW_UPS = 3
_MOST_STEPS = 64
_NEWER_OPSETS = (13, 18)

Offers = Mapping[str, Sequence[NodeRewrite]]


class State:
    """A model, and the edits that led to it from the last state that was kept."""

    def __init__(self, model: Model, analysis: Analysis, edits: Sequence[Edit] = ()) -> None:
        self.model, self.analysis, self.edits = model, analysis, tuple(edits)
        self.graph = Graph(model.proto, analysis.optimizer or analysis.target.release)
        self.score = Score.of(analysis)

    @cached_property
    def charges(self) -> set[Charge]:
        return charges(self.graph, self.analysis)


Move = Callable[[State], State | None]


@dataclass(frozen=True)
class Step:
    """Edits that were kept together, and the model after them."""

    model: Model
    analysis: Analysis
    edits: tuple[Edit, ...]


class Search:
    def __init__(self, target: Target, rewrites: Sequence[Rewrite], progress: Callable[[str], None]) -> None:
        self._target, self._rewrites, self._progress = target, rewrites, progress
        self._by_node = [rewrite for rewrite in rewrites if isinstance(rewrite, NodeRewrite)]

    def run(self, model: Model, analysis: Analysis) -> list[Step]:
        codes = {fallback.code for fallback in analysis.fallbacks if not fallback.harmless}
        codes.update(code for hazard in analysis.hazards for code in hazard_codes(hazard))
        # Rewrites rely on valid nodes, and their result could not be checked against such a model.
        if "invalid-model" in codes or all(codes.isdisjoint(rewrite.codes) for rewrite in self._rewrites):
            return []
        state = self._first_state(model, analysis)
        moves: list[Move] = [*(partial(self._alone, rewrite) for rewrite in self._rewrites), self._together]
        steps: list[Step] = []
        failures = 0
        for move in cycle(moves):
            if failures == len(moves) or len(steps) == _MOST_STEPS or not state.charges:
                break
            failures += 1
            if better := move(state):
                steps.append(Step(better.model, better.analysis, better.edits))
                state, failures = better, 0
        return steps

    def _first_state(self, model: Model, analysis: Analysis) -> State:
        ready = model.with_proto(prepared(model.proto))
        renamed_or_moved = ready.proto.graph.node != model.proto.graph.node
        return State(ready, simulate(ready, self._target) if renamed_or_moved else analysis)

    def _alone(self, rewrite: Rewrite, state: State) -> State | None:
        if isinstance(rewrite, NodeRewrite):
            return self._on_nodes(state, offers(state.graph, state.charges, [rewrite]))
        for edit in self._proposals(rewrite, state, state.charges):
            trial = self._simulated(state, [edit])
            if better := trial and self._followed_up(state, trial):
                return better
        return None

    def _together(self, state: State) -> State | None:
        """For nodes that share their copies, so that moving one of them gains nothing."""
        refused = {charge for charge in state.charges if charge.code in REFUSED + TYPE_REFUSED}
        local = [rewrite for rewrite in self._by_node if not (rewrite.everywhere or rewrite.locate)]
        return self._on_nodes(state, offers(state.graph, refused, local), least_rewrites=2)

    def _on_nodes(self, state: State, offered: Offers, least_rewrites: int = 1) -> State | None:
        edits = self._edited(state.graph, offered)
        if not edits or len({site.rewrite for site in edits[-1].sites.values()}) < least_rewrites:
            return None
        trial = self._simulated(state, edits)
        if trial is None:
            return None
        best = self._followed_up(state, trial)
        # Where only some replacements were taken by the provider, the others may be useless or harmful.
        refused = {charge.node for charge in (best or trial).charges if charge.code in REFUSED + TYPE_REFUSED}
        taken = {
            name: offered[name] for name, site in edits[-1].sites.items() if refused.isdisjoint(site.nodes)
        }
        if 0 < len(taken) < len(edits[-1].sites) and not any(
            each.everywhere for each in next(iter(taken.values()))
        ):
            fewer = self._simulated(state, self._edited(state.graph, taken))
            if fewer and fewer.score.beats(state.score) and not (best and best.score.beats(fewer.score)):
                return fewer
        return best

    def _followed_up(self, start: State, trial: State | None) -> State | None:
        """The trial if it is better, perhaps after the rewrites that it newly calls for."""
        for _ in range(_MOST_FOLLOW_UPS):
            if trial is None or trial.score.beats(start.score):
                return trial
            trial = self._follow_up(start, trial)
        return trial if trial and trial.score.beats(start.score) else None

    def _follow_up(self, start: State, trial: State) -> State | None:
        # Of an edit to the whole model, a node that is the same operator as before is not new.
        sites = (site for edit in trial.edits if not edit.notes for site in edit.sites.values())
        made = {name for site in sites for name in site.nodes}
        made.update(name for name, _ in _operators(trial.graph) - _operators(start.graph))
        fresh = {charge for charge in trial.charges if charge.node in made or charge not in start.charges}
        used = {name for edit in trial.edits for name in edit.rewrites}
        local = [each for each in self._by_node if each.name not in used and not each.everywhere]
        edits = self._edited(trial.graph, offers(trial.graph, fresh, local))
        if not edits:
            whole = (each for each in self._rewrites if each.name not in used)
            edit = next((edit for each in whole for edit in self._proposals(each, trial, fresh)), None)
            edits = [edit] if edit else []
        return self._simulated(trial, edits, trial.edits)

    def _proposals(self, rewrite: Rewrite, state: State, found: set[Charge]) -> Iterator[Edit]:
        if isinstance(rewrite, ModelRewrite) and any(charge.code in rewrite.codes for charge in found):
            yield from rewrite.propose(state.graph, state.analysis)

    def _edited(self, graph: Graph, offered: Offers) -> list[Edit]:
        """The edit, after a move to a newer opset if the replacements cannot be written without one."""
        if not offered:
            return []

        def choose(node: NodeProto) -> Sequence[NodeRewrite]:
            return offered.get(identity(node), ())

        editor = Editor(graph, choose)
        if edit := editor.run():
            return [edit]
        for version in _NEWER_OPSETS if editor.wants_newer_opset and opset in self._rewrites else ():
            moved = moved_to(graph, version) if version > graph.opset else None
            if moved and (edit := Editor(graph.with_proto(moved.proto), choose).run()):
                return [moved, edit]
        return []

    def _simulated(self, state: State, edits: Sequence[Edit], earlier: Sequence[Edit] = ()) -> State | None:
        if not edits:
            return None
        self._progress(f"Trying {', '.join(dict.fromkeys(name for edit in edits for name in edit.rewrites))}")
        model = state.model.with_proto(edits[-1].proto)
        try:
            return State(model, simulate(model, self._target), [*earlier, *edits])
        except InputError:
            return None


def _operators(graph: Graph) -> set[tuple[str, str]]:
    return {(name, node.op_type) for name, node in graph.nodes.items()}
