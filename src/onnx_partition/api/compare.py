"""`compare`: one model on several targets, and what fixed shapes or a rewrite would change on each."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from onnx_partition.analysis.analysis import Analysis, summary_document
from onnx_partition.analysis.simulate import simulate
from onnx_partition.api.model_sets import sizes_by_model
from onnx_partition.errors import InputError
from onnx_partition.model.dims import fed_inputs, fix_dims
from onnx_partition.model.io.files import Model, ModelSource, read_model
from onnx_partition.model.schemas import since_version
from onnx_partition.model.sizes import measure
from onnx_partition.providers.folders import RuleFolders
from onnx_partition.providers.target import Target, make_target, make_targets
from onnx_partition.rewrites.improve import improve

FORMAT = 1


@dataclass(frozen=True)
class Comparison:
    analysis: Analysis
    safe_opset: int | None
    fixed: Analysis | None = None
    """With every input at a nominal size; None if they are all fixed already."""
    rewritten: Analysis | None = None

    def to_dict(self) -> dict[str, Any]:
        provider = self.analysis.target.preferred
        return {
            "model": self.analysis.model,
            "provider": provider.label,
            "release": provider.release,
            "verified": provider.verified,
            "optimizer": self.analysis.optimizer,
            "safe_opset": self.safe_opset,
            "hazards": [
                {"code": code, "severity": severity}
                for code, severity in dict.fromkeys((h.code, h.severity) for h in self.analysis.hazards)
            ],
            "failure": failure(self.analysis),
            "summary": summary_document(self.analysis),
            "fixed": self.fixed and summary_document(self.fixed),
            "rewritten": self.rewritten and summary_document(self.rewritten),
        }


def failure(analysis: Analysis) -> str | None:
    """Why the model fails or gives wrong results, by its first error."""
    for hazard in analysis.errors:
        return f"{hazard.op_type}: {hazard.reason}" if hazard.op_type else hazard.reason
    return None


def named_targets(specs: Sequence[str], releases: Sequence[str], options: Mapping[str, Any]) -> list[Target]:
    """The targets that `--target` names."""
    if len(releases) > 1 or "all" in releases:
        raise InputError("a --target has one release, as in cuda@1.23; a list in --ort needs --providers")
    return list(make_targets(specs, **{**options, "ort": releases[0] if releases else None}))


def each_target(
    providers: Sequence[str], releases: Sequence[str], options: Mapping[str, Any]
) -> list[Target]:
    """Each provider alone, at each release that has rules of its own; `all` stands for every such release."""
    folders = RuleFolders.with_folder(options.get("rules"))
    # A capability that one provider knows must not stop the others, so each gets only its own.
    options = dict(options)
    lacking = set(options.pop("without", ()))
    known: set[str] = set()
    targets: dict[tuple[str, str], Target] = {}
    for provider in providers:
        capabilities = make_target(provider, **options).preferred.behaviour.capabilities
        known |= capabilities
        wanted = folders.releases(folders.provider(provider).key) if "all" in releases else releases
        for release in wanted or [""]:
            target = make_target(provider, ort=release, without=lacking & capabilities, **options)
            key = (target.preferred.label, target.preferred.release)
            if key not in targets or not target.warnings:
                targets[key] = target
    if unknown := sorted(lacking - known):
        raise InputError(f"none of these providers has the adapter capability {unknown[0]!r}")
    return list(targets.values())


def compare(
    sources: Sequence[ModelSource], targets: Sequence[Target], what_if: bool, progress: Callable[[str], None]
) -> list[tuple[str, list[Comparison]]]:
    """For each model, its path as it was given and its comparison on each target."""
    models, steps = [read_model(source) for source in sources], itertools.count(1)
    given = {"dims": targets[0].dims, "shapes": targets[0].shapes}

    def on_each_target(model: Model, sizes: Mapping[str, Any]) -> Iterator[Comparison]:
        shapes = None
        for target in (replace(each, **sizes) for each in targets):
            step = f"{next(steps)} of {len(models) * len(targets)}"
            progress(f"Comparing, step {step}: {model.name} on {target.preferred.title}")
            analysis, fixed = simulate(model, target), None
            grows = analysis.decoder and analysis.decoder.growing
            if what_if and (analysis.free_dims or analysis.open_inputs) and not grows:
                shapes = shapes or _nominal_shapes(model, target)
                fixed = simulate(model, replace(target, shapes=shapes))
            yield Comparison(
                analysis, safe_opset(analysis), fixed, improve(model, target).after if what_if else None
            )

    return [
        (str(model.path or model.name), list(on_each_target(model, sizes)))
        for model, sizes in zip(models, sizes_by_model(models, given), strict=True)
    ]


def safe_opset(analysis: Analysis) -> int | None:
    """The highest opset at which none of the model's operators loses the kernel that it has at another."""
    provider = analysis.target.preferred
    operators = {node.op_type for node in analysis.nodes if not node.domain}
    kernels = {operator: versions for operator in operators if (versions := provider.versions(operator))}

    def is_covered(operator: str, opset: int) -> bool:
        version = since_version("", operator, opset)
        # An operator that this opset predates has to be spelled out in others anyway.
        return version is None or any(first <= version <= last for first, last in kernels[operator])

    opsets = range(provider.max_opsets.get("", 0), 0, -1)
    return next((opset for opset in opsets if all(is_covered(operator, opset) for operator in kernels)), None)


def _nominal_shapes(model: Model, target: Target) -> dict[str, tuple[int, ...]]:
    proto = fix_dims(model.proto, target.dims, target.shapes)
    nominal = measure(proto).nominal
    shapes = {value.name: nominal[value.name].shape for value in fed_inputs(proto)}
    return {
        name: tuple(int(size or 0) for size in shape) for name, shape in shapes.items() if shape is not None
    }
