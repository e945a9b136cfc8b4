"""Makes the CPU compute a converted model as a GPU does: each result rounded, and each long sum too.

A GPU's kernel may add up a product's K terms in float16, which loses far more than rounding its result. The
partial sums run from 0 to the result y, and stray from that line as a random walk does. Their mean square is
y²/3 + s²/6, where s² is the sum of the terms' squares, and each of the K is rounded. So noise of that
variance is added to the float32 result.
"""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from onnx_partition.model.editing import set_nodes
from onnx_partition.model.walk import attribute, opsets

_BILINEAR = ("Conv", "ConvTranspose", "Gemm", "MatMul")
PRODUCTS = (*_BILINEAR, "Attention", "Einsum", "GRU", "LSTM", "RNN")
_ROUNDING = 2.1e-4
"""The root mean square of the relative error of rounding to float16."""
_NO_RANDOM_KERNEL = 22
"""From this opset, some releases have no random operators on the CPU. A table is repeated in their place."""
_TABLE_LENGTH = 16381  # A prime, so that it lines up with no axis.
_LEFT_IN_HALF = ("Cast", "ConstantOfShape", "Shape", "Size")


class Product(NamedTuple):
    terms: int
    """In the sum for one element."""
    flops: int

    @classmethod
    def of(cls, node: NodeProto, shapes: Mapping[str, Sequence[int]]) -> "Product":
        """For an operator that hides its products, the longest axis of its inputs stands in."""
        inputs = [shapes[name] for name in node.input if name]
        if node.op_type == "MatMul":
            terms = inputs[0][-1]
        elif node.op_type == "Gemm":
            terms = inputs[0][0 if attribute(node, "transA", 0) else 1]
        elif node.op_type == "Conv":
            terms = math.prod(inputs[1][1:])
        elif node.op_type == "ConvTranspose":
            spread = attribute(node, "group", 1) * math.prod(attribute(node, "strides", ()))
            terms = math.ceil(inputs[1][0] * math.prod(inputs[1][2:]) / spread)
        else:
            terms = max((size for shape in inputs for size in shape), default=1)
        return cls(terms, 2 * terms * math.prod(shapes[next(filter(None, node.output))]))


def round_as_device(proto: ModelProto, halves: Mapping[str, str], products: Mapping[str, Product]) -> None:
    """Computes each node that reads one of the `halves` in float32, and rounds what it makes.

    `halves` maps each float16 tensor to its name in `products`. The nodes listed there round their sums.
    """
    nodes: list[NodeProto] = []
    widened: dict[str, str] = {}

    def op(op_type: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op_type, inputs, [f"#rounding{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def squares(node: NodeProto) -> str:
        """s² for each element of the node's result."""
        twin = deepcopy(node)
        twin.input[:] = [name and op("Mul", name, name) for name in node.input]
        twin.name, twin.output[0] = "", f"{node.output[0]}#squares"
        for factor in twin.attribute:
            if factor.name in ("alpha", "beta"):
                factor.f **= 2
        nodes.append(twin)
        return op("Abs", twin.output[0])  # A fast convolution can round a sum of squares below 0.

    def constant(value: np.ndarray) -> str:
        return op("Constant", value=numpy_helper.from_array(value))

    def normal_like(name: str, scale: float, seed: int) -> str:
        if opsets(proto)[""] < _NO_RANDOM_KERNEL:
            return op("RandomNormalLike", name, scale=scale, seed=float(seed))
        table = constant(np.random.default_rng(seed).normal(0, scale, _TABLE_LENGTH).astype(np.float32))
        size = op("Reshape", op("Size", name), constant(np.ones(1, np.int64)))
        repeats = op(
            "Add",
            op("Div", size, constant(np.full(1, _TABLE_LENGTH, np.int64))),
            constant(np.ones(1, np.int64)),
        )
        numbers = op("Slice", op("Tile", table, repeats), constant(np.zeros(1, np.int64)), size)
        return op("Reshape", numbers, op("Shape", name), allowzero=1)

    def with_noise(node: NodeProto, result: str, terms: int, seed: int) -> str:
        square = op("Mul", result, result)
        spread = op("Sqrt", op("Sum", square, square, squares(node) if node.op_type in _BILINEAR else square))
        noise = normal_like(result, _ROUNDING * math.sqrt(terms / 6), seed)
        return op("Add", result, op("Mul", spread, noise))

    seeds = {key: number for number, key in enumerate(products, 1)}
    for node in proto.graph.node:
        if node.op_type in _LEFT_IN_HALF or halves.keys().isdisjoint(node.input):
            nodes.append(node)
            continue
        for name in node.input:
            if name in halves and name not in widened:
                widened[name] = op("Cast", name, to=TensorProto.FLOAT)
        results = [name for name in node.output if name in halves]
        node.input[:] = [widened.get(name, name) for name in node.input]
        node.output[:] = [f"{name}#exact" if name in halves else name for name in node.output]
        nodes.append(node)
        for name in results:
            result, key = f"{name}#exact", halves[name]
            if key in products and products[key].terms:
                result = with_noise(node, result, products[key].terms, seeds[key])
            nodes.append(helper.make_node("Cast", [result], [name], to=TensorProto.FLOAT16))
    set_nodes(proto.graph, nodes)
