"""Picks the parts of an edit that are worth trying alone, where its sites may not all help."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.model.order import components
from onnx_partition.rewrites.graph import SourceGraph
from onnx_partition.rewrites.rule import REFUSED, TYPE_REFUSED, Edit
from onnx_partition.rewrites.state import Rating, State

Sites = frozenset[str]
"""Nodes to replace, by their identities."""

_NODES_SIMULATED, _MOST_TRIES = 4000, 16


def likely_subsets(before: State, after: State, edit: Edit) -> list[Sites]:
    """What one trial of all the sites tells: which the provider took, and which lost no border.

    First come the sites of which that holds on every target, then those of each target.
    """
    runs = _runs(before.graph, edit.sites)

    def on_target(now: Rating, earlier: Rating) -> list[Sites]:
        refused = {charge.node for charge in now.charges if charge.code in REFUSED + TYPE_REFUSED}
        taken = frozenset(name for name, site in edit.sites.items() if refused.isdisjoint(site.nodes))
        old_borders, new_borders = _borders(earlier.analysis), _borders(now.analysis)

        def gain(group: Sites) -> int:
            made = (name for site in group for name in edit.sites[site].nodes)
            old, new = _tensors(before.graph, group), _tensors(after.graph, made)
            return len(old & old_borders) - len((old | new) & new_borders)

        gainful = frozenset(name for group in runs if gain(group) >= 0 for name in group)
        return [gainful & taken, gainful, taken]

    own = [on_target(*pair) for pair in after.paired(before)]
    shared = [frozenset.intersection(*subsets) for subsets in zip(*own, strict=True)]
    return _proper(chain(shared, *own), edit)


def other_subsets(graph: SourceGraph, edit: Edit) -> list[Sites]:
    """The sites of each kind and size, then each run of sites. A large model affords only a few tries."""
    kinds = defaultdict(list)
    for name, site in edit.sites.items():
        kinds[site.rewrite, site.op_type, *map(graph.facts.type, graph.nodes[name].input[:1])].append(name)
    singles = (frozenset([name]) for name in edit.sites)
    subsets = _proper([*map(frozenset, kinds.values()), *_runs(graph, edit.sites), *singles], edit)
    return subsets[: min(_NODES_SIMULATED // len(graph.nodes), _MOST_TRIES)]


def _proper(subsets: Iterable[Sites], edit: Edit) -> list[Sites]:
    return [subset for subset in dict.fromkeys(subsets) if 0 < len(subset) < len(edit.sites)]


def _borders(analysis: Analysis) -> set[str]:
    """The tensors that are copied, or that one provider makes and another reads."""
    nodes = analysis.nodes
    handed_over = {
        tensor
        for producer, reader, tensor in analysis.edges
        if producer is not None
        and nodes[producer].provider != nodes[reader].provider
        and tensor in nodes[reader].inputs
    }
    return handed_over.union(copy.tensor for copy in analysis.crossings)


def _tensors(graph: SourceGraph, names: Iterable[str]) -> set[str]:
    nodes = (graph.nodes[name] for name in names if name in graph.nodes)
    return {tensor for node in nodes for tensor in (*node.input, *node.output)}


def _runs(graph: SourceGraph, sites: Iterable[str]) -> list[Sites]:
    """Groups the sites that share a computed tensor, and so share its copy."""
    touching = defaultdict(list)
    left = dict.fromkeys(sites)
    for name in left:
        for tensor in _tensors(graph, [name]):
            if tensor in graph.producers and tensor not in graph.weights:
                touching[tensor].append(name)

    def neighbours(name: str) -> list[str]:
        return [other for tensor in _tensors(graph, [name]) for other in touching.pop(tensor, ())]

    return [frozenset(run) for run in components(left, neighbours)]
