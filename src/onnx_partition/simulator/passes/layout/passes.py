"""The two moments at which Transposes move: between a provider's two asks, and on the CPU afterwards."""

from collections.abc import Mapping
from dataclasses import replace

from onnx_partition.model.editing import Names
from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.providers.provider import Provider, Refusal
from onnx_partition.simulator.passes.layout.editor import LayoutEditor
from onnx_partition.simulator.passes.layout.perms import channels_last, inverse
from onnx_partition.simulator.passes.layout.push import Pusher
from onnx_partition.simulator.passes.layout.transposing import transpose_input, transpose_output
from onnx_partition.simulator.state import Placement

_NCHW = "set the provider's preferredLayout to NCHW (--layout nchw)"
_ADDED = "the NHWC layout adds it"
_FOLLOWED = Refusal(
    "cpu-preferred",
    "ONNX Runtime moved a Transpose past a CPU node, and onto the CPU",
    "cure that node's fallback",
)


def unsupported_opset(provider: Provider, graph: Graph) -> Refusal | None:
    """Outside the opsets whose layout ONNX Runtime can change, a channels-last provider is never asked."""
    opsets = provider.behaviour.nhwc.opsets
    opset = graph.opsets.get("")
    if not opsets or opset is None or min(opsets) <= opset <= max(opsets):
        return None
    verb, nearest = ("raise", min(opsets)) if opset < min(opsets) else ("lower", max(opsets))
    return Refusal(
        "version",
        f"in its NHWC layout {provider.title} takes no node of a model at opset {opset}",
        f"{verb} the opset to {nearest}" + (f", or {_NCHW}" if "nchw" in provider.behaviour.layouts else ""),
        nearest,
    )


def convert_layout(
    placement: Placement, provider: Provider, graph: Graph, names: Names, owners: Mapping[Node, Provider]
) -> None:
    """Puts Transposes around the provider's image nodes, and pushes them. The new nodes are left free."""
    operators, layout = provider.behaviour.nhwc.operators, placement.layout
    editor = LayoutEditor(graph, layout, names, "nhwc")
    for node in graph.nodes:
        if node.key not in operators or owners.get(node) is not provider or node in layout.converted:
            continue
        has_kernel = node.op_type in ("Conv", "ConvTranspose") and len(node.inputs) > 1
        if shape := editor.shape(node.inputs[0]) or (has_kernel and editor.shape(node.inputs[1])):
            transpose_input(editor, node, 0, channels_last(len(shape)))
            transpose_output(editor, node, 0, inverse(channels_last(len(shape))))
            layout.converted.add(node)
            graph.renew(node)
    Pusher(editor, provider, owners).run()
    editor.finish()


def explain_additions(placement: Placement, provider: Provider, graph: Graph) -> None:
    """The user's file lacks these nodes, so their refusal says where they come from."""
    for node in placement.layout.added.intersection(graph.nodes):
        if (refusal := placement.refusals.get(node)) and refusal.reason and _ADDED not in refusal.reason:
            placement.refusals[node] = replace(
                refusal,
                reason=f"{_ADDED}, and {refusal.reason}",
                help=f"{_NCHW}, or {refusal.help}" if "nchw" in provider.behaviour.layouts else refusal.help,
            )


def push_on_cpu(placement: Placement, names: Names) -> None:
    """The first step of the extended level. It may only change CPU nodes, and what it adds is on the CPU."""
    target = placement.target
    if target.optimization in ("disable", "basic") or placement.clusters or placement.device is None:
        return
    for graph in list(placement.graph.all_graphs()):
        if not any(node.op_type == "Transpose" for node in graph.nodes):
            continue
        editor = LayoutEditor(graph, placement.layout, names, "transposed")
        Pusher(editor, target.cpu, placement.providers).run()
        editor.finish()
        placement.providers |= dict.fromkeys(editor.added, target.cpu)
        placement.refusals |= dict.fromkeys(editor.added, _FOLLOWED)
