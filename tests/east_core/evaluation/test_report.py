import pytest
from playwright.sync_api import expect

from east_core.evaluation import PROTOCOLS
from east_core.evaluation.report import FIGURES_PER_RANKING, render_report
from east_core.evaluation.scoring import Evaluation, Predictions
from east_core.geometry.quads import bounds_to_quads
from tests.support.browser import launch_browser
from tests.support.labels import make_sample

pytestmark = pytest.mark.slow

ROW_BOUNDS = [(10 + 30 * index, 20, 35 + 30 * index, 40) for index in range(10)]
CROWDED_IMAGE_COUNT = FIGURES_PER_RANKING + 5


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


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


def test_viewer_has_a_legend_zoom_navigation_and_a_close_button(page):
    thumbnail, dialog = page.locator("figure image").first, page.get_by_role("dialog")
    page.get_by_role("button", name="Enlarge worst.jpg").click()
    fitted_width = dialog.locator("image").bounding_box()["width"]
    assert fitted_width > 1.5 * thumbnail.bounding_box()["width"]
    dialog.get_by_role("button", name="Zoom").click()
    assert dialog.locator("image").bounding_box()["width"] > 1.9 * fitted_width

    expect(dialog.locator("g.miss polygon")).to_be_visible()
    dialog.get_by_label("Miss").uncheck()
    expect(dialog.locator("g.miss polygon")).to_be_hidden()
    expect(dialog.get_by_role("button", name="Previous image")).to_be_disabled()
    dialog.get_by_role("button", name="Next image").click()
    expect(dialog.locator("figcaption")).to_contain_text("crowded_0.jpg")
    dialog.get_by_role("button", name="Close").click()
    expect(dialog).to_be_hidden()
    expect(page.get_by_role("checkbox", name="Miss")).not_to_be_checked()

    page.get_by_role("button", name="crowded_1.jpg", exact=True).click()
    expect(dialog.locator("figcaption")).to_contain_text("crowded_1.jpg")
    page.keyboard.press("Escape")
    expect(dialog).to_be_hidden()
