"""Operators of more axes than a device has, on tensors whose neighbouring axes are merged."""

import math
from collections.abc import Hashable, Sequence
from itertools import groupby

from onnx import NodeProto

from onnx_partition.model.walk import attribute
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.nodes import input_at, require
from onnx_partition.rewrites.rule import rewrite

_RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_ELEMENTWISE = """
    Abs Add And Atan Cast Ceil Clip Cos Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid
    HardSwish Identity IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mod Mul Neg Not Or Pow PRelu
    Reciprocal Relu Round Selu Sigmoid Sign Sin Softplus Sqrt Sub Sum Tan Tanh Where Xor
"""
_REDUCTIONS = "ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum"
_ON_ONE_AXIS = {
    "ArgMax": 0, "ArgMin": 0, "Concat": 0, "Gather": 0, "LogSoftmax": -1, "LpNormalization": -1,
    "Softmax": -1, "Split": 0, "TopK": -1,
}  # fmt: skip
"""Each with its default axis."""
_OTHERS = "Expand Slice Transpose"
_SAFE_RANK = 4


@rewrite(
    "merge-axes", " ".join([_ELEMENTWISE, _REDUCTIONS, _OTHERS, *_RESHAPES, *_ON_ONE_AXIS]), ("high-rank",)
)
def merge_axes(g: Builder, node: NodeProto) -> list[str]:
    """Merges the neighbouring axes that an operator treats alike, and parts them again in the result."""
    shapes = [g.sizes(name) for name in node.output]
    require(all(0 not in g.sizes(name) for name in (*node.input, *node.output) if name))
    if node.op_type in _RESHAPES:
        require(_source(g, node.input[0]) != node.input[0])
        results = [node.input[0]]
    elif node.op_type == "Transpose":
        results = [_transposed(g, node)]
    elif node.op_type in _ON_ONE_AXIS:
        results = _on_one_axis(g, node)
    elif node.op_type == "Slice":
        results = [_sliced(g, node)]
    elif node.op_type in _REDUCTIONS.split():
        results = [_reduced(g, node)]
    else:
        results = _broadcast(g, node)
    return [_reshaped(g, result, shape) for result, shape in zip(results, shapes, strict=True)]


def _source(g: Builder, name: str) -> str:
    while producer := g.producer(name, *_RESHAPES):
        name = producer.input[0]
    return name


def _reshaped(g: Builder, name: str, shape: Sequence[int]) -> str:
    """Looks through earlier Reshapes, so that no tensor of the high rank is left between two such nodes."""
    return g.reshape(_source(g, name), *shape)


def _runs(kinds: Sequence[Hashable]) -> list[list[int]]:
    """The axes, in runs of one kind. Those of the kind None are left out."""
    axes = [axis for axis, kind in enumerate(kinds) if kind is not None]
    runs = [list(run) for _, run in groupby(axes, kinds.__getitem__)]
    require(len(runs) < len(kinds))
    return runs


def _merged(sizes: Sequence[int], runs: list[list[int]]) -> list[int]:
    return [math.prod(sizes[axis] for axis in run) for run in runs]


def _broadcast(g: Builder, node: NodeProto) -> list[str]:
    whole = g.sizes(node.output[0])
    operands = node.input[:1] if node.op_type in ("Clip", "Expand") else node.input
    shapes = [[1] * (len(whole) - g.rank(name)) + g.sizes(name) for name in operands]
    spread = [tuple(shape[axis] == 1 for shape in shapes) for axis in range(len(whole))]
    runs = _runs([None if size == 1 else kind for size, kind in zip(whole, spread, strict=True)])
    merged = [_reshaped(g, name, _merged(shape, runs)) for name, shape in zip(operands, shapes, strict=True)]
    if node.op_type == "Expand":
        return [g.op("Expand", merged[0], g.join(*_merged(whole, runs)))]
    return g.again(node, [*merged, *node.input[len(merged) :]])


def _on_one_axis(g: Builder, node: NodeProto) -> list[str]:
    rank = g.rank(node.input[0])
    # An older Softmax works on all the axes from its own on.
    require(rank > 3 and (g.opset >= 13 or not node.op_type.endswith("Softmax")))
    axis = attribute(node, "axis", _ON_ONE_AXIS[node.op_type]) % rank
    runs = [list(range(axis)), [axis], list(range(axis + 1, rank))]
    operands = node.input if node.op_type == "Concat" else node.input[:1]
    merged = [_reshaped(g, name, _merged(g.sizes(name), runs)) for name in operands]
    return g.again(node, [*merged, *node.input[len(merged) :]], axis=1)


def _reduced(g: Builder, node: NodeProto) -> str:
    sizes, axes = g.sizes(node.input[0]), g.setting(node, "axes", 1)
    require(axes or not attribute(node, "noop_with_empty_axes"))
    reduced = {axis % len(sizes) for axis in axes or range(len(sizes))}
    runs = _runs([axis in reduced for axis in range(len(sizes))])
    merged = _reshaped(g, node.input[0], _merged(sizes, runs))
    return g.op(node.op_type, merged, [index for index, run in enumerate(runs) if run[0] in reduced])


def _sliced(g: Builder, node: NodeProto) -> str:
    """One axis at a time."""
    result, sizes = node.input[0], g.sizes(node.input[0])
    require(len(sizes) > 3)
    starts, ends = g.setting(node, "starts", 1), g.setting(node, "ends", 2)
    axes = g.setting(node, "axes", 3) or range(len(starts))
    steps = g.known(node.input[4]).tolist() if input_at(node, 4) else [1] * len(starts)
    for axis, start, end, step in zip((axis % len(sizes) for axis in axes), starts, ends, steps, strict=True):
        merged = _reshaped(g, result, [math.prod(sizes[:axis]), sizes[axis], math.prod(sizes[axis + 1 :])])
        result, sizes[axis] = g.slice(merged, 1, start, end, step), g.size(node.output[0], axis)
    return result


def _transposed(g: Builder, node: NodeProto) -> str:
    """Axes that stay neighbours move as one. Too many are moved one after another, each at rank 4."""
    result, sizes = node.input[0], g.sizes(node.input[0])
    require(len(sizes) > _SAFE_RANK)
    now = [axis for axis, size in enumerate(sizes) if size > 1]
    wanted = [axis for axis in attribute(node, "perm", range(len(sizes))[::-1]) if axis in now]
    runs = [list(run) for _, run in groupby(wanted, lambda axis: now.index(axis) - wanted.index(axis))]
    if len(runs) <= _SAFE_RANK:
        merged = _reshaped(g, result, _merged(sizes, sorted(runs)))
        return g.transpose(merged, [sorted(runs).index(run) for run in runs])
    done = 0
    for run in runs:
        start, end = now.index(run[0]), now.index(run[-1]) + 1
        if start > done:
            parts = [now[:done], now[done:start], now[start:end], now[end:]]
            result = g.transpose(_reshaped(g, result, _merged(sizes, parts)), [0, 2, 1, 3])
            now = parts[0] + parts[2] + parts[1] + parts[3]
        done += len(run)
    return result
