"""Operators of other domains, as standard ones."""

from onnx import NodeProto

from onnx_partition.model.walk import attribute
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.families.normalization import rms_normalized
from onnx_partition.rewrites.nodes import attributes, input_at, require
from onnx_partition.rewrites.rule import REFUSED, TYPE_REFUSED, in_float32, microsoft, rewrite


@rewrite("standard-operator", microsoft("GridSample GatherND"))
def standard_operator(g: Builder, node: NodeProto) -> str:
    """Microsoft's GridSample and GatherND, as the standard operators."""
    if node.op_type == "GatherND":
        return g.op("GatherND", node.input[0], g.cast(node.input[1], "int64"))
    mode = attribute(node, "mode", "bilinear").removeprefix("bi")
    return g.op("GridSample", *node.input, mode=mode, **attributes(node, "mode"))


@rewrite("unfuse-activation", microsoft("FusedConv FusedGemm"), REFUSED + TYPE_REFUSED)
def unfuse_activation(g: Builder, node: NodeProto) -> str:
    """FusedConv and FusedGemm as Conv or Gemm, and the activation."""
    activation = attribute(node, "activation")
    require(activation in (None, "Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "Clip"))
    own = {name: entry for name, entry in attributes(node).items() if not name.startswith("activation")}
    result = g.op(node.op_type.removeprefix("Fused"), *node.input[:3], **own)
    result = g.plus(result, input_at(node, 3))
    stated = [attribute(node, f"activation_{name}") for name in ("alpha", "beta")]
    parameters = attribute(node, "activation_params", stated)
    if activation == "Clip":
        return g.op("Clip", result, *parameters)
    settings = dict(zip(("alpha", "beta"), parameters, strict=False))
    return g.op(activation, result, **settings) if activation else result


@rewrite("unfuse-matmul", microsoft("FusedMatMul TransposeMatMul"))
def unfuse_matmul(g: Builder, node: NodeProto) -> str:
    """FusedMatMul as Transpose, MatMul and Mul."""
    operands, alpha = [], attribute(node, "alpha", 1.0)
    for name, side in zip(node.input, "AB", strict=True):
        order = list(range(g.rank(name)))
        if attribute(node, f"transBatch{side}"):
            order = [*order[1:-1], 0, order[-1]]
        if attribute(node, f"trans{side}"):
            order[-2:] = order[-2:][::-1]
        operands.append(g.transpose(name, order))
    if alpha == 1:
        return g.op("MatMul", *operands)
    # The product may fit in float16 only once it is scaled.
    return g.cast(g.op("Mul", g.op("MatMul", *map(g.widened, operands)), alpha), g.element(node.input[0]))


@rewrite("skip-norm", microsoft("SkipLayerNormalization SkipSimplifiedLayerNormalization"))
@in_float32
def skip_norm(g: Builder, node: NodeProto) -> list[str]:
    """SkipLayerNormalization and its simplified form, as sums and a normalisation."""
    simplified, epsilon = "Simplified" in node.op_type, attribute(node, "epsilon", 1e-12)
    total = g.plus(g.op("Add", node.input[0], node.input[1]), input_at(node, 3 if simplified else 4))
    if simplified:
        result = rms_normalized(g, node, total, node.input[2], epsilon)
    else:
        result = g.op("LayerNormalization", total, node.input[2], input_at(node, 3), epsilon=epsilon)
    return [result, "", "", total]


@rewrite("ml-arithmetic", "ai.onnx.ml:Scaler ai.onnx.ml:LinearRegressor ai.onnx.ml:Binarizer")
def ml_arithmetic(g: Builder, node: NodeProto) -> str:
    """Scaler, LinearRegressor and Binarizer of ai.onnx.ml, as tensor arithmetic."""
    x = node.input[0]
    require(g.element(x) == "float")
    if node.op_type == "Binarizer":
        return g.cast(g.op("Greater", x, attribute(node, "threshold", 0.0)), "float")
    if node.op_type == "Scaler":
        # The kernel takes the second axis for the features, wherever they lie.
        require(len(attribute(node, "scale", [1])) == 1 or g.rank(x) <= 2)
        return g.op("Mul", g.op("Sub", x, attribute(node, "offset", 0)), attribute(node, "scale", 1))
    require(attribute(node, "post_transform", "NONE") == "NONE" and g.rank(x) == 2)
    targets, intercepts = attribute(node, "targets", 1), attribute(node, "intercepts", [])
    weights = g.reshape(g.constant(attribute(node, "coefficients"), "float"), targets, -1)
    return g.op("Gemm", x, weights, intercepts if len(intercepts) == targets else None, transB=1)
