"""Rewrites a model in memory for one target: fixes the dimensions given, then searches."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from onnx import ModelProto

from onnx_partition.model.dims import fix_dims, free_dims
from onnx_partition.model.files import Model
from onnx_partition.model.symbolic import infer_facts
from onnx_partition.placement.analysis import Analysis
from onnx_partition.placement.simulate import simulate
from onnx_partition.providers.target import Target
from onnx_partition.rewrites.catalogue import REWRITES, select
from onnx_partition.rewrites.result import Change
from onnx_partition.rewrites.rule import Edit, Rewrite
from onnx_partition.rewrites.search import Search, Step

FIX_DIMS = "fix-dims"


@dataclass(frozen=True)
class Improved:
    """`target` is the one given, less the dimensions that are now fixed in `model`."""

    original: Model
    before: Analysis
    steps: tuple[Step, ...]
    target: Target

    @property
    def model(self) -> Model:
        return self.steps[-1].model if self.steps else self.original

    @property
    def after(self) -> Analysis:
        return self.steps[-1].analysis if self.steps else self.before

    @property
    def changes(self) -> tuple[Change, ...]:
        return tuple(
            _change(name, edit, step) for step in self.steps for edit in step.edits for name in edit.rewrites
        )


def improve(
    model: Model,
    target: Target,
    rewrites: Sequence[Rewrite] | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Improved:
    """Does not check the results; `checking.check_rewrites` does. By default, uses all that lose nothing."""
    fixing = _fixed(model.proto, target)
    target = replace(target, dims={}, shapes={})
    before = simulate(model, target)
    steps = []
    if fixing:
        fixed = model.with_proto(fixing.proto)
        steps.append(Step(fixed, simulate(fixed, target), (fixing,)))
    search = Search(target, select() if rewrites is None else rewrites, progress)
    steps += search.run(steps[0].model, steps[0].analysis) if steps else search.run(model, before)
    return Improved(model, before, tuple(steps), target)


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


def _change(name: str, edit: Edit, step: Step) -> Change:
    rewrite = REWRITES.get(name)
    replaced = Counter(site.op_type for site in edit.sites.values() if site.rewrite == name)
    return Change(
        rewrite=name,
        description=rewrite.description if rewrite else "Writes the sizes given into the model's inputs",
        detail=edit.notes.get(name, ""),
        operators={} if name in edit.notes else dict(replaced.most_common()),
        lossy=bool(rewrite and rewrite.lossy),
        crossings=len(step.analysis.crossings),
    )
