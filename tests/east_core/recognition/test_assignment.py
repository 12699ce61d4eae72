import numpy as np
import pytest

from east_core.geometry.quads import as_quads, bounds_to_quads
from east_core.recognition.assignment import assign_words, split_words
from east_core.recognition.protocol import TextSpan
from east_core.recognition.strips import extend_strips, find_strips


@pytest.mark.parametrize(
    ("line", "box_extents", "expected"),
    [
        pytest.param("to be", [(0, 2), (3, 5)], ["to", "be"], id="one word in each box"),
        pytest.param("to be", [(0, 5)], ["to be"], id="two words in one box"),
        pytest.param("15.98", [(0, 4), (3, 5)], ["15.98", ""], id="one word in two boxes"),
        pytest.param("to~be", [(0, 2.5), (2.5, 5)], ["to", "be"], id="improbable space between boxes"),
        pytest.param("to~be", [(0, 5)], ["tobe"], id="improbable space within a box"),
        pytest.param("85.~54", [(0, 3), (4, 6)], ["85.54", ""], id="improbable space in an amount"),
        pytest.param("7 DAY", [(2, 5)], ["7 DAY"], id="character outside the boxes"),
        pytest.param("? DAY", [(2, 5)], ["DAY"], id="uncertain character outside the boxes"),
        pytest.param("都市に行く", [(0, 2), (2, 5)], ["都市", "に行く"], id="script without spaces"),
        pytest.param("", [(0, 5)], [""], id="no text"),
    ],
)
def test_characters_go_to_their_boxes(line, box_extents, expected):
    special = {"~": (" ", 0.2), "?": ("?", 0.4)}
    spans = [TextSpan(*special.get(character, (character, 1)), x, x + 1) for x, character in enumerate(line)]
    recognitions = assign_words(split_words(spans, np.array(box_extents), text_height=2))
    assert [recognitions.get(box, ("", 0))[0] for box in range(len(box_extents))] == expected


@pytest.mark.parametrize("seed", range(5))
def test_strips_of_long_curved_lines_hold_each_word_once(seed):
    generator = np.random.default_rng(seed)
    x = 60.0 * np.arange(40)
    y = 30 * np.sin(x / generator.uniform(150, 900))
    quads = as_quads(bounds_to_quads(np.column_stack([x, y, x + 50, y + 20])))
    cells = np.sort(generator.integers(3, size=40))
    strips, runs = find_strips(quads, cells)
    assert np.concatenate(runs).tolist() == list(range(40))
    assert all(np.ptp(cells[run]) == 0 for run in runs)
    assert np.linalg.norm(strips[:, 3] - strips[:, 0], axis=1).max() <= 28
    assert np.linalg.norm(strips[:, 1] - strips[:, 0], axis=1).max() <= 30 * 28


def test_strip_extends_over_a_character_and_not_over_rules_or_other_boxes():
    pixels = np.full((200, 300, 3), 255, np.uint8)
    quads = as_quads(bounds_to_quads([(100, top, 200, top + 20) for top in (20, 80, 140)] + [(210, 140, 222, 160)]))
    for top in (20, 80, 140):
        pixels[top + 3 : top + 17, 102:198:4] = 0
    pixels[23:37, 80:90] = pixels[143:157, 212:220] = 0  # characters without and with a box
    pixels[60:120, 88:90] = pixels[98:100, 100:] = 0  # a vertical rule and an underline
    extents = extend_strips(pixels, quads[:3], quads)[:, :2, 0]
    assert extents == pytest.approx(np.array([[79, 200], [100, 200], [100, 200]]), abs=1.5)
