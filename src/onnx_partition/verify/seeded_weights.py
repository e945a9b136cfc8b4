"""Random weights for a model that was published without its own, such as those in the onnx package."""

import math
import zlib
from collections.abc import Collection
from copy import deepcopy

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, numpy_helper

from onnx_partition.model.walk import attribute
from onnx_partition.model.weights import tensor_array

_MOST_ELEMENTS = 2**28


def filled_weights(proto: ModelProto) -> dict[str, list[int]]:
    """The shape of each float weight that a ConstantOfShape fills with one value; none if they are huge."""
    stated = {tensor.name: tensor for tensor in proto.graph.initializer}
    shapes = {
        node.output[0]: tensor_array(stated[node.input[0]]).tolist()
        for node in proto.graph.node
        if _fills_floats(node) and node.input[0] in stated
    }
    return shapes if sum(map(math.prod, shapes.values())) <= _MOST_ELEMENTS else {}


def with_seeded_weights(proto: ModelProto, names: Collection[str]) -> ModelProto:
    """A copy in which these filled weights hold numbers that depend on their names alone."""
    shapes, seeded = filled_weights(proto), deepcopy(proto)
    for node in seeded.graph.node:
        if _fills_floats(node) and (name := node.output[0]) in names:
            random, shape = np.random.default_rng(zlib.crc32(name.encode())), shapes[name]
            # Vectors may be variances. Matrices are scaled so that signals neither die out nor explode.
            fan_in = math.prod(shape[1:])
            values = random.normal(0, fan_in**-0.5, shape) if fan_in > 1 else random.uniform(0.5, 1, shape)
            node.op_type = "Constant"
            del node.input[:], node.attribute[:]
            node.attribute.add(
                name="value", type="TENSOR", t=numpy_helper.from_array(values.astype(np.float32))
            )
    return seeded


def _fills_floats(node: NodeProto) -> bool:
    if node.op_type != "ConstantOfShape":
        return False
    value = attribute(node, "value")
    return value is not None and value.data_type == TensorProto.FLOAT
