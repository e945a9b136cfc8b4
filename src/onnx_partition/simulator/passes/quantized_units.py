"""After partitioning, a node takes over the DequantizeLinears before it and the QuantizeLinear after it.

It does so wherever they were placed, and then the tensors that cross the border are the quantised ones.
"""

from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.model.walk import attribute
from onnx_partition.model.weights import is_deferred, tensor_array
from onnx_partition.providers.behaviour import QuantizedUnits
from onnx_partition.simulator.state import Placement

_BYTES = ("int8", "uint8")


def fuse_quantized_units(placement: Placement) -> None:
    """Fuses the units that span two providers. Fusing any other would change no copy."""
    if not placement.target.fuses_late or placement.device is None:
        return
    compiled = placement.clustered_nodes()
    for graph in placement.graph.all_graphs():
        gone: set[Node] = set()
        for node in graph.nodes:
            provider = placement.providers[node]
            unit = _unit(node, provider.behaviour.quantized_units)
            if any(placement.providers[part] is not provider for part in unit) and compiled.isdisjoint(unit):
                *dequantizers, quantizer = unit
                for dequantizer in dequantizers:
                    graph.redirect([node], dequantizer.outputs[0], dequantizer.inputs[0])
                node.outputs[0] = quantizer.outputs[0]
                gone.update(unit)
        if gone:
            graph.remove(gone)


def _unit(node: Node, rules: QuantizedUnits) -> list[Node]:
    """The DequantizeLinears and then the QuantizeLinear that the node takes over, if it does."""
    graph = node.graph
    quantizer = graph.only_reader(node.outputs[0]) if len(node.outputs) == 1 else None
    if quantizer is None or quantizer.op_type != "QuantizeLinear":
        return []
    moves_data = node.key in rules.moving
    if not moves_data and node.key not in rules.computing:
        return []
    if node.key == "Resize" and attribute(node.proto, "mode", "nearest") not in rules.resize_modes:
        return []
    sources = node.inputs[:1] if moves_data else list(filter(None, node.inputs))
    producers = [graph.producers.get(name) for name in sources if graph.only_reader(name)]
    dequantizers = [producer for producer in producers if producer and producer.op_type == "DequantizeLinear"]
    if not sources or len(dequantizers) < len(sources):
        return []
    kinds = [graph.type(dequantizer.inputs[0]).name for dequantizer in dequantizers]
    if kinds[0] not in _BYTES or kinds[0] != graph.type(quantizer.outputs[0]).name:
        return []
    fits = _keeps_values(node, dequantizers[0], quantizer) if moves_data else _has_kernel(node, kinds)
    return [*dict.fromkeys(dequantizers), quantizer] if fits else []


def _keeps_values(node: Node, dequantizer: Node, quantizer: Node) -> bool:
    before, after = ([_scalar(node.graph, name) for name in n.inputs[1:]] for n in (dequantizer, quantizer))
    return before == after and len(before) == 2 and None not in before


def _has_kernel(node: Node, kinds: list[str]) -> bool:
    """On x86, a product takes unsigned activations only."""
    if node.key in ("Conv", "MatMul"):
        return kinds[0] == "uint8" and kinds[1] in _BYTES and kinds[2:] in ([], ["int32"])
    return len(set(kinds)) == 1


def _scalar(graph: Graph, name: str) -> float | None:
    tensor = graph.constant(name)
    if tensor is None or is_deferred(tensor) or list(tensor.dims) not in ([], [1]):
        return None
    return float(tensor_array(tensor).item())
