"""The window that a convolution or a pool slides along each axis, with its defaults filled in."""

from collections.abc import Sequence
from typing import NamedTuple

from onnx import NodeProto

from onnx_partition.model.types import Dim
from onnx_partition.model.walk import attribute


class Window(NamedTuple):
    size: Dim
    """Of the input."""
    reach: int
    """The kernel's length with its dilation."""
    stride: int
    before: int | None
    """None where `auto_pad` works it out from a free size."""
    after: int | None


def sliding_windows(node: NodeProto, kernel: Sequence[Dim], shape: Sequence[Dim] | None) -> list[Window]:
    """Empty if the kernel's size is not known."""
    lengths = [length for length in kernel if isinstance(length, int)]
    count, mode = len(lengths), attribute(node, "auto_pad", "NOTSET")
    if count < len(kernel):
        return []
    first = 1 if attribute(node, "channels_last", 0) else 2
    sizes = shape[first : first + count] if shape else [None] * count
    strides, dilations = (attribute(node, name) or [1] * count for name in ("strides", "dilations"))
    pads = attribute(node, "pads") or [0] * 2 * count
    windows = []
    for axis, size in enumerate(sizes):
        reach, stride = (lengths[axis] - 1) * dilations[axis] + 1, strides[axis]
        before, after = pads[axis], pads[axis + count]
        if mode.startswith("SAME"):
            before = after = None
            if isinstance(size, int) or stride == 1:
                total = max(reach - 1 - ((size - 1) % stride if isinstance(size, int) else 0), 0)
                before = (total + (mode == "SAME_LOWER")) // 2
                after = total - before
        windows.append(Window(size, reach, stride, before, after))
    return windows
