"""After partitioning, a Gather of a Range becomes a Slice. On a device that adds a copy for each bound."""

from collections.abc import Iterator

from onnx import NodeProto, helper

from onnx_partition.model.editing import Names
from onnx_partition.model.typed_graph import Graph, Node
from onnx_partition.model.types import ValueType
from onnx_partition.providers.provider import Refusal
from onnx_partition.simulator.state import Placement

_AXES_AS_INPUT = 13
_BOUNDS = ("start", "end", "step")
_SLICED = Refusal(
    "pinned",
    "ONNX Runtime made it of a Range and a Gather; its bounds are made on the device, and read on the host",
    "write the Slice in the model (`x[:n]` in place of `x[arange(n)]`), or fix the input sizes",
)


def slice_ranges(placement: Placement, names: Names) -> None:
    device = placement.device
    if not (device and placement.target.fuses_late and device.behaviour.slices_ranges):
        return
    for graph in placement.graph.all_graphs():
        pairs = [
            (node, gather)
            for node in graph.nodes
            if placement.providers[node] is device and (gather := _only_gather(graph, node))
        ]
        for range_node, gather in pairs:
            *unsqueezes, sliced = graph.adopt(_replacement(graph, range_node, gather, names))
            placement.providers |= dict.fromkeys(unsqueezes, device) | {sliced: placement.providers[gather]}
            placement.copying[sliced] = _SLICED
            if refusal := placement.refusals.get(gather):
                placement.refusals[sliced] = refusal
            graph.nodes += [*unsqueezes, sliced]
        if pairs:
            graph.remove({node for pair in pairs for node in pair})
            graph.reorder()


def unloadable_slices(placement: Placement) -> Iterator[tuple[Node, Node, Refusal]]:
    """Each new Slice whose Unsqueeze the device refuses, which the fusion never checks, and the refusal."""
    for sliced in placement.copying:
        unsqueeze = sliced.graph.producers[sliced.inputs[1]]
        if refusal := placement.providers[unsqueeze].refusal(unsqueeze):
            yield sliced, unsqueeze, refusal


def _only_gather(graph: Graph, node: Node) -> Node | None:
    """The Gather that is a Range's only reader, and takes it as its indices."""
    if node.key != "Range" or node.outputs[0] in graph.outputs:
        return None
    readers = graph.successors(node)
    if len(readers) != 1 or readers[0].key != "Gather" or readers[0].inputs[0] == node.outputs[0]:
        return None
    return readers[0]


def _replacement(graph: Graph, range_node: Node, gather: Node, names: Names) -> list[NodeProto]:
    """An Unsqueeze for each bound, and the Slice, which keeps the Gather's name."""
    kind = ValueType(graph.type(range_node.outputs[0]).name, (1,))
    start, end, step = bounds = [names.fresh(f"{range_node.outputs[0]}/{bound}") for bound in _BOUNDS]
    axes = names.fresh(f"{range_node.outputs[0]}/axes")
    protos = [helper.make_node("Constant", [], [axes], value_ints=[0])]
    more = [axes] if graph.opsets[""] >= _AXES_AS_INPUT else []
    for scalar, bound in zip(range_node.inputs, bounds, strict=True):
        graph.set_type(bound, kind)
        protos.append(
            helper.make_node("Unsqueeze", [scalar, *more], [bound], names.fresh(f"{bound}/Unsqueeze"))
        )
    inputs = [gather.inputs[0], start, end, axes, step]
    return [*protos, helper.make_node("Slice", inputs, gather.outputs, gather.name)]
