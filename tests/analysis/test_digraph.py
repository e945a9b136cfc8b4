"""An analysis as a networkx graph. testmodels/answers has the real placement of the files used here."""

import subprocess
import sys
from pathlib import Path

import networkx
import onnx.parser
import pytest

from onnx_partition import InputError, analyze

MODELS = Path(__file__).parents[2] / "testmodels"


def digraph(graph):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> {graph}')
    return analyze(model, "cpu").to_networkx()


def test_nodes_and_partitions_show_what_is_copied():
    analysis = analyze(MODELS / "conv_opset22.onnxtxt", "dml")
    nodes, partitions = analysis.to_networkx(), analysis.to_networkx("partitions")
    expected = {"provider": "CPUExecutionProvider", "op_type": "Conv", "partition": 1, "index": 1}
    assert nodes.nodes["Conv_1"] == expected
    assert partitions.nodes[1] == {"provider": "CPUExecutionProvider", "graph": (), "nodes": (1,)}
    assert list(partitions.edges) == [(0, 1), (1, 2)]
    for graph in (nodes, partitions):
        assert [edge for _, _, edge in graph.edges(data=True)] == [
            {"tensor": name, "tensors": (name,), "bytes": 512, "copied": True} for name in "ab"
        ]
    with pytest.raises(InputError, match="not of 'stages'"):
        analysis.to_networkx("stages")


def test_each_reader_on_the_far_side_has_a_copied_edge():
    analysis = analyze(MODELS / "shared_copy.onnxtxt", "dml")
    graph = analysis.to_networkx()
    providers = dict(graph.nodes(data="provider"))
    edges = list(graph.edges(data="copied"))
    assert sorted(copied for _, _, copied in edges) == [False] * 3 + [True] * 3
    assert all(copied == (providers[a] != providers[b]) for a, b, copied in edges)


@pytest.mark.parametrize(("size", "total"), [("4", 16), ("N", None)])
def test_the_tensors_between_two_nodes_share_an_edge(size, total):
    graph = digraph(f"""g (float[{size}] x) => (float[?] y)
        {{ [cut] a, b = Split<num_outputs = 2>(x) [join] y = Sum(a, b, a) }}""")
    assert graph.edges["cut", "join"] == {
        "tensor": "a, b",
        "tensors": ("a", "b"),
        "bytes": total,
        "copied": False,
    }


def test_nodes_of_one_name_stay_apart():
    graph = digraph(
        "g (float[2] x) => (float[2] y) { [n] a = Neg(x) [n] b = Exp(a) [n_2] c = Abs(b) y = Sin(c) }"
    )
    assert list(graph.edges) == [("n", "n_3"), ("n_3", "n_2"), ("n_2", "Sin_3")]


def test_a_nested_graph_lies_between_what_it_reads_and_its_holder():
    graph = digraph("""g (bool c, float[2] x) => (float[2] y) { [outer] a = Exp(x) [choose] y = If(c) <
        then_branch = t () => (float[2] q) { [neg] p = Neg(a) [sin] q = Sin(p) },
        else_branch = e () => (float[2] q) { [abs] p = Abs(a) [cos] q = Cos(p) }> }""")
    paths = {" ".join(path[1:-1]) for path in networkx.all_simple_paths(graph, "outer", "choose")}
    assert paths == {"", "neg sin", "abs cos"}


@pytest.mark.parametrize("name", ["branch", "loop"])
@pytest.mark.parametrize("level", ["nodes", "partitions"])
def test_control_flow_makes_no_cycle(name, level):
    graph = analyze(MODELS / f"{name}.onnxtxt", "dml").to_networkx(level)
    assert len(graph) > 1 and networkx.is_directed_acyclic_graph(graph)


def test_a_plain_analysis_does_not_import_networkx():
    code = (
        "import sys, onnx_partition; onnx_partition.analyze(sys.argv[1]); sys.exit('networkx' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, MODELS / "mish.onnxtxt"], check=True)
