"""Small models that strain a report."""

from pathlib import Path

import onnx
from onnx import TensorProto, helper

ROOT = Path(__file__).parents[2]
HOSTILE = "\x1b[2J</script><img src=x onerror=alert(1)>|`[a](http://a.invalid) @you **b**\n\u202e" + "模" * 50


def case(name):
    return ROOT / "testmodels" / f"{name}.onnxtxt"


CONV21, CONV22 = case("conv_opset21"), case("conv_opset22")


def chain(path, op_types, name):
    """One node after another, at opset 22; `name` gives the n-th tensor's and node's."""
    nodes = [helper.make_node(op, [name(n)], [name(n + 1)], name=name(n)) for n, op in enumerate(op_types)]
    first, last = (helper.make_tensor_value_info(name(n), TensorProto.FLOAT, [2, 4]) for n in (0, len(nodes)))
    graph = helper.make_graph(nodes, "chain", [first], [last])
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 22)]), path)
    return path


def hostile(folder):
    return chain(folder / "hostile.onnx", ["Neg", "Gelu", "Exp"], lambda n: f"{HOSTILE}{n}")


def many_causes(folder, repeats=1):
    """Opset 22 revised these operators, and DirectML has none of the new versions."""
    revised = [
        "Sin",
        "Cos",
        "Tan",
        "Asin",
        "Acos",
        "Atan",
        "Sinh",
        "Cosh",
        "Asinh",
        "Acosh",
        "Atanh",
        "Round",
    ]
    op_types = [op for fallen in revised * repeats for op in ("Neg", fallen)]
    return chain(folder / "many.onnx", op_types, lambda n: f"/encoder/{'block.0/' * 9}tensor_{n}")


def wrong_numbers(folder):
    """On WebGPU, a wrong Conv beside a float64 Sin that only a lossy rewrite cures."""
    path = folder / "wrong.onnxtxt"
    path.write_text("""<ir_version: 10, opset_import: ["" : 18]>
        g (float[1,6,5,5] x, float[4,6,3,3] w, float[4] z) => (float[1,4,3,3] y, float[4] f)
        { y = Conv(x, w) d = Cast <to = 11> (z) e = Sin(d) f = Cast <to = 1> (e) }""")
    return path
