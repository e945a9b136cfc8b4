"""Uses the HTML report in headless Chromium, as a reader would."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from onnx_partition import analyze
from onnx_partition.report.page import write_page
from tests.report.models import CONV21, CONV22, hostile, many_causes

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = [pytest.mark.lab, pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")]

OVERLAPS = """() => {
  const boxes = [...document.querySelectorAll(".box rect")].map((rect) => rect.getBoundingClientRect());
  const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const spilling = [...document.querySelectorAll(".box text")].filter(
    (text) => text.getBoundingClientRect().right > text.parentNode.firstChild.getBoundingClientRect().right);
  return spilling.length + boxes.filter((a, i) => boxes.slice(0, i).some((b) => meet(a, b))).length;
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def show(browser, tmp_path):
    page, troubles = browser.new_page(viewport={"width": 1360, "height": 820}, offline=True), []
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda message: troubles.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or troubles.append(request.url))

    def open_page(*models):
        write_page(tmp_path / "page.html", *map(analyze, models))
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield open_page
    page.close()
    assert not troubles


def test_clicks_and_search_lead_to_nodes(show):
    page = show(CONV22, CONV21)
    details, (before, after) = page.locator("#details"), page.locator(".panel").all()
    assert (before.locator(".box").count(), after.locator(".box").count()) == (5, 3)
    assert before.bounding_box()["y"] == after.bounding_box()["y"]

    before.locator(".box.cpu").click()
    assert "Conv_1" in details.inner_text() and "lower the opset" in details.inner_text()
    page.keyboard.press("Escape")
    page.locator(".card").first.click()
    assert before.locator(".box.marked").all_text_contents() == before.locator(".box.cpu").all_text_contents()
    before.locator(".arrow.copy text").first.click()
    assert "512 B" in details.inner_text()

    page.fill("#search", "CONV")
    assert details.locator(".name").all_inner_texts() == ["Conv_1", "Conv_1"]
    page.fill("#search", "absent")
    assert "Nothing matches" in details.inner_text()


def test_light_and_dark(show):
    page = show(CONV22)
    paper = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(paper)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(paper) != light
    page.click("#theme")
    assert page.evaluate(paper) == light


def test_hostile_names_stay_text(show, tmp_path):
    page = show(hostile(tmp_path))
    page.locator(".box.cpu").click()
    assert "</script><img src=x" in page.locator("#details").inner_text()
    assert page.locator("img, a").count() == 0


def test_a_search_finds_a_node_on_a_later_sheet(show, tmp_path):
    page = show(many_causes(tmp_path, repeats=11))
    assert page.locator(".pager span").inner_text() == "sheet 1 of 2"
    page.fill("#search", "tensor_250")
    assert page.locator(".pager span").inner_text() == "sheet 2 of 2"
    assert page.locator(".box.marked").count() == 2  # The node of that name, and that tensor's producer.


@pytest.mark.parametrize("name", ["piper", "dinov2_op23"])
def test_large_models_stay_readable(show, corpus_model, name):
    page = show(corpus_model(name))
    assert page.locator(".box").count() > 20
    assert page.evaluate(OVERLAPS) == 0
    assert page.locator(".box .title").first.bounding_box()["height"] >= 12
