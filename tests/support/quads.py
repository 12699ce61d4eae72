"""Random quads, and the output maps of an ideal network for given quads."""

import numpy as np
import shapely

from east_core.geometry.candidates import decode_candidates
from east_core.geometry.cells import select_cells
from east_core.geometry.label_maps import build_label_maps
from east_core.geometry.output_channels import ANGLE_UNIT, DISTANCE_UNIT, OFFSET_UNIT


def make_convex_quads(rng, count):
    """Return `count` random clockwise quads, each with one vertex per quadrant of an ellipse."""
    angles = (np.arange(4) + rng.uniform(0.1, 0.9, (count, 4))) * np.pi / 2 + rng.uniform(0, 7, (count, 1))
    ellipse = np.stack([np.cos(angles), np.sin(angles)], axis=-1) * rng.uniform(5, 60, (count, 1, 2))
    return ellipse + rng.uniform(0, 100, (count, 1, 2))


def compute_shapely_iou(a, b):
    a, b = shapely.Polygon(a), shapely.Polygon(b)
    return a.intersection(b).area / a.union(b).area


def make_ideal_maps(quads, size, geometry="rbox"):
    """Return raw output maps of a `size` x `size` image that decode exactly to `quads`."""
    labels = build_label_maps(quads, np.zeros(len(quads), bool), size, geometry)
    score = np.where(labels[:1] > 0, 5, -5)
    if geometry == "quad":
        return np.concatenate([score, labels[1:9] / OFFSET_UNIT])
    return np.concatenate([score, np.log(labels[1:5].clip(1e-3) / DISTANCE_UNIT), labels[5:] / ANGLE_UNIT])


def find_candidates(maps, threshold, origin=(0, 0)):
    """Decode the cells of dense maps that score above `threshold`."""
    return decode_candidates(select_cells(maps, threshold), origin)
