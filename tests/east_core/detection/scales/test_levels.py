from pathlib import Path

import numpy as np
import pytest
from PIL import ImageFilter

from east_core import Limits
from east_core.evaluation import PROTOCOLS
from tests.support.pages import WORDS, RenderedPage, compute_f_score, encode_pil_image
from tests.support.quads import compute_shapely_iou


def test_auto_scale_detects_large_heading_and_small_text(detector):
    rendered = RenderedPage(1500, 800).line(60, 20, 380, ["Notice"]).fill(16, (60, 520, 1400, 780))
    [page] = detector.detect(rendered.pixels)
    assert compute_f_score(page.quads, rendered.quads) > 0.98
    assert compute_shapely_iou(page.quads[0], rendered.quads[0]) > 0.7


@pytest.mark.parametrize(
    ("size", "width", "height"), [(6, 400, 200), (12, 500, 200), (60, 900, 300), (250, 2000, 900), (600, 4000, 1100)]
)
def test_auto_scale_detects_text_of_any_height(detector, size, width, height):
    rendered = RenderedPage(width, height, size, "DejaVuSerif.ttf").fill(size)
    assert compute_f_score(detector.detect(rendered.pixels)[0].quads, rendered.quads) > 0.95


class CountingEngine:
    """Wraps an engine, and records the pixel count of each call."""

    def __init__(self, engine):
        self.engine, self.pixel_counts = engine, []

    def find_cells(self, pixels, threshold):
        self.pixel_counts.append(pixels.shape[0] * pixels.shape[1])
        return self.engine.find_cells(pixels, threshold)


@pytest.fixture
def counting_engine(detector, monkeypatch):
    monkeypatch.setattr(detector, "engine", engine := CountingEngine(detector.engine))
    return engine


def count_detected_words(page, quads):
    """Return how many of the ground truth `quads` have a predicted box with an IoU above 0.5."""
    return round(PROTOCOLS["icdar2015"](page.quads, quads, np.zeros(len(quads), bool)).recall * len(quads))


@pytest.mark.parametrize(("size", "position"), [(21, (150, 1900)), (14, (903, 1061)), (10, (3, 2)), (7, (1480, 2183))])
def test_large_page_keeps_one_tiny_line_at_a_fraction_of_the_cost(detector, counting_engine, size, position):
    rendered = RenderedPage(1701, 2199, size, "DejaVuSerif.ttf").fill(48, (150, 150, 1550, 1000))
    rendered.line(*position, size, ["harbour", "ledger", "2048", "garden"])
    [page] = detector.detect(rendered.pixels)
    assert count_detected_words(page, rendered.quads) == len(rendered.quads) == len(page.quads)
    assert sum(counting_engine.pixel_counts) < 0.33 * 1701 * 2199
    assert len(counting_engine.pixel_counts) <= 5


@pytest.mark.parametrize(("size", "max_pixel_fraction"), [(30, 0.35), (12, 1.4)])
def test_long_receipt_runs_at_half_size_and_is_not_upscaled(detector, counting_engine, size, max_pixel_fraction):
    rendered = RenderedPage(600, 2400, size).fill(size)
    assert compute_f_score(detector.detect(rendered.pixels)[0].quads, rendered.quads) > 0.99
    assert sum(counting_engine.pixel_counts) < max_pixel_fraction * 600 * 2400


@pytest.mark.parametrize(
    ("image_format", "declared_dpi", "options", "expected_base_scale"),
    [
        *((image_format, 600, {}, 1 / 4) for image_format in ("PDF", "TIFF", "PNG", "JPEG")),
        ("PNG", 400, {}, 1 / 2),
        pytest.param("PNG", 2400, {}, 1 / 2, id="too small for paper"),
        pytest.param("PDF", 600, {"dpi": 600}, 1 / 2, id="requested resolution"),
    ],
)
def test_scan_at_600_dpi_starts_at_a_quarter_and_keeps_print_of_three_points(
    detector, counting_engine, image_format, declared_dpi, options, expected_base_scale
):
    rendered = RenderedPage(1040, 4800).fill(80, (40, 200, 1000, 500)).fill(25, (40, 3000, 1000, 3100))
    [page] = detector.detect(encode_pil_image(rendered.image, image_format, dpi=(declared_dpi,) * 2), **options)
    assert compute_f_score(page.quads * 4800 / page.height, rendered.quads) == 1
    assert counting_engine.pixel_counts[0] == pytest.approx(expected_base_scale**2 * 1040 * 4800, rel=0.01)


@pytest.mark.slow
def test_large_page_of_small_print_matches_native_scale(detector):
    rendered = RenderedPage(1600, 1900, font="DejaVuSerif.ttf").fill(16, spacing=1.3)
    [page], [native_page] = (detector.detect(rendered.pixels, scale=scale) for scale in ("auto", 1))
    assert compute_f_score(page.quads, native_page.quads) > 0.995


@pytest.mark.slow
def test_large_page_keeps_short_tiny_words_that_native_scale_detects(detector):
    rendered = RenderedPage(1700, 1900, 4).fill(44, (150, 100, 1550, 200))
    for index, size in enumerate((7, 8, 9, 10, 12)):
        rendered.fill(size, (200, 1100 + 150 * index, 800, 1100 + 150 * index + 3 * size))
    image = rendered.image.filter(ImageFilter.GaussianBlur(0.5))
    [page], [native_page] = (detector.detect(image, scale=scale) for scale in ("auto", 1))
    assert count_detected_words(page, rendered.quads) >= count_detected_words(native_page, rendered.quads) > 100


def test_tiny_words_are_upscaled_in_one_small_mosaic(detector, counting_engine):
    rendered = RenderedPage(1280, 720).line(100, 100, 60, ["Station", "market"])
    for index, position in enumerate([(2, 2), (300, 400), (700, 333), (1000, 600), (1225, 708)]):
        rendered.line(*position, 7, WORDS[2 * index : 2 * index + 2])
    [page] = detector.detect(rendered.pixels)
    assert compute_f_score(page.quads, rendered.quads) > 0.95
    _, mosaic_pixel_count, _ = counting_engine.pixel_counts
    assert mosaic_pixel_count < 0.25 * 1280 * 720


def test_upscaling_respects_max_pixels(detector, counting_engine, monkeypatch):
    monkeypatch.setattr(detector, "limits", Limits(max_pixels=400 * 200))
    detector.detect(RenderedPage(400, 200).fill(8).pixels)
    assert max(counting_engine.pixel_counts) == 400 * 200


def test_text_that_only_a_downscaled_level_detects_is_kept(detector, monkeypatch):
    rendered = RenderedPage(1280, 720).fill(64, (100, 100, 1200, 400))
    find_cells = detector.engine.find_cells
    monkeypatch.setattr(
        detector.engine,
        "find_cells",
        lambda pixels, threshold: find_cells(np.full_like(pixels, 255) if len(pixels) == 720 else pixels, threshold),
    )
    assert not len(detector.detect(rendered.pixels, scale=1)[0].quads)
    assert compute_f_score(detector.detect(rendered.pixels)[0].quads, rendered.quads) > 0.85


def test_street_example_has_one_box_per_word(detector):
    [page] = detector.detect(Path(__file__).parents[4] / "examples/street.jpg")
    assert len(page.quads) == 22
    assert page.scores.min() > 0.85  # the windows and the awning score lower
