"""Group words into cells, lines and blocks, and sort them into reading order.

    words -> cells -> segments (a cell with its list marker) -> paragraphs -> columns -> rows

All functions take float64 quads whose first edge runs along the text; see `east_core.layout.orientation`.
"""

import math
from typing import NamedTuple

import numpy as np

from east_core.geometry.quads import as_complex, compute_axes, rectangles_to_quads
from east_core.layout.adjacency import find_adjacent_words
from east_core.layout.cells import attach_list_markers, group_cells
from east_core.layout.columns import order_segments
from east_core.layout.paragraphs import group_paragraphs
from east_core.layout.skew import deskew_words


class ReadingOrder(NamedTuple):
    """The (N,) indices that sort the words, and for each sorted word three indices that ascend from 0."""

    order: np.ndarray
    cells: np.ndarray  # a run of adjacent words: a paragraph's line, or a table cell's
    lines: np.ndarray  # the cells of one row of a block
    blocks: np.ndarray  # a paragraph or a table


def compute_reading_order(quads: np.ndarray, text_angle: float = 0.0, right_to_left: bool = False) -> ReadingOrder:
    """Sort the words of a page. A block that runs across or against the main direction follows the nearest one.

    Args:
        quads: (N, 4, 2) words.
        text_angle: Direction of the majority of the words in radians, to within a few degrees.
        right_to_left: Read words, table cells and columns from right to left.
    """
    angles = np.angle(as_complex(compute_axes(quads)[0]))
    quarter_turns = np.rint((angles - text_angle) / (math.pi / 2)).astype(np.int64) % 4
    ranks, labels = np.empty(len(quads), np.int64), np.empty((3, len(quads)), np.int64)
    for turns in np.unique(quarter_turns):
        words = np.flatnonzero(quarter_turns == turns)
        order, word_labels = _order_parallel_words(quads[words], text_angle + turns * math.pi / 2, right_to_left)
        ranks[words[order]], labels[:, words] = np.arange(len(words)), word_labels + turns * len(quads)
    blocks = labels[2]
    order = np.lexsort((ranks, blocks, _find_anchor_blocks(quads, blocks, quarter_turns == 0)))
    return ReadingOrder(order, *((np.diff(labels[:, order], prepend=-1) != 0).cumsum(1) - 1))


def _find_anchor_blocks(quads: np.ndarray, blocks: np.ndarray, has_main_direction: np.ndarray) -> np.ndarray:
    """Return for each word the block in the main direction that is nearest to its own block, or is its own."""
    if has_main_direction.all() or not has_main_direction.any():
        return blocks
    import shapely  # deferred: most pages have one direction

    points, anchors = shapely.points(quads.mean(1)), blocks.copy()
    others = np.flatnonzero(~has_main_direction)
    _, first_words, block_indices = np.unique(blocks[others], return_index=True, return_inverse=True)
    nearest = shapely.STRtree(points[has_main_direction]).nearest(points[others[first_words]])
    anchors[others] = blocks[has_main_direction][nearest][block_indices]
    return anchors


def _order_parallel_words(quads: np.ndarray, text_angle: float, right_to_left: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N,) indices that sort the words, and the (3, N) cell, line and block labels of the unsorted words."""
    pairs = find_adjacent_words(quads)
    words = deskew_words(quads, pairs, text_angle, right_to_left)
    pairs = pairs[:, ::-1] if right_to_left else pairs
    cells = group_cells(words, pairs)
    segments, has_marker = attach_list_markers(words, pairs, cells)
    segment_boxes = words.merge(segments)
    paragraphs, stacks = group_paragraphs(segment_boxes, words, segments, has_marker)
    ranks, lines, blocks = order_segments(segment_boxes, paragraphs, stacks)
    return np.lexsort((words.x, ranks[segments])), np.array([cells, lines[segments], blocks[segments]])


def compute_line_boxes(quads: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """Return one rectangle per line, with its first edge along the text.

    Args:
        quads: (N, 4, 2) words in reading order, N >= 1.
        lines: (N,) their line indices, ascending from 0.
    """
    starts = np.flatnonzero(np.diff(lines, prepend=-1))
    ends = np.append(starts[1:], len(lines)) - 1
    centers, along = as_complex(quads).sum(1) / 4, as_complex(compute_axes(quads)[0])
    # The vector between the two ends of a line is more precise than the angles of its words.
    spans, end_axes = centers[ends] - centers[starts], (along[starts] + along[ends]) / 2
    angles = np.angle(end_axes + spans * np.sign((spans * end_axes.conj()).real))
    deskewed = (as_complex(quads) * np.exp(-1j * angles)[lines, None]).view(np.float64).reshape(-1, 4, 2)
    low, high = np.minimum.reduceat(deskewed.min(1), starts), np.maximum.reduceat(deskewed.max(1), starts)
    middles = as_complex((low + high) / 2) * np.exp(1j * angles)
    return rectangles_to_quads(np.column_stack([middles.real, middles.imag, high - low, angles])).astype(np.float64)
