"""Einsum of any number of operands, contracted from left to right."""

from onnx import NodeProto

from onnx_partition.model.walk import attribute
from onnx_partition.rewrites.builder import Builder
from onnx_partition.rewrites.nodes import require
from onnx_partition.rewrites.rule import REFUSED, TYPE_REFUSED, rewrite

Term = tuple[str, str]
"""A tensor, and a label for each of its axes."""


@rewrite("einsum", "Einsum", REFUSED + TYPE_REFUSED)
def einsum(g: Builder, node: NodeProto) -> str:
    """Einsum as Transpose, MatMul and ReduceSum."""
    terms, output = _parse(g, node)
    require(all(len(set(labels)) == len(labels) for _, labels in terms))
    # A partial result can overflow float16 where the whole does not.
    labels = "".join(own for _, own in terms)
    if len(terms) > 2 or (len(terms) == 2 and any(labels.count(c) == 1 and c not in output for c in labels)):
        terms = [(g.widened(name), own) for name, own in terms]
    result = terms[0]
    for index, term in enumerate(terms[1:], 2):
        later = output + "".join(labels for _, labels in terms[index:])
        left = _summed(g, result, later + term[1])
        result = _contract(g, left, _summed(g, term, later + left[1]), later)
    return g.cast(_arranged(g, _summed(g, result, output), output), g.element(node.input[0]))


def _parse(g: Builder, node: NodeProto) -> tuple[list[Term], str]:
    """Gives the axes under an ellipsis digits for labels, counted from the right."""
    operands, arrow, output = attribute(node, "equation").replace(" ", "").partition("->")
    terms, most = [], ""
    for name, labels in zip(node.input, operands.split(","), strict=True):
        hidden = g.rank(name) - len(labels) + 3 if "..." in labels else 0
        require(0 <= hidden <= 10)
        digits = "0123456789"[:hidden][::-1]
        most = max(most, digits, key=len)
        terms.append((name, labels.replace("...", digits)))
    if not arrow:
        # Releases differ on whether capitals come first.
        require(operands in (operands.lower(), operands.upper()))
        output = "..." + "".join(sorted(c for c in operands if c.isalpha() and operands.count(c) == 1))
    return terms, output.replace("...", most)


def _summed(g: Builder, term: Term, wanted: str) -> Term:
    name, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in wanted]
    kept = "".join(label for label in labels if label in wanted)
    return (g.op("ReduceSum", name, axes, keepdims=0) if axes else name), kept


def _arranged(g: Builder, term: Term, order: str) -> str:
    """The tensor with its axes in this order, and an axis of size 1 for each label that it lacks."""
    name, labels = term
    name = g.transpose(name, [labels.index(label) for label in order if label in labels])
    missing = [axis for axis, label in enumerate(order) if label not in labels]
    return g.op("Unsqueeze", name, missing) if missing else name


def _contract(g: Builder, left: Term, right: Term, later: str) -> Term:
    batch = "".join(label for label in left[1] if label in right[1] and label in later)
    inner = "".join(label for label in left[1] if label in right[1] and label not in later)
    rows = "".join(label for label in left[1] if label not in right[1])
    columns = "".join(label for label in right[1] if label not in left[1])
    labels = batch + rows + columns
    if not inner:
        return g.op("Mul", _arranged(g, left, labels), _arranged(g, right, labels)), labels
    left, right = _stretched(g, left, right, inner), _stretched(g, right, left, inner)
    a, b = _arranged(g, left, batch + rows + inner), _arranged(g, right, batch + inner + columns)
    product = g.op("MatMul", _matrices(g, a, len(batch), len(rows)), _matrices(g, b, len(batch), len(inner)))
    if len(rows) == len(columns) == 1:
        return product, labels
    dims = [g.dim(product, axis) for axis in range(len(batch))]
    dims += [g.dim(a, len(batch) + axis) for axis in range(len(rows))]
    dims += [g.dim(b, len(batch + inner) + axis) for axis in range(len(columns))]
    return g.reshape(product, *dims), labels


def _stretched(g: Builder, term: Term, other: Term, inner: str) -> Term:
    """Einsum broadcasts an axis that it sums over, and MatMul does not."""
    name, labels = term
    dims: list[int | str] = []
    for axis, label in enumerate(labels):
        size = g.shape(name)[axis]
        may_stretch = label in inner and (size == 1 or not isinstance(size, int))
        if may_stretch and not g.same_size(name, axis, other[0], other[1].index(label)):
            dims.append(g.dim(other[0], other[1].index(label)))
        else:
            dims.append(1)
    if all(dim == 1 for dim in dims):
        return term
    return g.op("Expand", name, g.join(*dims)), labels


def _matrices(g: Builder, name: str, batch: int, rows: int) -> str:
    if rows == 1 and g.rank(name) == batch + 2:
        return name
    dims = g.dims(name)
    return g.reshape(
        name, *dims[:batch], g.product(dims[batch : batch + rows]), g.product(dims[batch + rows :])
    )
