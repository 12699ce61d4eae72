"""Conventions for quads and rectangles, and vectorized operations on them.

A quad is four (x, y) points with y down, so arrays of them have shape (N, 4, 2). It runs clockwise on screen, which
makes its shoelace area positive. In canonical form its first edge is the upper of the two that are nearest to
horizontal, and so runs left to right.

A rectangle is (cx, cy, width, height, angle). The angle is in radians, clockwise on screen: the width lies along
(cos, sin) and the height along (-sin, cos).
"""

import numpy as np
from numpy.typing import ArrayLike

from east_core.geometry.vertex_order import find_first_vertex

_UNIT_SQUARE = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])


def as_quads(quads: ArrayLike) -> np.ndarray:
    """Return a new C-contiguous float64 array of shape (N, 4, 2), the only type that the kernels are compiled for."""
    return np.array(quads, np.float64, order="C").reshape(-1, 4, 2)


def as_complex(points: np.ndarray) -> np.ndarray:
    """Convert points of shape (..., 2) to complex numbers x + iy of shape (...), without a copy where possible."""
    return np.ascontiguousarray(points, np.float64).view(np.complex128)[..., 0]


def compute_areas(quads: np.ndarray) -> np.ndarray:
    """Return the (N,) signed areas, which are negative for counterclockwise quads."""
    first, second = quads[:, 2] - quads[:, 0], quads[:, 3] - quads[:, 1]
    return (first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]) / 2


def compute_axes(quads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two (N, 2) vectors: the mean along the first and third edges, and from the first edge to the third."""
    half_diagonals = (quads[:, 2:] - quads[:, :2]) / 2
    first, second = half_diagonals[:, 0], half_diagonals[:, 1]
    return first - second, first + second


def compute_sizes(quads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N,) widths and heights: the lengths of the vectors of `compute_axes`."""
    along, across = compute_axes(quads)
    return np.hypot(along[:, 0], along[:, 1]), np.hypot(across[:, 0], across[:, 1])


def canonicalize_quads(quads: ArrayLike) -> np.ndarray:
    """Return simple quads of either winding order in canonical form, as float32."""
    points = as_quads(quads)
    points = np.where(compute_areas(points)[:, None, None] < 0, points[:, ::-1], points)
    along, across = compute_axes(points)
    first_vertices = find_first_vertex(along[:, 0], along[:, 1], across[:, 0], across[:, 1], 0.0)
    return points[np.arange(len(points))[:, None], (first_vertices[:, None] + np.arange(4)) % 4].astype(np.float32)


def bounds_to_quads(bounds: ArrayLike) -> np.ndarray:
    """Convert axis-aligned boxes (x0, y0, x1, y1) to float32 quads."""
    return np.asarray(bounds, np.float32).reshape(-1, 4)[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)


def quads_to_bounds(quads: np.ndarray) -> np.ndarray:
    """Return the (N, 4) axis-aligned bounding boxes (x0, y0, x1, y1)."""
    return np.concatenate([quads.min(1), quads.max(1)], axis=1)


def rotate_points(points: np.ndarray, angle: np.ndarray | float) -> np.ndarray:
    """Rotate points of shape (..., 2) clockwise about the origin by `angle`, in radians."""
    cos, sin, x, y = np.cos(angle), np.sin(angle), points[..., 0], points[..., 1]
    return np.stack([cos * x - sin * y, sin * x + cos * y], axis=-1)


def rectangles_to_quads(rectangles: ArrayLike) -> np.ndarray:
    """Convert (N, 5) rectangles to clockwise float32 quads whose first edge lies along the width."""
    boxes = np.asarray(rectangles, np.float64).reshape(-1, 1, 5)
    return (boxes[..., :2] + rotate_points(_UNIT_SQUARE * boxes[..., 2:4], boxes[..., 4])).astype(np.float32)


def quads_to_rectangles(quads: ArrayLike) -> np.ndarray:
    """Return the (N, 5) minimum-area rectangles of the quads, with angles in -pi/4..pi/4."""
    from east_core.geometry.polygons import compute_min_area_rectangles  # deferred: importing numba is slow

    return compute_min_area_rectangles(as_quads(quads))
