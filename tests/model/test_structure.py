import pytest
from onnx import AttributeProto, helper

from onnx_partition.errors import InputError
from onnx_partition.model.io.files import read_model
from onnx_partition.model.limits import MAX_CALL_DEPTH, MAX_DEPTH
from onnx_partition.model.sizes import measure
from tests.model.running import parse, session

FUNCTION = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'


def with_functions(*bodies):
    functions = "".join(f"{FUNCTION} F{i} (a) => (b) {{ {body} }}\n" for i, body in enumerate(bodies))
    return parse(f"g (float[2] x) => (float[2] y) {{ y = local.F0(x) }}\n{functions}")


def nested_loops(depth):
    body = "y0 = Concat<axis=0>(v0, v0)"
    for level in range(depth):
        signature = f"(int64 i{level}, bool c{level}, float[] v{level}) => (bool c{level}, float[] y{level})"
        body = f"y{level + 1} = Loop(n, , v{level + 1}) <body = l {signature} {{ {body} }}>"
    return parse(f"g (int64 n, float[2] v{depth}) => (float[] y{depth}) {{ {body} }}")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Neg(a) a = Add(x, b) b = Relu(a)", "cycle: '[ab]' is computed from itself"),
        ("y = Add(x, y)", "cycle: 'y'"),
        ("y = If(x) <then_branch = t () => (float[] r) { r = Neg(y) }>", "cycle: 'y'"),
        ("y = Add(x, ghost)", "'ghost' is read, but no node"),
        ("y = If(x) <then_branch = t () => (float[] r) { r = Neg(ghost) }>", "'ghost' is read"),
        ("z = Neg(x)", "'y' is read"),
        ("y = Neg(x) y = Abs(x)", "two values are called 'y'"),
        ("y = com.microsoft.EPContext(x)", "precompiled EPContext model.*compiled from"),
        ("y = Elu<alpha: float = @a>(x)", "outside any function"),
    ],
)
def test_a_graph_that_cannot_run_is_refused(body, message):
    with pytest.raises(InputError, match=message):
        read_model(parse(f"g (float[2] x) => (float[2] y) {{ {body} }}"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x)", "the Add node that makes 'y' has too few inputs: 1 of 2"),
        ("[n] y = Neg(x, x)", "the Neg node 'n' has too many inputs"),
        ("y, z = Neg(x)", "too many outputs"),
        ("y = Clip(, x)", "lacks input 0"),
        ("y = Concat(x, x)", "lacks the attribute 'axis'"),
        ("y = Concat<axis=0.5>(x, x)", "'axis' that is not of the type INT"),
    ],
)
def test_a_node_that_onnx_runtime_rejects_for_its_form_is_refused(body, message):
    model = parse(f"g (float[2] x) => (float[2] y) {{ {body} }}")
    with pytest.raises(InputError, match=message):
        read_model(model)
    with pytest.raises(Exception, match="INVALID_GRAPH"):
        session(model)


def test_an_opset_of_the_future_may_have_other_forms():
    assert read_model(parse("g (float[2] x) => (float[2] y) { y = Neg(x, x) }", opset=999))


def test_slips_are_read_and_left_as_they_are():
    model = parse("g (float[2] x) => (float[2] y, float[2] x) <int64[9] a> { [n] y = Neg(a) [n] a = Abs(x) }")
    assert read_model(model).proto == model


def test_recursive_functions():
    with pytest.raises(InputError, match="'F0' calls itself"):
        read_model(with_functions("b = local.F1(a)", "b = local.F0(a)"))


def test_functions_that_double_at_every_level():
    bodies = [f"t = local.F{i}(a) b = local.F{i}(t)" for i in range(1, 40)]
    with pytest.raises(InputError, match="expand to more than 1,000,000 nodes"):
        read_model(with_functions(*bodies, "b = Neg(a)"))


def test_a_passed_graph_counts_once_for_each_use():
    model = with_functions(*(f"b = local.F{i}(a)" for i in range(1, 13)), "b = If(a)")
    for function in model.functions[1:]:
        node = function.node[0]
        uses = [
            helper.make_attribute_ref(name, AttributeProto.GRAPH) for name in ("then_branch", "else_branch")
        ]
        node.attribute.extend(uses)
        function.node.add(op_type=node.op_type, domain=node.domain, input=["a"], output=["c"], attribute=uses)
    passed = parse("t () => (float[] r) { r = Neg(a) }").graph
    model.functions[0].node[0].attribute.append(helper.make_attribute("then_branch", passed))
    with pytest.raises(InputError, match="expand to more than"):
        read_model(model)


def test_calls_are_read_up_to_their_limit():
    def chain(depth):
        return with_functions(*(f"b = local.F{i}(a)" for i in range(1, depth)), "b = Neg(a)")

    assert measure(read_model(chain(MAX_CALL_DEPTH)).proto).exact["y"].shape == (2,)
    for depth in (MAX_CALL_DEPTH + 1, 2000):
        with pytest.raises(InputError, match="more than 64 deep"):
            read_model(chain(depth))


def test_nesting_is_read_up_to_its_limit():
    assert measure(read_model(nested_loops(MAX_DEPTH)).proto).exact["y0"].name == "float"
    with pytest.raises(InputError, match="nested more than 16 deep"):
        read_model(nested_loops(MAX_DEPTH + 1))
