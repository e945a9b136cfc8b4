"""The small models that a calibration times. They use only operators that every provider takes."""

from dataclasses import dataclass

import numpy as np
import onnx.parser
from onnx import ModelProto, numpy_helper

SMALL = 4
SIZES = 4
"""How many sizes each scalable pair has."""
_SIDES = (128, 384, 1024, 2048)
_ROWS, _ROW = (256, 2048, 8192, 16384), 1024
_FLOAT_BYTES = 4
_Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class SmallModel:
    proto: ModelProto
    shapes: _Shapes

    @property
    def feeds(self) -> dict[str, np.ndarray]:
        """Rows that sum to 1, so that no chain of products overflows or reaches slow subnormal numbers."""
        return {name: np.full(shape, 1 / shape[-1], np.float32) for name, shape in self.shapes.items()}


@dataclass(frozen=True)
class Pair:
    """Two models with the same inputs."""

    smaller: SmallModel
    larger: SmallModel
    units: int
    """How many more nodes, inputs, operations or bytes the larger one has."""
    nodes: int = 0
    """The further nodes that those operations or bytes come in."""


def chain(nodes: int) -> SmallModel:
    """Tiny nodes. A Softmax between the others keeps a compiler from making one node of all."""
    return _repeated(["{y} = Softmax({x})", "{y} = Sigmoid({x})"], nodes, (SMALL, SMALL))


def more_nodes() -> Pair:
    return Pair(chain(2), chain(66), 64)


def more_arithmetic(size: int) -> Pair:
    side = _SIDES[size]
    smaller, larger = (_repeated(["{y} = MatMul({x}, x)"], count, (side, side)) for count in (1, 5))
    return Pair(smaller, larger, 4 * 2 * side**3, 4)


def more_traffic(size: int) -> Pair:
    """A block reads or writes the whole tensor six times, and its reduction bars fusing them."""
    block = "{y}_sum = Add({x}, x) {y}_top = ReduceMax<axes = [1]>({y}_sum) {y} = Sub({y}_sum, {y}_top)"
    smaller, larger = (_repeated([block], count, (_ROWS[size], _ROW)) for count in (1, 4))
    return Pair(smaller, larger, 3 * 6 * _ROWS[size] * _ROW * _FLOAT_BYTES, 3 * 3)


def more_inputs() -> Pair:
    """The same nodes, which read one input or seventeen. An unread input is never copied."""
    shapes: _Shapes = {f"x{number}": (SMALL, SMALL) for number in range(17)}

    def adding(names: list[str]) -> SmallModel:
        nodes = [f"t{number + 1} = Add(t{number}, {name})" for number, name in enumerate(names[1:])]
        return _sample(shapes, f"t0 = Relu(x0) {' '.join(nodes)} y = Relu(t16)", (SMALL, SMALL))

    return Pair(adding(["x0"] * len(shapes)), adding(list(shapes)), 16)


def large_input(size: int) -> Pair:
    """Each takes one row of an input."""
    shapes: _Shapes = {"few": (2, _ROW), "many": (_ROWS[size], _ROW)}
    first_row = {"start": np.array([0], np.int64), "end": np.array([1], np.int64)}
    smaller, larger = (
        _sample(
            shapes,
            f"row = Slice({name}, start, end) t = Relu(row) u = Sigmoid(t) y = Relu(u)",
            (1, _ROW),
            first_row,
        )
        for name in shapes
    )
    return Pair(smaller, larger, _ROWS[size] * _ROW * _FLOAT_BYTES)


def large_output(size: int) -> Pair:
    """Both make a large tensor. One gives it back, and the other only its first row."""
    shapes: _Shapes = {"column": (_ROWS[size], 1), "row": (1, _ROW)}
    first_row = {"start": np.array([0], np.int64), "end": np.array([1], np.int64)}
    smaller = _sample(shapes, "t = Add(column, row) y = Slice(t, start, end)", (1, _ROW), first_row)
    larger = _sample(shapes, "y = Add(column, row)", (_ROWS[size], _ROW))
    return Pair(smaller, larger, _ROWS[size] * _ROW * _FLOAT_BYTES)


def held_out() -> dict[str, SmallModel]:
    """Blocks of real networks, on which the finished profile is tried."""
    random = np.random.default_rng(0)

    def weights(**shapes: tuple[int, ...]) -> dict[str, np.ndarray]:
        return {name: random.normal(0, 0.05, shape).astype(np.float32) for name, shape in shapes.items()}

    convolution = "{y}_c = Conv<pads = [1, 1, 1, 1]>({x}, w) {y}_r = Relu({y}_c) {y} = Add({y}_r, {x})"
    dense = "{y}_w = MatMul({x}, up) {y}_t = Tanh({y}_w) {y}_n = MatMul({y}_t, down) {y} = Add({y}_n, {x})"
    return {
        "convolutions": _repeated([convolution], 4, (1, 32, 56, 56), weights(w=(32, 32, 3, 3))),
        "dense layers": _repeated([dense], 4, (1, 128, 256), weights(up=(256, 512), down=(512, 256))),
    }


def _repeated(
    blocks: list[str], count: int, shape: tuple[int, ...], weights: dict[str, np.ndarray] | None = None
) -> SmallModel:
    names = ["x", *(f"t{number}" for number in range(1, count)), "y"]
    nodes = [
        blocks[number % len(blocks)].format(x=names[number], y=names[number + 1]) for number in range(count)
    ]
    return _sample({"x": shape}, " ".join(nodes), shape, weights)


def _sample(
    shapes: _Shapes, nodes: str, result: tuple[int, ...], weights: dict[str, np.ndarray] | None = None
) -> SmallModel:
    inputs = ", ".join(f"float{list(shape)} {name}" for name, shape in shapes.items())
    header = '<ir_version: 7, opset_import: ["" : 13]>'
    proto = onnx.parser.parse_model(f"{header} sample ({inputs}) => (float{list(result)} y) {{ {nodes} }}")
    proto.graph.initializer.extend(
        numpy_helper.from_array(array, name) for name, array in (weights or {}).items()
    )
    return SmallModel(proto, shapes)
