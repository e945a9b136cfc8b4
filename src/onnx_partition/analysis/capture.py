"""What keeps a provider from capturing a model's run as a graph, and replaying it."""

from collections.abc import Iterator
from dataclasses import replace

from onnx_partition.analysis.causes import FIX_SIZES
from onnx_partition.model.typed_graph import Node
from onnx_partition.providers.provider import Provider
from onnx_partition.simulator.copies import TensorCopy, find_copies
from onnx_partition.simulator.partitioners.claim import single_claims
from onnx_partition.simulator.state import Placement


def capture_blockers(
    placement: Placement, provider: Provider, copies: list[TensorCopy]
) -> Iterator[tuple[list[Node], str, str]]:
    """The nodes that rule out graph capture, by reason, with the help."""
    for node in placement.graph.nodes:
        if node.subgraphs:
            yield (
                [node],
                "control flow rules out graph capture",
                "fix an input that picks the branch with `--constant`, or unroll it",
            )
    blocking, remark, cure = _copy_nodes(copies), "", "cure the fallbacks that cause copies"
    if captured := _as_captured(placement, provider):
        usual, blocking = len(blocking), _copy_nodes(find_copies(captured))
        if len(blocking) != usual:  # Their number is another session's, and no count of this report.
            change = "adds" if len(blocking) > usual else "removes"
            remark = f" (asking for it moves int64 work to {provider.title}, which {change} some)"
        if not usual:
            cure = FIX_SIZES
    if blocking:
        nodes = list(dict.fromkeys(node for copy in blocking for node in copy.host_nodes))
        yield nodes, f"copy nodes rule out graph capture{remark}", cure


def _copy_nodes(copies: list[TensorCopy]) -> list[TensorCopy]:
    return [copy for copy in copies if copy.kind == "memcpy" and copy.host_nodes]


def _as_captured(placement: Placement, provider: Provider) -> Placement | None:
    """The graph placed anew, if asking for capture gives the provider int64 kernels that matter here."""
    gaining = provider.behaviour.int64_when_captured
    if not any(node.key in gaining and placement.on_cpu(node) for node in placement.graph.all_nodes()):
        return None
    kernels = {
        key: tuple(
            replace(kernel, types={name: kinds | {"int64"} for name, kinds in kernel.types.items()})
            for kernel in provider.table.kernels.get(key, ())
        )
        for key in gaining
    }
    table = replace(provider.table, kernels={**provider.table.kernels, **kernels})
    device = replace(provider, table=table, _matches={})
    trial = Placement(placement.graph, placement.target.only(device))
    for graph in placement.graph.all_graphs():
        for _ in range(2 if device.layout == "nhwc" else 1):  # It is asked again after a change of layout.
            trial.providers |= dict.fromkeys(single_claims(trial, device, graph), device)
    trial.providers = dict.fromkeys(placement.graph.all_nodes(), placement.target.cpu) | trial.providers
    return trial
