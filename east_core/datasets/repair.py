"""Conversion of annotated outlines to convex, clockwise quads inside the image."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from east_core.datasets.annotations import AnnotatedBox
from east_core.geometry.quads import canonicalize_quads, compute_areas

MIN_AREA = 1.0  # square pixels
CLIP_TOLERANCE_PX = 1.0  # a box that exceeds the image by up to this distance is clipped without a note
MAX_INSCRIBED_POINTS = 24  # every combination of four is tried
OUT_OF_BOUNDS_NOTE = "outside the image, dropped"


class RepairResult(NamedTuple):
    """The boxes of one image after repair."""

    boxes: list[AnnotatedBox]
    """The N boxes that were kept, in input order."""
    quads: np.ndarray
    """(N, 4, 2) float32, in canonical vertex order."""
    notes: list[str]
    """The source location and defect of each box that was repaired or dropped."""


def repair_boxes(boxes: Sequence[AnnotatedBox], width: int, height: int) -> RepairResult:
    """Convert each box to a valid quad inside a `width` x `height` image, or drop it if it has no area there."""
    quads = np.array([box.outline if len(box.outline) == 8 else [0] * 8 for box in boxes], float).reshape(-1, 4, 2)
    limits = np.array([width, height])
    is_inside = ((quads >= -CLIP_TOLERANCE_PX) & (quads <= limits + CLIP_TOLERANCE_PX)).all(axis=(1, 2))
    quads = quads.clip(0, limits)
    keep = is_inside & _is_valid_quad(quads, allow_triangles=np.array([box.ignored for box in boxes], bool))
    notes = []
    for index in np.flatnonzero(~keep).tolist():
        quad, note = _repair_outline(np.array(boxes[index].outline, float).reshape(-1, 2), width, height)
        notes.append(f"{boxes[index].source_location}: {note}")
        if quad is not None:
            quads[index], keep[index] = quad, True
    kept_boxes = [box for box, is_kept in zip(boxes, keep, strict=True) if is_kept]
    return RepairResult(kept_boxes, canonicalize_quads(quads[keep]), notes)


def apply_exif_orientation(outline: Sequence[float], orientation: int, width: int, height: int) -> list[float]:
    """Map a flat outline from stored pixels to displayed pixels, preserving its winding order.

    Args:
        orientation: the EXIF orientation, 1 to 8.
        width, height: the displayed size of the image.
    """
    points = np.array(outline, float).reshape(-1, 2)
    x, y = points.T[::-1] if orientation >= 5 else points.T
    x = width - x if orientation in (2, 3, 6, 7) else x
    y = height - y if orientation in (3, 4, 7, 8) else y
    is_mirrored = orientation in (2, 4, 5, 7)
    return np.column_stack([x, y])[:: -1 if is_mirrored else 1].ravel().tolist()


def _is_valid_quad(quads: np.ndarray, allow_triangles: np.ndarray | bool = False) -> np.ndarray:
    """Return (N,) bool: clockwise, convex and at least `MIN_AREA`.

    Label maps need four distinct corners for a word, but an ignored region may be a triangle.
    """
    edges = np.roll(quads, -1, axis=1) - quads
    next_edges = np.roll(edges, -1, axis=1)
    cross_products = edges[..., 0] * next_edges[..., 1] - edges[..., 1] * next_edges[..., 0]
    return (cross_products.min(axis=1) >= np.where(allow_triangles, 0, 1e-3)) & (compute_areas(quads) >= MIN_AREA)


def _repair_outline(points: np.ndarray, width: int, height: int) -> tuple[np.ndarray | None, str]:
    """Return the (4, 2) quad that best fits the visible part of `points` (None to drop the box), and a note."""
    hull = shapely.convex_hull(shapely.multipoints(points))
    if hull is None or hull.area < MIN_AREA:
        return None, "no area, dropped"
    visible = shapely.intersection(hull, shapely.box(0, 0, width, height))
    if visible.area < MIN_AREA + 0.01:  # the margin covers rounding to float32
        return None, OUT_OF_BOUNDS_NOTE
    # Clipping a rotated rectangle's corners can make it invalid; the axis-aligned envelope is always valid.
    quads = np.array([_fit_quad(visible), _fit_quad(visible.envelope)]).clip(0, [width, height])
    quads = quads[_is_valid_quad(quads)]
    area_errors = shapely.area(shapely.symmetric_difference(shapely.polygons(quads), visible))
    quad = quads[area_errors.argmin()]
    if area_errors.min() > (shapely.Polygon(quad) & visible).area * 1.25:  # a clipped rectangle can miss a sliver
        inscribed = _inscribe_quad(visible)
        quad = inscribed if _is_valid_quad(inscribed[None])[0] else quad
    return quad, _describe_repair(points, hull, visible)


def _inscribe_quad(convex: shapely.Polygon) -> np.ndarray:
    """Return a large quad inside `convex`. The corners are cut off first, so that a triangle has enough vertices."""
    ring = np.array(convex.exterior.coords)
    points = np.stack([0.95 * ring[:-1] + 0.05 * ring[1:], 0.05 * ring[:-1] + 0.95 * ring[1:]], axis=1).reshape(-1, 2)
    points = points[:: math.ceil(len(points) / MAX_INSCRIBED_POINTS)]
    quads = canonicalize_quads(points[list(itertools.combinations(range(len(points)), 4))])
    return quads[compute_areas(quads).argmax()]


def _fit_quad(shape: shapely.Polygon) -> np.ndarray:
    """Return the convex hull of `shape` if it has four vertices, otherwise its minimum-area rectangle."""
    hull = shape.convex_hull
    quad = hull if len(hull.exterior.coords) == 5 else shapely.oriented_envelope(hull)
    return canonicalize_quads(quad.exterior.coords[:4])[0]


def _describe_repair(points: np.ndarray, hull: shapely.Polygon, visible: shapely.Polygon) -> str:
    if hull.area - visible.area > 1e-6 * hull.area:
        return "partly outside the image, clipped"
    if len(points) != 4:
        return f"{len(points)} points, converted to a quad"
    if len(hull.exterior.coords) != 5:
        return "concave or triangular, converted to a rectangle"
    return "counterclockwise, reversed" if shapely.LinearRing(points).is_simple else "self-intersecting, reordered"
