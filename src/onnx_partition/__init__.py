"""See which ONNX nodes fall back to the CPU, why, and cure the copies. No GPU needed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from onnx_partition.errors import CheckError, InputError, MachineError, PartitionError

if TYPE_CHECKING:
    from onnx_partition.analysis.analysis import Analysis
    from onnx_partition.api.analyze import analyze
    from onnx_partition.api.rewrite import rewrite
    from onnx_partition.api.split import SplitResult, split
    from onnx_partition.pipeline.pipeline import Pipeline
    from onnx_partition.rewrites.result import RewriteResult

__all__ = [
    "Analysis",
    "CheckError",
    "InputError",
    "MachineError",
    "PartitionError",
    "Pipeline",
    "RewriteResult",
    "SplitResult",
    "analyze",
    "rewrite",
    "split",
]

# Imported on first use, so that a program that only runs a Pipeline never pays for onnx.
_HOMES = {
    "Analysis": "analysis.analysis",
    "Pipeline": "pipeline.pipeline",
    "RewriteResult": "rewrites.result",
    "SplitResult": "api.split",
    "analyze": "api.analyze",
    "rewrite": "api.rewrite",
    "split": "api.split",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
