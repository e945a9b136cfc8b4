"""Writes a pool so that its last window means the same in every opset.

That window may overhang the padding, under `ceil_mode` or on a small input. Before opset 22, shape inference
counts one that starts in the padding, though the kernel drops it. An average that counts the padding is
divided by the whole kernel before opset 19, and from then on by the part that does not overhang.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx import AttributeProto, NodeProto

from onnx_partition.model.types import Dim
from onnx_partition.model.walk import attribute
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.nodes import attributes, require

_FIRST_CLIPPED_OPSET = 19
_FIRST_CLIPPED_RELEASE = "1.29"
"""From this release, `ceil_mode` leaves the overhang out in the older opsets too."""
_FIRST_WITH_RIGHT_PADS = "1.25"
"""Before this release, the kernel of opset 19 looks for each axis's last padding in the wrong place."""


@dataclass(frozen=True)
class _Window:
    """Along one axis. `size` is the input's, and `reach` is the kernel's with its dilation."""

    size: Dim
    kernel: int
    reach: int
    stride: int
    before: int
    after: int
    rounds_up: bool

    @property
    def least_room(self) -> int:
        """How far the window can move, on the smallest input. Negative if it does not fit."""
        return (self.size if isinstance(self.size, int) else 1) + self.before + self.after - self.reach

    @property
    def overhangs(self) -> bool:
        if not self.rounds_up:
            return self.stride > 1 and self.least_room < 0
        return self.stride > 1 and (not isinstance(self.size, int) or self.least_room % self.stride > 0)

    @property
    def drops_one(self) -> bool:
        """Whether rounding up can give a window that starts after the input."""
        if not isinstance(self.size, int):
            return self.rounds_up and self.after + self.stride > self.reach
        return self.rounds_up and -(-self.least_room // self.stride) * self.stride >= self.size + self.before

    @property
    def padding_to_round_down(self) -> int:
        """The padding at the end with which rounding down gives the same windows."""
        if not self.rounds_up:
            return self.after
        most = min(self.after + self.stride, self.reach) - 1
        if not isinstance(self.size, int):
            return most
        return max(most - (self.least_room - self.after + most) % self.stride, 0)


def _windows(g: Builder, node: NodeProto) -> list[_Window]:
    """No windows where the padding is SAME and depends on a free size. They then fit without overhang."""
    kernel, automatic = attribute(node, "kernel_shape"), attribute(node, "auto_pad", "NOTSET")
    rank, rounds_up = len(kernel), bool(attribute(node, "ceil_mode"))
    sizes = (g.type(node.input[0]).shape or [None] * rank)[-rank:]
    pads = (automatic != "VALID" and attribute(node, "pads")) or [0] * 2 * rank
    strides, dilations = (attribute(node, name) or [1] * rank for name in ("strides", "dilations"))
    windows = []
    for axis, (size, width, stride) in enumerate(zip(sizes, kernel, strides, strict=True)):
        before, after = pads[axis], pads[rank + axis]
        if automatic.startswith("SAME"):
            total = width - ((size - 1) % stride + 1 if isinstance(size, int) else 1)
            if total < 0 or dilations[axis] > 1 or (stride > 1 and not isinstance(size, int)):
                return []
            before = total // 2 if automatic == "SAME_UPPER" else (total + 1) // 2
            after = total - before
        reach = (width - 1) * dilations[axis] + 1
        windows.append(_Window(size, width, reach, stride, before, after, rounds_up))
    return windows


def _counts_overhang(g: Builder, node: NodeProto, opset: int) -> bool:
    clipped = attribute(node, "ceil_mode") and g.graph.has_release(_FIRST_CLIPPED_RELEASE)
    return opset < _FIRST_CLIPPED_OPSET and not clipped


def _misreads(g: Builder, pads: list[int]) -> bool:
    """Whether the kernel of opset 19 may divide by a wrong number. No `pads` stands for unknown ones."""
    matters = not pads or pads[1::2] != pads[len(pads) // 2 :]
    return matters and not g.graph.has_release(_FIRST_WITH_RIGHT_PADS)


def adapted(g: Builder, node: NodeProto, source: int) -> list[str] | None:
    """A pool of opset `source` at `g.opset`; None if it means the same there as it stands."""
    windows = _windows(g, node)
    counted = _counts_overhang(g, node, source)
    differs = g.opset < 22 <= source and any(window.drops_one for window in windows)
    if attribute(node, "count_include_pad"):
        # Lowered, it is spelled out on every release, so that the result does not depend on which runs it.
        is_lowered = g.opset < _FIRST_CLIPPED_OPSET <= source
        divides_otherwise = is_lowered or counted != _counts_overhang(g, node, g.opset)
        differs |= divides_otherwise and any(each.overhangs for each in windows)
        if _misreads(g, [each.before for each in windows] + [each.after for each in windows]):
            differs |= (source < _FIRST_CLIPPED_OPSET) != (g.opset < _FIRST_CLIPPED_OPSET)
            # To keep the runtime's mistake would bring it to providers that do not make it.
            require(not differs or (windows and source < _FIRST_CLIPPED_OPSET))
    return rounded_down(g, node, counted) if differs else None


def without_ceil_mode(g: Builder, node: NodeProto) -> list[str]:
    """The same pool in the same opset, with as much padding at the end as its last window needs."""
    windows = _windows(g, node)
    pads = [window.before for window in windows] + [window.after for window in windows]
    counts_padding = attribute(node, "count_include_pad")
    is_miscounted = counts_padding and g.opset >= _FIRST_CLIPPED_OPSET and _misreads(g, pads)
    require(not is_miscounted)  # Other padding would change the CPU's results.
    return rounded_down(g, node, _counts_overhang(g, node, g.opset))


def window_means(g: Builder, pool: NodeProto, x: str) -> str:
    """The sum of `x` under each of a pool's windows, over the size of the whole kernel."""
    average = NodeProto(op_type="AveragePool", input=[x], output=pool.output[:1])
    average.attribute.extend(attributes(pool, "p").values())
    average.attribute.add(name="count_include_pad", i=1, type=AttributeProto.INT)
    return rounded_down(g, average, counts_overhang=True)[0]


def rounded_down(g: Builder, node: NodeProto, counts_overhang: bool) -> list[str]:
    """The same pool without `ceil_mode`. `counts_overhang` is about an average that counts the padding."""
    x, windows = node.input[0], _windows(g, node)
    require(windows)
    before = [window.before for window in windows]
    after = [window.padding_to_round_down for window in windows]
    own = attributes(node, "ceil_mode", "pads", "auto_pad")
    overhangs = any(window.overhangs for window in windows)
    if attribute(node, "count_include_pad") and (overhangs or _misreads(g, before + after)):
        # Padding that is part of the input counts, and the rest does not.
        inside: list[int | str] = list(after)
        if not counts_overhang:
            inside = [min(window.after, end) for window, end in zip(windows, after, strict=True)]
            after = [max(end - window.after, 0) for window, end in zip(windows, after, strict=True)]
        else:
            if not windows[0].rounds_up:
                inside = [
                    g.sum([each.after, _shortfall(g, x, axis, each)]) for axis, each in enumerate(windows, 2)
                ]
            after = [0] * len(windows)
        x, before, own["count_include_pad"] = padded(g, x, before, inside), [0] * len(windows), 0
    require(all(end < window.kernel for window, end in zip(windows, after, strict=True)))
    if node.domain:
        results = g.again(node, node.input, pads=before + after, ceil_mode=None, auto_pad=None)
    else:
        results = g.ops(len(node.output), node.op_type, x, pads=before + after, **own)
    for axis, window in enumerate(windows, 2):
        room = window.least_room - window.after + window.padding_to_round_down
        if window.rounds_up and room < 0 and window.stride > 1:
            # The kernel rounds toward zero, which would give a window where there was none.
            slack = window.before + window.after + 2 * window.stride - 1 - window.reach
            count = g.quotient(g.sum([g.dim(node.input[0], axis), slack]), window.stride)
            results = [g.slice(name, axis, 0, count) for name in results]
    return results


def _shortfall(g: Builder, x: str, axis: int, window: _Window) -> int | str:
    """How far the one window overhangs an input that is too small for it."""
    if not window.overhangs:
        return 0
    if isinstance(window.size, int):
        return -window.least_room if -window.least_room < window.stride else 0
    missing = g.op("Sub", window.reach - window.before - window.after, g.dim(x, axis))
    has_window = g.op("And", g.op("Greater", missing, 0), g.op("Less", missing, window.stride))
    return g.op("Where", has_window, missing, 0)


def padded(g: Builder, x: str, before: list[int], after: Sequence[int | str]) -> str:
    """Pads the spatial axes with -0, since the optimiser would move a Pad of 0 back into the pool."""
    return g.op("Pad", x, g.join(0, 0, *before, 0, 0, *after), -0.0) if any([*before, *after]) else x
