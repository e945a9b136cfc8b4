"""Nodes that add seeded noise to a copy of a model, in any opset."""

from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper

from onnx_partition.model.walk import opsets

# From this opset the CPU provider has no random operators, so a table of numbers is repeated.
_NO_RANDOM_KERNEL = 22
_TABLE_LENGTH = 16381  # A prime, so that it lines up with no axis.


class NoiseNodes:
    """Collects `nodes`. Each method appends some, and returns the name of their result."""

    def __init__(self, proto: ModelProto, prefix: str) -> None:
        self.nodes: list[NodeProto] = []
        self._prefix, self._has_random = prefix, opsets(proto).get("", 0) < _NO_RANDOM_KERNEL

    def op(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(
            helper.make_node(op_type, inputs, [f"{self._prefix}{len(self.nodes)}"], **attributes)
        )
        return self.nodes[-1].output[0]

    def constant(self, value: np.ndarray) -> str:
        return self.op("Constant", value=numpy_helper.from_array(value))

    def normal_like(self, name: str, scale: float, seed: int) -> str:
        if self._has_random:
            return self.op("RandomNormalLike", name, scale=scale, seed=float(seed))
        return self._repeated(np.random.default_rng(seed).normal(0, scale, _TABLE_LENGTH), name)

    def uniform_like(self, name: str, seed: int) -> str:
        """Numbers from -1 to 1."""
        if self._has_random:
            return self.op("RandomUniformLike", name, low=-1.0, high=1.0, seed=float(seed))
        return self._repeated(np.random.default_rng(seed).uniform(-1, 1, _TABLE_LENGTH), name)

    def _repeated(self, table: np.ndarray, like: str) -> str:
        op = self.op
        zero, one, length = (self.constant(np.array([each], np.int64)) for each in (0, 1, len(table)))
        size = op("Reshape", op("Size", like), one)
        tiled = op("Tile", self.constant(table.astype(np.float32)), op("Add", op("Div", size, length), one))
        return op("Reshape", op("Slice", tiled, zero, size), op("Shape", like), allowzero=1)
