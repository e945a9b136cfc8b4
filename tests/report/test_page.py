import json
import re
from html.parser import HTMLParser

import onnx
import pytest

from onnx_partition import analyze
from onnx_partition.cli.main import main
from onnx_partition.report.console import diagnostic, paragraphs, styled, wrap
from onnx_partition.report.picture import Panel, picture
from onnx_partition.report.sections import sections
from tests.analysis.decoders import plain
from tests.report.models import CONV22, case, chain, hostile, wrong_numbers


class Page(HTMLParser):
    """`text` is what a reader finds outside the buttons; `scenes` has the pictures."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.scenes, self.within = [], "", None, None
        self.source = path.read_text(encoding="utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag in ("script", "style", "button"):
            self.within = tag

    def handle_endtag(self, tag):
        if tag == self.within:
            self.within = None

    def handle_data(self, data):
        if self.within is None:
            self.text += data
        elif self.within == "script" and self.scenes is None:
            self.scenes = json.loads(data)


@pytest.fixture
def told(tmp_path, capsys):
    """What a command prints, and its page."""

    def run(verb, model, *options):
        output = ["--all"] if verb == "analyze" else ["-o", tmp_path / "out.onnx"]
        main(list(map(str, [verb, model, *output, *options, "--html", tmp_path / "page.html"])))
        return capsys.readouterr().out, Page(tmp_path / "page.html")

    return run


def assert_says_all(terminal, page):
    def bare(text):
        return re.sub(r"[\s`:]", "", text)

    lines = [line for line in terminal.splitlines() if not line.startswith("== ")]
    assert [line for line in lines if bare(line) not in bare(page.text)] == []
    assert "`" not in page.text


def arrows(drawn):
    return sorted((*arrow["link"], arrow["kind"]) for arrow in drawn["arrows"])


def placed(drawn):
    return {node["name"]: drawn["providers"][node["provider"]]["title"] for node in drawn["nodes"]}


def test_an_analysis_has_its_advice_doubt_waivers_and_gate(told, tmp_path):
    options = "-p", "webgpu", "--ort", "1.32", "--ignore", "type", "--fail-on", "hazard"
    terminal, page = told("analyze", wrong_numbers(tmp_path), *options)
    assert_says_all(terminal, page)
    places = [page.text.index(words) for words in ("Wrong results.", "Try partition", "FAILED", "error[")]
    assert places == sorted(places)
    assert [box["fault"] for box in page.scenes[0][0]["boxes"] if box.get("fault")] == ["wrong results here"]


def test_several_targets_have_a_scene_each_and_a_decoder_its_steps(told, tmp_path):
    onnx.save(plain(), tmp_path / "decoder.onnx")
    terminal, page = told("analyze", tmp_path / "decoder.onnx", "-t", "dml", "-t", "cuda", "--max-copies", 9)
    # A scene is headed by its target as it was spelled.
    assert_says_all(re.sub(r"(?m)^decoder.onnx on .*", "", terminal), page)
    assert page.text.count("It is a decoder") == 2
    assert [scene[0]["providers"][0]["title"] for scene in page.scenes] == ["DirectML", "CUDA"]


def test_a_rewrite_has_its_changes_and_its_check(told):
    terminal, page = told("rewrite", CONV22)
    assert_says_all(terminal, page)
    assert "Matches the original" in page.text and '<strong class="good">No fallback' in page.source
    ((before, after),) = page.scenes
    assert [box["title"] for box in before["boxes"]] == ["Inputs", "DirectML", "CPU", "DirectML", "Outputs"]
    assert arrows(before) == [(0, 1, "edge"), (1, 2, "copy"), (2, 3, "copy"), (3, 4, "edge")]
    assert arrows(after) == [(0, 1, "edge"), (1, 2, "edge")]


@pytest.mark.parametrize(
    ("options", "label"), [("-p webgpu", "Lossy:"), ("--no-check -t webgpu -t dml", "Not checked:")]
)
def test_a_lossy_or_unchecked_result_is_not_shown_in_green(told, tmp_path, options, label):
    terminal, page = told("rewrite", wrong_numbers(tmp_path), "--allow", "narrow", *options.split())
    assert_says_all(terminal, page)
    assert f'<strong class="warning">{label}' in page.source.partition("<h2>After</h2>")[2]
    assert '<strong class="plain">No fallback' in page.source


def test_a_split_is_drawn_as_its_stages(told):
    terminal, page = told("split", CONV22, "--placement", "ort", "--no-check")
    assert_says_all(terminal, page)
    ((_, stages),) = page.scenes
    assert [box["file"] for box in stages["boxes"][1:-1]] == re.findall(r"stage\d_\w+\.onnx", terminal)
    assert arrows(stages) == [(0, 1, "edge"), (1, 2, "copy"), (2, 3, "copy"), (3, 4, "edge")]


def test_a_split_of_a_rewritten_model_is_set_beside_the_original(told):
    terminal, page = told("split", CONV22, "--rewrite", "--placement", "ort", "--no-check")
    assert_says_all(terminal, page)
    assert [(each["title"], placed(each)["Conv_1"]) for each in page.scenes[0]] == [
        ("Original", "CPU"),
        ("Rewritten and split", "DirectML"),
    ]


def test_shape_arithmetic_is_on_the_cpu_within_a_devices_partition_or_stage(told):
    _, page = told("split", case("shape_chain"), "--placement", "ort", "--no-check")
    for drawn in page.scenes[0]:
        assert [box["title"] for box in drawn["boxes"][1:-1]] == ["DirectML"]
        assert [name for name, title in placed(drawn).items() if title == "CPU"] == ["Gather_2", "Concat_3"]


def test_a_node_that_a_single_file_labels_for_the_cpu_is_shown_there(told):
    options = "-p", "cuda", "--single-file", "--pin", "Conv=cpu", "--pin", "Exp=cuda", "--no-check"
    _, page = told("split", case("conv_opset21"), *options)
    whole, stage = page.scenes[0]
    assert (placed(whole)["Conv_1"], placed(stage)["Conv_1"], placed(stage)["Exp_2"]) == (
        "CUDA",
        "CPU",
        "CUDA",
    )


@pytest.mark.parametrize("providers", ["dml", "openvino:gpu"])
@pytest.mark.parametrize("name", ["loop", "branch", "shared_copy", "read_on_both_sides", "isnan_guard"])
def test_every_copy_is_drawn_once_and_every_box_is_joined(name, providers):
    analysis = analyze(case(name), providers)
    drawn = picture(Panel(analysis, ""))
    inside = [index for index, copy in enumerate(drawn["copies"]) if len(set(copy["link"])) == 1]
    carried = [index for arrow in drawn["arrows"] for index in arrow["copies"]]
    assert sorted(carried + inside) == list(range(len(analysis.copies)))
    assert {box for arrow in drawn["arrows"] for box in arrow["link"]} == set(range(len(drawn["boxes"])))
    for copy, shown in zip(analysis.copies, drawn["copies"], strict=True):
        assert copy.kind in ("feed", "fetch") or shown["link"][1] != len(drawn["boxes"]) - 1


def test_a_loops_copies_run_between_the_loop_and_its_body():
    drawn = picture(Panel(analyze(case("loop")), ""))
    boxes = {node["operator"]: node["box"] for node in drawn["nodes"]}
    links = {copy["tensor"]: copy["link"] for copy in drawn["copies"]}
    assert links["v"] == links["vo"][::-1] == (boxes["Loop"], boxes["Tanh"])


@pytest.mark.parametrize(
    ("name", "code", "operators"),
    [("shape_chain", "unfused", ["Relu", "Shape", "Reshape"]), ("loop", "graph-capture", ["Loop", "Loop"])],
)
def test_a_hazard_of_the_whole_model_lists_its_nodes(name, code, operators):
    drawn = picture(Panel(analyze(case(name)), ""))
    nodes = [node for cause in drawn["causes"] if cause["code"] == code for node in cause["nodes"]]
    assert [drawn["nodes"][node]["operator"] for node in nodes] == operators


def test_graph_capture_lists_every_node_that_needs_a_copy(tmp_path):
    drawn = picture(Panel(analyze(chain(tmp_path / "m.onnx", ["Neg", "Sin", "Neg", "Cos", "Neg"], str)), ""))
    (cause,) = [cause for cause in drawn["causes"] if cause["code"] == "graph-capture"]
    assert [drawn["nodes"][node]["operator"] for node in cause["nodes"]] == ["Sin", "Cos"]


def test_the_page_loads_nothing_and_names_add_no_element(told, tmp_path):
    _, page = told("analyze", hostile(tmp_path), "-p", "dml")
    assert [tag for tag, _ in page.tags if tag in ("script", "img", "link", "a")] == ["script", "script"]
    assert not any({"src", "href"} & set(attributes) for _, attributes in page.tags)
    assert "</script><img" in page.scenes[0][0]["nodes"][0]["name"] and "</script><img" in page.text
    assert not {"\x1b", "\u202e"} & set(page.source)


def test_the_outcome_of_a_live_run_comes_before_the_causes():
    live = ["Live: ONNX Runtime ", styled("gives wrong results", "error")]
    found = sections(paragraphs(wrap("No fallback."), diagnostic("note", "code", "A cause"), [live]))
    assert [section[0]["kind"] for section in found] == ["paragraph", "paragraph", "diagnostic"]
