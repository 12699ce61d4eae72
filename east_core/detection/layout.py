"""The last step of detection: orient the boxes of a page, sort them and convert them to their public form."""

import math
from typing import TypedDict

import numpy as np

from east_core.detection.options import Options
from east_core.detection.single_scale import ScoredQuads
from east_core.geometry.jit import kernel
from east_core.geometry.polygons import align_first_edge, compute_polygon_area, compute_quad_axes
from east_core.geometry.quads import as_quads
from east_core.layout.orientation import estimate_orientation, order_mixed_directions
from east_core.layout.reading_order import compute_line_boxes, compute_reading_order
from east_core.layout.text_boxes import compute_group_mean
from east_core.layout.word_votes import PatchClassifier


class PageLayout(TypedDict, total=False):
    """The fields of `Page` that describe its text."""

    quads: np.ndarray
    scores: np.ndarray
    cells: np.ndarray
    lines: np.ndarray
    blocks: np.ndarray
    text_angles: np.ndarray
    rotation: int
    script: str | None


def analyze_layout(classify: PatchClassifier, pixels: np.ndarray, boxes: ScoredQuads, options: Options) -> PageLayout:
    """Return the layout of the page `pixels` with the word `boxes`; it is empty if no box lies within the page."""
    page_size = pixels.shape[1::-1]
    quads, scores = boxes.take(_clip_to_page(boxes.quads, page_size)[1] >= 1)
    if not len(quads):
        return {}
    rotation = None if options.orientation == "auto" else options.orientation
    orientation = estimate_orientation(classify, pixels, as_quads(quads), rotation)
    quads = align_first_edge(quads, orientation.word_angles)
    order, cells, lines, blocks = compute_reading_order(quads, orientation.text_angle, orientation.is_right_to_left)
    order = order_mixed_directions(orientation, order, cells)
    layout = PageLayout(
        cells=cells.astype(np.int32),
        lines=lines.astype(np.int32),
        blocks=blocks.astype(np.int32),
        rotation=orientation.rotation,
        script=orientation.script,
    ) | _format_boxes(quads[order], scores[order], page_size)
    return merge_into_lines(layout, page_size) if options.lines else layout


def merge_into_lines(layout: PageLayout, page_size: tuple[int, ...]) -> PageLayout:
    """Return a non-empty `layout` with one box for each cell: box `i` spans the words with `cells == i`."""
    quads = compute_line_boxes(align_first_edge(layout["quads"], layout["text_angles"]), layout["cells"])
    scores = compute_group_mean(layout["cells"], layout["scores"])
    cells, first_words = np.unique(layout["cells"], return_index=True)
    indices = PageLayout(cells=cells, lines=layout["lines"][first_words], blocks=layout["blocks"][first_words])
    return layout | indices | _format_boxes(quads, scores, page_size)


def _format_boxes(quads: np.ndarray, scores: np.ndarray, page_size: tuple[int, ...]) -> PageLayout:
    """Return the public form of `quads`, whose first edge runs along the text, and of their `scores`."""
    clipped_quads, _, text_angles = _clip_to_page(quads, page_size)
    return PageLayout(
        quads=align_first_edge(clipped_quads, 0.0).astype(np.float32),
        scores=scores.round(4).astype(np.float32),
        text_angles=text_angles,
    )


@kernel
def _clip_to_page(quads: np.ndarray, page_size: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the quads clipped to the page and rounded to 0.01 pixels, their areas, and the angles before clipping."""
    clipped, areas, angles = np.empty((len(quads), 4, 2)), np.empty(len(quads)), np.empty(len(quads), np.float32)
    for k in range(len(quads)):
        for i in range(4):
            for axis in range(2):
                clipped[k, i, axis] = np.rint(100 * min(max(quads[k, i, axis], 0.0), page_size[axis])) / 100
        along_x, along_y, _, _ = compute_quad_axes(quads[k])
        areas[k], angles[k] = compute_polygon_area(clipped[k], 4), math.atan2(along_y, along_x)
    return clipped, areas, angles
