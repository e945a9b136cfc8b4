"""Fourier transforms as products with a fixed basis."""

import numpy as np
from onnx import NodeProto

from onnx_partition.model.walk import attribute
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.nodes import input_at, padded_inputs, require
from onnx_partition.rewrites.rule import rewrite
from onnx_partition.rewrites.tensors import Array

_LONGEST = 4096
"""The basis grows with the square of the length: 67 MB here."""
_FIRST_COMPLEX_FRAMES = "1.28"
"""Before this release the CPU's STFT reads past the end of a complex signal, so it has no result to keep."""


def _basis(length: int, onesided: bool, parts: int, inverse: bool = False) -> Array:
    """Axes: frequency, its real and imaginary part, the input's parts, time."""
    require(0 < length <= _LONGEST)
    turns = np.outer(np.arange(length // 2 + 1 if onesided else length), np.arange(length)) % length
    angles = (2 if inverse else -2) * np.pi * np.arange(length) / length
    # Rounding makes the zeros exact, on which the sign of a phase depends.
    cos, sin = (wave(angles).round(15)[turns] / (length if inverse else 1) for wave in (np.cos, np.sin))
    return np.stack([np.stack([cos, -sin][:parts], 1), np.stack([sin, cos][:parts], 1)], 1) + 0.0


@rewrite("stft", "STFT")
def stft(g: Builder, node: NodeProto) -> str:
    """STFT as a Conv with a Fourier basis."""
    signal, step, window, length = padded_inputs(node, 4)
    size = int(g.known(length).item()) if length else g.size(window, 0)
    flat = g.rank(signal) == 2
    parts = 1 if flat else g.size(signal, 2)
    is_defined = parts == 1 or g.graph.has_release(_FIRST_COMPLEX_FRAMES)
    require(is_defined and (not window or g.size(window, 0) == size))
    basis = _basis(size, bool(attribute(node, "onesided", 1)), parts)
    weights = g.constant(basis.reshape(-1, parts, size), g.element(signal))
    if window:
        weights = g.op("Mul", weights, window)
    channels = g.op("Unsqueeze", signal, [1]) if flat else g.transpose(signal, (0, 2, 1))
    spectrum = g.op("Conv", channels, weights, strides=[int(g.known(step).item())], kernel_shape=[size])
    return g.op("Reshape", g.transpose(spectrum, (0, 2, 1)), [0, 0, len(basis), 2])


@rewrite("dft", "DFT")
def dft(g: Builder, node: NodeProto) -> str:
    """DFT of a fixed length as a MatMul."""
    x, rank = node.input[0], g.rank(node.input[0])
    axis = g.setting(node, "axis", 2, -2 if g.graph.opset >= 20 else 1) % rank
    inverse, onesided = bool(attribute(node, "inverse")), bool(attribute(node, "onesided"))
    require(not (inverse and onesided))
    length = int(g.known(node.input[1]).item()) if input_at(node, 1) else g.size(x, axis)
    used, parts = min(length, g.size(x, axis)), g.size(x, -1)
    if used < g.size(x, axis):
        x = g.slice(x, axis, 0, used)
    basis = _basis(length, onesided, parts, inverse)[..., :used]
    order = list(range(rank))
    order[axis], order[-2] = order[-2], order[axis]
    kept = [0] * (rank - 2)
    rows = g.op("Reshape", g.transpose(x, order), [*kept, used * parts])
    spectrum = g.op("MatMul", rows, basis.transpose(3, 2, 0, 1).reshape(used * parts, -1))
    return g.transpose(g.op("Reshape", spectrum, [*kept, len(basis), 2]), order)
