"""The nodes that a GPU provider leaves to the CPU on purpose, because their inputs are already there."""

from collections.abc import Collection, Mapping

from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.providers.provider import Provider
from onnx_partition.providers.tables import Kernel

_SMALL_ELEMENTS = 100
_SLOW_ON_CPU = ("float16", "bfloat16", "float8", "float4")


def cpu_preferred(
    graph: Graph, tentative: Mapping[Node, Kernel], placed: Mapping[Node, Provider], is_plugin: bool
) -> set[Node]:
    """Those of the `tentative` nodes that read only host outputs (a Shape's, say), feeds and small weights.

    A plugin's own version of this pass skips omitted inputs, and counts an input's default as a feed.
    """
    on_host = {
        node.outputs[slot]
        for node, kernel in tentative.items()
        for slot in kernel.host_outputs
        if slot < len(node.outputs)
    }
    fed, preferred = {*graph.inputs, *(graph.defaults if is_plugin else ())}, set()
    for node in graph.nodes if on_host else ():
        if on_host.isdisjoint(node.reads):
            continue
        if node not in tentative:
            if node not in placed or placed[node].is_cpu:
                on_host.update(node.outputs)
            continue
        slots = [slot for slot, name in enumerate(node.inputs) if name or not is_plugin]
        if all(_suits_cpu(node, slot, tentative[node], on_host, fed) for slot in slots):
            preferred.add(node)
            on_host.update(node.outputs)
    return preferred


def _suits_cpu(node: Node, slot: int, kernel: Kernel, on_host: Collection[str], fed: Collection[str]) -> bool:
    name = node.inputs[slot]
    kind = node.graph.type(name)
    if kind.name.startswith(_SLOW_ON_CPU):
        return False
    if name in fed or (node.graph.initializer(name) is not None and (kind.elements or 0) <= _SMALL_ELEMENTS):
        return True
    return name in on_host and slot not in kernel.host_inputs
