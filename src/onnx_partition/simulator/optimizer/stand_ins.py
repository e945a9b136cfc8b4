"""Keeps large weights from the optimiser, whose choices depend on their shapes and not on their values.

Each points at one shared file of zeros. What would fold from large weights alone becomes such a weight too,
so that gigabytes are neither read nor computed.
"""

from collections import ChainMap

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from onnx_partition.model.schemas import find_schema
from onnx_partition.model.types import ValueType
from onnx_partition.model.walk import opsets, subgraphs
from onnx_partition.model.weights import Extent, all_tensors, embed, extent_of, is_deferred, point_at

_FOLD_BYTES = 1 << 16
# Indices and masks can decide a shape, so their values are kept.
_REAL_TYPES = (TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL)
_REAL_BYTES = 1 << 20
_MOVES = frozenset({
    "Cast", "Concat", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose",
    "Unsqueeze",
})  # fmt: skip
# The CPU has no float16 kernel for these, and the optimiser folds only what the CPU can run.
_FLOAT_ARITHMETIC = frozenset(["Add", "Div", "MatMul", "Mul", "Neg", "Sub"])


def hide_weights(proto: ModelProto, zeros: str, fold: bool) -> int:
    """Points large weights at the file `zeros`, and returns the length that it needs."""
    if fold:
        _fold_large(proto.graph, ChainMap(), opsets(proto).get("", 1))
    longest = 1
    for tensor in filter(is_deferred, all_tensors(proto)):
        extent = extent_of(tensor)
        if tensor.data_type in _REAL_TYPES and extent.length <= _REAL_BYTES and extent.path:
            embed(tensor, extent.read())
        else:
            point_at(tensor, Extent(zeros, 0, extent.length))
            longest = max(longest, extent.length)
    return longest


def _fold_large(graph: GraphProto, outer: ChainMap[str, TensorProto], opset: int) -> None:
    fed, outputs = {value.name for value in graph.input}, {value.name for value in graph.output}
    constants = outer.new_child(
        {tensor.name: tensor for tensor in graph.initializer if tensor.name not in fed}
    )
    gone = []
    for index, node in enumerate(graph.node):
        for _, nested in subgraphs(node):
            _fold_large(nested, constants, opset)
        if node.domain or not node.output:
            continue
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            constants[node.output[0]] = node.attribute[0].t
        elif outputs.isdisjoint(node.output) and (results := _folded(node, constants, opset)):
            graph.initializer.extend(results)
            constants.update((tensor.name, tensor) for tensor in results)
            gone.append(index)
    for index in reversed(gone):
        del graph.node[index]


def _folded(node: NodeProto, constants: ChainMap[str, TensorProto], opset: int) -> list[TensorProto]:
    arithmetic = node.op_type in _FLOAT_ARITHMETIC
    if not (arithmetic or node.op_type in _MOVES) or not all(
        name in constants for name in node.input if name
    ):
        return []
    inputs = {name: constants[name] for name in node.input if name}
    if not any(_is_large(tensor) for tensor in inputs.values()):
        return []
    schema = find_schema("", node.op_type, opset)
    if schema is None or (arithmetic and any(t.data_type != TensorProto.FLOAT for t in inputs.values())):
        return []
    types = {name: helper.make_tensor_type_proto(t.data_type, t.dims) for name, t in inputs.items()}
    values = {name: tensor for name, tensor in inputs.items() if not is_deferred(tensor)}
    try:
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, values)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return []
    results = []
    for name in node.output:
        kind = ValueType.from_proto(inferred[name]) if name in inferred else ValueType()
        if not kind.bytes:
            return []
        dims = [dim for dim in kind.shape or () if isinstance(dim, int)]
        results.append(TensorProto(name=name, data_type=inferred[name].tensor_type.elem_type, dims=dims))
        point_at(results[-1], Extent("", 0, kind.bytes))
    return results


def _is_large(tensor: TensorProto) -> bool:
    limit = _REAL_BYTES if tensor.data_type in _REAL_TYPES else _FOLD_BYTES
    return is_deferred(tensor) and extent_of(tensor).length > limit
