"""`east report`: its contents, parsed from the HTML, and its behavior in headless Chromium."""

import base64
import json
import random
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from lxml import html
from PIL import Image
from playwright.sync_api import expect

from east_core.detection.rows import make_error_row
from east_core.errors import ErrorCode, FileError
from east_core.imaging.decoding import decode_image
from pipelines import results
from pipelines.report import driver, figures
from pipelines.report.summary import SELECTION_SIZES
from tests.support import ROOT
from tests.support.browser import get_scroll_width, launch_browser, open_url
from tests.support.documents import make_row

MARKUP = "</pre><script>alert(1)</script><u>"
PAGE_SIZE = (600, 400)


def make_page_row(lines, text_score=0.9, **fields):
    row = make_row(lines, PAGE_SIZE, separator=fields.pop("separator", " "))
    for detection in row["detections"]:
        detection["text_score"] = text_score
    return row | {"text_score": text_score if lines else None, "script": "latin", "text_area": 0.12} | fields


def write_rows(rows):
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def get_text(element, xpath):
    return [" ".join(match.text_content().split()) for match in element.xpath(xpath)]


def get_figure_names(report, section_title):
    return [name.strip() for name in report.xpath(f"//section[@aria-label='{section_title}']//figcaption/text()[1]")]


def decode_figure_image(figure):
    [url] = figure.xpath(".//image/@href")
    return decode_image(base64.b64decode(url.partition(",")[2]))


@pytest.fixture
def run_report(east):
    def run_command(*arguments, results="rows.jsonl"):
        result = east("report", results, "-o", "report.html", *arguments)
        assert result.exit_code == 0, result.stderr
        return html.fromstring(Path("report.html").read_text())

    return run_command


def test_totals_codes_and_distributions_count_every_row(east, run_report):
    write_rows(
        [
            make_page_row([["a", "b"]], 0.95, uri="/a.pdf"),
            make_page_row([["c"]], 0.2, uri="/a.pdf", page=1, rotation=90, warning_code="low_text_score"),
            make_error_row(FileError(ErrorCode.TOO_MANY_PIXELS, "too large"), "/a.pdf", page=2),
            make_page_row([], uri="/blank.png", script=None, rotation=None, text_area=0),
            make_page_row([["d"]], 1.0, uri="/b.png", script="arabic"),
            *(make_error_row(FileError(ErrorCode.CORRUPT, "truncated"), f"/{index}.jpg") for index in range(12)),
        ]
    )
    report = run_report()

    assert get_text(report, "//section[1]/div/b") == ["4", "4", "13", "1"]
    assert get_text(report, "//section[1]/div/small")[:2] == ["from 15 files", "1 page has none"]
    assert get_text(report, "//summary") == ["corrupt: 12 rows", "too_many_pixels: 1 row", "low_text_score: 1 page"]
    assert get_text(report, "//details//li")[-3:] == ["and 2 more", "/a.pdf, page 3 too large", "/a.pdf, page 2"]
    assert report.xpath("//*[@id='text_score']//div[i]/@title") == [
        "0.2 to under 0.25: 1 page",
        "0.95 and above: 2 pages",
    ]
    assert report.xpath("//*[@id='box_score']//div[i]/@title") == ["0.9 to under 0.95: 4 boxes"]
    assert get_text(report, "//*[@id='script']//td") == ["latin", "2", "50.0%", "arabic", "1", "25.0%"]
    assert get_text(report, "//*[@id='rotation']//td") == ["0°", "2", "50.0%", "90°", "1", "25.0%"]
    assert get_figure_names(report, "Pages with the warning low_text_score") == ["/a.pdf, page 2"]
    assert get_figure_names(report, "Pages without boxes") == ["/blank.png"]
    assert len(report.xpath("//g[@class='low-score']/polygon")) == 1
    assert "4 pages, 13 errors, 1 warning" in east("report", "rows.jsonl").stderr


@pytest.mark.parametrize("chunk_bytes", [20_000, 10**7])
def test_worst_pages_are_found_in_any_chunk_and_size_is_bounded(run_report, monkeypatch, chunk_bytes):
    monkeypatch.setattr(results, "JSON_CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(driver, "_MIN_TASK_BYTES", 100_000)
    sizes = []
    for row_count in (100, 1000):
        ranks = random.Random(0).sample(range(row_count), row_count)
        write_rows(make_page_row([["word"]], 0.5 + rank / 2000, uri=f"/{rank}.png") for rank in ranks)
        report = run_report()
        expected = [f"/{rank}.png" for rank in range(SELECTION_SIZES["lowest_score"])]
        assert get_figure_names(report, "Pages with the lowest score") == expected
        assert get_text(report, "//*[@id='page-count']") == [f"{row_count:,}"]
        sizes.append(Path("report.html").stat().st_size)
    positions = [ranks.index(int(Path(name).stem)) for name in get_figure_names(report, "Random pages")]
    assert min(positions) < 500 < max(positions)
    assert sizes[1] < 1.1 * sizes[0]


def test_dense_page_is_shown_in_part(run_report, monkeypatch):
    monkeypatch.setattr(figures, "MAX_BOXES_PER_LAYER", 2)
    monkeypatch.setattr(figures, "MAX_TEXT_LENGTH", 5)
    write_rows([make_page_row([["one", "two", "three"]])])
    report = run_report()
    assert (len(report.xpath("//polygon")), get_text(report, "//pre")) == (2, ["one t"])
    assert "3 boxes" in get_text(report, "//figcaption")[0]
    assert "shown in part" in get_text(report, "//figcaption")[0]


@pytest.mark.parametrize(
    ("query", "lines", "separator", "expected_marks", "expected_boxes"),
    [
        ("total", [["TOTAL:", "5"], ["tot", "al", "Subtotal"]], " ", ["TOTAL", "total"], ["TOTAL:", "Subtotal"]),
        ("new york", [["New", "Delhi", "New"], ["York"]], " ", ["New York"], ["New", "York"]),
        ("(1.5)", [["115", "(1.5)"]], " ", ["(1.5)"], ["(1.5)"]),
        ("e\u0301te\u0301", [["ete", "ÉTÉ"]], " ", ["ÉTÉ"], ["ÉTÉ"]),
        ("京都", [["東京", "都庁", "前"]], "", ["京都"], ["東京", "都庁"]),
    ],
)
def test_find_shows_only_matching_pages_with_marks(run_report, query, lines, separator, expected_marks, expected_boxes):
    error_row = make_error_row(FileError(ErrorCode.EMPTY, "the file is empty"), "/c.png")
    write_rows([make_page_row([["other"]], uri="/a.png"), make_page_row(lines, separator=separator), error_row])
    report = run_report("--find", query)

    assert get_text(report, "//*[@id='matched-pages']//td") == ["/scan.png", str(len(expected_marks))]
    assert len(report.xpath("//figcaption")) == 1
    assert get_text(report, "//mark") == expected_marks
    assert [tooltip.split()[0] for tooltip in get_text(report, "//g[@class='match']/polygon")] == expected_boxes


def test_find_lists_more_pages_than_it_draws(run_report):
    write_rows(make_page_row([["word"] * (1 + index // 29)], uri=f"/{index}.png") for index in range(30))
    report = run_report("--find", "word")
    assert get_text(report, "//*[@id='matches']") == ["31 matches of “word” on 30 pages"]
    assert get_text(report, "//*[@id='matched-pages']//td[1]") == [f"/{index}.png" for index in (29, *range(29))]
    assert len(report.xpath("//figcaption")) == SELECTION_SIZES["match"]
    assert get_text(run_report("--find", "absent"), "//*[@id='matches']") == ["0 matches of “absent” on 0 pages"]


def test_parts_of_the_first_format_without_plans_have_boxes_but_no_images_or_text(east, run_report):
    shutil.copytree(ROOT / "tests/fixtures/format_v1/batch_output", "words", ignore=shutil.ignore_patterns("_plan"))
    report = run_report(results="words")
    assert len(report.xpath("//g[@class='box']/polygon")) == 4
    assert ["No image" in caption for caption in get_text(report, "//figcaption")] == [True] * 4
    result = east("report", "words", "--find", "word")
    assert (result.exit_code, "--recognizer" in result.stderr) == (1, True)
    assert east("report", "words", "--find", " ").exit_code == 2


def test_figure_shows_its_own_page_or_why_it_has_no_image(east, run_report):
    red, blue = (Image.new("RGB", PAGE_SIZE, color) for color in ("red", "blue"))
    red.save("scan.pdf", save_all=True, append_images=[blue], resolution=100)
    blue.resize((60, 40)).save("resized.png")
    write_rows(
        [
            make_page_row([["a"]], 0.6, uri="scan.pdf", page=1, dpi=100),
            make_page_row([["b"]], 0.7, uri="resized.png"),
            make_page_row([["c"]], 0.8, uri="deleted.png"),
            make_page_row([["d"]], 0.9, uri=None),
        ]
    )
    drawn_figure, *other_figures = run_report().xpath("//section//figure")

    assert decode_figure_image(drawn_figure).mean((0, 1)) == pytest.approx((0, 0, 255), abs=5)
    assert [(len(figure.xpath(".//image")), len(figure.xpath(".//polygon"))) for figure in other_figures] == [
        (0, 1)
    ] * 3
    assert "No image: the file has changed" in other_figures[0].text_content()
    assert "3 of 4 drawn pages have no image" in east("report", "rows.jsonl").stderr


def test_local_results_are_rejected_on_several_nodes(east, ray_cluster, monkeypatch):
    write_rows([make_page_row([["a"]], 0.95, uri="/a.pdf")])
    monkeypatch.setattr(driver, "MIN_BYTES_FOR_RAY", 0)
    monkeypatch.setattr(type(ray_cluster), "node_count", 2)
    result = east("report", "rows.jsonl")
    assert result.exit_code == 1
    assert "rows.jsonl is a local path" in result.stderr


@pytest.mark.slow
def test_batch_output_with_archive_members_is_reported_on_ray(east, run_report, ray_cluster, monkeypatch):
    Path("inputs").mkdir()
    with tarfile.open("inputs/shard.tar", "w") as shard:
        for gray_level in (40, 120, 200):
            Image.new("L", (64, 64), gray_level).save("member.png")
            shard.add("member.png", "repeated.png")
    assert east("batch", "inputs/shard.tar", "-o", "words").exit_code == 0
    monkeypatch.setattr(driver, "MIN_BYTES_FOR_RAY", 0)

    report = run_report(results="words")

    gray_levels = [np.mean(decode_figure_image(figure)) for figure in report.xpath("//section//figure")]
    assert sorted(gray_levels) == pytest.approx([40, 120, 200], abs=2)


@pytest.mark.slow
def test_viewer_shows_the_match_as_text_on_a_phone_without_any_request(run_report):
    Image.new("RGB", PAGE_SIZE, "white").save("scan.png")
    error_row = make_error_row(FileError(ErrorCode.CORRUPT, MARKUP), f"/{'long' * 50}")
    lines = [["filler"]] * 60 + [[MARKUP]]
    write_rows([make_page_row(lines, uri="scan.png"), make_page_row([[MARKUP]], uri=f"/{MARKUP}"), error_row])
    run_report("--find", MARKUP)

    url, viewport = Path("report.html").absolute().as_uri(), {"width": 320, "height": 640}
    with launch_browser() as browser, open_url(browser, url, viewport=viewport) as page:
        page.get_by_text("corrupt: 1 row").click()
        expect(page.locator("#errors li")).to_contain_text(MARKUP)
        assert (page.locator("u").count(), page.locator("script").count()) == (0, 1)
        assert get_scroll_width(page) == 320

        page.get_by_role("button", name="scan.png", exact=True).click()
        dialog = page.get_by_role("dialog")
        expect(dialog.locator("mark")).to_have_text(MARKUP)
        for element in (dialog.locator("mark"), dialog.locator("image"), dialog.get_by_label("Match")):
            expect(element).to_be_in_viewport(ratio=0.9)
        page.keyboard.press("ArrowRight")
        expect(dialog.locator("figcaption")).to_contain_text("No image")
        dialog.get_by_role("button", name="Close").click()
        expect(dialog).to_be_hidden()
