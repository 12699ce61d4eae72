"""Scoring of predictions over a whole dataset."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from east_core.concurrency import map_with_prefetch
from east_core.datasets.sample import Sample
from east_core.errors import FileError
from east_core.evaluation.protocols import PROTOCOLS, EvaluationProtocol, MatchCounts, Matching

if TYPE_CHECKING:
    from east_core import Detector

SWEEP_THRESHOLDS = [step / 20 for step in range(1, 20)]


class Predictions(NamedTuple):
    """The detections of one image."""

    quads: np.ndarray
    """(M, 4, 2), in pixels."""
    scores: np.ndarray | None = None
    """(M,), or None if the source has no scores."""

    def filter_quads(self, threshold: float | None) -> np.ndarray:
        """Return the quads with score >= `threshold`; all quads if `threshold` or `scores` is None."""
        return self.quads if threshold is None or self.scores is None else self.quads[self.scores >= threshold]


@dataclass(frozen=True)
class Evaluation:
    """Predictions and ground truth for each image, with lazily computed metrics."""

    protocol: EvaluationProtocol
    samples: list[Sample]
    """The ground truth. `Sample.image` is not used and may be empty."""
    predictions: list[Predictions]
    """One entry for each sample."""
    threshold: float | None = None
    """The minimum score for `matchings` and `counts`; None keeps all predictions."""

    @cached_property
    def matchings(self) -> list[Matching]:
        """The matching of each image at `threshold`."""
        return [
            self.protocol.match(predictions.filter_quads(self.threshold), sample.quads, sample.ignored)
            for sample, predictions in zip(self.samples, self.predictions, strict=True)
        ]

    @cached_property
    def counts(self) -> MatchCounts:
        """The counts at `threshold`, summed over all images."""
        return sum((matching.counts for matching in self.matchings), MatchCounts())

    @property
    def has_scores(self) -> bool:
        """Whether every prediction has a score."""
        return all(predictions.scores is not None for predictions in self.predictions)

    @cached_property
    def sweep(self) -> dict[float, MatchCounts]:
        """Total counts by ascending threshold; empty without scores.

        Thresholds at or below the minimum score all give the same counts, so only the highest of them is included.
        """
        if not self.has_scores:
            return {}
        min_score = min((scores.min(initial=1) for _, scores in self.predictions if scores is not None), default=1)
        first = max((threshold for threshold in SWEEP_THRESHOLDS if threshold <= min_score), default=0.0)
        thresholds = {first, *(threshold for threshold in SWEEP_THRESHOLDS if threshold > first)}
        totals = dict.fromkeys(sorted(thresholds | {self.threshold or first}), MatchCounts())
        for sample, predictions in zip(self.samples, self.predictions, strict=True):
            previous_quad_count, counts = -1, MatchCounts()
            for threshold in totals:
                quads = predictions.filter_quads(threshold)
                if len(quads) != previous_quad_count:
                    previous_quad_count, counts = len(quads), self.protocol(quads, sample.quads, sample.ignored)
                totals[threshold] += counts
        return totals

    @property
    def best_threshold(self) -> float:
        """The threshold in `sweep` with the highest F-score."""
        return max(self.sweep, key=lambda threshold: self.sweep[threshold].f)


def score_detector(detector: "Detector", samples: Iterable[Sample], protocol: str = "icdar2015") -> MatchCounts:
    """Run `detector` on `samples` and return the summed counts under `protocol`, a key of `PROTOCOLS`."""
    total = MatchCounts()
    for sample, predictions in detect_samples(detector, samples):
        total += PROTOCOLS[protocol](predictions.quads, sample.quads, sample.ignored)
    return total


def detect_samples(
    detector: "Detector", samples: Iterable[Sample], thread_count: int | None = None
) -> Iterator[tuple[Sample, Predictions]]:
    """Run `detector` on a thread pool and yield each sample with its predictions, in input order.

    Args:
        thread_count: the number of images processed concurrently. Default: the engine's `concurrency`.

    Raises:
        FileError: an image cannot be decoded. The message starts with the sample's id.
    """

    def detect_sample(sample: Sample) -> tuple[Sample, Predictions]:
        try:
            page = next(detector.pages(sample.image))
            if page.error:
                raise page.error
        except FileError as error:
            raise FileError(error.code, f"{sample.id}: {error}") from error
        return sample, Predictions(page.quads, page.scores)

    return map_with_prefetch(detect_sample, samples, thread_count or detector.engine.concurrency)
