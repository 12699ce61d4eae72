"""Kernels on single polygons, given as (N, 2) float64 vertices in clockwise order on screen.

To avoid allocations in inner loops, callers pass a `clip_buffer` from `allocate_clip_buffer`.
"""

import math

import numpy as np

from east_core.geometry.jit import kernel, subroutine
from east_core.geometry.vertex_order import find_first_vertex

subroutine(find_first_vertex)  # registers it for use in kernels


@kernel
def allocate_clip_buffer() -> np.ndarray:
    """Allocate space for two polygons, each large enough for a quad clipped by four lines."""
    return np.empty((2, 24, 2))


@subroutine
def compute_polygon_area(points: np.ndarray, count: int) -> float:
    """Return the signed area of the polygon formed by the first `count` of `points`."""
    double_area, last = 0.0, count - 1
    for i in range(count):
        double_area += points[last, 0] * points[i, 1] - points[i, 0] * points[last, 1]
        last = i
    return double_area / 2


@subroutine
def compute_edge_cross_product(quad: np.ndarray, edge: int, x: float, y: float) -> float:
    """Return the signed distance of (x, y) from an edge of `quad` (positive inside), times the edge's length."""
    end = (edge + 1) & 3
    return (quad[end, 0] - quad[edge, 0]) * (y - quad[edge, 1]) - (quad[end, 1] - quad[edge, 1]) * (x - quad[edge, 0])


@subroutine
def compute_extent(points: np.ndarray, count: int, cos: float, sin: float) -> tuple[float, float, float, float]:
    """Return the bounds (u0, v0, u1, v1) of the first `count` points in the frame whose u axis is (cos, sin)."""
    u0 = v0 = np.inf
    u1 = v1 = -np.inf
    for i in range(count):
        u, v = cos * points[i, 0] + sin * points[i, 1], cos * points[i, 1] - sin * points[i, 0]
        u0, v0, u1, v1 = min(u0, u), min(v0, v), max(u1, u), max(v1, v)
    return u0, v0, u1, v1


@subroutine
def clip_quad(quad: np.ndarray, window: np.ndarray, clip_buffer: np.ndarray) -> int:
    """Clip `quad` to the convex quad `window` (Sutherland-Hodgman) into `clip_buffer[0]`; return the vertex count."""
    count = 4
    for i in range(4):
        clip_buffer[0, i, 0], clip_buffer[0, i, 1] = quad[i, 0], quad[i, 1]
    for edge in range(4):
        source, target, output_count = edge & 1, 1 - (edge & 1), 0
        last_x, last_y = clip_buffer[source, count - 1, 0], clip_buffer[source, count - 1, 1]
        last_depth = compute_edge_cross_product(window, edge, last_x, last_y)
        for i in range(count):
            x, y = clip_buffer[source, i, 0], clip_buffer[source, i, 1]
            depth = compute_edge_cross_product(window, edge, x, y)
            if (depth < 0) != (last_depth < 0):
                fraction = depth / (depth - last_depth)
                clip_buffer[target, output_count, 0], clip_buffer[target, output_count, 1] = (
                    x + fraction * (last_x - x),
                    y + fraction * (last_y - y),
                )
                output_count += 1
            if depth >= 0:
                clip_buffer[target, output_count, 0], clip_buffer[target, output_count, 1] = x, y
                output_count += 1
            last_x, last_y, last_depth = x, y, depth
        count = output_count
        if count == 0:
            break
    return count


@subroutine
def compute_quad_center(quad: np.ndarray) -> tuple[float, float]:
    """Return the mean (x, y) of the vertices."""
    x, y = quad[0, 0] + quad[1, 0] + quad[2, 0] + quad[3, 0], quad[0, 1] + quad[1, 1] + quad[2, 1] + quad[3, 1]
    return x / 4, y / 4


@subroutine
def _contains_scaled_quad(quad: np.ndarray, other: np.ndarray, factor: float) -> bool:
    """Return whether `quad` contains `other` scaled by `factor` about its vertex centroid."""
    x, y = compute_quad_center(other)
    contains = True
    for i in range(4):
        for edge in range(4):
            contains &= (
                compute_edge_cross_product(quad, edge, x + factor * (other[i, 0] - x), y + factor * (other[i, 1] - y))
                > 0
            )
    return contains


@subroutine
def iou_exceeds(quad: np.ndarray, convex_quad: np.ndarray, threshold: float, clip_buffer: np.ndarray) -> bool:
    """Return whether the IoU of two quads exceeds `threshold`. False if either has no area."""
    quad_area, convex_area = compute_polygon_area(quad, 4), compute_polygon_area(convex_quad, 4)
    if quad_area <= 0 or convex_area <= 0:
        return False
    min_intersection = threshold * (quad_area + convex_area) / (1 + threshold)
    # Fast path: the candidates of one word are so similar that this test nearly always avoids clipping.
    if min_intersection < convex_area and _contains_scaled_quad(
        quad, convex_quad, math.sqrt(min_intersection / convex_area)
    ):
        return True
    return compute_polygon_area(clip_buffer[0], clip_quad(quad, convex_quad, clip_buffer)) > min_intersection


@subroutine
def swap_vertices(quad: np.ndarray, i: int, j: int) -> None:
    """Exchange vertices `i` and `j` of `quad` in place."""
    for axis in range(2):
        quad[i, axis], quad[j, axis] = quad[j, axis], quad[i, axis]


@subroutine
def make_convex(quad: np.ndarray) -> None:
    """Replace four points in place with their clockwise convex hull. A convex clockwise quad is unchanged."""
    # Of the six cyclic orders of four points, the one with the largest signed area is clockwise and simple.
    best, best_area = 0, compute_polygon_area(quad, 4)
    for step in range(6):
        swap_vertices(quad, 1 + step % 2, 2 + step % 2)
        if step < 5 and compute_polygon_area(quad, 4) > best_area:
            best, best_area = step + 1, compute_polygon_area(quad, 4)
    for step in range(best):
        swap_vertices(quad, 1 + step % 2, 2 + step % 2)
    for i in range(4):
        before, after = (i + 3) & 3, (i + 1) & 3
        # Move a reflex vertex onto the hull.
        if compute_edge_cross_product(quad, before, quad[after, 0], quad[after, 1]) < 0:
            quad[i, 0], quad[i, 1] = (quad[before, 0] + quad[after, 0]) / 2, (quad[before, 1] + quad[after, 1]) / 2


@subroutine
def compute_quad_axes(quad: np.ndarray) -> tuple[float, float, float, float]:
    """Return (x, y, x, y): the mean vector along the first and third edges, and that from the first to the third."""
    x0, y0, x1, y1 = quad[2, 0] - quad[0, 0], quad[2, 1] - quad[0, 1], quad[3, 0] - quad[1, 0], quad[3, 1] - quad[1, 1]
    return (x0 - x1) / 2, (y0 - y1) / 2, (x0 + x1) / 2, (y0 + y1) / 2


@subroutine
def measure_quad(quad: np.ndarray) -> tuple[float, float, float, float]:
    """Return the cosine and sine of the direction of a quad's first and third edges, its width and its height."""
    along_x, along_y, across_x, across_y = compute_quad_axes(quad)
    width = max(math.hypot(along_x, along_y), 1e-9)
    return along_x / width, along_y / width, width, math.hypot(across_x, across_y)


@subroutine
def shift_vertices(quad: np.ndarray, first_vertex: int) -> None:
    """Shift the vertices of `quad` cyclically, in place, to start at the index `first_vertex`."""
    for step in range(3 * first_vertex):
        swap_vertices(quad, step % 3, step % 3 + 1)


def align_first_edge(quads: np.ndarray, angle: np.ndarray | float) -> np.ndarray:
    """Return clockwise quads as float64, shifted so that the first edge is the one closest to `angle`, in radians."""
    aligned, angles = np.array(quads, np.float64, order="C"), np.empty(len(quads))
    angles[:] = angle
    _align_in_place(aligned, angles)
    return aligned


@kernel
def _align_in_place(quads: np.ndarray, angles: np.ndarray) -> None:
    for k in range(len(quads)):
        along_x, along_y, across_x, across_y = compute_quad_axes(quads[k])
        shift_vertices(quads[k], find_first_vertex(along_x, along_y, across_x, across_y, angles[k]))


@kernel
def align_to_long_axis(quads: np.ndarray) -> np.ndarray:
    """Shift the vertices of each quad in place to start with a long edge; return (N, 4) frames from `measure_quad`."""
    frames = np.empty((len(quads), 4))
    for k in range(len(quads)):
        _, _, width, height = measure_quad(quads[k])
        shift_vertices(quads[k], 1 if width < height else 0)
        frames[k, 0], frames[k, 1], frames[k, 2], frames[k, 3] = measure_quad(quads[k])
    return frames


@kernel
def compute_short_sides(quads: np.ndarray) -> np.ndarray:
    """Return the (N,) smaller of each quad's width and height."""
    lengths = np.empty(len(quads))
    for k in range(len(quads)):
        _, _, width, height = measure_quad(quads[k])
        lengths[k] = min(width, height)
    return lengths


@kernel
def compute_bounds(quads: np.ndarray) -> np.ndarray:
    """Return the (N, 4) axis-aligned bounding boxes (x0, y0, x1, y1): `quads_to_bounds` for use in kernels."""
    bounds = np.empty((len(quads), 4))
    for k in range(len(quads)):
        bounds[k, 0], bounds[k, 1], bounds[k, 2], bounds[k, 3] = compute_extent(quads[k], 4, 1.0, 0.0)
    return bounds


@subroutine
def compute_min_area_rectangle(quad: np.ndarray) -> tuple[float, float, float, float, float]:
    """Return (cx, cy, width, height, angle) of a quad's minimum-area rectangle, with the angle in -pi/4..pi/4."""
    best = (0.0, 0.0, math.inf, math.inf, 0.0)
    # One side of the rectangle is collinear with a hull edge, which is an edge or a diagonal of the quad.
    for start, end in ((0, 1), (1, 2), (2, 3), (3, 0), (0, 2), (1, 3)):
        angle = math.atan2(quad[end, 1] - quad[start, 1], quad[end, 0] - quad[start, 0])
        angle = (angle + math.pi / 4) % (math.pi / 2) - math.pi / 4
        cos, sin = math.cos(angle), math.sin(angle)
        u0, v0, u1, v1 = compute_extent(quad, 4, cos, sin)
        if (u1 - u0) * (v1 - v0) < best[2] * best[3]:
            u, v = (u0 + u1) / 2, (v0 + v1) / 2
            best = (cos * u - sin * v, sin * u + cos * v, u1 - u0, v1 - v0, angle)
    return best


@kernel
def compute_min_area_rectangles(quads: np.ndarray) -> np.ndarray:
    """Apply `compute_min_area_rectangle` to (N, 4, 2) quads and return an (N, 5) array."""
    rectangles = np.empty((len(quads), 5))
    for k in range(len(quads)):
        for field, value in enumerate(compute_min_area_rectangle(quads[k])):
            rectangles[k, field] = value
    return rectangles
