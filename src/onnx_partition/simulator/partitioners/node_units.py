"""The nodes that a provider judges as one: quantised units, and its patterns of several nodes."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.model.weights import elements_at_hand
from onnx_partition.providers.group_rules import Pattern
from onnx_partition.providers.provider import Provider

_FLOATS = ("float", "float16")


@dataclass(frozen=True, slots=True, eq=False)
class Unit:
    """A node, with the DequantizeLinears before it and the QuantizeLinears after it if it has them all."""

    target: Node
    nodes: tuple[Node, ...]
    quantized: str = ""
    """The type that it computes in, such as `quint8`."""


def find_units(graph: Graph, provider: Provider, hidden: Collection[Node]) -> dict[Node, Unit]:
    """The unit of each node but the `hidden` ones."""
    units = {node: Unit(node, (node,)) for node in graph.nodes if node not in hidden}
    for node in list(units):
        unit = _quantized_unit(node, provider)
        if unit and all(part in units and not units[part].quantized for part in unit.nodes):
            units |= dict.fromkeys(unit.nodes, unit)
    return units


def in_patterns(units: dict[Node, Unit], provider: Provider) -> Iterator[Node]:
    """The nodes that are taken because of their neighbours."""
    for pattern in provider.behaviour.groups.patterns:
        for node, unit in units.items():
            if node is unit.target and node.key in pattern.operators and pattern.when(provider.facts(node)):
                yield from (member for link in _chain(unit, pattern, units) for member in link.nodes)


def _chain(start: Unit, pattern: Pattern, units: dict[Node, Unit]) -> list[Unit]:
    graph, chain = start.target.graph, [start]
    for op_type in reversed(pattern.before):
        producers = (units.get(node) for node in graph.predecessors(chain[0].nodes[0]))
        if not (link := next((unit for unit in producers if unit and unit.target.op_type == op_type), None)):
            return []
        chain.insert(0, link)
    for op_type in pattern.after:
        reader = graph.only_reader(chain[-1].nodes[-1].outputs[0])
        if reader not in units or units[reader].target.op_type != op_type:
            return []
        chain.append(units[reader])
    return chain


def _quantized_unit(node: Node, provider: Provider) -> Unit | None:
    graph, rules = node.graph, provider.behaviour.groups
    floats = [graph.producers.get(name) for name in node.inputs if graph.type(name).name in _FLOATS]
    before = [producer for producer in floats if producer and producer.op_type == "DequantizeLinear"]
    needed = floats[:1] if node.key in rules.first_input else floats
    if not before or not all(producer in before for producer in needed):
        return None
    if not provider.takes_quantized(node.key) and node.key not in rules.refused_units:
        return None
    # A QuantizeLinear clips too, so a Relu or a Clip before it goes with the unit.
    clip = graph.only_reader(node.outputs[0]) if len(node.outputs) == 1 else None
    clips = [clip] if clip and clip.key in ("Relu", "Clip") and node.key not in rules.same_scale else []
    results = [name for name in (clips or [node])[0].outputs if graph.type(name).name in _FLOATS]
    after = [
        reader
        for name in results
        if (reader := graph.only_reader(name)) and reader.op_type == "QuantizeLinear"
    ]
    kinds = {graph.type(name).name for name in (before[0].inputs[0], *(each.outputs[0] for each in after))}
    if len(after) < len(results) or len(kinds) > 1 or not rules.when(provider.facts(node)):
        return None
    if node.key in rules.same_scale and any(_scale(each) != _scale(before[0]) for each in after):
        return None
    return Unit(node, (*dict.fromkeys(before), node, *clips, *after), f"q{kinds.pop()}")


def _scale(node: Node) -> object:
    return elements_at_hand(node.graph.constant(node.inputs[1])) or node.inputs[1]
