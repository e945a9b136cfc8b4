import json
from html.parser import HTMLParser

import pytest

from onnx_partition import analyze, split
from onnx_partition.report.page import write_page, write_split_page
from tests.report.models import CONV21, CONV22, case, hostile


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.pictures = [], None
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.pictures is None and self.tags and self.tags[-1][1].get("id") == "pictures":
            self.pictures = json.loads(data)


def arrows(picture):
    return [(*arrow["link"], arrow["kind"]) for arrow in picture["arrows"]]


def test_before_and_after(tmp_path):
    write_page(tmp_path / "page.html", analyze(CONV22), analyze(CONV21))
    before, after = Page(tmp_path / "page.html").pictures
    assert [box["title"] for box in before["boxes"]] == ["Inputs", "DirectML", "CPU", "DirectML", "Outputs"]
    assert sorted(arrows(before)) == [(0, 1, "edge"), (1, 2, "copy"), (2, 3, "copy"), (3, 4, "edge")]
    assert sorted(arrows(after)) == [(0, 1, "edge"), (1, 2, "edge")]


@pytest.mark.parametrize("providers", ["dml", "openvino:gpu"])
@pytest.mark.parametrize("name", ["loop", "branch", "shared_copy", "read_on_both_sides", "isnan_guard"])
def test_every_copy_is_drawn_once_and_every_box_is_joined(tmp_path, name, providers):
    analysis = analyze(case(name), providers)
    write_page(tmp_path / "page.html", analysis)
    (picture,) = Page(tmp_path / "page.html").pictures
    inside = [index for index, copy in enumerate(picture["copies"]) if len(set(copy["link"])) == 1]
    drawn = [index for arrow in picture["arrows"] for index in arrow["copies"]]
    assert sorted(drawn + inside) == list(range(len(analysis.copies)))
    assert {box for arrow in picture["arrows"] for box in arrow["link"]} == set(range(len(picture["boxes"])))
    for copy, shown in zip(analysis.copies, picture["copies"], strict=True):
        assert copy.kind in ("feed", "fetch") or shown["link"][1] != len(picture["boxes"]) - 1


def test_a_split_is_drawn_as_its_stages(tmp_path):
    result = split(CONV22, tmp_path / "stages", placement="ort", check=False)
    write_split_page(tmp_path / "page.html", result.plan)
    _, stages = Page(tmp_path / "page.html").pictures
    assert stages["verdict"]["headline"] == "3 stages"
    assert sorted(arrows(stages)) == [(0, 1, "edge"), (1, 2, "copy"), (2, 3, "copy"), (3, 4, "edge")]


def test_the_page_loads_nothing_and_names_add_no_element(tmp_path):
    write_page(tmp_path / "page.html", analyze(hostile(tmp_path)))
    page = Page(tmp_path / "page.html")
    assert [tag for tag, _ in page.tags if tag in ("script", "img", "link")] == ["script", "script"]
    assert not any({"src", "href"} & set(attributes) for _, attributes in page.tags)
    assert "</script><img" in page.pictures[0]["nodes"][0][0]
