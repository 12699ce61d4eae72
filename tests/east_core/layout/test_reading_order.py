import numpy as np
import pytest

from east_core.geometry.quads import as_quads, bounds_to_quads, rectangles_to_quads, rotate_points
from east_core.layout.reading_order import compute_line_boxes, compute_reading_order

HEIGHT = 20


def make_lines(rng, left, top, width, count, ragged=True):
    """Return `count` lines, each a list of word bounds of random length."""
    lines = []
    for y in top + np.arange(count) * 1.25 * HEIGHT:
        x, words = left, []
        while x + (length := rng.uniform(0.8, 5) * HEIGHT) < left + width:
            words.append([x, y + rng.uniform(0, 3), x + length, y + HEIGHT - rng.uniform(0, 3)])
            x += length + 0.25 * HEIGHT
        if not ragged:
            words[-1][2] = left + width
        lines.append(words)
    return lines


def assert_read_in_order(lines, rng, degrees=0.0, right_to_left=False):
    bounds = np.array([word for line in lines for word in line])
    if right_to_left:
        bounds = bounds[:, [2, 1, 0, 3]] * (-1, 1, -1, 1)
    quads = as_quads(rotate_points(bounds_to_quads(bounds), np.radians(degrees)))
    centers = quads.mean(1, keepdims=True)
    quads = centers + rotate_points(
        quads - centers, rng.normal(0, 1.5, (len(quads), 1)) / np.ptp(quads, axis=1).max(1, keepdims=True)
    )
    shuffle = rng.permutation(len(quads))
    order, line_indices, _, _ = compute_reading_order(quads[shuffle], np.radians(degrees + 1), right_to_left)
    assert shuffle[order].tolist() == list(range(len(quads)))
    assert line_indices.tolist() == [line_index for line_index, line in enumerate(lines) for _ in line]


@pytest.fixture(params=range(8))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.mark.parametrize("degrees", [0, 1.5, -4, 20, -44, 60, 182, 270])
def test_skewed_page_order(rng, degrees):
    assert_read_in_order(make_lines(rng, 0, 0, 1500, 40), rng, degrees)


@pytest.mark.parametrize("degrees", [0, 3, -12])
@pytest.mark.parametrize(("gutter", "ragged"), [(22, False), (60, True)])
def test_title_two_columns_and_closing_paragraph_order(rng, degrees, gutter, ragged):
    page = [
        *make_lines(rng, 0, 0, 1000, 2, ragged=False),
        *make_lines(rng, 0, 60, 500, 25, ragged),
        *make_lines(rng, 500 + gutter, 60, 500, 25, ragged),
        *make_lines(rng, 0, 720, 1000, 3, ragged=False),
    ]
    for line in page[:2] + page[-3:]:  # a space that happens to lie over the gutter is ambiguous
        line[:] = [[0, line[0][1], 400, line[0][3]], [405, line[0][1], 1000, line[0][3]]]
    assert_read_in_order(page, rng, degrees)


@pytest.mark.parametrize("right_to_left", [False, True])
def test_three_unaligned_columns_of_unequal_length_order(rng, right_to_left):
    columns = [make_lines(rng, 440 * k, 7 * k, 400, count) for k, count in enumerate((30, 30, 12))]
    assert_read_in_order([line for column in columns for line in column], rng, 2, right_to_left)


@pytest.mark.parametrize("title_height", [20, 33, 50, 90])
@pytest.mark.parametrize("line_count", [3, 4, 15])
def test_title_of_any_height_precedes_columns_of_any_length(rng, title_height, line_count):
    for _ in range(5):
        title, x = [], rng.uniform(0, 200)
        while x < 700:  # words with and without ascenders and descenders
            top, bottom = rng.choice([0, 0.2]) * title_height, rng.choice([0.8, 1]) * title_height
            title.append([x, top, x := x + rng.uniform(1, 4) * title_height, bottom])
            x += 0.25 * title_height
        top = title_height + rng.uniform(5, 60)
        left, right = (make_lines(rng, x, top, 500, line_count, ragged=False) for x in (0, 540))
        assert_read_in_order([title, *left, *right], rng)


def test_word_gaps_aligned_over_three_lines_are_not_a_gutter(rng):
    left, right = (make_lines(rng, x, 0, 400, 3, ragged=False) for x in (0, 400 + 0.9 * HEIGHT))
    assert_read_in_order([first + second for first, second in zip(left, right, strict=True)], rng)


def test_receipt_is_read_row_by_row(rng):
    items = make_lines(rng, 0, 0, 300, 15)
    prices = [[[500, 25 * k, 560, 25 * k + HEIGHT]] for k in range(15)]
    assert_read_in_order([line for row in zip(items, prices, strict=True) for line in row], rng)


def test_table_of_single_digits_is_read_row_by_row(rng):
    assert_read_in_order([[[x, y, x + 9, y + HEIGHT]] for y in range(0, 300, 40) for x in range(0, 600, 80)], rng)


def test_vertical_margin_note_is_separate_line(rng):
    page = bounds_to_quads([word for line in make_lines(rng, 40, 0, 600, 12) for word in line])
    note = np.roll(bounds_to_quads([[0, 0, 20, 100], [0, 106, 20, 220]]), 1, axis=1)  # runs upward
    order, line_indices, _, _ = compute_reading_order(as_quads(np.concatenate([note, page])))
    upper, lower = np.argsort(order)[:2]
    assert upper == lower + 1
    first, second = line_indices[[upper, lower]]
    assert first == second
    assert (line_indices == first).sum() == 2


@pytest.mark.parametrize("degrees", [0, 10, -40, 75, 190])
@pytest.mark.parametrize("order", [[0, 1, 2], [1, 0, 2]])
def test_line_box_spans_its_words(degrees, order):
    words = bounds_to_quads([[0, 0, 80, 20], [86, 0, 200, 20], [0, 30, 90, 50]])[order]
    boxes = compute_line_boxes(as_quads(rotate_points(words, np.radians(degrees))), np.array([0, 0, 1]))
    expected = rotate_points(bounds_to_quads([[0, 0, 200, 20], [0, 30, 90, 50]]), np.radians(degrees))
    assert boxes == pytest.approx(expected, abs=1e-3)


def test_random_boxes_give_permutation_and_consecutive_line_indices(rng):
    quads = as_quads(rectangles_to_quads(rng.uniform([0, 0, 2, 2, -2], [900, 900, 200, 40, 2], (300, 5))))
    order, line_indices, _, _ = compute_reading_order(quads)
    assert sorted(order) == list(range(300))
    assert set(np.diff(line_indices, prepend=-1)) <= {0, 1}
