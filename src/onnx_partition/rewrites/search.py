"""Picks the rewrites that help a target: propose, simulate, and keep only what is better.

Each rewrite is tried on all the nodes that it is offered for, at the cost of one simulation. If that does not
help, the rewrites that its result calls for are added. When no rewrite helps alone, all are tried together,
and last their sites are tried apart. The search ends only after all that has kept nothing, which is why a
second run changes nothing.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import cycle

from onnx import NodeProto

from onnx_partition.errors import InputError
from onnx_partition.model.files import Model
from onnx_partition.model.walk import identity
from onnx_partition.placement.analysis import Analysis
from onnx_partition.placement.simulate import simulate
from onnx_partition.plan.machine import Machine
from onnx_partition.providers.target import Target
from onnx_partition.rewrites.blame import Charge, hazard_codes, offers, offers_everywhere
from onnx_partition.rewrites.editing import Editor, prepared
from onnx_partition.rewrites.families.branches import without_decided_ifs
from onnx_partition.rewrites.families.control import inline_if
from onnx_partition.rewrites.families.opset import moved_to, opset
from onnx_partition.rewrites.graph import SourceGraph
from onnx_partition.rewrites.rule import REFUSED, TYPE_REFUSED, Edit, ModelRewrite, NodeRewrite, Rewrite
from onnx_partition.rewrites.state import Checkpoint, State
from onnx_partition.rewrites.subsets import Sites, likely_subsets, other_subsets

_MOST_FOLLOW_UPS = 3
_MOST_STEPS = 64
_NEWER_OPSETS = (13, 18)

Offers = Mapping[str, Sequence[NodeRewrite]]


class RewriteSearch:
    def __init__(self, target: Target, rewrites: Sequence[Rewrite], progress: Callable[[str], None]) -> None:
        self._target, self._rewrites, self._progress = target, rewrites, progress
        self._by_node = [rewrite for rewrite in rewrites if isinstance(rewrite, NodeRewrite)]
        self._machine = Machine.of(target)
        self._untried: list[Offers] = []
        """Parts of the edits that did not help the current state as a whole."""

    def run(self, model: Model, analysis: Analysis) -> list[Checkpoint]:
        """The steps that help; none if together they gain nothing that a user would notice."""
        codes = {fallback.code for fallback in analysis.fallbacks if not fallback.harmless}
        codes.update(code for hazard in analysis.hazards for code in hazard_codes(hazard))
        if is_invalid(analysis) or all(codes.isdisjoint(rewrite.codes) for rewrite in self._rewrites):
            return []
        first = state = self._first_state(model, analysis)
        steps: list[Checkpoint] = []
        moves: list[Callable[[State], State | None]] = [
            *(partial(self._alone, rewrite) for rewrite in self._rewrites),
            self._together,
        ]
        order = cycle(moves)
        while state.charges and len(steps) < _MOST_STEPS:
            self._untried = []
            trials = (next(order)(state) for _ in moves)
            better = next(filter(None, trials), None) or self._apart(state)
            if better is None:
                break
            steps.append(better.step)
            state = better
        return steps if state.score.gains_on(first.score) else []

    def run_everywhere(self, model: Model, analysis: Analysis) -> list[Checkpoint]:
        """Applies each rewrite once, wherever it fits, whether or not that helps."""
        if is_invalid(analysis):
            return []
        state, steps = self._first_state(model, analysis), []
        for rewrite in self._rewrites:
            if isinstance(rewrite, ModelRewrite):
                edit = next(iter(rewrite.propose(state.graph, state.analysis)), None)
                edits = [edit] if edit else []
            else:
                assert isinstance(rewrite, NodeRewrite)
                edits = self._edited(state.graph, offers_everywhere(state.graph, rewrite))
            trial = self._simulated(state, edits)
            if trial and trial.score.optimized >= state.score.optimized and not is_invalid(trial.analysis):
                steps.append(trial.step)
                state = trial
        return steps

    def _first_state(self, model: Model, analysis: Analysis) -> State:
        ready = model.with_proto(prepared(model.proto))
        renamed_or_moved = ready.proto.graph.node != model.proto.graph.node
        return State(ready, simulate(ready, self._target) if renamed_or_moved else analysis, self._machine)

    def _alone(self, rewrite: Rewrite, state: State) -> State | None:
        if isinstance(rewrite, NodeRewrite):
            return self._on_nodes(state, offers(state.graph, state.charges, [rewrite]))
        for edit in self._proposals(rewrite, state, state.charges):
            if better := self._followed_up(state, self._simulated(state, [edit])):
                return better
        return None

    def _together(self, state: State) -> State | None:
        """For nodes that share their copies, so that moving one of them gains nothing."""
        refused = {charge for charge in state.charges if charge.code in REFUSED + TYPE_REFUSED}
        local = [rewrite for rewrite in self._by_node if not (rewrite.everywhere or rewrite.locate)]
        return self._on_nodes(state, offers(state.graph, refused, local), least_rewrites=2)

    def _apart(self, state: State) -> State | None:
        for offered in self._untried:
            trial = self._simulated(state, self._edited(state.graph, offered))
            if better := self._followed_up(state, trial):
                return better
        return None

    def _on_nodes(self, state: State, offered: Offers, least_rewrites: int = 1) -> State | None:
        edits = self._edited(state.graph, offered)
        if not edits or len({site.rewrite for site in edits[-1].sites.values()}) < least_rewrites:
            return None
        edit, trial = edits[-1], self._simulated(state, edits)
        best = self._followed_up(state, trial)
        if len(edit.sites) == 1 or any(each.everywhere for each in next(iter(offered.values()))):
            return best

        def among(sites: Sites) -> Offers:
            return {name: offered[name] for name in sites}

        # The move to a newer opset may have replaced the nodes, which the state's graph then lacks.
        if not edit.sites.keys() <= state.graph.nodes.keys():
            return best
        likely = likely_subsets(state, best or trial, edit) if trial else []
        for sites in likely[:1]:
            fewer = self._simulated(state, self._edited(state.graph, among(sites)))
            if fewer and fewer.beats(state) and not (best and best.beats(fewer)):
                return fewer
        if best is None:
            self._untried += map(among, dict.fromkeys([*likely, *other_subsets(state.graph, edit)]))
        return best

    def _followed_up(self, start: State, trial: State | None) -> State | None:
        """The trial if it is better, perhaps after the rewrites that it newly calls for."""
        for _ in range(_MOST_FOLLOW_UPS):
            if trial is None or trial.beats(start):
                return trial
            trial = self._follow_up(start, trial)
        return trial if trial and trial.beats(start) else None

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

    def _edited(self, graph: SourceGraph, offered: Offers) -> list[Edit]:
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
        if inline_if in self._rewrites:
            edits = [*edits, *without_decided_ifs(state.graph.with_proto(edits[-1].proto))]
        model = state.model.with_proto(edits[-1].proto)
        try:
            return State(model, simulate(model, self._target), self._machine, [*earlier, *edits])
        except InputError:
            return None


def is_invalid(analysis: Analysis) -> bool:
    """Rewrites rely on valid nodes, and their result could not be checked against such a model."""
    return any(hazard.code == "invalid-model" for hazard in analysis.errors)


def _operators(graph: SourceGraph) -> set[tuple[str, str]]:
    return {(name, node.op_type) for name, node in graph.nodes.items()}
