"""Small changes to what a model declares or a node lists, where a provider misreads the original."""

from collections.abc import Iterator
from copy import deepcopy

from onnx import NodeProto, TensorShapeProto

from onnx_partition.analysis.analysis import Analysis
from onnx_partition.model.types import Dim
from onnx_partition.model.walk import all_graphs, attribute
from onnx_partition.rewrites.builder import Builder, target_of
from onnx_partition.rewrites.elements import FLOATS
from onnx_partition.rewrites.graph import SourceGraph
from onnx_partition.rewrites.nodes import input_at, padded_inputs, require
from onnx_partition.rewrites.opsets import pooling
from onnx_partition.rewrites.rule import Edit, model_rewrite, rewrite

_FIRST_WITH_ROI = 11


@model_rewrite("free-sizes", ("stale-size",))
def free_sizes(graph: SourceGraph, analysis: Analysis) -> Iterator[Edit]:
    """Frees the declared sizes of outputs and inner tensors that need not hold, and corrects their ranks."""
    proto, count = deepcopy(graph.proto), 0
    for inner in all_graphs(proto.graph):
        for value in (*inner.output, *inner.value_info):
            real = graph.facts.type(value.name).shape
            states_shape = value.type.tensor_type.HasField("shape")
            if states_shape and real is not None and value.name in graph.producers:
                count += _correct(value.type.tensor_type.shape, real)
    if count:
        yield Edit(proto, notes={"free-sizes": f"{count} corrected"})


def _correct(declared: TensorShapeProto, real: tuple[Dim, ...]) -> bool:
    """Whether anything had to change. A size of which nothing is known stays as it is declared."""
    if len(declared.dim) != len(real):
        del declared.dim[:]
        for size in real:
            declared.dim.add(dim_value=size if isinstance(size, int) else None)
        return True
    pairs = zip(declared.dim, real, strict=True)
    stale = [dim for dim, size in pairs if dim.HasField("dim_value") and size not in (None, dim.dim_value)]
    for dim in stale:
        dim.ClearField("dim_value")
    return bool(stale)


@rewrite(
    "ceil-mode",
    "AveragePool LpPool MaxPool com.microsoft:QLinearAveragePool",
    ("pool-last-window", "ceil-mode"),
)
def ceil_mode(g: Builder, node: NodeProto) -> list[str]:
    """A pool that rounds its size up, as one that rounds down and has more padding."""
    require(attribute(node, "ceil_mode"))
    require(not node.domain or not (attribute(node, "count_include_pad") or attribute(node, "channels_last")))
    return pooling.without_ceil_mode(g, node)


@rewrite("cast-as-comparison", "Cast", ("cast-to-bool",))
def cast_as_comparison(g: Builder, node: NodeProto) -> str:
    """A Cast of floats to booleans, as a comparison with zero."""
    require(target_of(node) == "bool" and g.element(node.input[0]) in FLOATS)
    return g.op("Not", g.op("Equal", node.input[0], 0))


@rewrite("omitted-inputs", codes=("omitted-input",))
def omitted_inputs(g: Builder, node: NodeProto) -> list[str]:
    """Drops the empty names at the end of a node's inputs, and writes out a zero point that is skipped."""
    inputs = list(node.input)
    if node.op_type in ("ConvInteger", "MatMulInteger") and input_at(node, 3) and not inputs[2]:
        inputs[2] = g.constant(0, g.element(inputs[0]))
    require(inputs and (inputs != list(node.input) or not inputs[-1]))
    return g.again(node, inputs)


@rewrite("merge-channels", "Resize", ("resize-rank",))
def merge_channels(g: Builder, node: NodeProto) -> str:
    """Merges the batch and the channels of a Resize that leaves both as they are, and parts them again."""
    x, result, inputs = node.input[0], node.output[0], padded_inputs(node, 4)
    crops = attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    require(g.rank(x) > 4 and not crops and attribute(node, "axes") is None)
    scales = g.value(inputs[1 if g.opset < _FIRST_WITH_ROI else 2])
    is_unscaled = scales is not None and scales.tolist()[:2] == [1, 1]
    require(is_unscaled or (inputs[3] and all(g.same_size(x, axis, result, axis) for axis in (0, 1))))
    batch, channels, *spatial = g.dims(x)
    count = g.product([batch, channels])
    inputs[0] = g.reshape(x, count, 1, *spatial)
    inputs[3] = inputs[3] and g.join(count, 1, g.slice(inputs[3], 0, 2))
    (merged,) = g.again(node, inputs)
    return g.reshape(merged, batch, channels, *(g.dim(merged, axis) for axis in range(2, g.rank(x))))


@rewrite("bias-first", "com.microsoft:SkipSimplifiedLayerNormalization", ("skip-bias",))
def bias_first(g: Builder, node: NodeProto) -> list[str]:
    """Adds the bias of SkipSimplifiedLayerNormalization to its input, in an Add of its own."""
    require(input_at(node, 3))
    return g.again(node, [g.op("Add", node.input[0], node.input[3]), *node.input[1:3]])


@rewrite("clip-limit", "Range", ("backward-range",))
def clip_limit(g: Builder, node: NodeProto) -> list[str]:
    """Keeps the limit of a Range from lying behind its start."""
    start, limit, step = node.input
    return g.again(node, [start, g.op("Max" if g.known(step) > 0 else "Min", limit, start), step])


@rewrite("square-as-product", "ReduceMean", ("short-norm",))
def square_as_product(g: Builder, node: NodeProto) -> list[str]:
    """Squares the input of a mean with a Mul, so that it is not fused into a norm."""
    x, exponent = power.input if (power := g.producer(node.input[0], "Pow")) else ("", "")
    require(x and g.known(exponent).tolist() == 2)
    return g.again(node, [g.op("Mul", x, x), *node.input[1:]])
