"""Makes the CPU compute a converted model as a GPU does: each result rounded, and each long sum too.

A GPU's kernel may add up a product's K terms in float16, which loses far more than rounding its result. The
partial sums run from 0 to the result y, and stray from that line as a random walk does. Their mean square is
y²/3 + s²/6, where s² is the sum of the terms' squares, and each of the K is rounded. So noise of that
variance is added to the float32 result.
"""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import NamedTuple

from onnx import ModelProto, NodeProto, TensorProto, helper

from onnx_partition.model.editing import set_nodes
from onnx_partition.model.walk import attribute
from onnx_partition.verify.noise import NoiseNodes

_BILINEAR = ("Conv", "ConvTranspose", "Gemm", "MatMul")
PRODUCTS = (*_BILINEAR, "Attention", "Einsum", "GRU", "LSTM", "RNN")
_ROUNDING = 2.1e-4
"""The root mean square of the relative error of rounding to float16."""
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
    added = NoiseNodes(proto, "#rounding")
    nodes, op = added.nodes, added.op
    widened: dict[str, str] = {}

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

    def with_noise(node: NodeProto, result: str, terms: int, seed: int) -> str:
        square = op("Mul", result, result)
        spread = op("Sqrt", op("Sum", square, square, squares(node) if node.op_type in _BILINEAR else square))
        noise = added.normal_like(result, _ROUNDING * math.sqrt(terms / 6), seed)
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
