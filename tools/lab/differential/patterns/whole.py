"""Models for the rewrites that change a whole model."""

from copy import deepcopy

import onnx

from tools.lab.differential.drawing import const
from tools.lab.differential.patterns import case


@case("repair")
def duplicate_names(d):
    drawn = d.graph("a = Tanh(x) y = Add(a, x)", x=d.floats(*d.shape(1)))
    drawn.sound = deepcopy(drawn.model)
    for node in drawn.model.graph.node:
        node.name = "twin"
    return drawn


@case("remove-unused")
def dead_nodes(d):
    dead = d.one("a = Det(x) b = Exp(a) c = Tanh(b)", "a = Sign(x) b = Det(a) c = Neg(b)")
    return d.graph(f"{dead} y = Relu(x)", free=(0,), x=d.floats(2, 3, 3))


@case("state-ranks")
def lost_rank(d):
    """ONNX's inference loses the rank of a Reshape to a computed shape."""
    text = """s = Shape(x) h = Slice(s, zero, end) t = Concat<axis=0>(h, rest) r = Reshape(x, t)
        m = MatMulInteger(r, w) f = Cast<to=1>(m) y = Mul(f, scale)"""
    constants = {"zero": const([0]), "end": const([1]), "rest": const([-1, 4]), "scale": const(0.5)}
    x, weights = d.integers(0, 9, 2, 3, 4, dtype="uint8"), const(d.integers(0, 9, 4, 3), "uint8")
    return d.graph(text, d.one(11, 12), free=(0, 1), x=x, w=weights, **constants)


@case("inline-functions")
def local_function(d):
    drawn = d.graph("a = local.Block(x) y = local.Block(a)", x=d.awkward(*d.shape(1)))
    body = f"Block(p) => (q) {{ a = Neg(p) b = {d.one('Sign', 'Round', 'Softplus')}(a) q = Neg(b) }}"
    drawn.model.functions.append(
        onnx.parser.parse_function(f'<domain: "local", opset_import: ["" : 18]> {body}')
    )
    drawn.model.opset_import.add(domain="local", version=1)
    return drawn


@case("viable-branch")
def squeeze_of_a_free_size(d):
    """As PyTorch exports it. Only the squeezed tensor has the rank that the Conv takes."""
    text = """s = Shape(x) n = Gather(s, last) c = Equal(n, one)
        v = If(c) <then_branch = t () => (a) { a = Squeeze(x, axes) },
            else_branch = e () => (b) { b = Identity(x) }>
        k = Conv(v, w) y = Tanh(k)"""
    constants = {"last": const(-1), "one": const(1), "axes": const([-1]), "w": const(d.floats(2, 2, 2))}
    return d.graph(text, 16, free=(0, 2, 3), x=d.floats(1, 2, 4, 1), **constants)
