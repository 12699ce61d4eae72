"""Build the training targets of the network. Label maps have these channels:

channel 0         1 / sqrt(the word's cell count) on text, 0 on background, IGNORED where the loss is masked
rbox, 1 to 5      distances to the top, right, bottom and left side in pixels, and the angle in radians
quad, 1 to 9      offsets x0, y0 .. x3, y3 to the vertices, and the quad's shortest edge, in pixels
"""

import math
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from east_core.geometry.jit import kernel
from east_core.geometry.output_channels import STRIDE, Geometry
from east_core.geometry.polygons import (
    align_first_edge,
    allocate_clip_buffer,
    clip_quad,
    compute_edge_cross_product,
    compute_extent,
    compute_min_area_rectangle,
)
from east_core.geometry.quads import as_quads, bounds_to_quads

IGNORED = -1.0
SHRINK_RATIO = 0.3
LABEL_CHANNELS: dict[Geometry, int] = {"rbox": 6, "quad": 10}

# A word clipped by the crop is ignored unless this fraction of its thickness, and this length, remain visible.
_MIN_VISIBLE_FRACTION = 0.7
_MIN_VISIBLE_LENGTH_PX = 7.5
_MIN_DISTANCE_PX = 0.1
_BACKGROUND_ROW, _IGNORED_ROW, _FIRST_WORD_ROW = range(3)
_MAX_TABLE_ROWS = 2**15  # the range of int16; any further words of a crop are ignored
_RBOX_CHANNELS = LABEL_CHANNELS["rbox"]

Array = Any  # a NumPy array or a torch tensor


class CompactLabels(NamedTuple):
    """The targets of one crop at about a tenth of the size of its label maps. See `expand_labels`."""

    word_indices: np.ndarray
    """(size / 4, size / 4) int16: each cell's row in `word_table`."""
    word_table: np.ndarray
    """(2 + word count, C) float32. Row 0 is for background cells and row 1 for ignored cells.

    The columns are the channels of the label maps, with positions instead of distances from a cell: for RBOX the
    top, right, bottom and left side in the box's rotated frame, and for QUAD the vertices.
    """

    def expand(self) -> np.ndarray:
        """Return the float32 label maps, of shape (C, size / 4, size / 4)."""
        cell_centers = (np.arange(len(self.word_indices), dtype=np.float32) + 0.5) * STRIDE
        return expand_labels(self.word_table[self.word_indices[None]], cell_centers, np)[0]


def build_labels(quads: np.ndarray, ignored: np.ndarray, size: int, geometry: Geometry = "rbox") -> CompactLabels:
    """Rasterize the words of a square training crop.

    Args:
        quads: (N, 4, 2) clockwise quads in crop pixels; they may extend outside the crop.
        ignored: (N,) bool, true for words that the loss must skip.
        size: Side length of the crop in pixels.
        geometry: Box parameterization of the network's head.
    """
    # Only QUAD targets depend on the vertex order.
    quads = align_first_edge(as_quads(quads), 0.0) if geometry == "quad" else as_quads(quads)
    word_indices = np.full((size // STRIDE, size // STRIDE), _BACKGROUND_ROW, np.int16)
    word_table = np.zeros((min(_FIRST_WORD_ROW + len(quads), _MAX_TABLE_ROWS), LABEL_CHANNELS[geometry]), np.float32)
    word_table[_IGNORED_ROW, 0] = IGNORED
    crop_quad = as_quads(bounds_to_quads([0, 0, size, size]))[0]
    row_count = _rasterize_words(word_indices, word_table, quads, np.array(ignored, bool), crop_quad)
    return CompactLabels(word_indices, word_table[:row_count])


def build_label_maps(quads: np.ndarray, ignored: np.ndarray, size: int, geometry: Geometry = "rbox") -> np.ndarray:
    """Like `build_labels`, but return float32 maps of shape (LABEL_CHANNELS[geometry], size / 4, size / 4)."""
    return build_labels(quads, ignored, size, geometry).expand()


def expand_labels(cell_rows: Array, cell_centers: Array, xp: ModuleType) -> Array:
    """Convert compact labels to label maps of shape (N, C, rows, columns), with NumPy or on a torch device.

    Args:
        cell_rows: (N, rows, columns, C) float32: each cell's row of its crop's `word_table`.
        cell_centers: (rows,) float32: the pixel coordinate of each row's, and each column's, center.
        xp: The arrays' library, `numpy` or `torch`.
    """
    weight, *positions, last_channel = xp.moveaxis(cell_rows, 3, 0)
    x, y = cell_centers[None, :], cell_centers[:, None]
    if cell_rows.shape[3] == LABEL_CHANNELS["quad"]:
        offsets = [position - center for position, center in zip(positions, (x, y) * 4, strict=True)]
    else:
        top, right, bottom, left = positions
        cos, sin = xp.cos(last_channel), xp.sin(last_channel)
        u, v = cos * x + sin * y, cos * y - sin * x
        offsets = [distance.clip(min=_MIN_DISTANCE_PX) for distance in (v - top, right - u, bottom - v, u - left)]
    is_text = weight > 0
    return xp.stack([weight, *(offset * is_text for offset in offsets), last_channel], 1)


@kernel
def _compute_edge_length(quad: np.ndarray, edge: int) -> float:
    start, end = edge & 3, (edge + 1) & 3
    return math.hypot(quad[end, 0] - quad[start, 0], quad[end, 1] - quad[start, 1])


@kernel
def shrink_quad(quad: np.ndarray) -> np.ndarray:
    """Shrink a (4, 2) quad as in the paper, longer pair of edges first, but no edge to less than STRIDE pixels."""
    shrunk = quad.copy()
    edge_lengths = (
        _compute_edge_length(quad, 0),
        _compute_edge_length(quad, 1),
        _compute_edge_length(quad, 2),
        _compute_edge_length(quad, 3),
    )
    first_edge = 0 if edge_lengths[0] + edge_lengths[2] > edge_lengths[1] + edge_lengths[3] else 1
    for start in (first_edge, first_edge + 2, 1 - first_edge, 3 - first_edge):
        end, length = (start + 1) & 3, _compute_edge_length(shrunk, start)
        if length > STRIDE:
            max_inset = (length - STRIDE) / 2
            start_fraction = (
                min(SHRINK_RATIO * min(edge_lengths[start], edge_lengths[(start + 3) & 3]), max_inset) / length
            )
            end_fraction = min(SHRINK_RATIO * min(edge_lengths[start], edge_lengths[end]), max_inset) / length
            for axis in range(2):
                span = shrunk[end, axis] - shrunk[start, axis]
                shrunk[start, axis] += start_fraction * span
                shrunk[end, axis] -= end_fraction * span
    return shrunk


@kernel
def _list_cells_in_quad(quad: np.ndarray, map_size: int, cells: np.ndarray) -> int:
    """Write the (row, col) of each cell whose center is in `quad` to `cells`, and return their count."""
    x0, y0, x1, y1 = compute_extent(quad, 4, 1.0, 0.0)
    cell_count = 0
    for row in range(max(0, int(y0 / STRIDE)), min(map_size, int(y1 / STRIDE) + 1)):
        for col in range(max(0, int(x0 / STRIDE)), min(map_size, int(x1 / STRIDE) + 1)):
            inside = True
            for edge in range(4):
                inside &= compute_edge_cross_product(quad, edge, (col + 0.5) * STRIDE, (row + 0.5) * STRIDE) >= 0
            if inside:
                cells[cell_count, 0], cells[cell_count, 1] = row, col
                cell_count += 1
    return cell_count


@kernel
def _list_text_cells(quad: np.ndarray, map_size: int, cells: np.ndarray) -> int:
    """Like `_list_cells_in_quad` for the shrunk quad; fall back to the cell at its centroid if there is none."""
    cell_count = _list_cells_in_quad(shrink_quad(quad), map_size, cells)
    row, col = math.floor(quad[:, 1].mean() / STRIDE), math.floor(quad[:, 0].mean() / STRIDE)
    if cell_count == 0 and 0 <= row < map_size and 0 <= col < map_size:
        cells[0, 0], cells[0, 1] = row, col
        return 1
    return cell_count


@kernel
def _rasterize_words(
    word_indices: np.ndarray, word_table: np.ndarray, quads: np.ndarray, ignored: np.ndarray, crop_quad: np.ndarray
) -> int:
    """Write each word to `word_indices` and, unless it is ignored, to `word_table`. Return the table's row count."""
    map_size, clip_buffer, row_count = len(word_indices), allocate_clip_buffer(), _FIRST_WORD_ROW
    cells = np.empty((map_size * map_size, 2), np.int32)
    for k in range(len(quads)):
        quad = quads[k]
        vertex_count = clip_quad(quad, crop_quad, clip_buffer)
        if vertex_count < 3:
            continue
        _, _, width, height, angle = compute_min_area_rectangle(quad)
        # The network has no input outside the crop, so the targets describe the visible part of the box.
        cos, sin = math.cos(angle), math.sin(angle)
        u0, v0, u1, v1 = compute_extent(clip_buffer[0], vertex_count, cos, sin)
        thick_enough = min(u1 - u0, v1 - v0) > _MIN_VISIBLE_FRACTION * min(width, height)
        long_enough = max(u1 - u0, v1 - v0) > min(_MIN_VISIBLE_LENGTH_PX, _MIN_VISIBLE_FRACTION * max(width, height))
        is_target = thick_enough and long_enough and not ignored[k] and row_count < len(word_table)
        cell_count = _list_text_cells(quad, map_size, cells) if is_target else 0
        if cell_count == 0:
            for i in range(_list_cells_in_quad(quad, map_size, cells)):
                if word_indices[cells[i, 0], cells[i, 1]] == _BACKGROUND_ROW:
                    word_indices[cells[i, 0], cells[i, 1]] = _IGNORED_ROW
            continue

        for i in range(cell_count):
            word_indices[cells[i, 0], cells[i, 1]] = row_count
        row = word_table[row_count]
        row_count += 1
        row[0] = 1 / math.sqrt(cell_count)
        if len(row) == _RBOX_CHANNELS:
            row[1], row[2], row[3], row[4], row[5] = v0, u1, v1, u0, angle
            continue
        min_edge_length = math.inf
        for vertex in range(4):
            u = min(max(cos * quad[vertex, 0] + sin * quad[vertex, 1], u0), u1)
            v = min(max(cos * quad[vertex, 1] - sin * quad[vertex, 0], v0), v1)
            row[1 + 2 * vertex], row[2 + 2 * vertex] = cos * u - sin * v, sin * u + cos * v
            min_edge_length = min(min_edge_length, _compute_edge_length(quad, vertex))
        row[9] = max(min_edge_length, 1.0)
    return row_count
