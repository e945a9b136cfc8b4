import io
import json
import re
from pathlib import Path

import jsonschema
import networkx
import onnx
import pytest

from onnx_partition.cli.main import main
from onnx_partition.report.analyze import SCREEN
from onnx_partition.support.wording import columns
from tests.report.models import CONV22, ROOT, case, hostile, many_causes

SCHEMA = json.loads((ROOT / "docs/report.schema.json").read_text())


@pytest.fixture
def analyze(capsys):
    def run(*arguments, status=0):
        assert main(["analyze", *map(str, arguments)]) == status
        out, err = capsys.readouterr()
        return out or err

    return run


def words(text):
    return " ".join(text.split())


def closed(schema):
    """The schema lets later releases add keys; this one holds today's report to the documented ones."""
    if not isinstance(schema, dict):
        return schema
    return {key: closed(value) for key, value in schema.items()} | (
        {"additionalProperties": False} if "required" in schema else {}
    )


@pytest.mark.parametrize("providers", ["dml", "openvino:gpu", "cpu"])
@pytest.mark.parametrize(
    "name", ["conv_opset22", "loop", "detector_tail", "reshape_allowzero", "shape_chain"]
)
def test_the_json_report_follows_its_schema(analyze, name, providers):
    report = json.loads(analyze(case(name), "-p", providers, "--json"))
    jsonschema.Draft202012Validator(closed(SCHEMA)).validate(report)
    assert report["summary"]["nodes"] == sum(row["nodes"] for row in report["summary"]["providers"])


def test_the_report_leads_with_the_verdict_and_ends_with_the_cure(analyze):
    text = analyze(CONV22, "-p", "dml")
    assert text.startswith("conv_opset22.onnxtxt on DirectML 1.24\nMostly on the CPU. 1 node")
    assert "Copies: 2 (1.0 kB), not counting 1 feed (512 B) and 1 fetch (512 B)" in text
    assert "512 B to CPU copy node a float[1,2,8,8]" in words(text)
    assert re.search(
        r"warning\[version\]: 1 Conv on CPU: .*\n +at: Conv_1\n.*\n +help: lower the opset", text
    )
    assert re.search(r"Estimate \(discrete-gpu\): [\d.]+ to [\d.]+ ms; CPU alone", text)


def test_with_no_providers_each_gets_a_row(analyze):
    lines = analyze(CONV22).splitlines()
    assert [line.split(" 1.")[0] for line in lines[1:5]] == ["DirectML", "OpenVINO GPU", "CUDA", "WebGPU"]
    assert "conv_opset22.onnxtxt on DirectML 1.24" in lines


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("conv_opset21", "-p dml", "No fallback. DirectML runs everything"),
        ("conv_opset22", "-p dml", "Try `partition rewrite`: it may cure this. As it stands, stay on"),
        ("conv_opset22", "-p dml", "(rewrite: opset)"),
        ("branch", "-p dml", "Makes copies."),
        ("gelu20", "-p cpu,dml", "DirectML gets no node: the CPU is listed before it."),
        ("gelu20", "-p dml --ort 1.21", "optimised the graph, not 1.21."),
        ("gelu20", "-p openvino-plugin:gpu", "OpenVINO plugin GPU were never checked"),
        ("reshape_allowzero", "-p dml", "Fails to load. Creating the session will fail on 1 Reshape node."),
        ("loop", "-p dml", "to GPU, per iteration"),
        ("shape_chain", "-p dml", "of shape arithmetic on the CPU: no copy, no harm"),
        ("shape_chain", "-p dml", "to see the sizes, add --dim N=<n> --dim M=<n>"),
        ("shape_chain", "-p dml --dim N=2", "with the sizes fixed in the model"),
        ("detector_tail", "-p dml", "the unknown sizes depend on the data"),
        ("gelu20", "-p dml --device integrated-gpu", "Estimate (integrated-gpu)"),
    ],
)
def test_wording(analyze, name, options, expected):
    assert expected in words(analyze(case(name), *options.split()))


def test_what_the_optimiser_made_goes_by_the_files_names(analyze, tmp_path):
    """MatMul and Add become a Gemm between two new Reshapes, which DirectML lacks at opset 23."""
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 23]>
        g (float[1,3,2] x) => (float[1,3,2] y) <float[2,2] w = {1, 2, 3, 4}, float[2] b = {5, 6}>
        { before = Neg(x) m = MatMul(before, w) after = Add(m, b) y = Exp(after) }""")
    onnx.save(model, path := tmp_path / "m.onnx")
    report, text = json.loads(analyze(path, "--json")), words(analyze(path, "-p", "dml"))
    assert [node["op_type"] for node in report["nodes"] if not node["added"]] == ["Neg", "Exp"]
    assert "to CPU copy node after/Gemm float[3,2]" in text and "(made by the optimiser)" in text


def test_wrong_numbers_lead_the_report_and_the_exact_cure_comes_first(analyze, tmp_path):
    path = tmp_path / "conv.onnxtxt"
    path.write_text("""<ir_version: 10, opset_import: ["" : 18]>
        g (float[1,6,5,5] x, float[4,6,3,3] w, float[4] z) => (float[1,4,3,3] y, float[4] f)
        { y = Conv(x, w) d = Cast <to = 11> (z) e = Sin(d) f = Cast <to = 1> (e) }""")
    text = words(analyze(path, "-p", "webgpu"))
    assert "Wrong results. The model runs, but 1 node will give wrong numbers." in text
    assert "Try `partition rewrite`: it may cure 1 of the 3 causes. `--allow narrow` may cure more" in text


def test_the_advised_dims_settle_the_sizes(analyze):
    assert "unknown" not in analyze(case("shape_chain"), "-p", "dml", "--dim", "N=2", "--dim", "M=4")


def test_many_causes_fit_one_screen_and_all_lists_them_whole(analyze, tmp_path):
    path = many_causes(tmp_path)
    report = json.loads(analyze(path, "--json"))
    short, whole = analyze(path), analyze(path, "--all")
    assert len(report["fallbacks"]) > 8
    assert len(short.splitlines()) <= SCREEN and "--all" in short
    assert max(map(len, (short + whole).splitlines())) <= 80
    assert whole.count("warning[") == len(report["fallbacks"])
    assert all(copy["tensor"] in "".join(whole.split()) for copy in report["copies"])


@pytest.mark.parametrize("options", [[], ["--all"]])
def test_hostile_names_stay_text_within_80_columns(analyze, tmp_path, options):
    lines = analyze(hostile(tmp_path), *options).split("\n")
    assert all(line.isprintable() and columns(line) <= 80 for line in lines)
    assert any("\\x1b[2J" in line for line in lines)


def test_a_narrow_encoding_gets_escapes_within_80_columns(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["analyze", str(hostile(tmp_path)), "-p", "dml", "--all"]) == 0
    printed = stream.buffer.getvalue()
    assert b"\\u6a21" in printed and max(map(len, printed.splitlines())) <= 80


def test_annotating_adds_metadata_and_nothing_else(analyze, tmp_path):
    first, second = tmp_path / "first.onnx", tmp_path / "second.onnx"
    analyze(CONV22, "-p", "dml", "--annotate", first)
    model = onnx.load(first)
    onnx.checker.check_model(model)
    notes = [{entry.key: entry.value for entry in node.metadata_props} for node in model.graph.node]
    assert [note["partition.provider"][:3] for note in notes] == ["Dml", "CPU", "Dml"]
    assert notes[1]["partition.reason"].startswith("[version] ")
    assert notes[1]["partition.copies"] == "b to GPU (copy node, 512 B)"

    analyze(first, "-p", "cpu", "--annotate", second)
    keys = [entry.key for entry in onnx.load(second).graph.node[1].metadata_props]
    assert keys == ["partition.provider", "partition.index"]
    for owner in (model, *model.graph.node):
        owner.ClearField("metadata_props")
    assert model == onnx.parser.parse_model(Path(CONV22).read_text())


def test_graphml_holds_the_graph_and_replaces_only_its_own_kind(analyze, tmp_path):
    path, other = tmp_path / "placed.graphml", tmp_path / "model.xml"
    for file in (path, other):
        file.write_text("earlier")
    analyze(CONV22, "-p", "dml", "--graphml", path)
    graph = networkx.read_graphml(path)
    assert graph.nodes["Conv_1"]["provider"] == "CPUExecutionProvider"
    assert [edge for _, _, edge in graph.edges(data=True)] == [
        {"tensor": name, "bytes": 512, "copied": True} for name in "ab"
    ]
    assert "--force" in analyze(CONV22, "--graphml", other, status=2)
    assert other.read_text() == "earlier"
    analyze(CONV22, "-p", "dml", "--graphml", other, "--force")
    assert other.read_bytes() == path.read_bytes()


def test_odd_names_stay_text_in_graphml(analyze, tmp_path):
    names = ["</node><&\"'", "\x1b\0\n\uffff", "\\x1b\\x00\\n\\uffff", "模型"]
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 17]>
        g (float[N] x) => (float[N] y) { a = Neg(x) b = Exp(a) c = Abs(b) y = Sin(c) }""")
    for node, name in zip(model.graph.node, names, strict=True):
        node.name = name
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = "]]>\x07"
    onnx.save(model, tmp_path / "odd.onnx")
    analyze(tmp_path / "odd.onnx", "-p", "dml", "--graphml", tmp_path / "odd.graphml")
    graph = networkx.read_graphml(tmp_path / "odd.graphml")
    assert list(graph) == [names[0], f"{names[2]}_2", *names[2:]]
    assert graph.edges[tuple(graph)[:2]] == {"tensor": "]]>\\x07", "copied": False}


def test_nothing_of_the_users_is_overwritten(analyze, tmp_path):
    path, other = hostile(tmp_path), tmp_path / "other.onnx"
    other.write_text("mine")
    before = path.read_bytes()
    assert "overwrite the input" in analyze(path, "--annotate", path, "--force", status=2)
    assert "--force" in analyze(path, "--annotate", other, status=2)
    assert ".html" in analyze(path, "--html", path, status=2)
    assert (path.read_bytes(), other.read_text()) == (before, "mine")


def test_a_free_size_is_one_cause_on_an_npu_whatever_the_operators(analyze, tmp_path):
    path = tmp_path / "free.onnxtxt"
    path.write_text("""<ir_version: 10, opset_import: ["" : 18]>
        g (float[n,4] x) => (float[n,4] y) { a = Tanh(x) b = Exp(a) y = Add(a, b) }""")
    text = analyze(path, "-p", "qnn")
    assert text.count("[dimension]") == 1 and "warning[dimension]: 3 nodes (" in text
    causes = json.loads(analyze(path, "-p", "qnn", "--json"))["fallbacks"]
    assert sorted(cause["op_type"] for cause in causes) == ["Add", "Exp", "Tanh"]
