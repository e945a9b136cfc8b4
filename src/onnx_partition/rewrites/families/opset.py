"""Moves a whole model to the opset that the provider covers best."""

from collections import Counter
from collections.abc import Iterator
from copy import deepcopy

from onnx import ModelProto, NodeProto, helper

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.model.schemas import find_schema, since_version
from onnx_partition.model.walk import all_nodes, operator_key
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.editing import Editor
from onnx_partition.rewrites.families import (
    activations,
    attention,
    elementwise,
    layout,
    normalization,
    sampling,
    signal,
)
from onnx_partition.rewrites.families.control import without_functions
from onnx_partition.rewrites.graph import SourceGraph
from onnx_partition.rewrites.opsets import adapters
from onnx_partition.rewrites.rule import HAZARD, Edit, NodeRewrite, model_rewrite, rewrite, rewrites_in

_MOST_TRIED = 2
_SUCCESSORS = {"Upsample": "Resize", "Scatter": "ScatterElements"}
_FUSED_AGAIN = ("Gelu",)
"""Where the opset has one of these, the optimiser makes it of its usual spelling."""
_EQUIVALENTS = rewrites_in(activations, attention, elementwise, layout, normalization, sampling, signal)


@model_rewrite("opset", ("version", "no-kernel", "opset-too-new", "ir-too-new", HAZARD))
def opset(graph: SourceGraph, analysis: Analysis) -> Iterator[Edit]:
    """Moves the model to the opset that the provider covers best, with a fitting IR version."""
    tried, releases = 0, {analysis.target.release, *graph.deployed}
    for version in _better_opsets(graph, analysis):
        is_safe = all(_pools_agree(graph, release, version) for release in releases)
        if is_safe and (edit := converted_to(graph, version)):
            yield edit
            if (tried := tried + 1) == _MOST_TRIED:
                break
    newest = analysis.target.preferred.max_ir_version
    if newest and graph.proto.ir_version > newest:
        proto = deepcopy(graph.proto)
        proto.ir_version = newest
        yield Edit(proto, notes={"opset": f"IR version {graph.proto.ir_version} to {newest}"})


def _pools_agree(graph: SourceGraph, release: str, version: int) -> bool:
    """Whether the averages are converted alike for the release that runs the check and for the target's."""
    if not any(node.op_type == "AveragePool" for node in without_functions(graph).nodes.values()):
        return True

    def converted(each: SourceGraph) -> tuple[ModelProto, list[str]]:
        editor = Editor(each, lambda node: [_adapted] if node.op_type == "AveragePool" else [], version)
        return editor.run().proto, editor.refused

    return converted(without_functions(graph)) == converted(
        without_functions(SourceGraph(graph.proto, release))
    )


def _better_opsets(graph: SourceGraph, analysis: Analysis) -> list[int]:
    """Opsets that leave fewer nodes without a kernel: the best first, and of equals the nearest.

    Of those that give every operator the same version, only one is listed.
    """
    provider = analysis.target.preferred
    newest = provider.max_opsets.get("", graph.opset)
    counts = Counter(node.op_type for node in analysis.nodes if not node.domain)
    counts = counts or Counter(node.op_type for node in all_nodes(graph.proto.graph) if not node.domain)
    failing = {hazard.op_type for hazard in analysis.errors}

    def uncovered(version: int) -> int:
        total = 0
        for written, count in counts.items():
            op_type = _SUCCESSORS.get(written, written) if version >= adapters.OLDEST else written
            since, own = (since_version("", op_type, each) for each in (version, graph.opset))
            if since is None and op_type in _FUSED_AGAIN:
                continue
            # Spelling an operator out needs no other opset, so that an opset lacks it is no gain.
            since = since or own or 0
            # A provider with no kernels goes by names, and so only fails on some versions.
            has_kernel = not provider.has_kernels or any(
                a <= since <= b for a, b in provider.versions(op_type)
            )
            if not has_kernel or (op_type in failing and since == own):
                total += count
        return total

    costs = {version: uncovered(version) for version in range(adapters.OLDEST, newest + 1)}
    now = uncovered(graph.opset) if graph.opset <= newest else float("inf")
    better = [version for version, cost in costs.items() if cost < now]
    distinct: dict[tuple[int | None, ...], int] = {}
    for version in sorted(better, key=lambda version: (costs[version], abs(version - graph.opset))):
        distinct.setdefault(tuple(since_version("", op_type, version) for op_type in counts), version)
    return list(distinct.values())


@rewrite("opset")
def _adapted(g: Builder, node: NodeProto) -> list[str]:
    """One node in the new opset."""
    return g.emit(deepcopy(node), g.graph.opset)


def converted_to(graph: SourceGraph, version: int) -> Edit | None:
    """The model at another opset; None if one of its nodes cannot be written there."""
    graph = without_functions(graph)

    def choose(node: NodeProto) -> list[NodeRewrite]:
        before, after = (find_schema("", node.op_type, each) for each in (graph.opset, version))
        if node.domain or before is None or (after and after.since_version == before.since_version):
            return []
        key = operator_key(node.domain, node.op_type)
        spelled = [each for each in _EQUIVALENTS if isinstance(each, NodeRewrite) and key in each.operators]
        return [_adapted, *(each for each in spelled if not each.locate)]

    editor = Editor(graph, choose, version)
    edit = editor.run()
    if editor.refused or graph.proto.functions:
        return None
    for entry in edit.proto.opset_import:
        if not entry.domain:
            entry.version = version
    needed = helper.find_min_ir_version_for([helper.make_opsetid("", version)])
    # IR 10 brought node metadata, which a model may carry at any opset.
    kept = min(graph.proto.ir_version, 10) if version < graph.opset else graph.proto.ir_version
    edit.proto.ir_version = max(needed, kept)
    return Edit(edit.proto, edit.sites, {"opset": f"{graph.opset} to {version}"})
