"""The JSON report. docs/report.schema.json describes it; keys may be added, but never change meaning."""

from collections.abc import Sequence
from typing import Any

from onnx_partition.placement.analysis import CPU, Analysis, Copy, Fallback, Group, Hazard, PlacedNode
from onnx_partition.providers.target import Target

FORMAT = 1
Document = dict[str, Any]


def analysis_document(analysis: Analysis) -> Document:
    return {
        "format": FORMAT,
        "model": analysis.model,
        "target": _target(analysis.target),
        "optimizer": analysis.optimizer,
        "summary": summary_document(analysis),
        "notes": list(analysis.notes),
        "free_dims": list(analysis.free_dims),
        "open_inputs": list(analysis.open_inputs),
        "hazards": [_hazard(hazard) for hazard in analysis.hazards],
        "fallbacks": [_fallback(fallback) for fallback in analysis.fallbacks],
        "copies": [_copy(copy) for copy in analysis.copies],
        "partitions": [_group(group) for group in analysis.partitions],
        "groups": [_group(group) for group in analysis.groups],
        "nodes": [_node(node) for node in analysis.nodes],
    }


def summary_document(analysis: Analysis) -> Document:
    """The totals that budgets and comparisons read."""
    crossings = analysis.crossings
    return {
        "nodes": len(analysis.nodes),
        "fallback_nodes": len(fallback_nodes(analysis)),
        "partitions": len(analysis.partitions),
        "crossings": len(crossings),
        "crossing_bytes": total_bytes(crossings),
        "errors": len(analysis.errors),
        "providers": [
            {
                "provider": provider.name,
                "nodes": sum(node.provider == provider.name for node in analysis.nodes),
                "flops": round(analysis.flops(provider.name)),
                "partitions": sum(part.provider == provider.name for part in analysis.partitions),
                "groups": sum(group.provider == provider.name for group in analysis.groups),
            }
            for provider in analysis.target.providers
        ],
    }


def fallback_nodes(analysis: Analysis) -> list[PlacedNode]:
    """The nodes that fell back to the CPU, harmless shape arithmetic apart."""
    return [
        node
        for node in analysis.nodes
        if node.provider == CPU
        and node.fallback is not None
        and not analysis.fallbacks[node.fallback].harmless
    ]


def total_bytes(copies: Sequence[Copy]) -> int | None:
    """None as soon as one size is unknown."""
    sizes = [copy.bytes for copy in copies if copy.bytes is not None]
    return sum(sizes) if len(sizes) == len(copies) else None


def _target(target: Target) -> Document:
    return {
        "providers": [
            {
                "provider": provider.name,
                "label": provider.label,
                "device": provider.device,
                "release": provider.release,
                "verified": provider.verified,
            }
            for provider in target.providers
        ],
        "optimization": target.optimization,
        "dims": dict(target.dims),
        "shapes": {name: list(shape) for name, shape in target.shapes.items()},
    }


def _node(node: PlacedNode) -> Document:
    return {
        "name": node.name,
        "added": node.added,
        "op_type": node.op_type,
        "domain": node.domain,
        "version": node.version,
        "graph": list(node.graph),
        "inputs": list(node.inputs),
        "outputs": [*node.outputs, *node.former_outputs],
        "implicit_inputs": list(node.implicit_inputs),
        "provider": node.provider,
        "pinned_inputs": list(node.pinned_inputs),
        "pinned_outputs": list(node.pinned_outputs),
        "fallback": node.fallback,
        "group": node.group,
        "partition": node.partition,
        "flops": round(node.flops),
    }


def _copy(copy: Copy) -> Document:
    return {
        "tensor": copy.tensor,
        "direction": copy.direction,
        "kind": copy.kind,
        "graph": list(copy.graph),
        "type": copy.type.name or None,
        "shape": None if copy.type.shape is None else list(copy.type.shape),
        "bytes": copy.bytes,
        "nominal_bytes": copy.nominal_bytes,
        "per_iteration": copy.per_iteration,
        "producer": copy.producer,
        "readers": list(copy.readers),
        "fallback": copy.fallback,
    }


def _fallback(fallback: Fallback) -> Document:
    return {
        "code": fallback.code,
        "provider": fallback.provider,
        "op_type": fallback.op_type or None,
        "reason": fallback.reason,
        "help": fallback.help,
        "harmless": fallback.harmless,
        "safe_opset": fallback.safe_opset,
        "rewrite": fallback.rewrite,
        "nodes": list(fallback.nodes),
        "copies": list(fallback.copies),
    }


def _hazard(hazard: Hazard) -> Document:
    return {
        "code": hazard.code,
        "severity": hazard.severity,
        "when": hazard.when,
        "provider": hazard.provider,
        "node": hazard.node,
        "op_type": hazard.op_type,
        "tensor": hazard.tensor,
        "reason": hazard.reason,
        "message": hazard.message or None,
        "help": hazard.help,
        "rewrite": hazard.rewrite,
        "wrong_result": hazard.wrong_result,
        "needs": hazard.needs or None,
        "unconfirmed": hazard.unconfirmed,
    }


def _group(group: Group) -> Document:
    return {"provider": group.provider, "graph": list(group.graph), "nodes": list(group.nodes)}
