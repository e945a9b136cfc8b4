"""A plan as JSON."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from onnx_partition.analysis.analysis import Copy, crossings_among, total_bytes
from onnx_partition.cost.machine import Estimate
from onnx_partition.splitting.plan import Plan
from onnx_partition.splitting.stages.stage import PlannedStage
from onnx_partition.splitting.writing import stage_files

FORMAT = 1
Document = dict[str, Any]


def plan_document(plan: Plan) -> Document:
    advice = plan.advice
    return {
        "format": FORMAT,
        "model": plan.analysis.model,
        "providers": [provider.label for provider in plan.analysis.target.providers],
        "verdict": advice.verdict,
        "advice": advice.text,
        "profile": advice.profile,
        "cpu": side_document((), advice.cpu),
        "default": side_document(plan.analysis.copies, advice.default),
        "plan": side_document(plan.copies, plan.estimate),
        "bound": plan.bound and {**asdict(plan.bound), "gap": plan.gap},
        "stages": [
            _stage(plan, stage, file) for stage, file in zip(plan.stages, stage_files(plan), strict=True)
        ],
        "copies": [
            {"tensor": copy.tensor, "direction": copy.direction, "kind": copy.kind, "bytes": copy.bytes}
            for copy in plan.copies
        ],
        "notes": [*plan.notes, *plan.analysis.notes],
    }


def side_document(copies: Sequence[Copy], estimate: Estimate | None) -> Document:
    crossings = crossings_among(copies)
    return {
        "crossings": len(crossings),
        "crossing_bytes": total_bytes(crossings),
        "feeds": sum(copy.kind == "feed" for copy in copies),
        "fetches": sum(copy.kind == "fetch" for copy in copies),
        "estimate": estimate and asdict(estimate),
    }


def _stage(plan: Plan, stage: PlannedStage, file: str) -> Document:
    return {
        "file": file,
        "provider": stage.provider.name,
        "nodes": len(stage.nodes),
        "flops": round(plan.flops(stage)),
        "inputs": [asdict(port) for port in stage.inputs],
        "outputs": [asdict(port) for port in stage.outputs],
    }
