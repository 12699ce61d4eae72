import base64
import io
import pickle
import re
import tracemalloc

import numpy as np
import pytest
import shapely
from PIL import Image

from east_core import Detector, ErrorCode, FileError, Limits
from east_core.geometry.quads import as_quads, bounds_to_quads, rectangles_to_quads
from east_core.postprocessing.crops import iter_crops
from east_core.postprocessing.masks import rasterize_quads
from tests.support.pages import WORDS, RenderedPage, encode_pil_image, shows_word_upright

TEXT_PAGE = RenderedPage(450, 210).fill(22)
THREE_PAGES = encode_pil_image(TEXT_PAGE.image, "TIFF", save_all=True, append_images=[TEXT_PAGE.image] * 2)


@pytest.mark.parametrize("degrees", [0, 25, -60, 80, 140, 180, 200, 270])
def test_crops_are_upright_and_in_reading_order(detector, degrees):
    rendered = RenderedPage(420, 120).line(20, 40, 32, WORDS[:3])
    [page] = detector.detect(rendered.rotate_clockwise(degrees)[0])
    crops = page.crops(height=48, margin=0.2)
    assert [crop.shape[0] for crop in crops] == [48] * 3
    for crop, bounds in zip(crops, rendered.bounds, strict=True):
        assert crop[[0, -1]].min() > 200
        assert shows_word_upright(crop, rendered.image.crop(bounds))


@pytest.mark.parametrize("degrees", [0, 25, 90, 180, 270])
def test_row_has_the_angle_of_each_word(detector, degrees):
    [row] = detector.rows(RenderedPage(420, 120).line(20, 40, 32, WORDS[:3]).rotate_clockwise(degrees)[0])
    angles = np.array([detection["angle"] for detection in row["detections"]])
    assert ((angles >= 0) & (angles < 360)).all()
    assert (angles - degrees + 180) % 360 == pytest.approx([180] * 3, abs=5)


def test_mask_has_the_pixels_whose_centers_are_in_a_quad():
    rectangles = np.random.default_rng(0).uniform([-10, -10, 1, 1, -3], [90, 70, 40, 12, 3], (20, 5))
    quads = as_quads(rectangles_to_quads(rectangles))
    y, x = np.mgrid[:60, :80] + 0.5
    assert (
        rasterize_quads(quads, 80, 60) == shapely.contains_xy(shapely.union_all(shapely.polygons(quads)), x, y)
    ).all()


def test_text_area_and_mask_cover_the_boxes(detector):
    [page] = detector.detect(TEXT_PAGE.pixels)
    expected_area = shapely.union_all(shapely.polygons(page.quads)).area / (page.width * page.height)
    assert page.row()["text_area"] == pytest.approx(expected_area, rel=0.01)
    assert page.text_mask().mean() == pytest.approx(expected_area, rel=0.03)
    mask = page.text_mask(margin=0.2)
    assert expected_area * 1.3 < mask.mean() < expected_area * 1.9
    assert TEXT_PAGE.pixels[~mask].min() > 128


def test_blank_page_has_no_text_area(detector):
    [page] = detector.detect(np.full((40, 60, 3), 255, np.uint8))
    assert (page.text_area, page.text_mask(0.5).shape, page.text_mask().any()) == (0, (40, 60), False)


def test_crop_of_a_very_long_line_equals_the_source_pixels():
    pixels = np.random.default_rng(0).integers(256, size=(8, 40_000, 3), dtype=np.uint8)
    [crop] = iter_crops(pixels, bounds_to_quads([0, 0, 40_000, 8]), None, 0)
    assert (crop == pixels).all()


def test_rows_include_crops_if_requested(detector):
    [row] = detector.rows(TEXT_PAGE.pixels, crops=True, crop_height=32)
    assert {Image.open(io.BytesIO(detection["crop"])).height for detection in row["detections"]} == {32}


def test_row_does_not_hold_all_crops_as_pixels(detector):
    [page] = detector.detect(TEXT_PAGE.pixels, crops=True, crop_height=256)
    total_bytes = sum(crop.nbytes for crop in page.iter_crops())
    tracemalloc.start()
    try:
        encoded_bytes = sum(len(detection["crop"]) for detection in page.row()["detections"])
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes - encoded_bytes < total_bytes / 4


def test_crop_limit_counts_all_pages_of_a_file(detector):
    [page] = detector.detect(TEXT_PAGE.pixels)
    page_pixel_count = sum(crop.size // 3 for crop in page.crops(height=40))
    for limit, expected_codes in (2 * page_pixel_count, [None, None]), (2 * page_pixel_count - 1, [None]):
        limited = Detector(limits=Limits(max_crop_pixels=limit), crops=True, crop_height=40)
        rows = list(limited.rows(THREE_PAGES))
        assert [row["error_code"] for row in rows] == [*expected_codes, *["too_many_pixels"] * 2][:3]
        assert "max_crop_pixels" in rows[2]["error"]


def test_crops_of_a_page_are_rejected_before_any_is_made():
    [page] = Detector(limits=Limits(max_pixels=1_000_000)).detect(TEXT_PAGE.pixels)
    with pytest.raises(FileError, match=r"crops of the page .* \(max_pixels\)"):
        page.iter_crops(height=512)


def test_returned_pages_release_pixels_and_decode_on_demand(detector):
    first, second, _ = pickle.loads(pickle.dumps(detector.detect(THREE_PAGES)))
    assert first.decoded is second.decoded is None
    assert (first.pixels == TEXT_PAGE.pixels).all()
    assert len(second.crops()) == len(second.quads) > 0


def test_notebook_display_has_box_count_and_reduced_image(detector):
    [page] = detector.detect(RenderedPage(2560, 100).line(20, 20, 40, WORDS[:3]).pixels)
    assert repr(page) == "<Page 0: 2560x100, 3 boxes, rotation 0, script latin>"
    markup = page._repr_html_()
    assert "3 boxes" in markup
    image = Image.open(io.BytesIO(base64.b64decode(re.search(r'base64,(.*?)"', markup)[1])))
    assert image.size == (1280, 50)
    red, green, _ = np.array(image, int).transpose(2, 0, 1)
    assert (green - red).max() > 50

    page.error = FileError(ErrorCode.CORRUPT, "<script>")
    assert page._repr_html_() == "<p>Page 0: corrupt: &lt;script&gt;</p>"
