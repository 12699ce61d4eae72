import numpy as np
import pytest

from east_core.geometry.quads import as_quads, bounds_to_quads, rectangles_to_quads, rotate_points
from east_core.layout.reading_order import compute_line_boxes, compute_reading_order

HEIGHT = 20


def make_lines(rng, left, top, width, count, ragged=True, pitch=1.25):
    """Return `count` lines, each a list of word bounds of random length."""
    lines = []
    for y in top + np.arange(count) * pitch * HEIGHT:
        x, words = left, []
        while x + (length := rng.uniform(0.8, 5) * HEIGHT) < left + width:
            words.append([x, y + rng.uniform(0, 3), x + length, y + HEIGHT - rng.uniform(0, 3)])
            x += length + 0.25 * HEIGHT
        if not ragged:
            words[-1][2] = left + width
        lines.append(words)
    return lines


def assert_read_in_order(lines, rng, degrees=0.0, right_to_left=False):
    """Check that each list of word bounds in `lines` is one cell. Return the line and block index of each."""
    bounds = np.array([word for line in lines for word in line])
    if right_to_left:
        bounds = bounds[:, [2, 1, 0, 3]] * (-1, 1, -1, 1)
    quads = as_quads(rotate_points(bounds_to_quads(bounds), np.radians(degrees)))
    centers = quads.mean(1, keepdims=True)
    quads = centers + rotate_points(
        quads - centers, rng.normal(0, 1.5, (len(quads), 1)) / np.ptp(quads, axis=1).max(1, keepdims=True)
    )
    shuffle = rng.permutation(len(quads))
    order, cells, line_indices, blocks = compute_reading_order(quads[shuffle], np.radians(degrees + 1), right_to_left)
    assert shuffle[order].tolist() == list(range(len(quads)))
    assert cells.tolist() == [cell_index for cell_index, line in enumerate(lines) for _ in line]
    first_words = np.unique(cells, return_index=True)[1]
    return line_indices[first_words].tolist(), blocks[first_words].tolist()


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


def interleave(*columns):
    return [cell for row in zip(*columns, strict=True) for cell in row]


@pytest.mark.parametrize(("price_x", "degrees"), [(500, 0), (1100, 11)])
def test_receipt_row_is_one_line_of_one_block(rng, price_x, degrees):
    prices = [[[price_x, 25 * k, price_x + 60, 25 * k + HEIGHT]] for k in range(15)]
    lines, blocks = assert_read_in_order(interleave(make_lines(rng, 0, 0, 300, 15), prices), rng, degrees)
    assert (lines, blocks) == (np.arange(15).repeat(2).tolist(), [0] * 30)


@pytest.mark.parametrize("pitch", [1.3, 2.8])
def test_form_with_long_keys_and_values_is_read_row_by_row(rng, pitch):
    keys, values = (make_lines(rng, x, 0, 260, 12, pitch=pitch) for x in (0, 460))
    lines, _ = assert_read_in_order(interleave(keys, values), rng)
    assert lines == np.arange(12).repeat(2).tolist()


def test_table_with_several_wrapped_cells_in_a_row_is_read_cell_by_cell(rng):
    cells = [make_lines(rng, x, y, 380, 3, ragged=False) for y in range(0, 400, 100) for x in (0, 420)]
    assert_read_in_order([line for cell in cells for line in cell], rng)


@pytest.mark.parametrize("sidebar_top", [0, 110])
def test_paragraph_stays_whole_beside_a_narrow_sidebar(rng, sidebar_top):
    body = make_lines(rng, 0, 0, 700, 14)
    sidebar = make_lines(rng, 750, sidebar_top, 220, 6, ragged=False, pitch=1.4)
    _, blocks = assert_read_in_order(body + sidebar, rng)
    assert blocks == [0] * 14 + [1] * 6


def test_paragraph_stays_whole_beside_the_labels_of_a_chart(rng):
    labels = [[[760, y, 800, y + HEIGHT]] for y in range(8, 330, 41)]
    assert_read_in_order(make_lines(rng, 0, 0, 700, 14) + labels, rng)


def test_columns_with_one_box_for_each_line_are_read_one_after_the_other(rng):
    assert_read_in_order([[[x, y, x + 400, y + HEIGHT]] for x in (0, 440) for y in range(0, 300, 30)], rng)


def test_gap_or_indent_starts_a_block(rng):
    first, second, third = (make_lines(rng, 0, top, 700, 4, ragged=False) for top in (0, 120, 220))
    second[-1], third[0] = second[-1][:2], third[0][1:]
    _, blocks = assert_read_in_order(first + second + third, rng)
    assert blocks == [0] * 4 + [1] * 4 + [2] * 4


def test_footnotes_follow_their_own_page_of_a_spread(rng):
    pages = [make_lines(rng, x, 0, 600, 20) + make_lines(rng, x, 640, 600, 4) for x in (0, 760)]
    assert_read_in_order(pages[0] + pages[1], rng)


def test_upright_header_does_not_skew_a_landscape_table():
    table = bounds_to_quads([[x, y, x + 70, y + HEIGHT] for y in range(0, 300, 28) for x in range(0, 1400, 200)])
    header = np.roll(bounds_to_quads([[-200, y, -180, y + 80] for y in range(0, 600, 86)]), 1, axis=1)
    order, _, lines, _ = compute_reading_order(as_quads(np.concatenate([table, header])))
    assert order[: len(table)].tolist() == list(range(len(table)))
    assert lines[: len(table)].tolist() == np.arange(11).repeat(7).tolist()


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


@pytest.mark.parametrize("count", [1, 2, 5, 300])
def test_random_boxes_give_a_permutation_and_nested_consecutive_indices(rng, count):
    quads = as_quads(rectangles_to_quads(rng.uniform([0, 0, 2, 2, -2], [900, 900, 200, 40, 2], (count, 5))))
    order, *indices = compute_reading_order(quads)
    cell_steps, line_steps, block_steps = np.diff(indices, prepend=-1)
    assert sorted(order) == list(range(count))
    assert ((cell_steps <= 1) & (cell_steps >= line_steps) & (line_steps >= block_steps) & (block_steps >= 0)).all()
