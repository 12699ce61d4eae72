"""Detection in one image at its own size: tiled inference, NMS and the merging of fragments."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from east_core.detection.engines import Engine
from east_core.detection.tiles import run_tiled_inference
from east_core.geometry.candidates import Candidates
from east_core.geometry.nms import locality_aware_nms
from east_core.geometry.output_channels import STRIDE
from east_core.geometry.polygons import compute_short_sides
from east_core.postprocessing.diagonal_refitting import refit_diagonal_boxes
from east_core.postprocessing.fragment_merging import merge_word_fragments


class ScoredQuads(NamedTuple):
    """Detected boxes with their scores."""

    quads: np.ndarray  # (N, 4, 2) float64, convex
    scores: np.ndarray  # (N,)

    def take(self, selection: np.ndarray) -> "ScoredQuads":
        """Return the boxes that `selection`, a boolean mask or an index array, selects."""
        return ScoredQuads(self.quads[selection], self.scores[selection])

    @property
    def heights(self) -> np.ndarray:
        """The text heights (N,) in pixels: the shorter side of each box."""
        return compute_short_sides(self.quads)


def concatenate_boxes(*parts: ScoredQuads) -> ScoredQuads:
    """Return the boxes of all `parts`, in order."""
    return ScoredQuads(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class SingleScaleDetector:
    """Detects boxes in uint8 RGB images (H, W, 3) without resizing them or filtering boxes by score."""

    engine: Engine
    cell_threshold: float
    merge: Literal["voting", "paper"]

    def detect_boxes(self, pixels: np.ndarray) -> ScoredQuads:
        """Return all boxes in `pixels`."""
        return self._merge_candidates(run_tiled_inference(self.engine, pixels, self.cell_threshold))

    def detect_boxes_and_score_map(self, pixels: np.ndarray, min_score: float) -> tuple[ScoredQuads, np.ndarray]:
        """Return all boxes, and the (rows, columns) scores of the cells, in which one below `min_score` may be 0."""
        candidates = run_tiled_inference(self.engine, pixels, min(min_score, self.cell_threshold))
        score_map = np.zeros([math.ceil(side / STRIDE) for side in pixels.shape[:2]], np.float32)
        columns, rows = (candidates.centers / STRIDE).astype(np.int64).T
        score_map[rows, columns] = candidates.scores
        is_text = candidates.scores > self.cell_threshold
        return self._merge_candidates(Candidates(*(field[is_text] for field in candidates))), score_map

    def _merge_candidates(self, candidates: Candidates) -> ScoredQuads:
        if not len(candidates.scores):  # the common case on downscaled levels
            return ScoredQuads(candidates.quads, candidates.scores)
        if self.merge == "paper":
            return ScoredQuads(*locality_aware_nms(candidates, voting=False)[:2])
        candidates = refit_diagonal_boxes(candidates)
        return ScoredQuads(*merge_word_fragments(candidates, locality_aware_nms(candidates)))
