"""Partitioning by supported groups: a provider says which nodes it supports, and gets them in few clusters.

A cluster grows until each supported node that is left waits for an unsupported one which waits for the
cluster. Its nodes need not be connected. Nested graphs are taken only along with the node that holds them.
"""

import contextlib
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from onnx_partition.model.editing import Names
from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.providers.provider import Provider, Refusal
from onnx_partition.simulator.partitioners.node_units import Unit, find_units, in_patterns
from onnx_partition.simulator.passes.layout.passes import convert_layout, explain_additions, unsupported_opset
from onnx_partition.simulator.state import Cluster, Culprit, Placement

_INLINE = "inline the branch that is taken, select with Where, or unroll the loop"
_NESTED = Refusal("control-flow", "a nested graph stays with the node that holds it", _INLINE)
_ALONE = Refusal(
    "cluster-dropped", "it would be a cluster of its own, which only converts", "cure the fallbacks around it"
)
_CYCLE = Refusal(
    "cluster-dropped",
    "the provider overlooks what a nested graph reads, and asks for a cluster that waits for itself",
    _INLINE,
)


def supported_nodes(placement: Placement, provider: Provider, graph: Graph) -> list[Node]:
    """What the provider asks for before the layout changes."""
    channels_last = provider.layout == "nhwc"
    if refusal := _NESTED if graph.parent else channels_last and unsupported_opset(provider, graph):
        _refuse(placement, provider, graph.nodes, refusal)
        return []
    # The back end cannot judge these until they are channels-last.
    unjudged = provider.behaviour.nhwc.operators if channels_last else ()
    return [node for group in _groups(placement, provider, graph, unjudged) for node in group]


def take_groups(placement: Placement, provider: Provider, graph: Graph, names: Names) -> None:
    if not (asked := supported_nodes(placement, provider, graph)):
        return
    if provider.layout == "nhwc":
        with _hiding(graph, _compiled(placement, graph)):
            owners = placement.providers | dict.fromkeys(asked, provider)
            convert_layout(placement, provider, graph, names, owners)
    age = max(node.index for node in graph.nodes)
    is_late = bool(placement.clusters_in(graph))
    for group in _groups(placement, provider, graph):
        if is_late:
            placement.expanded.update(group)
        placement.add_cluster(Cluster(provider, group, age=age))
        placement.blame(provider, _border_faults(graph, group))
    explain_additions(placement, provider, graph)
    stranded = (n for n in graph.nodes if n in placement.layout.converted and n not in placement.providers)
    placement.blame(provider, [("layout-refused", node, "") for node in stranded])


def _border_faults(graph: Graph, group: list[Node]) -> Iterator[Culprit]:
    """They are noted at once, since a function that is expanded later may no longer read a tensor."""
    members, made = set(group), {name: node for node in group for name in node.outputs if name}
    if all(name in made or graph.constant(name) is not None for node in group for name in node.reads):
        yield "no-input", group[0], ""
    for name, node in made.items():
        leaves = name in graph.outputs or not members.issuperset(graph.consumers.get(name, ()))
        if leaves and graph.type(name).elements == 0:
            yield "empty-output", node, name


def _compiled(placement: Placement, graph: Graph) -> dict[Node, Cluster]:
    """Those of an earlier round, before a function was expanded."""
    return {node: cluster for cluster in placement.clusters_in(graph) for node in cluster.nodes}


@contextlib.contextmanager
def _hiding(graph: Graph, nodes: Collection[Node]) -> Iterator[None]:
    """The graph without these nodes. What they read stays, as outputs."""
    outputs = graph.outputs
    graph.outputs = [*outputs, *(name for node in nodes for name in node.reads)]
    graph.remove(nodes)
    yield
    graph.outputs, graph.nodes = outputs, [*graph.nodes, *nodes]
    if nodes:
        graph.reorder()


def _groups(
    placement: Placement, provider: Provider, graph: Graph, unjudged: Collection[str] = ()
) -> list[list[Node]]:
    rules, compiled = provider.behaviour.groups, _compiled(placement, graph)
    units = find_units(graph, provider, compiled)
    matched, supported = set(in_patterns(units, provider)), set()
    for unit in dict.fromkeys(units.values()):
        if unit.target in placement.providers:
            continue
        if unit.target not in matched and (refusal := _refusal(provider, unit, unjudged)):
            _refuse(placement, provider, unit.nodes, refusal)
        else:
            supported.add(unit)
    for cluster in placement.clusters_in(graph):
        units |= dict.fromkeys(cluster.nodes, Unit(cluster.nodes[0], tuple(cluster.nodes)))
    turns, members = _turns(graph, units, supported, rules.overlooks_outer_values), defaultdict(list)
    for node in graph.nodes:
        if units[node] in turns:
            members[turns[units[node]]].append(node)
    if rules.overlooks_outer_values and _has_cycle(graph, units, turns):
        _refuse(placement, provider, [node for group in members.values() for node in group], _CYCLE)
        return []
    groups = []
    for _, group in sorted(members.items()):
        if len(group) == 1 and group[0].op_type in rules.not_alone:
            _refuse(placement, provider, group, _ALONE)
        else:
            groups.append(group)
    return groups


def _refuse(placement: Placement, provider: Provider, nodes: Collection[Node], refusal: Refusal) -> None:
    for node in nodes:
        placement.refuse(provider, node, refusal)


def _refusal(provider: Provider, unit: Unit, unjudged: Collection[str]) -> Refusal | None:
    node = unit.target
    if refusal := provider.refusal(node, unit.quantized, by_rules_alone=node.key in unjudged):
        return refusal
    for inner in (inner for nested in node.subgraphs for inner in nested.nodes):
        if refusal := _refusal(provider, Unit(inner, (inner,)), unjudged):
            return Refusal("control-flow", f"of the {inner.op_type} in it: {refusal.reason}", _INLINE)
    return None


def _turns(
    graph: Graph, units: Mapping[Node, Unit], supported: Collection[Unit], overlooks_outer_values: bool
) -> dict[Unit, int]:
    """The cluster of each supported unit. An unsupported one that reads a cluster waits for its end."""
    readers: dict[Unit, list[Unit]] = {units[node]: [] for node in graph.nodes}
    missing: Counter[Unit] = Counter()
    for node in graph.nodes:
        for slot, name in enumerate((*node.inputs, *node.implicit_inputs)):
            if name in graph.producers and (source := units[graph.producers[name]]) is not units[node]:
                readers[source].append(units[node])
                missing[units[node]] += slot < len(node.inputs) or not overlooks_outer_values
    ready, turn = deque(unit for unit in readers if not missing[unit]), 0
    turns: dict[Unit, int] = {}
    while ready:
        border: set[Unit] = set()
        waiting: deque[Unit] = deque()
        while ready:
            unit = ready.popleft()
            if unit in supported:
                turns[unit] = turn
                border.update(readers[unit])
            elif unit in border:
                waiting.append(unit)
                continue
            for reader in readers[unit]:
                missing[reader] -= 1
                if missing[reader] == 0:
                    ready.append(reader)
        ready, turn = waiting, turn + 1
    return turns


def _has_cycle(graph: Graph, units: Mapping[Node, Unit], turns: Mapping[Unit, int]) -> bool:
    if not any(node.implicit_inputs for node in graph.nodes):
        return False
    fused = {node: turns.get(unit, unit) for node, unit in units.items()}
    order: TopologicalSorter[int | Unit] = TopologicalSorter()
    for node in graph.nodes:
        order.add(fused[node], *({fused[producer] for producer in graph.predecessors(node)} - {fused[node]}))
    try:
        order.prepare()
    except CycleError:
        return True
    return False
