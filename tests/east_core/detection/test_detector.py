import io
import random
import string
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image

from east_core import Detector, EastError, FileError, Limits
from east_core.geometry.quads import canonicalize_quads
from tests.support.pages import RenderedPage, compute_f_score, encode_pil_image

TEXT_PAGE = RenderedPage(450, 210).fill(22)


def test_all_input_types_give_same_quads(detector, tmp_path):
    (path := tmp_path / "page.png").write_bytes(encode_pil_image(TEXT_PAGE.image, "PNG"))
    [page] = detector.detect(path)
    assert compute_f_score(page.quads, TEXT_PAGE.quads) > 0.95
    assert (page.quads.dtype, page.scores.dtype, page.width, page.height) == (np.float32, np.float32, 450, 210)
    gray, flipped = TEXT_PAGE.pixels[..., 0], TEXT_PAGE.pixels[..., ::-1]
    for source in str(path), path.read_bytes(), TEXT_PAGE.pixels, gray, flipped, TEXT_PAGE.image, Image.open(path):
        assert (detector.detect(source)[0].quads == page.quads).all()


@pytest.mark.slow
def test_warm_up_loads_every_kernel():
    code = """if True:
        from numba.core.dispatcher import Dispatcher
        from east_core import Detector
        detector = Detector()
        detector.warm_up()
        Dispatcher.compile = None
        detector.detect("page.png", lines=True)
        detector.detect("tiny_words.png")
    """
    RenderedPage(900, 500).line(20, 20, 200, ["Huge"]).fill(20, (20, 300, 880, 480)).rotate_clockwise(45)[0].save(
        "page.png"
    )
    RenderedPage(900, 500).line(20, 20, 9, ["first"]).line(600, 400, 9, ["second"]).image.save("tiny_words.png")
    subprocess.run([sys.executable, "-c", code], check=True)


def test_warm_up_is_not_subject_to_max_pixels():
    detector = Detector(limits=Limits(max_pixels=10_000))
    detector.warm_up()
    assert detector.engine.calls


def test_detector_is_thread_safe(detector):
    images = [RenderedPage(200 + 30 * k, 120, k).fill(20).pixels for k in range(8)]
    with ThreadPoolExecutor(4) as pool:
        concurrent_rows = list(pool.map(lambda pixels: list(detector.rows(pixels)), images))
    assert concurrent_rows == [list(detector.rows(pixels)) for pixels in images]


def test_invalid_arguments_raise_descriptive_errors(detector):
    with pytest.raises(FileError, match=r"missing\.jpg: No such file") as caught:
        detector.detect("missing.jpg")
    assert caught.value.code == "not_found"
    with pytest.raises(EastError, match="uint8"):
        detector.detect(np.zeros((8, 8, 3)))
    with pytest.raises(EastError, match="treshold: no such setting"):
        Detector(treshold=0.5)
    with pytest.raises(EastError, match="scale: expected auto"):
        detector.detect(TEXT_PAGE.pixels, scale=0)


def test_pixel_limit_applies_after_scaling():
    detector = Detector(limits=Limits(max_pixels=100_000))
    assert len(detector.detect(RenderedPage(400, 200).fill(7).pixels)) == 1  # it would have been enlarged
    with pytest.raises(FileError, match="900x420"):
        detector.detect(TEXT_PAGE.pixels, scale=2)


def test_threshold_only_filters_boxes(detector):
    noisy = np.clip(TEXT_PAGE.pixels + np.random.default_rng(0).normal(0, 90, (210, 450, 1)), 0, 255).astype(np.uint8)
    [unfiltered], [filtered] = detector.detect(noisy, threshold=0), detector.detect(noisy, threshold=0.9)
    assert 0 < len(filtered.quads) < len(unfiltered.quads)
    assert sorted(filtered.quads.tolist()) == sorted(unfiltered.quads[unfiltered.scores >= 0.9].tolist())


@pytest.mark.parametrize("options", [{"scale": 1.5}, {"scale": "0.7,1,1.4"}, {"merge": "paper"}])
def test_non_default_options_detect_same_words(detector, options):
    assert compute_f_score(detector.detect(TEXT_PAGE.pixels, **options)[0].quads, TEXT_PAGE.quads) > 0.95


@pytest.mark.parametrize(
    ("font", "size"), [("DejaVuSans.ttf", 18), ("DejaVuSansMono.ttf", 24), ("DejaVuSerif.ttf", 36)]
)
def test_long_token_is_one_box_with_accurate_ends(detector, font, size):
    token = "".join(random.Random(size).choices(string.hexdigits, k=64))
    rendered = RenderedPage(52 * size, 4 * size, font=font).line(size, size, size, ["hash", token, "ends"])
    [page] = detector.detect(rendered.pixels)
    assert len(page.quads) == 3
    assert page.quads[..., 0] == pytest.approx(rendered.quads[..., 0], abs=0.4 * size)


@pytest.mark.parametrize("degrees", [20, 43, 45, 46, 47, -45, -46, 90])
def test_rotated_words_are_detected_once_in_canonical_form(detector, degrees):
    image, quads = RenderedPage(420, 260, degrees).fill(28, spacing=2.2).rotate_clockwise(degrees)
    [page] = detector.detect(image)
    assert compute_f_score(page.quads, quads) == 1
    assert (canonicalize_quads(page.quads) == page.quads).all()


def test_quads_are_clipped_to_page(detector):
    [page] = detector.detect(TEXT_PAGE.rotate_clockwise(8)[0].crop((45, 45, 330, 190)))
    assert page.quads.min() == 0
    assert (page.quads <= (page.width, page.height)).all()
    assert shapely.is_valid(shapely.polygons(page.quads)).all()


@pytest.mark.parametrize("degrees", [0, -3])
def test_two_columns_are_read_sequentially(detector, degrees):
    rendered = RenderedPage(900, 330).fill(18, (20, 20, 430, 320)).fill(18, (470, 20, 880, 320))
    image, quads = rendered.rotate_clockwise(degrees)
    [page], [lines] = detector.detect(image), detector.detect(image, lines=True)
    assert page.lines.tolist() == rendered.lines
    assert page.quads.mean(1) == pytest.approx(quads.mean(1), abs=8)
    assert lines.lines.tolist() == sorted(set(rendered.lines))
    assert shapely.contains_xy(shapely.polygons(lines.quads)[rendered.lines], *quads.mean(1).T).all()


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (900, 3), (33, 31)])
def test_extreme_image_sizes_are_accepted(detector, size):
    noise = np.random.default_rng(0).integers(250, 256, (*size, 3), np.uint8)
    [row] = detector.rows(noise)
    assert (row["height"], row["width"], row["detections"], row["error"]) == (*size, [], None)


def test_open_files_are_accepted(detector, tmp_path):
    (path := tmp_path / "page.png").write_bytes(encode_pil_image(TEXT_PAGE.image, "PNG"))
    expected = list(detector.rows(path))
    TEXT_PAGE.image.save(just_written := io.BytesIO(), "PNG")
    with path.open("rb") as file, subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as process:
        for stream in file, just_written, process.stdout:
            assert list(detector.rows(stream)) == expected
    assert [row["error_code"] for row in detector.rows(file)] == ["unreadable"]
    with path.open() as text_file, pytest.raises(EastError, match="'rb'"):
        detector.detect(text_file)
    with Path("/dev/zero").open("rb") as endless, pytest.raises(FileError, match="max_bytes"):
        Detector(limits=Limits(max_bytes=1000)).detect(endless)


def test_pages_and_rows_take_the_keywords_of_detect(detector):
    [expected] = detector.detect(TEXT_PAGE.pixels, lines=True)
    [page], [row] = detector.pages(TEXT_PAGE.pixels, lines=True), detector.rows(TEXT_PAGE.pixels, lines=True)
    assert page.row() == row == expected.row()
    assert len(page.quads) == len(set(TEXT_PAGE.lines))
