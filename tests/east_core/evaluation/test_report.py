import pytest
from playwright.sync_api import expect, sync_playwright

from east_core.evaluation import PROTOCOLS
from east_core.evaluation.report import FIGURES_PER_RANKING, render_report
from east_core.evaluation.scoring import Evaluation, Predictions
from east_core.geometry.quads import bounds_to_quads
from tests.support import require_executable
from tests.support.labels import make_sample

ROW_BOUNDS = [(10 + 30 * index, 20, 35 + 30 * index, 40) for index in range(10)]
CROWDED_IMAGE_COUNT = FIGURES_PER_RANKING + 5


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require_executable("chromium"))


@pytest.fixture
def page(browser):
    """A report in which `worst.jpg` has the lowest F, but fewer errors than each crowded image."""
    cases = [
        (f"crowded_{index}.jpg", ROW_BOUNDS, ROW_BOUNDS[: 7 if index else 6]) for index in range(CROWDED_IMAGE_COUNT)
    ]
    cases += [("blank.jpg", [], []), ("worst.jpg", [(140, 90, 180, 110)], [(20, 50, 300, 150)])]
    samples = [make_sample(name, [(box, "TOTAL", False) for box in boxes]) for name, boxes, _ in cases]
    predictions = [Predictions(bounds_to_quads(predicted)) for _, _, predicted in cases]
    page = browser.new_page()
    page.set_content(render_report(Evaluation(PROTOCOLS["icdar2015"], samples, predictions), {}, samples.__getitem__))
    return page


def get_table_rows(page):
    return page.eval_on_selector_all("#images tbody tr", "rows => rows.map(r => [...r.cells].map(c => c.textContent))")


def test_table_lists_every_image_by_ascending_f_and_sorts_on_click(page):
    rows = get_table_rows(page)
    assert len(rows) == CROWDED_IMAGE_COUNT + 2
    assert rows[0] == ["worst.jpg", "0.000", "0.000", "0.000", "0", "1", "1"]
    assert rows[1] == ["crowded_0.jpg", "0.750", "1.000", "0.600", "6", "4", "0"]
    assert rows[-1] == ["blank.jpg", "1.000", "", "", "0", "0", "0"]

    page.get_by_role("button", name="Image", exact=True).click()
    assert [row[0] for row in get_table_rows(page)[:4]] == [
        "blank.jpg",
        *(f"crowded_{index}.jpg" for index in range(3)),
    ]
    page.get_by_role("button", name="Misses").dblclick()
    assert [row[5] for row in get_table_rows(page)] == ["4", *["3"] * (CROWDED_IMAGE_COUNT - 1), "1", "0"]


def test_miss_inside_false_alarm_receives_pointer(page):
    figure = page.locator("figure", has_text="worst.jpg")
    figure.locator("svg").hover()
    assert figure.locator("polygon:hover").text_content() == "Miss: TOTAL"


def test_click_enlarges_image_until_click_or_escape(page):
    thumbnail, enlarged = page.locator("figure svg").first, page.locator("dialog svg")
    thumbnail.click()
    assert enlarged.bounding_box()["width"] > 1.8 * thumbnail.bounding_box()["width"]
    assert enlarged.locator("g.miss polygon").count() == 1
    enlarged.click()
    expect(enlarged).to_be_hidden()

    page.get_by_role("button", name="crowded_0.jpg").click()
    expect(page.locator("dialog figcaption")).to_contain_text("crowded_0.jpg")
    page.keyboard.press("Escape")
    expect(enlarged).to_be_hidden()
