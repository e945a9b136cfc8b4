"""The models of `bench --suite`: blocks of real networks, most with a node that some provider lacks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx.parser
from onnx import ModelProto, numpy_helper

_IMAGE, _TOKENS, _KERNEL = (32, 40, 40), (64, 256), (32, 32, 3, 3)
_CONVOLUTION = "{y}_c = Conv<pads = [1, 1, 1, 1]>({x}, kernel) {y}_a = %s({y}_c) {y} = Add({y}_a, {x})"
_DENSE = "{y}_w = MatMul({x}, up) {y}_t = Tanh({y}_w) {y}_n = MatMul({y}_t, down) {y} = Add({y}_n, {x})"
# PyTorch's exporter guards each Softmax so, for rows that are masked whole.
_ATTENTION = """
    {y}_q = MatMul({x}, query) {y}_k = Transpose<perm = [0, 2, 1]>({x}) {y}_s = MatMul({y}_q, {y}_k)
    {y}_d = Mul({y}_s, scale) {y}_p = Softmax({y}_d) {y}_m = IsNaN({y}_p) {y}_g = Where({y}_m, zero, {y}_p)
    {y}_v = MatMul({y}_g, {x}) {y} = Add({y}_v, {x})"""
# No provider has Det, and no rewrite spells it. A split can keep the small nodes between them on the CPU.
_ISLAND = """
    {y}_r = ReduceMean<axes = [1]>({x}) {y}_a = Reshape({y}_r, squares)
    {y}_b = Det({y}_a) {y}_c = Unsqueeze({y}_b, last) {y}_d = Add({y}_a, {y}_c)
    {y}_e = Det({y}_d) {y}_f = Unsqueeze({y}_e, last) {y}_g = Add({y}_d, {y}_f)
    {y}_h = Det({y}_g) {y}_i = Unsqueeze({y}_h, last) {y}_j = Add({y}_g, {y}_i)
    {y}_k = Reshape({y}_j, row) {y} = Add({x}, {y}_k)"""
_SHAPES = {"kernel": _KERNEL, "up": (256, 512), "down": (512, 256), "query": (256, 256), "small": (16, 16)}
_CONSTANTS: dict[str, np.ndarray] = {
    "scale": np.array(1 / 16, np.float32),
    "zero": np.array(0, np.float32),
    "squares": np.array([0, -1, 2, 2], np.int64),
    "last": np.array([2, 3], np.int64),
    "row": np.array([0, 1, -1], np.int64),
}


@dataclass(frozen=True)
class SuiteModel:
    name: str
    blocks: Sequence[str]
    shape: tuple[int, ...]
    """Of its input and its output, without the batch."""
    opset: int = 17

    def proto(self, batch: int) -> ModelProto:
        names = ["x", *(f"t{number}" for number in range(1, len(self.blocks))), "y"]
        nodes = (block.format(x=x, y=y) for block, x, y in zip(self.blocks, names, names[1:], strict=False))
        kind = f"float{[batch, *self.shape]}"
        header = f'<ir_version: 10, opset_import: ["" : {self.opset}]>'
        proto = onnx.parser.parse_model(f"{header} suite ({kind} x) => ({kind} y) {{ {' '.join(nodes)} }}")
        read = {name for node in proto.graph.node for name in node.input}
        weights = {name: _seeded(shape) for name, shape in _SHAPES.items() if name in read} | _CONSTANTS
        proto.graph.initializer.extend(
            numpy_helper.from_array(array, name) for name, array in weights.items() if name in read
        )
        return proto


def _seeded(shape: tuple[int, ...]) -> np.ndarray:
    """Scaled so that a layer's results are about half the size of its inputs."""
    summed = math.prod(shape[1:]) if len(shape) > 2 else shape[0]
    return np.random.default_rng(0).normal(0, 0.5 / math.sqrt(summed), shape).astype(np.float32)


SUITE = (
    SuiteModel("tiny", ["{y}_w = MatMul({x}, small) {y} = Tanh({y}_w)"] * 4, (16,)),
    SuiteModel("opset 22", [_CONVOLUTION % "Relu"] * 3, _IMAGE, opset=22),
    SuiteModel("Celu", [_CONVOLUTION % "Celu"] * 3, _IMAGE),
    SuiteModel("attention", [_ATTENTION, _DENSE] * 2, _TOKENS),
    SuiteModel("Det", [_DENSE, _ISLAND, _DENSE], _TOKENS),
)
