"""Writes a convolution with one spatial axis fewer.

The planes that the kernel meets along the first axis become channels, and the planes of the result join the
batch. Planes in the padding, and those that a transposed convolution's stride skips, are one plane of zeros.
"""

from onnx import NodeProto

from onnx_partition.model.walk import attribute
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.nodes import input_at, require

_PER_AXIS = ("kernel_shape", "strides", "dilations", "output_padding")


def weight_slot(node: NodeProto) -> int:
    return 3 if node.op_type == "QLinearConv" else 1


def without_first_axis(g: Builder, node: NodeProto) -> str:
    inputs, slot = list(node.input), weight_slot(node)
    x, weights = inputs[0], inputs[slot]
    first, second, depth, *kernel = g.sizes(weights)
    batch, channels, _, *plane = g.dims(x)
    count, sources = _planes(g, node, depth)
    zero = input_at(node, 2) if node.op_type in ("ConvInteger", "QLinearConv") else ""
    zeros = g.op("Expand", zero or g.constant(0, g.element(x)), g.join(batch, channels, 1, *plane))
    met = g.op("Gather", g.op("Concat", zeros, x, axis=2), sources, axis=2)
    rest = range(4, 4 + len(plane))
    if node.op_type == "ConvTranspose":
        width = first * depth
        by_depth = g.transpose(weights, (0, 2, 1, *range(3, 3 + len(kernel))))
        inputs[slot] = g.reshape(by_depth, width, second, *kernel)
    else:
        width = second * depth * attribute(node, "group", 1)
        inputs[slot] = g.reshape(weights, first, second * depth, *kernel)
    inputs[0] = g.reshape(g.transpose(met, (0, 2, 1, 3, *rest)), g.product([batch, count]), width, *plane)
    changes = {name: attribute(node, name)[1:] for name in _PER_AXIS if attribute(node, name)}
    if pads := attribute(node, "pads"):
        changes["pads"] = pads[1 : len(pads) // 2] + pads[len(pads) // 2 + 1 :]
    (flat,) = g.again(node, inputs, **changes)
    result = g.reshape(flat, batch, count, *g.dims(flat)[1:])
    return g.transpose(result, (0, 2, 1, *range(3, 3 + len(plane))))


def _planes(g: Builder, node: NodeProto, depth: int) -> tuple[int | str, str]:
    """How many planes the result has, and for each the input's planes under the kernel, counted from 1."""
    stride, dilation = ((attribute(node, name) or [1])[0] for name in ("strides", "dilations"))
    size, reach = g.dim(node.input[0], 2), (depth - 1) * dilation + 1
    before, after = _pads(g, node, reach, stride)
    taps = [tap * dilation for tap in range(depth)]
    if node.op_type == "ConvTranspose":
        extra = (attribute(node, "output_padding") or [0])[0]
        count = g.sum([g.product([size, stride]), reach + extra - stride - before - after])
        spread = g.op("Sub", g.op("Unsqueeze", g.count(count, start=before), [1]), taps)
        places = g.op("Div", spread, stride)
        places = g.op("Where", g.op("Equal", g.op("Mul", places, stride), spread), places, -1)
    else:
        count = g.quotient(g.sum([size, before + after - reach + stride]), stride)
        starts = g.op("Sub", g.op("Mul", g.count(count), stride), before)
        places = g.op("Add", g.op("Unsqueeze", starts, [1]), taps)
    is_inside = g.op("Less", places, g.scalar(size))
    return count, g.op("Where", is_inside, g.op("Max", g.op("Add", places, 1), 0), 0)


def _pads(g: Builder, node: NodeProto, reach: int, stride: int) -> tuple[int, int]:
    """Before and after the first axis."""
    automatic, pads = attribute(node, "auto_pad", "NOTSET"), attribute(node, "pads") or [0, 0]
    require(attribute(node, "output_shape") is None)
    if not automatic.startswith("SAME"):
        return (0, 0) if automatic == "VALID" else (pads[0], pads[len(pads) // 2])
    if node.op_type == "ConvTranspose":
        total = reach - stride
        require(total >= 0 and not any(attribute(node, "output_padding", [])))
    else:
        total = max(reach - 1 - ((g.size(node.input[0], 2) - 1) % stride if stride > 1 else 0), 0)
    less, more = total // 2, total - total // 2
    return (less, more) if automatic == "SAME_UPPER" else (more, less)
