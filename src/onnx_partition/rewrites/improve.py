"""Rewrites a model in memory for its targets: fixes the dimensions given, then searches."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from onnx import ModelProto

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.analysis.simulate import simulate
from onnx_partition.errors import CheckError
from onnx_partition.model.dims import fix_dims, free_dims
from onnx_partition.model.io.files import Model
from onnx_partition.model.symbolic import infer_facts
from onnx_partition.model.walk import all_nodes
from onnx_partition.providers.target import Target
from onnx_partition.rewrites.catalogue import REWRITES, select
from onnx_partition.rewrites.editing import prepared
from onnx_partition.rewrites.families.branches import without_decided_ifs, without_failing_branches
from onnx_partition.rewrites.families.control import inline_if
from onnx_partition.rewrites.graph import SourceGraph
from onnx_partition.rewrites.nodes import RewriteBugError
from onnx_partition.rewrites.result import Change, Footprint
from onnx_partition.rewrites.rule import Edit, Rewrite
from onnx_partition.rewrites.search import Dispute, RewriteSearch, is_invalid
from onnx_partition.rewrites.state import State
from onnx_partition.rewrites.user_edits import EditFunction, UserEdit
from onnx_partition.simulator.optimizer.optimize import optimize
from onnx_partition.support.messages import plain_message
from onnx_partition.support.text import one_line

FIX_DIMS, FIX_INPUTS, KEEP_OUTPUTS = "fix-dims", "fix-inputs", "keep-outputs"
ASKED = {
    FIX_DIMS: "Writes the sizes given into the model's inputs",
    FIX_INPUTS: "Replaces inputs by the values given",
    KEEP_OUTPUTS: "Ends the model at the outputs given",
}
"""The changes that the user's options make, whether or not they help."""
OUR_BUG = "because of a bug in partition"


@dataclass(frozen=True)
class Improved:
    """`target` is the first one given, less the dimensions that are now fixed in `model`.

    The analyses, footprints and counts of copies are that target's; `on_each_target` gives the others'.
    """

    original: Model
    before: Analysis
    steps: tuple[State, ...]
    target: Target
    notes: tuple[str, ...] = ()
    """What was left out, and why."""
    others: tuple[Analysis, ...] = ()
    """The original on each further target."""
    disputes: tuple[Dispute, ...] = ()

    @property
    def targets(self) -> list[Target]:
        return [self.target, *(each.target for each in self.others)]

    def on_each_target(self) -> list["Improved"]:
        if not self.others:
            return [self]
        return [
            Improved(
                self.original, before, tuple(step.on_target(index) for step in self.steps), before.target,
                self.notes, disputes=tuple(each for each in self.disputes if each.loser == index),
            )
            for index, before in enumerate((self.before, *self.others))
        ]  # fmt: skip

    @property
    def model(self) -> Model:
        return self.steps[-1].model if self.steps else self.original

    @property
    def after(self) -> Analysis:
        return self.steps[-1].analysis if self.steps else self.before

    @property
    def footprints(self) -> tuple[Footprint, Footprint]:
        """Before and after. The arithmetic of both is counted at the sizes given, so that it compares."""
        before = Footprint.of(self.original, self.before)
        if self.steps and FIX_DIMS in self.steps[0].edits[0].notes:
            before = replace(before, flops=round(self.steps[0].analysis.flops()))
        return before, Footprint.of(self.model, self.after)

    @property
    def changes(self) -> tuple[Change, ...]:
        return tuple(
            _change(name, edit, step) for step in self.steps for edit in step.edits for name in edit.rewrites
        )


def improve(
    model: Model,
    target: Target | Sequence[Target],
    rewrites: Sequence[Rewrite] | None = None,
    progress: Callable[[str], None] = lambda _: None,
    everywhere: bool = False,
    functions: Sequence[EditFunction] = (),
) -> Improved:
    """Rewrites with no check of the results. By default it uses every rewrite that is not lossy.

    Several targets must have the same sizes, level and interpreter.
    """
    rewrites = select() if rewrites is None else rewrites
    targets = [target] if isinstance(target, Target) else target
    fixing = _asked(model, targets[0])
    before = tuple(simulate(model, replace(each, dims={}, shapes={})) for each in targets)
    steps = [_sized_step(model, before, fixing, inline_if in rewrites)] if fixing else []
    start = (steps[0].model, steps[0].analyses) if steps else (model, before)
    notes = []
    while True:
        search = RewriteSearch(rewrites, progress)
        try:
            steps += search.run(*start, functions, everywhere)
        except RewriteBugError as bug:
            if not any(each.name in bug.rewrites for each in rewrites):
                raise
            rewrites = [each for each in rewrites if each.name not in bug.rewrites]
            notes.append(bug_note(bug))
        else:
            notes += [f"the edit {name} was left out, since {reason}" for name, reason in search.left_out]
            return Improved(
                model, before[0], tuple(steps), before[0].target, tuple(notes), before[1:],
                tuple(search.disputes),
            )  # fmt: skip


def bug_note(bug: RewriteBugError) -> str:
    return (
        f"the rewrite {' or '.join(bug.rewrites)} was left out {OUR_BUG}; please report it: {one_line(bug)}"
    )


def has_ruled_out_branches(model: Model, target: Target) -> bool:
    """Whether the target's sizes, or the constants given, leave an If with only one branch to take."""
    has_ifs = any(node.op_type == "If" for node in all_nodes(model.proto.graph))
    fixing = _asked(model, target) if has_ifs else None
    if fixing is None:
        return False
    graph = SourceGraph(prepared(fixing.proto), target.release)
    return any(without_decided_ifs(graph)) or any(without_failing_branches(graph))


def _sized_step(model: Model, before: Sequence[Analysis], fixing: Edit, may_inline: bool) -> State:
    """The model with its sizes fixed, and without the branches that those sizes rule out."""
    start, is_valid = State.of(model, before), not any(map(is_invalid, before))
    graph = start.graph.with_proto(prepared(fixing.proto))
    edits = [fixing, *(without_decided_ifs(graph) if may_inline and is_valid else ())]
    sized = start.edited(edits)
    if may_inline and is_valid and not all(each.optimizer for each in sized.analyses):
        edits += without_failing_branches(graph.with_proto(prepared(edits[-1].proto)))
        sized = start.edited(edits)
    if broken := sized.breaks(start):
        cause = plain_message(optimize(edits[-1].proto, broken[0].target, mend=True).failure or "")
        has_ifs = any(node.op_type == "If" for node in graph.nodes.values())
        way_out = "the rewrite inline-if may be needed" if has_ifs and not may_inline else "check the sizes"
        sizes = " ".join(fixing.notes.values())
        raise CheckError(f"with {sizes} the model does not load, so nothing was written: {cause}; {way_out}")
    return sized


def _asked(model: Model, target: Target) -> Edit | None:
    """The model has its constants and outputs already. They are named here, to be reported and checked."""
    edit, interface = _fixed(model.proto, target) or Edit(model.proto), model.interface
    given = {FIX_INPUTS: interface.spelled_constants, KEEP_OUTPUTS: ",".join(interface.outputs)}
    return replace(edit, notes=edit.notes | {name: text for name, text in given.items() if text}) or None


def _fixed(proto: ModelProto, target: Target) -> Edit | None:
    # With no free dimension left there is nothing to misspell, and a command may be run on its own output.
    dims = target.dims if target.dims and free_dims(proto) else {}
    if not dims and not target.shapes:
        return None
    fixed = fix_dims(proto, dims, target.shapes)
    if fixed.graph.input == proto.graph.input:
        return None
    facts = infer_facts(fixed)
    for output in fixed.graph.output:
        stated, found = output.type.tensor_type.shape.dim, facts.type(output.name).shape or ()
        for dim, size in zip(stated, found, strict=True) if len(stated) == len(found) else ():
            if isinstance(size, int):
                dim.dim_value = size
    given = [*dims.items(), *((name, ",".join(map(str, shape))) for name, shape in target.shapes.items())]
    return Edit(fixed, notes={FIX_DIMS: " ".join(f"{name}={size}" for name, size in given)})


def _change(name: str, edit: Edit, step: State) -> Change:
    if isinstance(edit, UserEdit):
        description, lossy = edit.description, False
    elif name in ASKED:
        description, lossy = ASKED[name], False
    else:
        description, lossy = REWRITES[name].description, REWRITES[name].lossy
    replaced = Counter(site.op_type for site in edit.sites.values() if site.rewrite == name)
    return Change(
        rewrite=name,
        description=description,
        detail=edit.notes.get(name, ""),
        operators={} if name in edit.notes else dict(replaced.most_common()),
        lossy=lossy,
        crossings=len(step.analysis.crossings),
    )
