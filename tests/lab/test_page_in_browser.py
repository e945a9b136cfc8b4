"""Uses the HTML report in headless Chromium, as a reader would."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from onnx_partition.cli.main import main
from onnx_partition.support.wording import printable
from tests.report.models import CONV22, HOSTILE, case, chain, hostile, many_causes

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = [pytest.mark.lab, pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")]

OVERLAPS = """() => {
  const boxes = [...document.querySelectorAll(".box rect")].map((rect) => rect.getBoundingClientRect());
  const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const spilling = [...document.querySelectorAll(".box text")].filter(
    (text) => text.getBoundingClientRect().right > text.parentNode.firstChild.getBoundingClientRect().right);
  return spilling.length + boxes.filter((a, i) => boxes.slice(0, i).some((b) => meet(a, b))).length;
}"""
# Searches for a provider, opens the whole list, and gives each row's name and provider.
ROWS_OF = """(provider) => {
  search.value = provider;
  search.dispatchEvent(new Event("input"));
  for (let more; (more = document.querySelector(".rows > button")); ) more.click();
  return [...document.querySelectorAll(".row .provider")].map(
    (badge) => [badge.closest(".row").querySelector(".name").textContent, badge.textContent]);
}"""
SWALLOWED_KEYS = """() => {
  window.swallowed = [];
  window.addEventListener("keydown", (event) => {
    if (event.defaultPrevented) swallowed.push(event.key);
    if (event.key === "F5") event.preventDefault();
  });
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def show(browser, tmp_path):
    """Runs a command, and opens its page."""
    page, troubles = browser.new_page(viewport={"width": 1280, "height": 800}, offline=True), []
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda message: troubles.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or troubles.append(request.url))

    def open_page(model, *options, verb="analyze"):
        output = [] if verb == "analyze" else ["-o", tmp_path / "out.onnx", "--no-check"]
        words = [verb, model, *output, *(options or ["-p", "dml"]), "--html", tmp_path / "page.html"]
        assert main(list(map(str, words))) == 0
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield open_page
    page.close()
    assert not troubles


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_clicks_and_search_lead_to_nodes(show):
    page = show(CONV22, verb="rewrite")
    details, (before, after) = page.locator("#details"), page.locator(".panel").all()
    assert (before.locator(".box").count(), after.locator(".box").count()) == (5, 3)
    assert before.bounding_box()["y"] == after.bounding_box()["y"]

    before.locator(".box.cpu").click()
    assert "Conv_1" in details.inner_text() and "lower the opset" in details.inner_text()
    press(page, "Escape")
    page.locator(".card button").first.click()
    assert before.locator(".box.marked").all_text_contents() == before.locator(".box.cpu").all_text_contents()
    before.locator(".arrow.copy text").first.click()
    assert "512 B" in details.inner_text()

    page.fill("#search", "CONV")
    assert details.locator(".provider").all_inner_texts() == ["CPU", "DirectML"]
    row = details.locator(".row").first.inner_text()
    assert "Why: version 22 has no DirectML kernel" in row and "help: lower the opset" in row
    page.fill("#search", "absent")
    assert "Nothing matches" in details.inner_text()


def test_a_search_takes_a_name_first_and_a_provider_a_code_or_a_number(show, tmp_path):
    names = ["sum_10", "sum_11", "sum_1", "y"]
    page = show(chain(tmp_path / "m.onnx", ["Neg", "Sin", "Neg"], names.__getitem__))
    for words, found in {
        "sum_1": ["sum_1", "sum_11", "sum_10"],  # The node, the maker of that tensor, and the rest.
        "cpu": ["sum_11"],
        "DmlExecutionProvider": ["sum_10", "sum_1"],
        "version": ["sum_11"],
        "#2": ["sum_1"],
    }.items():
        page.fill("#search", words)
        assert page.locator(".row:has(.provider) .name").all_inner_texts() == found


def test_a_walk_by_keyboard(show, tmp_path):
    page = show(many_causes(tmp_path, repeats=5))
    focused, details = page.locator(":focus"), page.locator("#details")
    press(page, "Tab", "Tab", "Tab", "Tab")
    expect(focused).to_contain_text("5 nodes")
    cause = focused.evaluate("button => button.parentElement.dataset.cause")
    press(page, "Enter")
    expect(details.locator("h3")).to_be_focused()
    press(page, "Tab", "Enter")
    expect(focused).to_contain_text("CPU partition #")
    press(page, "Escape")
    expect(focused).to_contain_text("partition #")
    press(page, "Escape")
    expect(page.locator(f"[data-cause='{cause}'] button")).to_be_focused()

    press(page, "/", *"neg", "Enter", "Tab")
    expect(details.locator(".row button").first).to_be_focused()
    details.locator(".rows > button").press("Enter")
    expect(details.locator(".row").nth(50).locator("button")).to_be_focused()
    press(page, "Escape")
    expect(page.locator("#search")).to_be_focused()
    expect(page.locator("#search")).to_be_empty()

    press(page, "Tab", "Tab", "Enter", "Home", "ArrowDown", "ArrowDown")
    expect(focused).to_contain_text("DirectML#0")
    press(page, "Enter")
    expect(focused).to_have_text("DirectML partition #0")
    press(page, "Escape")
    expect(focused).to_contain_text("DirectML#0")
    press(page, "Tab")
    expect(page.locator("[data-tool=out]")).to_be_focused()


def test_a_click_on_a_box_leaves_the_browser_its_keys(show, tmp_path):
    page = show(many_causes(tmp_path))
    page.evaluate(SWALLOWED_KEYS)
    page.locator(".box.cpu").first.click()
    press(page, "PageDown")
    expect(page.locator(".box.cpu").first).not_to_be_in_viewport()
    press(page, "F5", "Control+f", "Tab")
    assert page.evaluate("swallowed") == []


@pytest.mark.parametrize("width", [390, 640, 1280])
def test_the_verdict_the_causes_and_the_results_are_on_screen(show, width):
    page = show(CONV22)
    page.set_viewport_size({"width": width, "height": 720})
    page.reload()
    assert page.locator("h1").bounding_box()["height"] < 60
    assert page.evaluate("[document.documentElement, column].every((e) => e.scrollWidth <= e.clientWidth)")
    for part in ("h1", ".outcome", ".card"):
        expect(page.locator(part).first).to_be_in_viewport(ratio=1)
    page.fill("#search", "conv")
    expect(page.locator(".row").first).to_be_in_viewport(ratio=1)
    page.locator(".row button").first.click()
    for part in (".box.marked", "#details h3"):
        expect(page.locator(part)).to_be_visible()
        expect(page.locator(part)).to_be_in_viewport(ratio=1)


def test_zoom_and_fit_keep_the_selection_and_a_drag_is_no_click(show, tmp_path):
    page = show(many_causes(tmp_path, repeats=6))
    first = page.locator(".box.cpu").first
    place = first.bounding_box()
    page.mouse.move(place["x"] + 40, place["y"] + 40)
    page.mouse.down()
    page.mouse.move(place["x"] + 40, place["y"] - 20, steps=3)
    page.mouse.up()
    assert first.bounding_box()["y"] == pytest.approx(place["y"] - 60, abs=1)
    expect(page.locator("#details")).to_be_hidden()

    page.fill("#search", "#100")
    for tool in ["in"] * 4 + ["out"] * 8 + ["fit", "fit", "fit"]:
        page.click(f"[data-tool={tool}]")
        expect(page.locator(".box.marked")).to_be_in_viewport(ratio=0.5)
    assert page.locator(".tile").count() == 144 and page.evaluate(OVERLAPS) == 0
    expect(page.locator(".tile").last).to_be_in_viewport(ratio=1)
    assert page.locator(".tile text").last.bounding_box()["height"] >= 11


def test_several_targets_are_shown_one_at_a_time(show):
    page = show(CONV22, "-t", "dml", "-t", "cuda", verb="rewrite")
    page.fill("#search", "Conv_1")
    assert page.locator(".row .provider").all_inner_texts() == ["CPU", "DirectML"]
    page.select_option("#scene", "cuda")
    assert page.locator(".row .provider").all_inner_texts() == ["CUDA", "CUDA"]
    assert page.locator(".panel:visible .box.device0 .title").all_text_contents() == ["CUDA", "CUDA"]


def test_light_and_dark(show):
    page = show(case("loop"))
    paper = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(paper)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(paper) != light
    page.click("#theme")
    assert page.evaluate(paper) == light


def test_hostile_names_stay_text_and_can_be_copied(show, tmp_path):
    page = show(hostile(tmp_path))
    assert f"{printable(HOSTILE)}1" in page.locator(".card").first.text_content()
    page.locator(".box.cpu").click()
    page.locator(".row:has(.provider) .name").click(click_count=3)
    assert page.evaluate("getSelection().toString().trim()") == f"{printable(HOSTILE)}1"
    page.fill("#search", "<img")
    assert page.locator(".row .provider").count() == 3
    assert page.locator("img, a").count() == 0


def test_a_search_finds_a_node_on_a_later_sheet(show, tmp_path):
    page = show(many_causes(tmp_path, repeats=11))
    assert page.locator(".pager span").inner_text() == "sheet 1 of 2"
    page.fill("#search", "tensor_250")
    assert page.locator(".pager span").inner_text() == "sheet 2 of 2"
    assert page.locator(".box.marked").count() == 2  # The node of that name, and that tensor's producer.


@pytest.mark.parametrize("name", ["piper", "dinov2_op23"])
def test_large_models_stay_readable_and_each_node_has_the_jsons_provider(show, corpus_model, name, capsys):
    page = show(corpus_model(name), "-p", "dml", "--json")
    nodes = json.loads(capsys.readouterr().out)["nodes"]
    assert page.locator(".box").count() > 20
    assert page.evaluate(OVERLAPS) == 0
    assert page.locator(".box .title").first.bounding_box()["height"] >= 12
    for provider, title in {"CPUExecutionProvider": "CPU", "DmlExecutionProvider": "DirectML"}.items():
        expected = [[node["name"], title] for node in nodes if node["provider"] == provider]
        assert page.evaluate(ROWS_OF, provider) == expected
