"""Evaluation protocols: how each benchmark matches predictions to ground truth boxes."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import shapely

from east_core.geometry.quads import bounds_to_quads, quads_to_rectangles

MIN_IOU = 0.5


@dataclass(frozen=True)
class MatchCounts:
    """Box counts for one image or summed over many. Boxes that the protocol ignores are excluded."""

    hits: int = 0
    """Matched pairs (true positives)."""
    prediction_count: int = 0
    ground_truth_count: int = 0

    def __add__(self, other: "MatchCounts") -> "MatchCounts":
        return MatchCounts(
            self.hits + other.hits,
            self.prediction_count + other.prediction_count,
            self.ground_truth_count + other.ground_truth_count,
        )

    @property
    def precision(self) -> float:
        """The fraction of predictions that are matched; 0 without predictions."""
        return self.hits / self.prediction_count if self.prediction_count else 0.0

    @property
    def recall(self) -> float:
        """The fraction of ground truth boxes that are matched; 0 without ground truth."""
        return self.hits / self.ground_truth_count if self.ground_truth_count else 0.0

    @property
    def f(self) -> float:
        """The F-score: the harmonic mean of precision and recall; 0 without hits."""
        return 2 * self.hits / (self.prediction_count + self.ground_truth_count) if self.hits else 0.0

    @property
    def misses(self) -> int:
        """The number of unmatched ground truth boxes (false negatives)."""
        return self.ground_truth_count - self.hits

    @property
    def false_alarms(self) -> int:
        """The number of unmatched predictions (false positives)."""
        return self.prediction_count - self.hits

    @property
    def error_count(self) -> int:
        """Misses plus false alarms."""
        return self.misses + self.false_alarms


class MatchOutcome(IntEnum):
    """The result of matching, for one box."""

    UNMATCHED = 0
    MATCHED = 1
    IGNORED = 2


@dataclass(frozen=True, eq=False)
class Matching:
    """The `MatchOutcome` of each box of one image."""

    prediction_outcomes: np.ndarray
    """(M,) int."""
    ground_truth_outcomes: np.ndarray
    """(N,) int."""

    @property
    def counts(self) -> MatchCounts:
        """The numbers of matched and of non-ignored boxes."""
        return MatchCounts(
            hits=int((self.ground_truth_outcomes == MatchOutcome.MATCHED).sum()),
            prediction_count=int((self.prediction_outcomes != MatchOutcome.IGNORED).sum()),
            ground_truth_count=int((self.ground_truth_outcomes != MatchOutcome.IGNORED).sum()),
        )


@dataclass(frozen=True)
class EvaluationProtocol:
    """A benchmark's display name and its matching function, which takes the arguments of `__call__`."""

    title: str
    match: Callable[[np.ndarray, np.ndarray, np.ndarray], Matching]

    def __call__(self, predicted_quads: np.ndarray, ground_truth_quads: np.ndarray, ignored: np.ndarray) -> MatchCounts:
        """Match the boxes of one image and return the counts.

        Args:
            predicted_quads: (M, 4, 2), in pixels.
            ground_truth_quads: (N, 4, 2), in pixels.
            ignored: (N,) bool, the ignore flag of each ground truth box.
        """
        return self.match(predicted_quads, ground_truth_quads, ignored).counts


def _match_icdar2015(predicted_quads: np.ndarray, ground_truth_quads: np.ndarray, ignored: np.ndarray) -> Matching:
    """Match each ground truth box to the first unmatched prediction with IoU > 0.5.

    A prediction with more than half of its area inside an ignored box is ignored.
    """
    predictions, ground_truth = _make_valid_polygons(predicted_quads), _make_valid_polygons(ground_truth_quads)
    pairs = shapely.STRtree(ground_truth).query(predictions)
    prediction_indices, ground_truth_indices = pairs
    intersection, iou = _compute_overlap(predictions[prediction_indices], ground_truth[ground_truth_indices])
    is_mostly_inside = intersection > shapely.area(predictions[prediction_indices]) / 2
    is_dropped = np.zeros(len(predictions), bool)
    is_dropped[prediction_indices[ignored[ground_truth_indices] & is_mostly_inside]] = True
    is_eligible = (iou > MIN_IOU) & ~ignored[ground_truth_indices] & ~is_dropped[prediction_indices]
    matching = _match_greedily(len(predictions), len(ignored), pairs[:, is_eligible], prediction_indices[is_eligible])
    matching.prediction_outcomes[is_dropped] = MatchOutcome.IGNORED
    matching.ground_truth_outcomes[ignored] = MatchOutcome.IGNORED
    return matching


def _match_coco_text(predicted_quads: np.ndarray, ground_truth_quads: np.ndarray, ignored: np.ndarray) -> Matching:
    """Match each ground truth box, ignored or not, to the unmatched prediction with the highest axis-aligned IoU."""
    predictions = shapely.envelope(shapely.polygons(predicted_quads))
    ground_truth = shapely.envelope(shapely.polygons(ground_truth_quads))
    pairs = shapely.STRtree(ground_truth).query(predictions)
    _, iou = _compute_overlap(predictions[pairs[0]], ground_truth[pairs[1]])
    is_eligible = iou >= MIN_IOU
    return _match_greedily(len(predictions), len(ground_truth), pairs[:, is_eligible], -iou[is_eligible])


def _match_td500(predicted_quads: np.ndarray, ground_truth_quads: np.ndarray, ignored: np.ndarray) -> Matching:
    """Match rectangles whose angles differ by less than pi/8, by their IoU after both are made axis-aligned.

    An ignored ("difficult") ground truth box counts only if it is matched.
    """
    predictions, ground_truth = quads_to_rectangles(predicted_quads), quads_to_rectangles(ground_truth_quads)
    pairs = shapely.STRtree(_make_search_squares(ground_truth)).query(_make_search_squares(predictions))
    predictions, ground_truth = predictions[pairs[0]], ground_truth[pairs[1]]
    # Angles wrap at 45 degrees, where width and height are swapped.
    angle_difference = np.abs(predictions[:, 4] - ground_truth[:, 4])
    is_wrapped = angle_difference > np.pi / 4
    angle_difference = np.where(is_wrapped, np.pi / 2 - angle_difference, angle_difference)
    sizes = np.where(is_wrapped[:, None], predictions[:, [3, 2]], predictions[:, 2:4])
    _, iou = _compute_overlap(
        _make_axis_aligned_boxes(predictions[:, :2], sizes),
        _make_axis_aligned_boxes(ground_truth[:, :2], ground_truth[:, 2:4]),
    )
    is_eligible = (iou > MIN_IOU) & (angle_difference < np.pi / 8)
    matching = _match_greedily(len(predicted_quads), len(ignored), pairs[:, is_eligible], -iou[is_eligible])
    outcomes = matching.ground_truth_outcomes
    outcomes[ignored & (outcomes == MatchOutcome.UNMATCHED)] = MatchOutcome.IGNORED
    return matching


PROTOCOLS = {
    "icdar2015": EvaluationProtocol("ICDAR 2015", _match_icdar2015),
    "coco-text": EvaluationProtocol("COCO-Text", _match_coco_text),
    "td500": EvaluationProtocol("MSRA-TD500", _match_td500),
}


def _make_valid_polygons(quads: np.ndarray) -> np.ndarray:
    """Convert quads to polygons, repairing self-intersecting and degenerate ones, which GEOS cannot intersect."""
    polygons = shapely.polygons(quads)
    is_invalid = ~shapely.is_valid(polygons)
    polygons[is_invalid] = shapely.make_valid(polygons[is_invalid], method="structure")
    return polygons


def _make_axis_aligned_boxes(centers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return (N,) axis-aligned polygons from (N, 2) centers and (N, 2) widths and heights."""
    return shapely.polygons(bounds_to_quads(np.hstack([centers - sizes / 2, centers + sizes / 2])))


def _make_search_squares(rectangles: np.ndarray) -> np.ndarray:
    """Return squares that contain the (N, 5) rectangles once they are axis-aligned, with either side horizontal."""
    return _make_axis_aligned_boxes(rectangles[:, :2], rectangles[:, 2:4].max(axis=1, keepdims=True))


def _compute_overlap(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the elementwise intersection area and IoU of two arrays of polygons."""
    intersection = shapely.area(shapely.intersection(first, second))
    union = shapely.area(first) + shapely.area(second) - intersection
    return intersection, np.divide(intersection, union, out=np.zeros_like(intersection), where=union > 0)


def _match_greedily(prediction_count: int, ground_truth_count: int, pairs: np.ndarray, costs: np.ndarray) -> Matching:
    """Match each ground truth box, in index order, to its unmatched candidate with the lowest cost.

    `pairs` (2, K) holds the prediction index and the ground truth index of each candidate; `costs` is (K,).
    """
    predictions = np.full(prediction_count, MatchOutcome.UNMATCHED)
    ground_truth = np.full(ground_truth_count, MatchOutcome.UNMATCHED)
    for prediction_index, ground_truth_index in pairs.T[np.lexsort((pairs[0], costs, pairs[1]))].tolist():
        if predictions[prediction_index] == ground_truth[ground_truth_index] == MatchOutcome.UNMATCHED:
            predictions[prediction_index] = ground_truth[ground_truth_index] = MatchOutcome.MATCHED
    return Matching(predictions, ground_truth)
