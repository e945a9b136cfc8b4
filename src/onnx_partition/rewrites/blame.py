"""Charges fallbacks and hazards to the nodes of the file, and offers them the rewrites that may help."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from onnx import NodeProto

from onnx_partition.analysis.analysis import Analysis, Hazard
from onnx_partition.model.walk import identity, operator_key
from onnx_partition.rewrites.graph import SourceGraph
from onnx_partition.rewrites.nodes import answerable
from onnx_partition.rewrites.rule import HAZARD, NodeRewrite


class Charge(NamedTuple):
    code: str
    operator: str
    """As the provider sees it, which differs from the file's where the optimiser fused or expanded it."""
    node: str
    """Its identity in the file; empty if it has none there."""


def hazard_codes(hazard: Hazard) -> tuple[str, ...]:
    """A fault that only some sizes or large floats meet is cured like one that every run meets.

    No other spelling cures one of large integers or of empty tensors, though it may escape the rule.
    """
    is_general = hazard.severity == "error" or hazard.needs in ("size", "large-value")
    return (hazard.code, HAZARD) if is_general else (hazard.code,)


def charges(graph: SourceGraph, analysis: Analysis) -> set[Charge]:
    """Every fallback that costs something, and every hazard."""
    origins = [node.origins[0].outputs[0] if node.origins else "" for node in analysis.nodes]
    found = {
        Charge(
            fallback.code,
            operator_key(analysis.nodes[index].domain, analysis.nodes[index].op_type),
            origins[index],
        )
        for fallback in analysis.fallbacks
        if not fallback.harmless
        for index in fallback.nodes
    }
    by_tensor = {name: origins[index] for name, index in analysis.producers.items()}
    found.update(
        Charge(code, hazard.op_type or "", by_tensor.get(hazard.tensor or "", ""))
        for hazard in analysis.hazards
        if hazard.severity != "note"
        for code in hazard_codes(hazard)
    )
    return found | _twins(graph, found, set(origins))


def _twins(graph: SourceGraph, found: set[Charge], placed: set[str]) -> set[Charge]:
    """The optimiser merges equal nodes. Were only the survivor rewritten, its twin would take its place."""
    by_kind = defaultdict(set)
    for charge in found:
        if charge.node:
            by_kind[_kind(graph, graph.nodes[charge.node])].add(charge._replace(node=""))
    operators = {kind[0] for kind in by_kind}
    return {
        charge._replace(node=name)
        for name, node in graph.nodes.items()
        if node.op_type in operators and name not in placed and name not in graph.weights
        for charge in by_kind.get(_kind(graph, node), ())
    }


def _kind(graph: SourceGraph, node: NodeProto) -> tuple[object, ...]:
    settings = sorted(entry.SerializeToString() for entry in node.attribute if not entry.HasField("g"))
    return node.op_type, node.domain, *settings, *(graph.facts.type(name).name for name in node.input)


def offers(
    graph: SourceGraph, found: Iterable[Charge], rewrites: Sequence[NodeRewrite]
) -> dict[str, list[NodeRewrite]]:
    """For each node, the rewrites that might answer these charges, in the order given."""
    found = list(found)
    offered = defaultdict(list)
    for rewrite in rewrites:
        for name in _sites(graph, [charge for charge in found if charge.code in rewrite.codes], rewrite):
            offered[name].append(rewrite)
    return dict(offered)


def offers_everywhere(graph: SourceGraph, rewrite: NodeRewrite) -> dict[str, list[NodeRewrite]]:
    """Offers a rewrite as if every node were blamed, for every cause that it answers."""
    found = [
        Charge(rewrite.codes[0], operator_key(node.domain, node.op_type), name)
        for name, node in graph.nodes.items()
    ]
    # A rewrite that locates its sites may be for an operator that only the optimiser makes.
    if rewrite.locate and not any(rewrite.is_for(charge.operator) for charge in found):
        found = [charge._replace(operator=rewrite.operators[0]) for charge in found]
    return offers(graph, found, [rewrite])


def _sites(graph: SourceGraph, found: list[Charge], rewrite: NodeRewrite) -> set[str]:
    def fits(node: NodeProto) -> bool:
        return rewrite.is_for(operator_key(node.domain, node.op_type))

    if rewrite.everywhere:
        return {name for name, node in graph.nodes.items() if fits(node)} if found else set()
    blamed = [(charge, graph.nodes[charge.node]) for charge in found if charge.node]
    if rewrite.locate is None:
        return {charge.node for charge, node in blamed if fits(node)}
    with answerable(rewrite.name):
        located = (rewrite.locate(graph, node) for charge, node in blamed if rewrite.is_for(charge.operator))
        return {identity(site) for sites in located for site in sites if site is not None}
