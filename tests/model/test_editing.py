import onnx.parser

from onnx_partition.model.editing import Names, keep_only, prune
from onnx_partition.model.walk import all_nodes


def test_pruning_reaches_nested_graphs_and_spares_the_inputs_defaults():
    graph = onnx.parser.parse_graph("""g (bool c, float[1] x, float[1] fed) => (float[1] y)
        <float[1] fed = {1}, float[1] unread = {2}, float[1] w = {3}, float[1] a, float[1] b> {
        a = Neg(x) b = Exp(x)
        y = If(c) <then_branch = t () => (float[1] p) { dead = Abs(b) p = Add(a, w) },
                   else_branch = e () => (float[1] p) { p = Sin(x) }>
        p = Cos(unread) }""")
    assert prune(graph) == {"y", "c", "a", "w", "x"}
    assert [node.op_type for node in all_nodes(graph)] == ["Neg", "If", "Add", "Sin"]
    assert [tensor.name for tensor in graph.initializer] == ["fed", "w"]
    assert [value.name for value in graph.value_info] == ["a"]


def test_the_entries_that_a_caller_holds_stay_in_a_filtered_field():
    graph = onnx.parser.parse_graph("g (float[1] x) => (float[1] y) { a = Neg(x) b = Exp(x) y = Abs(b) }")
    last = graph.node[2]
    keep_only(graph.node, lambda node: node.op_type != "Neg")
    last.name = "held"
    assert [(node.op_type, node.name) for node in graph.node] == [("Exp", ""), ("Abs", "held")]


def test_a_fresh_name_is_neither_a_node_s_nor_a_tensor_s_nor_given_twice():
    names = Names.of(onnx.parser.parse_graph("g (float[1] a) => (float[1] a_3) { [a_2] a_3 = Neg(a) }"))
    assert [names.fresh(name) for name in ("a", "a", "b", "b")] == ["a_4", "a_5", "b", "b_2"]
