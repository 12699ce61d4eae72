import json
import shutil

import numpy as np
import pytest
import torch

from east_core import Detector, EastError
from east_core.detection.engines.patch_classifier import create_patch_classifier
from east_core.geometry.quads import as_quads, bounds_to_quads
from east_core.layout.patches import extract_patch
from east_core.model.directory import BUNDLED_MODELS
from east_core.model.orientation import SCRIPTS
from east_core.model.orientation_network import load_orientation_network, save_orientation_network
from tests.support.pages import WORDS, RenderedPage, shows_word_upright

TEXT_PAGE = RenderedPage(450, 210).fill(22)
HEBREW_WORDS = ["שלום", "עולם", "ספרים", "מדינה", "ירושלים", "משפחה", "תלמיד", "חודש", "עבודה"]


def assert_word_order(page, expected_quads):
    assert page.quads.mean(1) == pytest.approx(expected_quads.mean(1), abs=10)


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
@pytest.mark.parametrize("skew", [0, -4])
def test_rotated_page_is_read_like_the_upright_page(detector, rotation, skew):
    rendered = RenderedPage(760, 230, rotation).fill(20, (20, 20, 350, 220)).fill(20, (400, 20, 740, 220))
    image, quads = rendered.rotate_clockwise(rotation + skew)
    [page], [line_page] = detector.detect(image), detector.detect(image, lines=True)
    assert (page.rotation, page.script) == (rotation, "latin")
    assert np.cos(line_page.text_angles - np.radians(rotation + skew)).min() > 0.999
    assert page.lines.tolist() == rendered.lines
    assert_word_order(page, quads)


@pytest.mark.parametrize("rotation", [90, 180, 270])
@pytest.mark.parametrize("is_rotation_given", [False, True])
def test_rotated_page_has_exactly_the_boxes_of_the_upright_page(detector, rotation, is_rotation_given):
    [upright] = detector.detect(TEXT_PAGE.pixels)
    pixels, centers = TEXT_PAGE.pixels, upright.quads.mean(1)
    for _ in range(rotation // 90):
        pixels, centers = np.rot90(pixels, -1), np.column_stack([len(pixels) - centers[:, 1], centers[:, 0]])
    [page] = detector.detect(pixels, orientation=rotation if is_rotation_given else "auto")
    assert page.quads.mean(1) == pytest.approx(centers, abs=0.02)
    assert page.scores.tolist() == upright.scores.tolist()


@pytest.mark.parametrize("rotation", [0, 90, 180])
def test_right_to_left_script_is_read_from_the_right_column(detector, rotation):
    rendered = RenderedPage(900, 230)
    for left in 20, 480:
        for y in range(20, 200, 36):
            rendered.line(left, y, 24, rendered.random.sample(HEBREW_WORDS, 9), left + 390)
    image, quads = rendered.rotate_clockwise(rotation)
    [page] = detector.detect(image)
    lefts = np.array(rendered.bounds)[:, 0]
    assert (page.rotation, page.script) == (rotation, "hebrew")
    assert_word_order(page, quads[np.lexsort((-lefts, rendered.lines, lefts < 450))])


@pytest.mark.parametrize(
    ("title_size", "size", "line_count"), [(40, 24, 3), (40, 24, 8), (30, 16, 3), (64, 20, 5), (33, 28, 4), (90, 22, 3)]
)
def test_title_is_read_before_its_columns(detector, title_size, size, line_count):
    top, column_width = 2.2 * title_size, 22 * size
    bottom = top + 1.5 * size * line_count
    rendered = RenderedPage(48 * size, round(bottom + size), title_size, "DejaVuSerif.ttf")
    rendered.line(size, 0.4 * title_size, title_size, rendered.random.sample(WORDS, 12))
    for left in size, 3 * size + column_width:
        rendered.fill(size, (left, top, left + column_width, bottom))
    [page] = detector.detect(rendered.pixels)
    assert page.lines.tolist() == rendered.lines
    assert_word_order(page, rendered.quads)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("max_number", [9, 99_999])
def test_table_of_numbers_is_upright_and_read_row_by_row(detector, seed, max_number):
    rendered = RenderedPage(700, 330, seed, ["DejaVuSans.ttf", "DejaVuSerif.ttf"][seed % 2])
    for y in range(20, 300, 42):
        for x in range(30, 620, 130):
            rendered.line(x, y, 20 + 2 * seed, [str(rendered.random.randint(0, max_number))])
    [page] = detector.detect(rendered.pixels)
    assert page.rotation == 0
    assert page.script in ("latin", None)
    cell_indices = np.linalg.norm(page.quads.mean(1)[:, None] - rendered.quads.mean(1), axis=2).argmin(1)
    assert len(cell_indices) > 0.8 * len(rendered.quads)
    assert (np.diff(cell_indices) > 0).all()


@pytest.mark.parametrize("note_rotation", [90, 270])
@pytest.mark.parametrize("page_rotation", [0, 180])
def test_margin_note_gets_upright_crops_in_its_own_order(detector, note_rotation, page_rotation):
    rendered = RenderedPage(560, 360).fill(20, (100, 20, 540, 340))
    note = RenderedPage(360, 50).line(10, 10, 24, ["freight", "and", "balance", "Tuesday"])
    rendered.image.paste(note.rotate_clockwise(note_rotation)[0], (10, 0))
    [page] = detector.detect(rendered.rotate_clockwise(page_rotation)[0])
    assert page.rotation == page_rotation
    indices = np.flatnonzero(np.cos(page.text_angles - np.radians(page_rotation + note_rotation)) > 0.9)
    assert len(set(page.lines[indices])) == 1
    crops = page.crops()
    for index, bounds in zip(indices, note.bounds, strict=True):
        assert shows_word_upright(crops[index], note.image.crop(bounds))


def test_orientation_option_overrides_the_vote(detector, east):
    [upright], [forced] = detector.detect(TEXT_PAGE.pixels), detector.detect(TEXT_PAGE.pixels, orientation=180)
    assert (forced.rotation, forced.script) == (180, "latin")
    assert_word_order(forced, upright.quads[::-1])
    TEXT_PAGE.image.save("page.png")
    assert json.loads(east("detect", "page.png", "--orientation", "180").stdout)["rotation"] == 180
    with pytest.raises(EastError, match="orientation: expected auto, 0, 90, 180 or 270"):
        detector.detect(TEXT_PAGE.pixels, orientation=45)


def test_page_without_text_has_no_rotation_or_script(detector):
    [row] = detector.rows(np.full((64, 64, 3), 255, np.uint8), orientation=90)
    assert (row["rotation"], row["script"]) == (None, None)


@pytest.mark.parametrize("degrees", [60, 120, 180, 250])
def test_steep_or_upside_down_label_on_an_upright_page_has_its_own_angle(detector, degrees):
    rendered = RenderedPage(640, 420).fill(20, (20, 20, 620, 220))
    label = RenderedPage(150, 50).line(10, 10, 26, ["Tuesday"]).rotate_clockwise(degrees)[0]
    rendered.image.paste(label, (240, 245))
    [page] = detector.detect(rendered.pixels)
    assert page.rotation == 0
    assert np.cos(page.text_angles[:-1]).min() > 0.99
    assert np.cos(page.text_angles[-1] - np.radians(degrees)) > 0.98


def test_latin_phrase_in_a_hebrew_line_runs_left_to_right(detector):
    rendered = RenderedPage(760, 260)
    for y in range(20, 220, 40):
        words = rendered.random.sample(HEBREW_WORDS, 5)
        rendered.line(20, y, 24, [*words[:2], "Pacific", "Museum", *words[2:]] if y == 60 else words)
    [page] = detector.detect(rendered.pixels)
    assert page.script == "hebrew"
    expected_quads = rendered.quads[np.array(rendered.lines) == 1][[6, 5, 4, 2, 3, 1, 0]]
    assert page.quads[page.lines == 1].mean(1) == pytest.approx(expected_quads.mean(1), abs=10)


@pytest.mark.slow
def test_onnx_and_torch_classifiers_agree(detector):
    patches = np.array([extract_patch(TEXT_PAGE.pixels, quad)[0] for quad in TEXT_PAGE.quads])
    torch_detector = Detector(engine="torch")
    onnx_logits, torch_logits = (
        create_patch_classifier(each.model, each.engine)(patches) for each in (Detector(engine="onnx"), torch_detector)
    )
    assert onnx_logits == pytest.approx(torch_logits, abs=0.05)
    assert torch_detector.detect(TEXT_PAGE.image.rotate(180))[0].rotation == 180


def test_classifier_in_model_directory_replaces_the_bundled_one(detector, tmp_path):
    directory = shutil.copytree(BUNDLED_MODELS["small"], tmp_path / "model")
    network = load_orientation_network()
    with torch.no_grad():
        network.layers[-1].bias[4 + SCRIPTS.index("tamil")] = 50
    save_orientation_network(network, directory)
    custom = Detector(directory)
    assert custom.detect(TEXT_PAGE.pixels)[0].script == "tamil"
    assert custom.model.digest != detector.model.digest
    (directory / "orientation.onnx").unlink()
    with pytest.raises(EastError, match=r"orientation\.onnx: missing"):
        Detector(directory, engine="onnx")


def test_patch_does_not_depend_on_position_in_a_very_wide_image():
    word = RenderedPage(300, 60).line(80, 10, 30, WORDS[:1])
    wide = np.full((60, 40_000, 3), 255, np.uint8)
    wide[:, -300:] = word.pixels
    shifted_quad = as_quads(bounds_to_quads(word.bounds))[0] + (39_700, 0)
    difference = extract_patch(wide, shifted_quad)[0].astype(int) - extract_patch(word.pixels, word.quads[0])[0]
    assert abs(difference).max() <= 1
