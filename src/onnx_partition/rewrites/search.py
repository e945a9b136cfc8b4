"""Picks the rewrites that help the targets: propose, simulate, and keep only what is better.

The user's own edits come first. Then each rewrite is tried on all the nodes that it is offered for, at the
cost of one simulation. If that does not help, the rewrites that its result calls for are added. When no
rewrite helps alone, all are tried together, and last their sites are tried apart. The search ends when none
of this helps, which is why a second run changes nothing.

Several targets share one search: each proposes rewrites for its own findings, and all of them judge each.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count, islice
from typing import NamedTuple

from onnx import NodeProto

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.analysis.simulate import simulate
from onnx_partition.errors import InputError
from onnx_partition.model.io.files import Model
from onnx_partition.model.walk import identity
from onnx_partition.rewrites.blame import Charge, hazard_codes, offers, offers_everywhere
from onnx_partition.rewrites.editing import Editor, prepared
from onnx_partition.rewrites.families.branches import without_decided_ifs
from onnx_partition.rewrites.families.control import inline_if
from onnx_partition.rewrites.families.hazards import repair
from onnx_partition.rewrites.families.opset import converted_to, opset
from onnx_partition.rewrites.graph import SourceGraph
from onnx_partition.rewrites.nodes import RewriteBugError, answerable
from onnx_partition.rewrites.rule import REFUSED, TYPE_REFUSED, Edit, ModelRewrite, NodeRewrite, Rewrite
from onnx_partition.rewrites.score import NO_GAIN
from onnx_partition.rewrites.state import State
from onnx_partition.rewrites.subsets import Sites, likely_subsets, other_subsets
from onnx_partition.rewrites.user_edits import EditFunction, UserEdit, apply_edit, broken_by, name_of
from onnx_partition.simulator.optimizer.optimize import optimize
from onnx_partition.support.messages import plain_message

_MOST_FOLLOW_UPS = 3
_MOST_STEPS = 64
_NEWER_OPSETS = (13, 18)

Offers = Mapping[str, Sequence[NodeRewrite]]


class Dispute(NamedTuple):
    """Rewrites on which the targets disagreed."""

    loser: int
    """The index of the target that did not get its way."""
    rewrites: tuple[str, ...]
    text: str


class RewriteSearch:
    def __init__(self, rewrites: Sequence[Rewrite], progress: Callable[[str], None]) -> None:
        self._rewrites, self._progress = rewrites, progress
        self._by_node = [rewrite for rewrite in rewrites if isinstance(rewrite, NodeRewrite)]
        self._position = ""
        self._untried: list[Offers] = []
        """Parts of the edits that did not help the current state as a whole."""
        self._rescue: State | None = None
        """A last resort, since it leaves more to cure on a target that fails already."""
        self.left_out: list[tuple[str, str]] = []
        """The user's edits that were not kept, each with the reason."""
        self.disputes: list[Dispute] = []

    def run(
        self, model: Model, analyses: Sequence[Analysis], functions: Sequence[EditFunction], everywhere: bool
    ) -> list[State]:
        """The steps that help; none if together they gain nothing that a user would notice.

        `everywhere` applies each rewrite once, wherever it fits, whether or not that helps.
        """
        if any(map(is_invalid, analyses)):
            self.left_out += [(name_of(each), "ONNX Runtime rejects the model") for each in functions]
            return []
        codes = {fallback.code for each in analyses for fallback in each.fallbacks if not fallback.harmless}
        codes.update(code for each in analyses for hazard in each.hazards for code in hazard_codes(hazard))
        if not (everywhere or functions or any(codes.intersection(each.codes) for each in self._rewrites)):
            return []
        states = [_first_state(model, analyses)]
        states += self._edited_by_user(states[-1], functions, everywhere)
        states += self._forced(states[-1]) if everywhere else self._improved(states[-1])
        first, *steps = states
        if everywhere or states[-1].gains_on(first):
            return steps
        dropped = (edit for step in steps for edit in step.edits if isinstance(edit, UserEdit))
        self.left_out += [(edit.rewrites[0], NO_GAIN) for edit in dropped]
        return []

    def _edited_by_user(
        self, state: State, functions: Sequence[EditFunction], forced: bool
    ) -> Iterator[State]:
        # An edit is checked against the model before it, which ONNX Runtime must be able to load.
        if functions and repair in self._rewrites and (repaired := self._alone(repair, state)):
            state = repaired
            yield state
        for number, function in enumerate(functions, 1):
            self._position = f", step {number} of {len(functions)}"
            if (edit := apply_edit(function, state.graph)) is None:
                self.left_out.append((name_of(function), "it did not change the graph that it was given"))
                continue
            trial = self._simulated(state, [edit])
            if broken := trial.breaks(state):
                failure = optimize(edit.proto, broken[0].target, mend=True).failure
                raise broken_by(function, plain_message(failure or ""))
            if better := trial if forced else self._followed_up(state, trial):
                state = better
                yield state
            else:
                self.left_out.append((name_of(function), trial.objection(state)))

    def _improved(self, state: State) -> Iterator[State]:
        """Ever better states. Each round of attempts goes on from the one that last helped."""
        attempts: list[Callable[[State], State | None]] = [partial(self._alone, x) for x in self._rewrites]
        attempts.append(self._together)
        turns = count()
        for _ in range(_MOST_STEPS):
            if not state.charges:
                return
            self._untried, self._rescue = [], None
            for _ in attempts:
                rounds, index = divmod(next(turns), len(attempts))
                self._position = f", step {index + 1} of {len(attempts)} in round {rounds + 1}"
                if better := attempts[index](state):
                    break
            better = better or self._apart(state) or self._rescue
            if better is None:
                return
            names = _names(better.edits)
            self.disputes += [
                Dispute(index, names, f"{' + '.join(names)} helps the other targets, but {harm}")
                for index, harm in better.harms(state)
            ]
            state = better
            yield state

    def _forced(self, state: State) -> Iterator[State]:
        for number, rewrite in enumerate(self._rewrites, 1):
            self._position = f", step {number} of {len(self._rewrites)}"
            if isinstance(rewrite, NodeRewrite):
                edits = self._edited(state.graph, offers_everywhere(state.graph, rewrite))
            else:
                edits = list(islice(_proposals(rewrite, state, None), 1))
            trial = self._simulated(state, edits) if edits else None
            if trial and not trial.breaks(state) and not any(map(is_invalid, trial.analyses)):
                state = trial
                yield state

    def _alone(self, rewrite: Rewrite, state: State) -> State | None:
        if isinstance(rewrite, NodeRewrite):
            return self._for_charges(state, [each.charges for each in state.ratings], [rewrite])
        for edit in _proposals(rewrite, state, [each.charges for each in state.ratings]):
            if better := self._followed_up(state, self._simulated(state, [edit])):
                return better
        return None

    def _together(self, state: State) -> State | None:
        """For nodes that share their copies, so that curing one of them gains nothing."""
        refused = [
            {charge for charge in each.charges if charge.code in REFUSED + TYPE_REFUSED}
            for each in state.ratings
        ]
        local = [rewrite for rewrite in self._by_node if not (rewrite.everywhere or rewrite.locate)]
        return self._for_charges(state, refused, local, least_rewrites=2)

    def _for_charges(
        self,
        state: State,
        charges: Sequence[set[Charge]],
        rewrites: Sequence[NodeRewrite],
        least_rewrites: int = 1,
    ) -> State | None:
        """Answers the charges of all the targets at once, or else those of one."""
        tried: list[Offers] = []
        for some in [set().union(*charges), *charges] if len(charges) > 1 else charges:
            if (offered := offers(state.graph, some, rewrites)) not in tried:
                tried.append(offered)
                if better := self._on_nodes(state, offered, least_rewrites):
                    return better
        return None

    def _apart(self, state: State) -> State | None:
        for number, offered in enumerate(self._untried, 1):
            self._position = f" on fewer nodes, step {number} of {len(self._untried)}"
            if better := self._followed_up(state, self._tried(state, offered)):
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

        # The change to a newer opset may have replaced the nodes, which the state's graph then lacks.
        if not edit.sites.keys() <= state.graph.nodes.keys():
            return best
        likely = likely_subsets(state, best or trial, edit)
        for sites in likely[:1]:
            fewer = self._tried(state, among(sites))
            if fewer and fewer.beats(state) and not (best and best.beats(fewer)):
                return fewer
        if best is None:
            self._untried += map(among, dict.fromkeys([*likely, *other_subsets(state.graph, edit)]))
        return best

    def _followed_up(self, start: State, trial: State | None) -> State | None:
        """The trial if it is better, perhaps after the rewrites that it newly calls for."""
        for follow_ups in range(_MOST_FOLLOW_UPS + 1):
            if trial is None or not (objection := trial.objection(start)):
                return trial
            if self._rescue is None and trial.rescues(start):
                self._rescue = trial
            names = _names(trial.edits)
            self.disputes += [
                Dispute(index, names, f"{' + '.join(names)} would help it, but {objection}")
                for index, (mine, theirs) in enumerate(trial.paired(start))
                if objection != NO_GAIN and not mine.objection(theirs)
            ]
            trial = self._follow_up(start, trial) if follow_ups < _MOST_FOLLOW_UPS else None
        return None

    def _follow_up(self, start: State, trial: State) -> State | None:
        # Of an edit to the whole model, a node that is the same operator as before is not new.
        sites = (site for edit in trial.edits if not edit.notes for site in edit.sites.values())
        made = {name for site in sites for name in site.nodes}
        made.update(name for name, _ in _operators(trial.graph) - _operators(start.graph))
        fresh = [
            {charge for charge in now.charges if charge.node in made or charge not in earlier.charges}
            for now, earlier in trial.paired(start)
        ]
        used = {name for edit in trial.edits for name in edit.rewrites}
        local = [each for each in self._by_node if each.name not in used and not each.everywhere]
        if edits := self._edited(trial.graph, offers(trial.graph, set().union(*fresh), local)):
            return self._simulated(trial, edits, trial.edits)
        unused = (each for each in self._rewrites if each.name not in used)
        edit = next((edit for each in unused for edit in _proposals(each, trial, fresh)), None)
        return self._simulated(trial, [edit], trial.edits) if edit else None

    def _tried(self, state: State, offered: Offers) -> State | None:
        edits = self._edited(state.graph, offered)
        return self._simulated(state, edits) if edits else None

    def _edited(self, graph: SourceGraph, offered: Offers) -> list[Edit]:
        """The edit, after a change to a newer opset if the replacements cannot be written without one."""
        if not offered:
            return []

        def choose(node: NodeProto) -> Sequence[NodeRewrite]:
            rewrites = offered.get(key := identity(node), ())
            if not rewrites or node.op_type == graph.nodes[key].op_type:
                return rewrites
            # In the newer opset, another operator makes this tensor.
            return [each for each in rewrites if each.is_for(node.op_type)]

        editor = Editor(graph, choose)
        if edit := editor.run():
            return [edit]
        for version in _NEWER_OPSETS if editor.wants_newer_opset and opset in self._rewrites else ():
            with answerable(opset.name):
                converted = converted_to(graph, version) if version > graph.opset else None
            if converted and (edit := Editor(graph.with_proto(converted.proto), choose).run()):
                return [converted, edit]
        return []

    def _simulated(self, state: State, edits: Sequence[Edit], earlier: Sequence[Edit] = ()) -> State:
        names = _names(edits)
        self._progress(f"Trying {', '.join(names)}{self._position}")
        if inline_if in self._rewrites:
            edits = [*edits, *without_decided_ifs(state.graph.with_proto(edits[-1].proto))]
        try:
            return state.edited([*earlier, *edits])
        except InputError as error:
            raise RewriteBugError(names, error) from error


def _first_state(model: Model, analyses: Sequence[Analysis]) -> State:
    ready = model.with_proto(prepared(model.proto))
    if ready.proto == model.proto:
        return State.of(model, analyses)
    if ready.proto.graph.node != model.proto.graph.node:
        analyses = [simulate(ready, each.target) for each in analyses]
    return State.of(ready, analyses)


def _proposals(rewrite: Rewrite, state: State, charges: Sequence[set[Charge]] | None) -> Iterator[Edit]:
    """What a rewrite of the whole model proposes for each target whose charges it answers, or for all."""
    if not isinstance(rewrite, ModelRewrite):
        return
    proposed: list[Edit] = []
    for index, analysis in enumerate(state.analyses):
        if charges is None or any(charge.code in rewrite.codes for charge in charges[index]):
            with answerable(rewrite.name):
                for edit in rewrite.propose(state.graph, analysis):
                    if edit not in proposed:
                        proposed.append(edit)
                        yield edit


def _names(edits: Iterable[Edit]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for edit in edits for name in edit.rewrites))


def is_invalid(analysis: Analysis) -> bool:
    """Rewrites rely on valid nodes, and their result could not be checked against such a model."""
    return any(hazard.code == "invalid-model" for hazard in analysis.errors)


def _operators(graph: SourceGraph) -> set[tuple[str, str]]:
    return {(name, node.op_type) for name, node in graph.nodes.items()}
