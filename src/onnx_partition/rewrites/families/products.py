"""Matrix products in the forms that a provider does not fail on."""

from onnx import NodeProto

from onnx_partition.model.walk import attribute
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.nodes import input_at, require
from onnx_partition.rewrites.rule import HAZARD, rewrite

_MOST_AXES = 4


@rewrite("merge-batches", "MatMul", ("high-rank",))
def merge_batches(g: Builder, node: NodeProto) -> str:
    """Merges the first axes of a MatMul that has more than four, and parts them again in the result."""
    rank = max(map(g.rank, node.input))
    require(rank > _MOST_AXES and min(map(g.rank, node.input)) > 1)
    count = rank - _MOST_AXES + 1
    wide = [name for name in node.input if g.rank(name) >= _MOST_AXES]
    whole = [_with_rank(g, name, rank) for name in wide]
    batches = [_broadcast_dim(g, whole, axis) for axis in range(count)]
    alike = len({g.shape(name)[:count] for name in whole}) == 1 and None not in g.shape(whole[0])[:count]
    merged = {}
    for name, x in zip(wide, whole, strict=True):
        single = set(g.shape(x)[:count]) == {1}
        rest = [g.dim(x, axis) for axis in range(count, rank)]
        if len(whole) > 1 and not (single or alike):
            # The kernel broadcasts 1 to 0 only for a lone matrix, which this may no longer be.
            sizes = [g.shape(each)[count] for each in whole]
            if not all(isinstance(size, int) and size > 0 for size in sizes):
                rest[0] = _broadcast_dim(g, whole, count)
            x = g.op("Expand", x, g.join(*batches, rest[0], 1, 1))
        merged[name] = g.reshape(x, 1 if single else g.product(batches), *rest)
    product = g.op("MatMul", *(merged.get(name, name) for name in node.input))
    return g.reshape(product, *batches, *(g.dim(product, axis) for axis in range(1, _MOST_AXES)))


def _with_rank(g: Builder, name: str, rank: int) -> str:
    missing = list(range(rank - g.rank(name)))
    return g.op("Unsqueeze", name, missing) if missing else name


def _broadcast_dim(g: Builder, names: list[str], axis: int) -> int | str:
    deciding = [name for name in names if g.shape(name)[axis] != 1] or names
    sizes = [g.shape(name)[axis] for name in deciding]
    if fixed := [size for size in sizes if isinstance(size, int)]:
        return fixed[0]
    dims = [g.dim(name, axis) for name in deciding]
    if len(dims) == 1 or (sizes[0] is not None and sizes[0] == sizes[1]):
        return dims[0]
    return g.op("Where", g.op("Equal", dims[0], 1), dims[1], dims[0])


@rewrite(
    "vector-product", "MatMul MatMulInteger QLinearMatMul", ("fused-vector", "high-rank", "vector-product")
)
def vector_product(g: Builder, node: NodeProto) -> str:
    """A product with a vector, as a product with a matrix of one column."""
    inputs, right = list(node.input), 3 if node.op_type == "QLinearMatMul" else 1
    require(g.rank(inputs[right]) == 1)
    inputs[right] = g.op("Unsqueeze", inputs[right], [1])
    return g.op("Squeeze", g.again(node, inputs)[0], [g.rank(inputs[0]) - 1])


@rewrite("separate-bias", "com.microsoft:MatMulNBits", ("fused-bias", "quantized-bias"))
def separate_bias(g: Builder, node: NodeProto) -> str:
    """Adds the bias of MatMulNBits in an Add of its own."""
    require(input_at(node, 5))
    (product,) = g.again(node, node.input[:5])
    g.declare(product, g.type(node.output[0]))
    return g.op("Add", product, node.input[5])


@rewrite("flatten-matmul", "MatMulInteger", (HAZARD,), suggested=False)
def flatten_matmul(g: Builder, node: NodeProto) -> str:
    """Reshapes the input of MatMulInteger to a matrix where its rank is unknown, and the result back."""
    x, weights = node.input[:2]
    require(g.type(x).rank is None and g.rank(weights) == 2)
    require(all(g.type(zero).elements == 1 for zero in node.input[2:3] if zero))
    depth, width = g.sizes(weights)
    product = g.op("MatMulInteger", g.reshape(x, -1, depth), *node.input[1:])
    return g.reshape_to(product, g.join(g.slice(g.op("Shape", x), 0, 0, -1), width))


@rewrite("gemm", "Gemm", ("attribute",), suggested=False)
def gemm(g: Builder, node: NodeProto) -> str:
    """Gemm with an alpha or a beta, as MatMul, Mul and Add."""
    alpha, beta, bias = attribute(node, "alpha", 1), attribute(node, "beta", 1), input_at(node, 2)
    require((alpha, beta) != (1, 1) and g.element(node.input[0]) == "float")
    orders = ([1, 0] if attribute(node, flag) else [0, 1] for flag in ("transA", "transB"))
    factors = map(g.transpose, node.input, orders)
    product = g.op("Mul", g.op("MatMul", *factors), alpha)
    return g.op("Add", product, g.op("Mul", bias, beta)) if bias and beta else product
