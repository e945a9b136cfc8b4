"""Tells why one node is where it is."""

from typing import Any

from onnx_partition.analysis.analysis import CPU, Analysis, PlacedNode
from onnx_partition.explain.nodes import NodeInFile
from onnx_partition.model.types import UNKNOWN
from onnx_partition.report.console import Line, diagnostic, styled, table, wrap
from onnx_partition.report.findings import findings
from onnx_partition.report.phrases import provider_title, type_text
from onnx_partition.support.wording import format_bytes, plural

_MOST_TENSORS = 8


def node_document(asked: NodeInFile, report: dict[str, Any]) -> dict[str, Any]:
    """With the entries of the analysis's own report that concern it."""
    document = {"name": asked.name, "op_type": asked.op_type, "folded": asked.is_folded}
    if asked.index is None:
        return document | {"node": None, "fallback": None, "copies": []}
    node = report["nodes"][asked.index]
    fallback = None if node.get("fallback") is None else report["fallbacks"][node["fallback"]]
    copies = [copy for copy in report["copies"] if asked.index in (copy["producer"], *copy["readers"])]
    return document | {"node": node, "fallback": fallback, "copies": copies}


def node_lines(asked: NodeInFile, analysis: Analysis) -> list[Line]:
    subject = f"{asked.name} ({asked.op_type})"
    if asked.index is None:
        how = (
            "computes its result once, as the session opens"
            if asked.is_folded
            else "folds it, or fuses it away"
        )
        return [
            *wrap(f"{subject} runs nowhere.", style="bold"),
            *wrap(f"ONNX Runtime's optimiser {how}.", "  "),
        ]
    node, target = analysis.nodes[asked.index], analysis.target
    provider = next(each for each in target.providers if each.name == node.provider)
    where = "the CPU" if provider.is_cpu else provider_title(provider)
    beside = f", not on {provider_title(target.preferred)}" if provider is not target.preferred else ""
    lines = wrap(f"{subject} runs on {where}{beside}.", style="bold")
    if node.op_type != asked.op_type:
        lines += wrap(f"The optimiser made it part of {node.name} ({node.op_type}).", "  ")
    lines += wrap(placement_reason(node, analysis), "  ")
    lines += ["", *table([["", "tensor", "type", ""], *_tensor_rows(asked.index, analysis)], "<<<<")]
    for finding in findings(analysis):
        if asked.index in finding.nodes and finding.severity != "note":
            details = [("cost", finding.cost), ("says", finding.symptom), ("help", finding.cure)]
            lines += ["", *diagnostic(finding.severity, finding.code, finding.message, *details)]
    return lines


def placement_reason(node: PlacedNode, analysis: Analysis) -> str:
    preferred = analysis.target.preferred
    cause = None if node.fallback is None else analysis.fallbacks[node.fallback]
    if cause and node.provider != preferred.name:
        return f"Why: {cause.reason}." + (" It costs no copy, and does no harm." if cause.harmless else "")
    if node.provider == CPU:
        return "Why: no other provider is listed." if preferred.is_cpu else "Why: it serves nodes on the CPU."
    if not preferred.has_kernels:
        text = f"Why: {preferred.title} supports the operator with these types and shapes."
    else:
        text = (
            f"Why: {preferred.title} has a kernel for {node.op_type} version {node.version} with these types."
        )
    if node.group is not None and (others := len(analysis.groups[node.group].nodes) - 1):
        joined = "compiled" if preferred.claims_subgraphs else "fused"
        text += f" It is {joined} with {plural(others, 'other node')}."
    return text


def _tensor_rows(index: int, analysis: Analysis) -> list[list[str]]:
    node = analysis.nodes[index]
    copies = {copy.tensor: copy for copy in analysis.copies if index in (copy.producer, *copy.readers)}
    rows = []
    for verb, names, pinned in (
        ("reads", node.inputs, node.pinned_inputs),
        ("makes", node.outputs, node.pinned_outputs),
    ):
        for slot, name in [(slot, name) for slot, name in enumerate(names) if name][:_MOST_TENSORS]:
            remark = "constant" if name in analysis.constants else ""
            if not remark and node.provider != CPU and slot in pinned:
                remark = "in CPU memory"
            if copy := copies.get(name):
                way = "downloaded" if copy.direction == "to_host" else "uploaded"
                size = "" if copy.bytes is None else f", {format_bytes(copy.bytes)}"
                remark = styled(f"{way}{size}", "dim" if copy.kind in ("feed", "fetch") else "warning")
            rows.append([verb, name, type_text(analysis.types.get(name, UNKNOWN)), remark])
    return rows
