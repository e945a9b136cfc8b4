"""Reductions that a provider fails on or gets wrong, and tensors with no elements."""

import math

import numpy as np
from onnx import NodeProto

from onnx_partition.model.walk import attribute, subgraphs
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.elements import FLOATS, largest
from onnx_partition.rewrites.nodes import attributes, input_at, require
from onnx_partition.rewrites.rule import HAZARD, rewrite

_FIRST_WIDE_MEAN = "1.28"
"""From this release the sum in a mean of integers cannot wrap."""
_NEUTRAL = {
    "ReduceL1": 0, "ReduceL2": 0, "ReduceLogSum": 0, "ReduceMax": -math.inf, "ReduceMin": math.inf,
    "ReduceProd": 1, "ReduceSum": 0, "ReduceSumSquare": 0,
}  # fmt: skip


@rewrite("reductions", "ReduceL1 ReduceMean ReduceLogSumExp ReduceSumSquare", (HAZARD,))
def reductions(g: Builder, node: NodeProto) -> str:
    """ReduceL1, means and sums of squares of integers, and a safe ReduceLogSumExp, from ReduceSum."""
    x, element = node.input[0], g.element(node.input[0])

    def reduced(op_type: str, name: str, **changes: int) -> str:
        axes = input_at(node, 1) or attribute(node, "axes")
        return g.op(op_type, name, axes, **attributes(node, "axes") | changes)

    if node.op_type == "ReduceL1":
        return reduced("ReduceSum", g.op("Abs", x))
    if node.op_type == "ReduceSumSquare":
        require(element not in FLOATS)
        return reduced("ReduceSum", g.op("Mul", x, x))
    if node.op_type == "ReduceMean":
        wide = g.graph.has_release(_FIRST_WIDE_MEAN)
        require(element == "int32" or (element == "int64" and not wide))
        x = g.cast(x, "int64") if wide else x
        count = reduced("ReduceSum", g.op("Expand", g.constant(1, g.element(x)), g.op("Shape", x)))
        return g.cast(g.op("Div", reduced("ReduceSum", x), g.op("Max", count, 1)), element)
    require(element in FLOATS)
    x = g.widened(x)
    peak = g.op("Clip", reduced("ReduceMax", x, keepdims=1), -largest(element), largest(element))
    total = reduced("ReduceSum", g.op("Exp", g.op("Sub", x, peak)), keepdims=1)
    # This reduces nothing more, and only drops the axes.
    return g.cast(reduced("ReduceMax", g.op("Add", g.op("Log", total), peak)), element)


@rewrite("empty-tensors", codes=("empty-input", "empty-result", "empty-output"))
def empty_tensors(g: Builder, node: NodeProto) -> list[str]:
    """Adds a neutral row to a reduction's input, and replaces results that are always empty by constants."""
    if node.op_type in _NEUTRAL and not node.domain and g.type(node.output[0]).elements != 0:
        return g.again(node, [_never_empty(g, node), *node.input[1:]])
    require(not any(subgraphs(node)) and all(g.type(name).elements == 0 for name in node.output if name))
    return [name and g.constant(np.zeros(g.sizes(name)), g.element(name)) for name in node.output]


def _never_empty(g: Builder, node: NodeProto) -> str:
    x, element, neutral = node.input[0], g.element(node.input[0]), _NEUTRAL[node.op_type]
    axes = g.setting(node, "axes", 1) or ([] if attribute(node, "noop_with_empty_axes") else range(g.rank(x)))
    doubtful = [axis for axis in axes if not g.graph.facts.has_size(x, axis)]
    # On an empty input, some releases ignore negative axes, and give 0 for the extreme of integers.
    require(doubtful and min(axes) >= 0 and (element in FLOATS or math.isfinite(neutral)))
    for axis in doubtful:
        shape = g.join(*(1 if other == axis else g.dim(x, other) for other in range(g.rank(x))))
        x = g.op("Concat", x, g.op("Expand", g.constant(neutral, element), shape), axis=axis)
    return x
