"""The entries of the JSON report. docs/report.schema.json describes them; keys never change their meaning."""

from typing import Any

from onnx_partition.analysis.records import Copy, Fallback, Group, Hazard, PlacedNode
from onnx_partition.providers.target import Target

FORMAT = 1
Document = dict[str, Any]


def of_target(target: Target) -> Document:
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


def of_node(node: PlacedNode) -> Document:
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


def of_copy(copy: Copy) -> Document:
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


def of_fallback(fallback: Fallback) -> Document:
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


def of_hazard(hazard: Hazard) -> Document:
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


def of_group(group: Group) -> Document:
    return {"provider": group.provider, "graph": list(group.graph), "nodes": list(group.nodes)}
