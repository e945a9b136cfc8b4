"""Keeps a spelled-out operator from overflowing in float16 where its own kernel does not."""

from collections.abc import Sequence
from copy import deepcopy
from functools import wraps

from onnx import NodeProto

from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.elements import HALVES
from onnx_partition.rewrites.rule import Replace


def in_float32(replace: Replace) -> Replace:
    """Makes a rewrite compute 16-bit floats in float32, and round only its results."""

    @wraps(replace)
    def widened(g: Builder, node: NodeProto) -> str | Sequence[str]:
        element = g.type(node.input[0]).name
        if element not in HALVES:
            return replace(g, node)
        wide = deepcopy(node)
        wide.input[:] = [g.widened(name) for name in node.input]
        results = replace(g, wide)
        return [
            name and g.cast(name, element) for name in ([results] if isinstance(results, str) else results)
        ]

    return widened
