"""Operators that pick elements by position, in forms that providers get right."""

from onnx import NodeProto

from onnx_partition.model.walk import attribute
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.nodes import input_at, require
from onnx_partition.rewrites.rule import rewrite


@rewrite("crop-to-indices", "GatherElements ScatterElements Scatter", ("partial-indices",))
def crop_to_indices(g: Builder, node: NodeProto) -> str:
    """Gives GatherElements and ScatterElements only the part of their data that the indices cover."""
    data, indices = node.input[:2]
    along, rests = attribute(node, "axis", 0) % g.rank(data), []
    for axis in range(g.rank(data)):
        if axis != along and not g.same_size(data, axis, indices, axis):
            size = g.dim(indices, axis)
            rests.append((axis, g.slice(data, axis, size)))
            # OpenVINO drops a Slice here: it takes the free sizes of data and indices to be equal.
            data = g.op("Gather", data, g.count(size), axis=axis)
    require(rests)
    (result,) = g.again(node, [data, *node.input[1:]])
    if node.op_type != "GatherElements":
        for axis, rest in reversed(rests):
            result = g.op("Concat", result, rest, axis=axis)
    return result


@rewrite("reverse-sequence", "ReverseSequence")
def reverse_sequence(g: Builder, node: NodeProto) -> str:
    """ReverseSequence as GatherElements."""
    x, time = node.input[0], attribute(node, "time_axis", 0)
    later = list(range(2, g.rank(x)))
    steps = g.op("Unsqueeze", g.count(g.dim(x, time)), [1 - time, *later])
    lengths = g.op("Unsqueeze", g.cast(node.input[1], "int32"), [time, *later])
    mirrored = g.op("Sub", g.op("Sub", lengths, 1), steps)
    places = g.op("Where", g.op("Less", steps, lengths), mirrored, steps)
    return g.op("GatherElements", x, g.op("Expand", places, g.op("Shape", x)), axis=time)


@rewrite("constant-k", "TopK", ("dimension", "computed-setting"))
def constant_k(g: Builder, node: NodeProto) -> list[str]:
    """Gives TopK the largest K that it can get, as a constant, and cuts its results to the computed one."""
    x, k, axis = node.input[0], input_at(node, 1), attribute(node, "axis", -1)
    require(k and g.value(k) is None)
    # Unsorted, the first of many results need not be the best.
    require(attribute(node, "sorted", 1))
    most = min([g.size(x, axis), *_upper_bounds(g, k)])
    require(most > 0)
    end = g.cast(k, "int32")  # The CPU's kernel reads only these bits of K.
    return [g.slice(name, axis % g.rank(x), 0, end) for name in g.again(node, [x, g.constant([most])])]


def _upper_bounds(g: Builder, count: str) -> list[int]:
    """The constants that cap a count, as 100 does in `min(100, found)`."""
    while step := g.producer(count, "Reshape", "Squeeze", "Unsqueeze"):
        count = step.input[0]
    caps: list[str] = []
    if least := g.producer(count, "Min"):
        caps = least.input[:]
    elif clip := g.producer(count, "Clip"):
        caps = clip.input[2:]
    return [int(value.max()) for value in map(g.value, caps) if value is not None]
