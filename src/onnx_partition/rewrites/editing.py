"""Replaces nodes in a copy of a model, nested graphs included, in one pass."""

from collections.abc import Callable, Sequence
from copy import deepcopy

from onnx import GraphProto, ModelProto, NodeProto, helper

from onnx_partition.model.editing import Names, prune, rename, set_nodes, unlist_weights
from onnx_partition.model.repair import sort_nodes
from onnx_partition.model.walk import (
    all_graphs,
    defined_names,
    identity,
    operator_key,
    subgraphs,
    with_nested,
)
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.dimension_names import DimensionNames
from onnx_partition.rewrites.graph import SourceGraph
from onnx_partition.rewrites.nodes import InapplicableError, OpsetTooOldError, answerable, require
from onnx_partition.rewrites.opsets.adapters import adapt
from onnx_partition.rewrites.rule import Edit, NodeRewrite, Site

Choose = Callable[[NodeProto], Sequence[NodeRewrite]]
"""The rewrites to try on a node. The first that applies wins."""


class Editor:
    """`opset` is the one that new nodes are written in, if it is not the model's."""

    def __init__(self, graph: SourceGraph, choose: Choose, opset: int | None = None) -> None:
        self._graph, self._choose = graph, choose
        self._builder = Builder(graph, opset or graph.opset, adapt)
        self._dimension_names = DimensionNames(graph)
        self._aliases: dict[str, str] = {}
        self._sites: dict[str, Site] = {}
        self.refused: list[str] = []
        """The operators of nodes that were offered rewrites, none of which applied."""
        self.wants_newer_opset = False

    def run(self) -> Edit:
        proto = deepcopy(self._graph.proto)
        self._edit(proto.graph)
        if self._sites:
            proto.graph.initializer.extend(self._builder.initializers.values())
            prune(proto.graph)
        return Edit(proto, self._sites)

    def _edit(self, graph: GraphProto) -> None:
        seen = self._builder.seen
        in_scope = len(seen)
        nodes: list[NodeProto] = []
        replaced_before = len(self._sites)
        for node in graph.node:
            if self._aliases and not self._aliases.keys().isdisjoint(node.input):
                node.input[:] = [self._aliases.get(name, name) for name in node.input]
            for _, nested in subgraphs(node) if node.attribute else ():
                self._edit(nested)
            replacement = self._replace(node)
            if replacement:
                self._dimension_names.declare(self._builder, node, graph)
            nodes += [node] if replacement is None else replacement
        if len(self._sites) > replaced_before:
            set_nodes(graph, nodes)
        while len(seen) > in_scope:
            seen.popitem()

    def _replace(self, node: NodeProto) -> list[NodeProto] | None:
        rewrites = self._choose(node)
        for rewrite in rewrites:
            try:
                with answerable(rewrite.name):
                    needed = self._results(rewrite, node)
            except InapplicableError as error:
                self.wants_newer_opset |= isinstance(error, OpsetTooOldError)
                continue
            nodes = self._bind(needed)
            _inherit(node, nodes)
            results_by_output = {old: self._aliases.get(old, old) for old in needed}
            operator = operator_key(node.domain, node.op_type)
            self._sites[identity(node)] = Site(
                rewrite.name, operator, results_by_output, tuple(map(identity, nodes))
            )
            return nodes
        if rewrites:
            self.refused.append(node.op_type)
        return None

    def _results(self, rewrite: NodeRewrite, node: NodeProto) -> dict[str, str]:
        """Builds the replacement, and returns the new tensor for each of the node's outputs that is used."""
        g = self._builder
        g.start(node)
        results = rewrite.replace(g, node)
        given = dict(zip(node.output, [results] if isinstance(results, str) else results, strict=False))
        needed = {old: given.get(old, "") for old in node.output if self._graph.is_used(old)}
        require(all(needed.values()))
        for old, new in needed.items():
            before, after = g.type(old), g.type(new)
            other_element = before.name and after.name and before.name != after.name
            if other_element or len({before.rank, after.rank} - {None}) > 1:
                raise TypeError(f"{old} is {before}, and its replacement {after}")
        return needed

    def _bind(self, results: dict[str, str]) -> list[NodeProto]:
        """Gives new results the old names. Readers of one that was there already are pointed at it."""
        g = self._builder
        made = {name for node in g.nodes for name in node.output}
        renamed: dict[str, str] = {}
        for old, found in results.items():
            new = self._aliases.get(found, found)
            if new in made and new not in renamed:
                renamed[new] = old
            elif old in self._graph.outputs:
                g.keep(helper.make_node("Identity", [new], [old], g.fresh("Identity")))
            else:
                self._aliases[old] = renamed.get(new, new)
        for node in g.nodes:
            for inner in with_nested([node]):
                inner.input[:] = [renamed.get(x) or self._aliases.get(x, x) for x in inner.input[:]]
            node.output[:] = outputs = [renamed.get(name, name) for name in node.output[:]]
            g.made.update(dict.fromkeys(outputs, node))
        return g.nodes


def _inherit(old: NodeProto, nodes: list[NodeProto]) -> None:
    """Tools and placement rules find nodes by their metadata and their names."""
    for node in nodes:
        if not node.metadata_props:
            node.metadata_props.extend(old.metadata_props)
        if node.op_type == old.op_type and identity(node) == identity(old):
            node.name = old.name


def prepared(proto: ModelProto) -> ModelProto:
    """The same model in the form that rewrites rely on.

    Nodes are sorted, no two graphs define the same name, and weights are not listed as inputs merely
    because IR version 3 demanded it.
    """
    proto = deepcopy(proto)
    sort_nodes(proto.graph)
    unlist_weights(proto)
    graphs = list(all_graphs(proto.graph))
    if len(graphs) > 1:
        _separate_names(graphs)
    return proto


def _separate_names(graphs: list[GraphProto]) -> None:
    names = Names(name for graph in graphs for name in defined_names(graph))
    earlier: set[str] = set()
    for number, graph in enumerate(graphs):
        own = defined_names(graph)
        if repeated := own & earlier:
            rename(graph, {name: names.fresh(f"{name}_{number}") for name in sorted(repeated)})
        earlier |= own
